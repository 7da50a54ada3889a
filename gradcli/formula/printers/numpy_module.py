"""Formulas as a Python module that needs only NumPy and SciPy."""

from __future__ import annotations

import keyword
import unicodedata
from collections.abc import Mapping

import numpy as np

from gradcli import dtypes
from gradcli.errors import UsageError
from gradcli.formula.expression import Expr
from gradcli.formula.printers.temporaries import Naming, unused
from gradcli.formula.printers.text import ATOM, Printer
from gradcli.functions.special import POLYGAMMA
from gradcli.graph.node import PRIMITIVES, Node
from gradcli.graph.primitive import Primitive

_LINEAR_ALGEBRA = "norm inv pinv solve det slogdet cholesky qr eigh svd"
# How a function is called, where that is neither its primitive's `numpy_name` nor np.NAME(...).
# {0} and {1} are its first arguments, and {all} is all of them.
_CALLS = {
    **{name: f"scipy.special.{name}({{all}})" for name in ("polygamma", "softmax", "log_softmax", "logsumexp")},
    **{name: f"np.linalg.{name}({{all}})" for name in _LINEAR_ALGEBRA.split()},
    **{name: f"scipy.linalg.{name}({{all}})" for name in ("expm", "solve_triangular")},
    **{name: f"np.fft.{name}({{all}})" for name in ("fft", "ifft")},
    **{name: f"_{name}({{all}})" for name in ("scan", "iterate")},
    "abs": "np.abs({0})",
    "softplus": "np.logaddexp(0, {0})",
    "relu": "np.maximum({0}, 0)",
    "one_hot": "np.equal.outer({0}, np.arange({1})).astype(float)",
    "astype": "np.array({0}).astype({1})",
    "argsort": "np.argsort({all}, kind='stable')",
}
_DTYPES = {"b": "bool", "c": "complex", "f": "float", "i": "int", "u": "int"}
_HELPERS = {
    "_add_at": '''def _add_at(array, key, values):
    """A copy of the array with the values added at the key; repeated places add up."""
    result = np.array(array, np.result_type(array, values))
    np.add.at(result, key, np.broadcast_to(values, result[key].shape))
    return result''',
    "_iterate": """def _iterate(step, carry, count):
    for _ in range(count):
        carry = step(carry)
    return carry""",
    "_scan": '''def _scan(step, carry, xs, length=None, reverse=False):
    """Run step(carry, row) over the rows of xs. Gives the last carry, and the steps' other results stacked."""
    rows = [None] * length if xs is None else list(zip(*xs) if isinstance(xs, tuple) else xs)
    ys = [None] * len(rows)
    for place in reversed(range(len(rows))) if reverse else range(len(rows)):
        carry, ys[place] = step(carry, rows[place])
    return carry, tuple(map(np.array, zip(*ys))) if ys and isinstance(ys[0], tuple) else np.array(ys)''',
}
_RESERVED = ("np", "scipy", "inputs", "__debug__", *_DTYPES.values(), *_HELPERS, *keyword.kwlist)


def _is_safe(name: str) -> bool:
    """Python would read some names as others, and refuses some that gradcli takes."""
    return name.isidentifier() and unicodedata.normalize("NFKC", name) == name and name not in _RESERVED


def _safe(name: str, taken: set[str]) -> str:
    return name if _is_safe(name) else unused("".join(c if c.isascii() else f"u{ord(c):x}" for c in name) + "_", taken)


class NumpyPrinter(Printer):
    def __init__(self, naming: Naming, needs: set[str]) -> None:
        super().__init__(naming)
        self.needs = needs  # modules and helpers
        self.locals = {name: _safe(name, naming.taken) for name in naming.inputs}

    @classmethod
    def document(cls, results: Mapping[str, Expr], inputs: Mapping[str, np.ndarray]) -> str:
        """A function NAME(**inputs) for each result."""
        needs: set[str] = set()
        taken = set(results)
        functions = [_function(name, result, inputs, needs, taken) for name, result in results.items()]
        imports = ["import numpy as np", *(f"import {name}" for name in sorted(needs) if name.startswith("scipy."))]
        return (
            "\n\n\n".join(["\n".join(imports), *(text for name, text in _HELPERS.items() if name in needs), *functions])
            + "\n"
        )

    @staticmethod
    def can_call(op: Primitive) -> bool:
        return op.name in _CALLS or op.numpy_name is not None

    @classmethod
    def require_support(cls, node: Node) -> None:
        super().require_support(node)
        if node.op is POLYGAMMA and node.is_complex:
            raise UsageError("SciPy has no polygamma of complex numbers, which this needs", node.span, "use --as text")

    def _name(self, part: Expr) -> str:
        return self.locals[part.value]

    def _constant(self, part: Expr) -> str:
        return part.value if keyword.iskeyword(part.value) else f"np.{part.value}"

    def _whole(self, part: Expr) -> tuple[str, int]:
        return f"np.int64({self.text(part.args[0])})", ATOM

    def _call(self, part: Expr) -> str:
        numpy_name = part.value in PRIMITIVES and PRIMITIVES[part.value].numpy_name
        template = _CALLS.get(part.value) or f"{numpy_name or 'np.' + part.value}({{all}})"
        callee = template.partition("(")[0]
        self.needs.add(callee.rpartition(".")[0] or callee)
        args = list(map(self.text, part.args))
        return template.format(*args, all=", ".join(args))

    def _add_at(self, part: Expr) -> str:
        self.needs.add("_add_at")
        base, added, *key = part.args
        return f"_add_at({self.text(base)}, np.s_[{self.listed(key)}], {self.text(added)})"

    def statements(self, parts: list[Expr], result: Expr) -> list[str]:
        lines = []
        for part in parts:
            name = self.naming.names[part]
            if part.kind == "step":
                parameters = ", ".join(self.naming.parameters[role] for role in part.value)
                lines += [
                    "",
                    f"def {name}({parameters}):",
                    *self.statements(self.naming.inside(part), part.args[0]),
                    "",
                ]
            else:
                lines.append(f"{name} = {self.spelled(part)[0]}")
        return [line and "    " + line for line in [*lines, f"return {self.text(result)}"]]


def _function(name: str, result: Expr, inputs: Mapping[str, np.ndarray], needs: set[str], taken: set[str]) -> str:
    naming = Naming([result], [*inputs, *_RESERVED])
    printer, own = NumpyPrinter(naming, needs), _safe(name, taken)
    lines = [f"def {own}(**inputs):"]
    for given, array in inputs.items():
        if given in naming.inputs:
            lines.append(
                f"    {printer.locals[given]} = np.asarray(inputs[{given!r}], {_DTYPES[dtypes.kind(array.dtype)]})"
            )
    lines += printer.statements(naming.outside_loops(), result)
    return "\n".join(lines + ([] if own == name else ["", "", f"globals()[{name!r}] = {own}"]))
