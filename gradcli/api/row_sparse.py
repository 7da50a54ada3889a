"""Gradients of lookup tables, stored as the rows that were touched."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.api.eager import Tensor, make
from gradcli.api.operation import spec_of
from gradcli.fitting.updates import summed_rows


class RowSparse(Tensor):
    """A tensor that is zero outside some rows. It is written out in full only when something computes with it."""

    __slots__ = ("_rows", "_values", "_dense")
    _rows: np.ndarray
    _values: np.ndarray
    _dense: Any

    @property
    def _data(self) -> Any:
        if self._dense is None:
            self._dense = np.zeros(self.shape, self.dtype)
            self._dense[self._rows] = self._values
        return self._dense

    @_data.setter
    def _data(self, _: Any) -> None:
        self._dense = None

    @property
    def is_sparse(self) -> bool:
        return True

    @property
    def rows(self) -> np.ndarray:
        """The touched rows' numbers, rising, each once."""
        return self._rows.copy()

    @property
    def values(self) -> np.ndarray:
        """The gradient in each of `rows`."""
        return self._values.copy()

    def plus(self, other: RowSparse) -> RowSparse:
        return row_sparse(
            self, np.concatenate([self._rows, other._rows]), np.concatenate([self._values, other._values])
        )

    def added_to(self, dense: np.ndarray) -> np.ndarray:
        total = np.array(dense)
        total[self._rows] += self._values
        return total

    def __repr__(self) -> str:
        return f"tensor(<{len(self._rows)} rows>, shape={self.shape}, dtype={self.dtype})"


def row_sparse(table: Tensor, ids: Any, updates: Any) -> RowSparse:
    """A gradient for the table: the updates, added up in order at their ids."""
    made = make(updates, spec_of(table), cls=RowSparse)
    ids = np.ravel(ids).astype(np.int64)
    made._rows, made._values = summed_rows(ids, np.reshape(updates, (len(ids), *table.shape[1:])))
    return made
