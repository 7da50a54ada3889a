"""A result as a Matrix Market file."""

from __future__ import annotations

import numpy as np

from gradcli import dtypes
from gradcli.errors import UsageError
from gradcli.files.destination import Sink
from gradcli.files.text_output import sole_array, write_columns
from gradcli.results import Digits, Outcome, Sparse


def write_mtx(sink: Sink, outcome: Outcome) -> None:
    name, result = sole_array(outcome, "mtx holds one array")
    if len(result.shape) > 2:
        raise UsageError(f"mtx holds a matrix, and {name} has shape {result.shape}", hint="write it as .npy")
    field = {"f": "real", "c": "complex"}.get(dtypes.kind(result.dtype), "integer")
    sizes = [*result.shape, 1, 1][:2]
    places = []
    if isinstance(result, Digits):
        parts = [np.asarray(part, object) for part in (result.re, result.im) if part is not None]
    else:
        values = result.data if isinstance(result, Sparse) else result
        values = values.astype(dtypes.at_least_double(values.dtype)) if field != "integer" else values
        parts = [values.real, values.imag] if field == "complex" else [values]
    if isinstance(result, Sparse):
        sizes.append(len(result.data))
        places = [result.row + 1, result.col + 1]
    sink.write(f"%%MatrixMarket matrix {'coordinate' if places else 'array'} {field} general\n% {name}\n")
    sink.write(" ".join(map(str, sizes)) + "\n")
    write_columns(sink, [*places, *(part.ravel("F") for part in parts)], " ")
