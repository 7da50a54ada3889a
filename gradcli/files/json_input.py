"""Arrays from JSON: numbers, nested lists, and every form that our own output has."""

from __future__ import annotations

import json
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from gradcli import limits
from gradcli.dtypes import is_integer
from gradcli.errors import UsageError
from gradcli.files.input_file import InputFile, Members
from gradcli.files.numerals import plain_number
from gradcli.files.validation import as_declared, declared_dtype, from_coordinates

_COMPLEX, _SPARSE = {"re", "im"}, {"shape", "row", "col", "data"}


class _Object(dict[str, Any]):
    """A JSON object that remembers which of its keys were given more than once."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        counts = Counter(key for key, _ in pairs) if len(self) < len(pairs) else {}
        self.repeated = {key for key in counts if counts[key] > 1}


def _described(value: Any) -> str:
    return "an object" if isinstance(value, dict) else "a list" if isinstance(value, list) else json.dumps(value)[:40]


def _flattened(value: Any, where: str) -> tuple[list[Any], list[int]]:
    items, shape = [value], list[int]()
    while items and isinstance(items[0], list):
        length = len(items[0])
        for at, item in enumerate(items):
            if not isinstance(item, list) or len(item) != length:
                found = f"has {len(item)} items" if isinstance(item, list) else f"is {_described(item)}"
                raise UsageError(f"{where} is ragged: {_element(at, shape)} {found}, and the first has {length}")
        shape.append(length)
        if len(shape) > limits.AXES:
            raise UsageError(f"{where} has more axes than the limit of {limits.AXES}")
        items = items[0] if len(items) == 1 else [inner for item in items for inner in item]
    return items, shape


def _element(at: int, shape: list[int]) -> str:
    return f"element {list(map(int, np.unravel_index(at, shape)))}" if shape else "the value"


def _numbers(value: Any, where: str, exact: bool) -> np.ndarray:
    items, shape = _flattened(value, where)
    kinds = set(map(type, items))
    if kinds == {bool}:
        return np.array(items).reshape(shape)
    if not kinds <= {int, float}:
        items = [plain_number(item) if isinstance(item, str) else item for item in items]
        for at, item in enumerate(items):
            if type(item) not in (int, float):
                given = _flattened(value, where)[0][at]
                raise UsageError(f"{where}: {_element(at, shape)} is {_described(given)}, not a number")
    try:
        if exact and kinds == {int}:
            return np.array(items, np.int64 if min(items) < 0 else np.uint64).reshape(shape)
        return np.array(items, np.float64).reshape(shape)
    except OverflowError:
        raise UsageError(f"{where} holds a number that is too large") from None


def decode_array(value: Any, where: str, exact: bool = False) -> np.ndarray:
    """One JSON value as an array: float64, complex128 or bool. `exact` keeps whole numbers as integers."""
    if not isinstance(value, dict):
        return _numbers(value, where, exact)
    if value.keys() == _COMPLEX:
        real, imaginary = (_numbers(value[part], f"{where}.{part}", False) for part in ("re", "im"))
        if real.shape != imaginary.shape:
            raise UsageError(f"{where}: re has the shape {real.shape}, and im {imaginary.shape}")
        array = real.astype(complex)
        array.imag = imaginary
        return array
    if value.keys() == _SPARSE and isinstance(value["shape"], list):
        row, col = (_numbers(value[part], f"{where}.{part}", False) for part in ("row", "col"))
        return from_coordinates(value["shape"], (row, col), decode_array(value["data"], f"{where}.data", exact), where)
    raise UsageError(f"{where} is an object, not a number or a list of numbers")


def _member(document: _Object, name: str, where: str) -> np.ndarray:
    if name in document.repeated:
        raise UsageError(f"{where} is given twice")
    declared = document.get("_meta")
    for key in ("arrays", name):
        declared = declared.get(key) if isinstance(declared, dict) else None
    if not isinstance(declared, dict) or not isinstance(declared.get("shape"), list):
        return decode_array(document[name], where)
    dtype = declared_dtype(declared.get("dtype"), where)
    return as_declared(decode_array(document[name], where, is_integer(dtype)), declared["shape"], dtype, where)


def _column(records: list[_Object], name: str, where: str) -> np.ndarray:
    for at, record in enumerate(records):
        if name not in record or name in record.repeated:
            raise UsageError(f"{where}: record {at} must have {name} once")
    return decode_array([record[name] for record in records], where)


def read_json(file: InputFile) -> Members:
    """An array for each key of an object, or of a list of records. A bare array goes under the file's stem."""
    where = file.where
    try:
        document = json.loads(file.text, object_pairs_hook=_Object)
    except json.JSONDecodeError as error:
        raise UsageError(f"{where}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})") from None
    except (RecursionError, ValueError):
        raise UsageError(f"{where} nests too deeply, or holds a number with thousands of digits") from None
    if isinstance(document, _Object) and document.keys() not in (_COMPLEX, _SPARSE):
        keys = [key for key in document if key != "_meta"]
        return Members(file, {key: partial(_member, document, key, f"{where}:{key}") for key in keys})
    if isinstance(document, list) and document and all(isinstance(record, _Object) for record in document):
        names = dict.fromkeys(name for record in document for name in record)
        return Members(file, {name: partial(_column, document, name, f"{where}:{name}") for name in names})
    return Members(file, {file.stem: partial(decode_array, document, where)})
