"""The screen, which finds the results that rounding has left with under half of their digits.

1. `shadow` copies the graph in float64, and marks each place where it rounds.
2. `suspicion` runs that copy with noise at the marks. An entry that moves is a suspect.
3. `confirmation` computes the suspects in ever higher precision, until each is cleared, excused or found inaccurate.
4. `blame` finds the sub-expression that lost the digits.

`screened` joins the steps, and `obstacles` takes them around a solver.
Most jobs end at step 2, and import nothing of the later steps.
"""
