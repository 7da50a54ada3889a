"""The whole `Tensor`: the class of `eager`, with `backward` and with NumPy's functions working on it.

Those methods are written in terms of tensors, so they are attached here. A module that gives users a tensor takes the
class from this one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.api.backward import backward
from gradcli.api.eager import Tensor as Tensor
from gradcli.api.eager import call
from gradcli.api.eager import tensor as tensor
from gradcli.api.tape import current_mode
from gradcli.api.trees import flatten, unflatten
from gradcli.dtypes import BOOL, is_inexact
from gradcli.errors import UsageError
from gradcli.functions.registry import FUNCTIONS
from gradcli.lower.operators import BINARY

_OPERATORS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%"},
    **{"power": "**", "matmul": "@", "bitwise_and": "&", "bitwise_or": "|", "equal": "==", "not_equal": "!="},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
}
_AXIS_SECOND = {"max": "max", "min": "min", "amax": "max", "amin": "min"}  # These methods read an axis as NumPy does.
_NO_GRADIENT_TO_LOSE = ("zeros_like", "ones_like", "empty_like", "full_like")


def _needs_gradient(leaves: Any) -> bool:
    return current_mode().recording and any(isinstance(x, Tensor) and x._requires for x in leaves)


def _is_recorded(leaves: Any) -> bool:
    return current_mode().trace is not None or _needs_gradient(leaves)


def _by_numpy(function: Any, name: str, args: Any, keywords: Any) -> Any:
    """NumPy's own answer, unless that is numbers which would silently lack their gradient."""
    treedef, leaves = flatten((args, keywords))
    args, keywords = unflatten(treedef, [x.numpy() if isinstance(x, Tensor) else x for x in leaves])
    result = function(*args, **keywords)
    inexact = any(is_inexact(getattr(y, "dtype", BOOL)) for y in flatten(result)[1])
    if inexact and _needs_gradient(leaves) and name not in _NO_GRADIENT_TO_LOSE:
        hint = "use gradcli's functions; or, for the values alone, pass x.numpy()"
        raise UsageError(f"numpy.{name} would lose the gradient of a tensor", hint=hint)
    return result


def _array_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
    name = ufunc.__name__
    if any(isinstance(out, Tensor) for out in (*keywords.get("out", ()), *args[: method == "at"])):
        raise UsageError("a tensor cannot be written to")
    if method == "__call__" and not keywords:
        if name in _OPERATORS:
            return call(_OPERATORS[name], BINARY[_OPERATORS[name]], *args)
        if name in FUNCTIONS and _is_recorded(args):
            return call(name, FUNCTIONS[name], *args)
    return _by_numpy(getattr(ufunc, method), name, args, keywords)


def _array_function(self: Tensor, function: Any, types: Any, args: Any, keywords: Any) -> Any:
    name = function.__name__
    # np.linalg.trace and np.emath.sqrt are not np.trace and np.sqrt.
    namesake = next((getattr(home, name) for home in (np, np.linalg, np.fft) if callable(getattr(home, name, 0))), None)
    if name in _NO_GRADIENT_TO_LOSE or function is not namesake or not _is_recorded(flatten((args, keywords))[1]):
        return _by_numpy(function, name, args, keywords)
    if name in _AXIS_SECOND and isinstance(args[0], Tensor):
        return getattr(args[0], _AXIS_SECOND[name])(*args[1:], **keywords)
    if name in FUNCTIONS:
        return call(name, FUNCTIONS[name], *args, **keywords)
    return _by_numpy(function, name, args, keywords)


Tensor.backward = backward  # type: ignore[attr-defined]
Tensor.__array_ufunc__, Tensor.__array_function__ = _array_ufunc, _array_function  # type: ignore[attr-defined]
Tensor.__module__ = tensor.__module__ = __name__  # So loading a pickled tensor imports this module.
