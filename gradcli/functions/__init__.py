"""The function library. Importing a family's module registers its functions."""

from gradcli.functions import (  # noqa: F401
    control,
    create,
    derivatives,
    elementwise,
    neural,
    products,
    reduce,
    shape,
    transcendental,
)
