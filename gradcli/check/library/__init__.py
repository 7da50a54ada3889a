"""The check's own definition of every function, each written from its meaning. None states a derivative.

Each module defines again the family of the same name in `gradcli.functions`. Importing it enters it in `LIBRARY`.
"""

# ruff: noqa: F401
from gradcli.check.library import (
    control,
    create,
    elementwise,
    layers,
    linalg,
    neural,
    products,
    reduce,
    shape,
    signal,
    solvers,
    special,
    spectra,
    statistics,
)
