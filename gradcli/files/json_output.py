"""Results as strict JSON."""

from __future__ import annotations

import json
from itertools import takewhile
from math import isfinite, prod
from typing import Any

import numpy as np

from gradcli import limits
from gradcli.dtypes import is_complex, is_float
from gradcli.results import Digits, Outcome, Result, Sparse

_ENCODER = json.JSONEncoder(allow_nan=False, check_circular=False)


def encode(result: Result) -> Any:
    if isinstance(result, str):
        return result
    if isinstance(result, Digits):
        return result.re.tolist() if result.im is None else {"re": result.re.tolist(), "im": result.im.tolist()}
    if isinstance(result, Sparse):
        row, col = result.row.tolist(), result.col.tolist()
        return {"shape": list(result.shape), "row": row, "col": col, "data": encode(result.data)}
    if is_complex(result.dtype):
        return {"re": encode(result.real), "im": encode(result.imag)}
    if not result.size:  # It takes no memory, but JSON spells out each of its empty lists.
        limits.require_memory(64 * prod(takewhile(bool, result.shape)), f"an array of shape {result.shape} as JSON")
    if not is_float(result.dtype) or (not result.ndim and isfinite(result)) or (finite := np.isfinite(result)).all():
        return result.tolist()
    return np.where(finite, result.astype(object), result.astype(float).astype(str).astype(object)).tolist()


def _strict(value: Any) -> Any:
    """Plain data, with its non-finite numbers as strings."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    return str(value) if isinstance(value, float) and not isfinite(value) else value


def to_json(outcome: Outcome) -> str:
    document = {name: encode(result) for name, result in outcome.results.items()}
    document["_meta"] = outcome.meta() | _strict(outcome.extra)
    return _ENCODER.encode(document)
