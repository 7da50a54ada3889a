"""Value numbering: a growing list of a kernel's values, in which equal ones are shared."""

from __future__ import annotations

from math import frexp
from typing import Any

import numpy as np

from gradcli.backends.fusion.ir import Value, number

_COMMUTATIVE = frozenset(["add", "mul", "equal", "and", "or"])


class ValueList:
    def __init__(self) -> None:
        self.values: list[Value] = []
        self.known: dict[Value, int] = {}

    def add(self, op: str, dtype: str, *args: int, attr: Any = None) -> int:
        value = Value(op, dtype, tuple(sorted(args)) if op in _COMMUTATIVE else args, attr)
        if value not in self.known:
            self.known[value] = len(self.values)
            self.values.append(value)
        return self.known[value]

    def constant(self, value: Any, dtype: str) -> int:
        with np.errstate(all="ignore"):
            rounded = np.array(value, dtype).item()
        return self.add("const", dtype, attr=repr(rounded if dtype[0] in "fc" else int(rounded)))

    def apply(self, op: str, dtype: str, *args: int) -> int:
        """As `add`, after simplifications that keep every bit."""
        if dtype not in ("f4", "f8"):
            return self.add(op, dtype, *args)
        first, last = self.values[args[0]], self.values[args[-1]]
        if op == "div" and last.op == "const" and abs(frexp(number(last))[0]) == 0.5 and 1e-9 < abs(number(last)) < 1e9:
            return self.add("mul", dtype, args[0], self.constant(1 / number(last), dtype))
        if op == "neg" and first.op == "neg":
            return first.args[0]
        if op == "abs" and first.op in ("neg", "abs"):
            return self.add("abs", dtype, first.args[0])
        if op in ("add", "sub") and last.op == "neg":
            return self.add("sub" if op == "add" else "add", dtype, args[0], last.args[0])
        if op == "mul" and (first.op == "neg" or last.op == "neg"):
            # The sign moves outward, where a sum absorbs it, and more products turn out equal.
            bare = [value.args[0] if value.op == "neg" else arg for arg, value in zip(args, (first, last))]
            product = self.add("mul", dtype, *bare)
            return product if first.op == last.op else self.add("neg", dtype, product)
        return self.add(op, dtype, *args)
