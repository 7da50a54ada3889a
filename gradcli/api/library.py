"""The function library on tensors: what `gradcli.NAME` gives."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from inspect import signature
from typing import Any

import numpy as np

from gradcli.api.control import call_with_functions
from gradcli.api.eager import eager
from gradcli.functions.registry import FUNCTIONS

CONSTANTS = {"pi": np.pi, "e": np.e, "inf": np.inf, "nan": np.nan, "newaxis": None}


@cache
def function_named(name: str) -> Callable[..., Any]:
    record = FUNCTIONS[name]
    function: Any = eager(name, record, call_with_functions)
    function.__doc__, function.__module__, function.__signature__ = record.summary, "gradcli", signature(record.build)
    return function
