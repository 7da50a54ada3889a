"""Formulas as a Python module whose functions take and give PyTorch's tensors, on their device and in their dtype."""

from __future__ import annotations

import keyword
from collections.abc import Mapping, Sequence

from gradcli.errors import UsageError
from gradcli.formula.expression import Expr
from gradcli.formula.printers.python_module import ITERATE, SCAN_STEPS, PythonPrinter
from gradcli.formula.printers.temporaries import Vocabulary
from gradcli.formula.printers.text import ATOM
from gradcli.formula.printers.torch_types import FLOATS, input_type, with_conversions
from gradcli.formula.rules.translator import RULES
from gradcli.functions.linalg.stacks import OnMatrices
from gradcli.functions.registry import as_written
from gradcli.graph.node import Node
from gradcli.graph.primitive import Primitive

_ALIKE = """abs sqrt exp exp2 expm1 log log2 log10 log1p logaddexp hypot sin cos tan arcsin arccos arctan arctan2 sinh
    cosh tanh arcsinh arccosh arctanh floor ceil trunc round sinc sigmoid relu erf erfc erfinv digamma logit xlogy isnan
    isinf maximum minimum real imag angle where sum mean any all argmax argmin ravel stack concatenate outer diag trace
    tril triu einsum"""
_SPECIAL = "log_ndtr ndtri erfcx gammaln xlog1py i0 i1 i0e i1e"
# How each function is called. {0} and {1} are its first arguments, {all} is all of them, and {dim} its axis or -1.
_CALLS = {
    **{name: f"torch.{name}({{all}})" for name in _ALIKE.split()},
    **{name: f"torch.special.{name}({{all}})" for name in _SPECIAL.split()},
    **{name: f"torch.linalg.{name}({{all}})" for name in "inv pinv solve det slogdet cholesky qr eigh svd".split()},  # noqa: SIM905
    **{name: f"torch.fft.{name}({{all}})" for name in ("fft", "ifft")},
    **{name: f"torch.{name}({{0}}, **like)" for name in ("zeros", "ones", "eye")},
    **{name: f"torch.{name}({{0}}, {{dim}})" for name in ("cumsum", "cumprod")},
    **{name: f"_{name}({{all}})" for name in ("scan", "iterate", "solve_triangular", "gamma", "polygamma", "prod")},
    **{name: f"_{name}({{all}})" for name in ("softmax", "log_softmax", "logsumexp")},
    "tensor": "_tensor({0}, like)",
    "long": "_long({0}, like)",
    "int": "int({0})",
    "complex": "({0} + 0j)",
    "arange": "torch.arange({0}, device=like['device'])",
    "one_hot": "torch.nn.functional.one_hot({0}.long(), {1}).to(**like)",
    "max": "torch.amax({all})",
    "min": "torch.amin({all})",
    "norm": "torch.linalg.vector_norm({all})",
    "expm": "torch.linalg.matrix_exp({0}.contiguous())",
    "sign": "torch.sgn({0})",
    "conj": "torch.conj_physical({0})",
    "cbrt": "torch.copysign(torch.abs({0})**(1/3), {0})",
    "ndtr": "(torch.erfc({0}*-0.5**0.5)/2)",
    "softplus": "torch.logaddexp({0}, torch.zeros((), **like))",
    "sort": "torch.sort({0}, dim={dim}).values",
    "argsort": "torch.argsort({0}, dim={dim}, stable=True)",
    "kron": "torch.kron({0}.contiguous(), {1}.contiguous())",
    "broadcast_to": "{0}.expand({1})",
    "reshape": "{0}.reshape({1})",
    "transpose": "{0}.permute({1})",
    "matmul": "_promoted(torch.matmul, {all})",
}
_HELPERS = {
    "_like": '''def _like(inputs):
    """The real dtype and the device of the tensors among the inputs. As in PyTorch, arrays decide before scalars."""
    tensors = sorted((x for x in inputs.values() if torch.is_tensor(x)), key=lambda x: (not x.ndim, -x.real.itemsize))
    dtypes = [x.real.dtype for x in tensors if x.is_floating_point() or x.is_complex()]
    return {'dtype': dtypes[0] if dtypes else torch.float64, 'device': tensors[0].device if tensors else None}''',
    "_tensor": """def _tensor(x, like):
    if isinstance(x, list) and any(isinstance(part, list) or torch.is_tensor(part) for part in x):
        return torch.stack([_tensor(part, like) for part in x])
    dtype = like['dtype'].to_complex() if torch.as_tensor(x).is_complex() else like['dtype']
    return torch.as_tensor(x, dtype=dtype, device=like['device'])""",
    "_long": """def _long(x, like):
    return torch.as_tensor(x, device=like['device']).long()""",
    "_promoted": '''def _promoted(function, *args, **keywords):
    """Call a function that cannot mix real and complex tensors."""
    dtypes = [x.dtype for x in args if torch.is_tensor(x) and x.is_complex()]
    return function(*[x.to(dtypes[0]) if dtypes and torch.is_tensor(x) else x for x in args], **keywords)''',
    "_take": '''def _take(x, *key):
    """x[key], where a slice may step backward."""
    key, axis = list(key), 0
    for place, part in enumerate(key):
        if isinstance(part, slice) and (part.step or 1) < 0:
            last, picks = x.shape[axis] - 1, range(x.shape[axis])[part]
            x, key[place] = x.flip(axis), slice(last - picks.start, last - picks.stop, -picks.step)
        axis += part is not None
    return x[tuple(key)]''',
    "_add_at": '''def _add_at(array, values, *key):
    """A copy of the array with the values added at the key; repeated places add up."""
    places = _take(torch.arange(array.numel(), device=array.device).reshape(array.shape), *key)
    dtype = torch.promote_types(array.dtype, values.dtype)
    added = values.to(dtype).expand(places.shape).flatten()
    return array.to(dtype).flatten().index_add(0, places.flatten(), added).reshape(array.shape)''',
    "_iterate": ITERATE,
    "_scan": f"""{SCAN_STEPS}
    if not ys or ys[0] is None:
        return carry, None
    return carry, tuple(map(torch.stack, zip(*ys))) if isinstance(ys[0], tuple) else torch.stack(ys)""",
    "_solve_triangular": """def _solve_triangular(a, b, lower=False):
    return torch.linalg.solve_triangular(a, b.reshape(len(b), -1), upper=not lower).reshape(b.shape)""",
    "_prod": """def _prod(x, dim=None):
    for axis in reversed(range(x.ndim) if dim is None else dim if isinstance(dim, tuple) else [dim]):
        x = x.prod(axis)
    return x""",
    "_logsumexp": """def _logsumexp(x, dim=None):
    return torch.logsumexp(x, tuple(range(x.ndim)) if dim is None else dim)""",
    "_log_softmax": """def _log_softmax(x, dim=0):
    if isinstance(dim, tuple) or x.is_complex():
        return x - torch.logsumexp(x, dim, keepdim=True)
    return torch.log_softmax(x, dim)""",
    "_softmax": """def _softmax(x, dim=0):
    return torch.exp(_log_softmax(x, dim)) if isinstance(dim, tuple) or x.is_complex() else torch.softmax(x, dim)""",
    "_gamma": """def _gamma(x):
    return torch.exp(torch.lgamma(x))*torch.where((x < 0) & (torch.floor(x) % 2 == 1), -1, 1)""",
    "_polygamma": '''def _polygamma(n, x):
    """PyTorch's own has only about nine digits for n = 1."""
    return torch.special.zeta(2, x) if n == 1 else torch.polygamma(n, x)''',
}
_TAKE_COMPLEX = """abs sign angle sqrt exp exp2 expm1 log log2 log10 log1p logaddexp sin cos tan arcsin arccos arctan
    sinh cosh tanh arcsinh arccosh arctanh sinc sigmoid isnan isinf real imag conj where"""


def _steps_backward(key: Expr) -> bool:
    return key.kind == "slice" and key.args[2].kind == "sum"


class TorchPrinter(PythonPrinter):
    library, helpers, reserved = "import torch", _HELPERS, ("torch", "like", "int", "slice")

    @classmethod
    def document(cls, results: Mapping[str, Expr], vocabulary: Vocabulary) -> str:
        return super().document(*with_conversions(results, vocabulary))

    @staticmethod
    def can_call(op: Primitive) -> bool:
        return op.name in _CALLS

    @classmethod
    def require_support(cls, node: Node) -> None:
        super().require_support(node)
        name = node.op.name
        if isinstance(node.op, OnMatrices) and node.op in RULES and name not in _CALLS:
            raise UsageError(f"this notation has no function for {as_written(node)}", node.span, "use --as numpy")
        if node.op.elementwise and node.is_complex and name in _CALLS and name not in _TAKE_COMPLEX.split():
            raise UsageError(f"PyTorch has no {name} of complex numbers, which this needs", node.span, "use --as text")

    def opening(self, vocabulary: Vocabulary) -> list[str]:
        lines = ["like = _like(inputs)"]
        self.needs.add("_like")
        for name in vocabulary.inputs:
            if name in self.naming.inputs and input_type(name, vocabulary) == FLOATS:
                self.needs.add("_tensor")
                lines.append(f"{self.identifier(name)} = _tensor(inputs[{name!r}], like)")
            elif name in self.naming.inputs:
                lines.append(f"{self.identifier(name)} = torch.as_tensor(inputs[{name!r}], device=like['device'])")
        return lines

    def _constant(self, part: Expr) -> str:
        return part.value if keyword.iskeyword(part.value) else f"torch.{part.value}"

    def _keyword(self, part: Expr) -> str:
        return f"{'dim' if part.value == 'axis' else part.value}={self.text(part.args[0])}"

    def _call(self, part: Expr) -> str:
        is_promoted, _, name = part.value.rpartition(" ")
        if name not in _CALLS:
            raise UsageError(f"this notation has no function for {name}", hint="use --as text")
        template = _CALLS[name]
        self.needs.add(callee := template.partition("(")[0])
        if is_promoted:
            self.needs.add("_promoted")
            template = f"_promoted({callee}, {{all}})"
        is_operand = any(mark in template for mark in ("{0}.", "{0}*"))
        args = [self.text(arg, ATOM if is_operand and not place else 0) for place, arg in enumerate(part.args)]
        if name == "kron":
            args[1] = self.text(part.args[1], ATOM)
        axes = [self.text(arg.args[0]) for arg in part.args if (arg.kind, arg.value) == ("keyword", "axis")]
        return template.format(*args, all=", ".join(args), dim=axes[0] if axes else -1)

    def _keys(self, keys: Sequence[Expr]) -> str:
        return ", ".join(f"slice({self.listed(key.args)})" if key.kind == "slice" else self.text(key) for key in keys)

    def _index(self, part: Expr) -> str:
        if not any(map(_steps_backward, part.args[1:])):
            return super()._index(part)
        self.needs.add("_take")
        return f"_take({self.text(part.args[0])}, {self._keys(part.args[1:])})"

    def _add_at(self, part: Expr) -> str:
        self.needs.add("_add_at")
        return f"_add_at({self.listed(part.args[:2])}, {self._keys(part.args[2:])})"
