"""Reading text: our own output, where a `# name shape dtype` line stands over each array, or else a table."""

from __future__ import annotations

import re
from functools import partial

import numpy as np

from gradcli import dtypes
from gradcli.errors import UsageError
from gradcli.files.input_file import Contents, InputFile, Loader, Members
from gradcli.files.validation import as_declared, declared_dtype, from_coordinates

_DTYPE = "|".join([*dtypes.NAMES, "(?:float|complex|u?int)[0-9]+"])  # An unsupported width is refused by name.
_DECLARATION = re.compile(rf"# (\w+) \(((?:[0-9]{{1,30}}, ?)*[0-9]{{0,30}})\) ({_DTYPE})( sparse)? *$", re.MULTILINE)
_WIDEST_OF_KIND = {"c": np.complex128, "i": np.int64, "u": np.uint64}


def read_text(file: InputFile) -> Contents:
    if "#" in file.text and not file.options.skip_rows and (loaders := _declared_arrays(file.text, file.where)):
        return Members(file, loaders)
    from gradcli.files.headings import Columns

    return Columns(file, file.text, file.where)


def _declared_arrays(text: str, where: str) -> dict[str, Loader]:
    """A loader for each array; none if the text is not ours."""
    found = [match for match in _DECLARATION.finditer(text) if text[match.start() - 1 : match.start()] in ("", "\n")]
    if found and any(line.strip() and not line.startswith("#") for line in text[: found[0].start()].split("\n")):
        raise UsageError(f"{where} has other text above the array {found[0][1]}", hint="keep one array to a file")
    loaders: dict[str, Loader] = {}
    for match, end in zip(found, [*(match.start() for match in found[1:]), len(text)]):
        if match[1] in loaders:
            raise UsageError(f"{where} holds several arrays named {match[1]}")
        loaders[match[1]] = partial(_array, match, end, where)
    return loaders


def _array(declaration: re.Match[str], end: int, where: str) -> np.ndarray:
    name, sizes, dtype_name, sparse = declaration.groups()
    text = declaration.string
    first_line = text.count("\n", 0, declaration.start()) + 1
    where = f"{where}, line {first_line}: {name}"
    shape = [int(size) for size in re.findall("[0-9]+", sizes)]
    body = text[declaration.end() : end].replace(",", " ").split("\n")
    dtype = declared_dtype(dtype_name, where)
    widest = _WIDEST_OF_KIND.get(dtypes.kind(dtype), np.float64)
    rows: np.ndarray = np.empty((0, 3), widest)
    if any(line.strip() and not line.lstrip().startswith("#") for line in body):
        try:
            rows = np.loadtxt(body, widest, ndmin=2)
        except ValueError as error:
            raise UsageError(f"{where} is damaged: {str(error).partition(';')[0]}") from None
    if not sparse:
        return as_declared(rows if len(shape) > 1 else rows.reshape(-1), shape, dtype, where)
    if rows.shape[1] != 3:
        raise UsageError(f"{where} is sparse, so each line needs a row, a column and a value")
    return from_coordinates(shape, list(rows[:, :2].real.T), as_declared(rows[:, 2], None, dtype, where), where)
