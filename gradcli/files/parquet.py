"""The columns of a .parquet file, through PyArrow."""

from __future__ import annotations

from functools import partial

import numpy as np
import pyarrow
from pyarrow import parquet, types

from gradcli import limits
from gradcli.errors import UsageError
from gradcli.files.columns import dates_of, missing_cell, numbers_of, text_of
from gradcli.files.input_file import Column, InputFile, Members, reading, side_by_side
from gradcli.files.validation import require_room, supported

_TICKS_IN_A_DAY = {unit: 86_400 * 1000**power for power, unit in enumerate(("s", "ms", "us", "ns"))}


def _numbers(cells: pyarrow.Array, where: str) -> np.ndarray:
    """As from a CSV, whole numbers are floats, and dates are days since 1970-01-01."""
    if types.is_date(cells.type):
        cells = cells.cast(pyarrow.timestamp("ms"))
    if types.is_temporal(cells.type):
        ticks = cells.view(pyarrow.int32() if cells.type.bit_width == 32 else pyarrow.int64())
        return _numbers(ticks, where) / _TICKS_IN_A_DAY[cells.type.unit]
    if types.is_integer(cells.type) or types.is_decimal(cells.type) or types.is_null(cells.type):
        cells = cells.cast(pyarrow.float64(), safe=False)
    if types.is_boolean(cells.type):
        cells = cells.fill_null(False)
    elif not types.is_floating(cells.type):
        raise UsageError(f"{where} has the type {cells.type}, which is not supported")
    array = np.array(cells.to_numpy(zero_copy_only=False))
    return array.astype(supported(array.dtype, where), copy=False)


class Parquet(Members):
    any_case = True

    def __init__(self, file: InputFile) -> None:
        self.options = file.options
        with reading(file.where, ".parquet"):
            self.table = parquet.ParquetFile(file.seekable)
            names = [name for name in self.table.schema_arrow.names if not name.startswith("__index_level_")]
        super().__init__(file, {name: partial(self._column, name) for name in names})
        self.repeated = (
            {name for name in self.loaders if names.count(name) > 1} if len(self.loaders) < len(names) else ()
        )

    def _column(self, name: str) -> Column:
        where = f"{self.where}:{name}"
        if name in self.repeated:
            raise UsageError(f"{where} is ambiguous: several columns have that name")
        with reading(self.where, ".parquet"):
            about = self.table.metadata
            require_room([about.num_rows], np.dtype(float), where)
            chunks = (
                about.row_group(g).column(c) for g in range(about.num_row_groups) for c in range(about.num_columns)
            )
            limits.require_memory(sum(c.total_uncompressed_size for c in chunks if c.path_in_schema == name), where)
            cells = self.table.read([name], use_threads=False).column(0).combine_chunks()
            if types.is_dictionary(cells.type):
                cells = cells.dictionary_decode()

            def place(row: int) -> str:
                return f"{self.where}, row {row + 1}, column {name}"

            if types.is_string(cells.type) or types.is_large_string(cells.type):
                texts = [text or "" for text in cells.to_pylist()]
                refusal = f"{where} holds text, not numbers"
                return dates_of(texts, place, self.options) or text_of(texts, place, self.options, refusal)
            gaps = cells.is_null().to_numpy(zero_copy_only=False)
            if gaps.any() and not self.options.missing:
                raise missing_cell(place(int(gaps.argmax())), "")
            array = _numbers(cells, where)
            column = numbers_of(np.where(gaps, np.nan, array) if gaps.any() else array, self.options)
            return column._replace(has_dates=types.is_temporal(cells.type))

    def whole(self) -> Column:
        columns = [self._column(name) for name in self.loaders]
        return side_by_side(columns, self.where) if len(columns) > 1 else super().whole()

    def has_whole(self) -> bool:
        return bool(self.loaders)
