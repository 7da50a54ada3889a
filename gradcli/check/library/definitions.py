"""The table of the check's functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

Definition: TypeAlias = Callable[..., Any]
LIBRARY: dict[str, Definition] = {}


def define(names: str, function: Definition) -> Definition:
    LIBRARY.update(dict.fromkeys(names.split(), function))
    return function


def defines(aliases: str = "") -> Callable[[Definition], Definition]:
    """Enter a function under its own name, less a trailing `_`, and under these others."""
    return lambda function: define(f"{function.__name__.rstrip('_')} {aliases}", function)
