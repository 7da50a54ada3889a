"""--expect: judging a user's own version of a result, and saying how it differs.

1. `rounding` runs the result's graph in float64: once for the reference, and again and again with the roundings that a
   sound kernel may make. `textbook` gives functions the forms that such a kernel uses.
2. `tolerance` turns those runs into a limit for each entry, and `structure` into limits for rows and tiles.
3. `verdict` asks for more runs until the answer is settled.
4. `causes`, `places` and `held` explain a mismatch. Each explanation is tested before it is given.
"""
