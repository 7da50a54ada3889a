"""The table of methods, and fitting a model by one of them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gradcli.fitting.descent import Adam, Sgd
from gradcli.fitting.objective import FitSettings, Model, Search
from gradcli.progress import progress


def _lbfgs() -> type[Search]:
    from gradcli.fitting.methods import Lbfgs

    return Lbfgs


def _newton() -> type[Search]:
    from gradcli.fitting.methods import Newton

    return Newton


def _least_squares() -> type[Search]:
    from gradcli.fitting.least_squares import LeastSquares

    return LeastSquares


# Each gives its class, so that SciPy is imported only by the methods that use it.
METHODS: dict[str, Callable[[], type[Search]]] = {
    "lbfgs": _lbfgs,
    "newton": _newton,
    "lsq": _least_squares,
    "sgd": lambda: Sgd,
    "adam": lambda: Adam,
}


def fit(model: Model, settings: FitSettings, with_errors: bool = False) -> Search:
    """The finished search. After Ctrl-C it is `interrupted`, and holds the best point so far."""
    search = METHODS[settings.method]()(model, settings)
    total = search.steps if search.takes_every_step else None
    with progress(settings.method, total) as search.report, np.errstate(all="ignore"):
        try:
            search.run()
        except KeyboardInterrupt:
            if search.best is None:
                raise
            search.interrupt()
        if with_errors:
            search.estimate_errors()
    return search
