"""Results as plain text and as CSV: nothing elided, in digits that round-trip."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import TypeAlias, cast

import numpy as np

from gradcli import limits
from gradcli.dtypes import FLOAT, holds, is_bool, is_complex, is_float, portable
from gradcli.errors import Note, UsageError
from gradcli.files.destination import Sink
from gradcli.results import Digits, Outcome, Sparse, is_derivative

Array: TypeAlias = np.ndarray | Sparse | Digits
_CHUNK = 1 << 16  # This many numbers are turned into text at a time.


def arrays_of(outcome: Outcome) -> Mapping[str, Array]:
    """The results, for a format that is never given formulas."""
    return cast("Mapping[str, Array]", outcome.results)


def _note_left_out(outcome: Outcome, names: Sequence[str]) -> None:
    outcome.notes.append(
        Note("left-out", f"this format leaves out {', '.join(names)}; JSON and .npz hold every result")
    )


def sole_array(outcome: Outcome, rule: str) -> tuple[str, Array]:
    """The only derivative (for minimize, the only variable), else the only result, with its name."""
    names = [name for name in outcome.results if name != outcome.against] or list(outcome.results)
    if outcome.fit:
        foremost = [name for name in names if name in outcome.wrt]
    else:
        foremost = [name for name in names if is_derivative(name)]
    for candidates in (foremost, [name for name in names if not name.startswith("input_")], names):
        if len(candidates) == 1:
            if outcome.against not in (None, *candidates):  # It was asked for by name.
                _note_left_out(outcome, [name for name in outcome.results if name not in candidates])
            return candidates[0], arrays_of(outcome)[candidates[0]]
    hint = f"choose, as with --only {(foremost or names)[-1]}, or write a .npz or .json file"
    raise UsageError(f"{rule}, and the results are {', '.join(names)}", hint=hint)


def densely(name: str, result: Array) -> np.ndarray | Digits:
    """A result for a format that has no sparse form."""
    if not isinstance(result, Sparse):
        return result
    size = prod(result.shape) * result.dtype.itemsize
    limits.require_memory(size, f"{name} of shape {result.shape}, written densely,", "write it to a .npz or .mtx file")
    return result.dense()


def binary_array(name: str, result: Array) -> np.ndarray:
    """A result for a format that holds dense machine numbers, row by row."""
    dense = densely(name, result)
    return np.asarray(dense.rounded if isinstance(dense, Digits) else dense, order="C")


def note_rounding(outcome: Outcome, form: str) -> None:
    if any(isinstance(result, Digits) for result in outcome.results.values()):
        outcome.remarks.append(f"{form} holds rounded numbers; text, CSV and JSON keep all of --digits")


def printable(result: np.ndarray | Digits) -> np.ndarray:
    """An array whose elements `numerals` can spell."""
    if not isinstance(result, Digits):
        return result
    if result.im is None:
        return np.asarray(result.re, object)
    return np.array(list(map(_complex, result.re.flat, result.im.flat)), object).reshape(result.shape)


def _complex(real: str, imaginary: str) -> str:
    return f"{real}{'' if imaginary[0] in '+-' else '+'}{imaginary}j"


def numerals(vector: np.ndarray) -> list[str]:
    """Each element in the fewest digits that give it back at its own width, or at float32's for bfloat16."""
    if vector.dtype.hasobject:
        return vector.tolist()
    if is_complex(vector.dtype):
        return list(map(_complex, numerals(vector.real), numerals(vector.imag)))
    if is_float(vector.dtype) and not holds(vector.dtype, FLOAT):
        return vector.astype(portable(vector.dtype), copy=False).astype(str).tolist()
    return list(map(repr, (vector.astype(np.uint8) if is_bool(vector.dtype) else vector).tolist()))


def write_columns(sink: Sink, columns: Sequence[np.ndarray], separator: str) -> None:
    for start in range(0, len(columns[0]), _CHUNK):
        texts = [numerals(column[start : start + _CHUNK]) for column in columns]
        sink.write("\n".join(texts[0] if len(texts) == 1 else map(separator.join, zip(*texts))) + "\n")


def _write_rows(sink: Sink, array: np.ndarray, separator: str) -> None:
    if array.ndim < 2 or not array.size:
        write_columns(sink, [array.reshape(-1)], separator)
        return
    width = array.shape[-1]
    rows = array.reshape(-1, width)
    step = max(1, _CHUNK // width)
    for start in range(0, len(rows), step):
        texts = numerals(rows[start : start + step].reshape(-1))
        sink.write("".join([separator.join(texts[at : at + width]) + "\n" for at in range(0, len(texts), width)]))


def _declaration(name: str, result: Array) -> str:
    return f"# {name} {tuple(map(int, result.shape))} {result.dtype.name}{' sparse' * isinstance(result, Sparse)}\n"


def write_text(sink: Sink, outcome: Outcome) -> None:
    if any(isinstance(result, str) for result in outcome.results.values()):
        sink.write(outcome.document.removesuffix("\n") + "\n")
        return
    results, formulas = arrays_of(outcome), outcome.formulas
    for name, result in results.items():
        if len(results) > 1 or result.shape:
            sink.write(_declaration(name, result))
        if name in formulas:
            sink.write("".join(f"#   {line}\n" for line in f"{name} = {formulas[name]}".splitlines()))
        if isinstance(result, Sparse):
            write_columns(sink, [result.row, result.col, result.data], " ")
        else:
            _write_rows(sink, printable(result), " ")


def fit_in_columns(results: Mapping[str, Array]) -> bool:
    """Whether the results are all scalars, or all vectors of one length."""
    shapes = {result.shape for result in results.values()}
    return len(shapes) == 1 and len(shapes.pop()) < 2


def _tabulated(outcome: Outcome) -> Mapping[str, Array]:
    """The results, less those of a fit that keep the others from standing in columns."""
    results = arrays_of(outcome)
    is_one_variable = sum(name in outcome.wrt for name in results) == 1 and "covariance" not in outcome.axis_names
    if not outcome.fit or fit_in_columns(results) or is_one_variable:
        return results
    for extras in ({"history", "covariance", outcome.against}, {"history", "covariance", "value"}):
        kept = {name: result for name, result in results.items() if name not in extras or name in outcome.wrt}
        if kept and fit_in_columns(kept):
            _note_left_out(outcome, [name for name in results if name not in kept])
            return kept
    return results


def write_csv(sink: Sink, outcome: Outcome, form: str, separator: str) -> None:
    """A column for each result, or else one array. Names are identifiers, so a spreadsheet takes none for a formula."""
    results = _tabulated(outcome)
    if not fit_in_columns(results):
        results = dict([sole_array(outcome, f"{form} holds scalars, vectors of one length, or one array")])
    arrays = [printable(densely(name, result)) for name, result in results.items()]
    if fit_in_columns(results):
        sink.write(separator.join(results) + "\n")
        write_columns(sink, [array.reshape(-1) for array in arrays], separator)
        return
    ((name, result),) = results.items()
    if arrays[0].ndim > 2 or not arrays[0].size:  # Rows alone would not tell the shape.
        sink.write(_declaration(name, arrays[0] if isinstance(result, Sparse) else result))
    _write_rows(sink, arrays[0], separator)
