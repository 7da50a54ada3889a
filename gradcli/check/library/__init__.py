"""The check's own definition of every function, each written from its meaning. None states a derivative."""

from gradcli.check.library import (  # noqa: F401
    control,
    create,
    decompositions,
    elementwise,
    fourier,
    neural,
    products,
    reduce,
    shape,
    special,
)
