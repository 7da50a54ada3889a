"""The table that makes equal atoms, and equal expressions, one object."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_table: ContextVar[dict[Any, Any]] = ContextVar("formula table")
table = _table.get


@contextmanager
def fresh_table() -> Iterator[None]:
    """Terms are ordered by when their atoms were made, so each formula starts with none."""
    token = _table.set({})
    try:
        yield
    finally:
        _table.reset(token)
