"""Formulas as a Python module that needs only NumPy and SciPy."""

from __future__ import annotations

import keyword

from gradcli import dtypes
from gradcli.errors import UsageError
from gradcli.formula.expression import Expr
from gradcli.formula.printers.python_module import ITERATE, SCAN_STEPS, PythonPrinter
from gradcli.formula.printers.temporaries import Vocabulary
from gradcli.formula.printers.text import ATOM
from gradcli.functions.special import POLYGAMMA
from gradcli.graph.node import PRIMITIVES, Node
from gradcli.graph.primitive import Primitive

_LINEAR_ALGEBRA = "norm inv pinv solve det slogdet cholesky qr eigh svd"
_SCIPY_ALGEBRA = "expm logm sqrtm solve_sylvester solve_triangular"
# How a function is called, where that is neither its primitive's `numpy_name` nor np.NAME(...).
# {0} and {1} are its first arguments, and {all} is all of them.
_CALLS = {
    **{name: f"scipy.special.{name}({{all}})" for name in ("polygamma", "softmax", "log_softmax", "logsumexp")},
    **{name: f"np.linalg.{name}({{all}})" for name in _LINEAR_ALGEBRA.split()},
    **{name: f"scipy.linalg.{name}({{all}})" for name in _SCIPY_ALGEBRA.split()},
    **{name: f"np.fft.{name}({{all}})" for name in ("fft", "ifft")},
    **{name: f"_{name}({{all}})" for name in ("scan", "iterate")},
    "abs": "np.abs({0})",
    "lambertw": "scipy.special.lambertw({0}, tol=1e-12).real",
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
    "_iterate": ITERATE,
    "_scan": f"""{SCAN_STEPS}
    return carry, tuple(map(np.array, zip(*ys))) if ys and isinstance(ys[0], tuple) else np.array(ys)""",
}


class NumpyPrinter(PythonPrinter):
    library, helpers = "import numpy as np", _HELPERS
    reserved = ("np", "scipy", *_DTYPES.values())

    def opening(self, vocabulary: Vocabulary) -> list[str]:
        return [
            f"{self.identifier(name)} = np.asarray(inputs[{name!r}], {_DTYPES[dtypes.kind(array.dtype)]})"
            for name, array in vocabulary.inputs.items()
            if name in self.naming.inputs
        ]

    @staticmethod
    def can_call(op: Primitive) -> bool:
        return op.name in _CALLS or op.numpy_name is not None

    @classmethod
    def require_support(cls, node: Node) -> None:
        super().require_support(node)
        if node.op is POLYGAMMA and node.is_complex:
            raise UsageError("SciPy has no polygamma of complex numbers, which this needs", node.span, "use --as text")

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

    def _matrix(self, part: Expr) -> str:
        return f"np.array({self.text(part.args[0])})"

    def _add_at(self, part: Expr) -> str:
        self.needs.add("_add_at")
        base, added, *key = part.args
        return f"_add_at({self.text(base)}, np.s_[{self.listed(key)}], {self.text(added)})"
