"""The engine's own graph as a function in C, Fortran, Julia or MATLAB. `function` is the way in.

- `preparation` gives the graph the guards that the numeric commands run with.
- `lowering` turns its arrays into a `program` of scalars and loops, with `elementwise`, `matrices` and `loops`.
- `layout` drops what is unused, chooses the values that get names, and shares out the scratch space.
- `languages` print the result.

The shapes are fixed, so a small array is written out element by element, and its zeros and ones fold away.
"""
