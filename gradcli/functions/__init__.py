"""The function library. Importing a family's module registers its functions."""

from gradcli.functions import (  # noqa: F401
    arrange,
    control,
    create,
    derivatives,
    determinants,
    elementwise,
    exponential,
    moments,
    neural,
    norms,
    products,
    reduce,
    running,
    sampled,
    shape,
    special,
    transcendental,
)
