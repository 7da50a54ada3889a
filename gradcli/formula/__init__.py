"""Graphs as formulas that a person would write. `search` is the way in, and runs these stages in turn.

- `sizes` chooses other input sizes (trials) to trace the program at, and finds how each size follows the inputs'.
- `preparation` gives a graph textbook derivative rules, and takes out what only serves the numbers.
- `rules` translate each primitive to index notation, which `algebra` simplifies.
- `renderer` turns index notation into an `expression` in matrix notation.
- `printers` write an expression in one of the `notations`.
"""
