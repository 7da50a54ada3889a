"""The table of functions, which programs, the Python API, the reference page and the tests all read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from importlib import import_module
from typing import Any, TypeVar

from gradcli.dtypes import FLOAT, is_inexact
from gradcli.errors import UsageError, did_you_mean
from gradcli.functions.arguments import as_operand
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import imag, real
from gradcli.ops.elementwise import Elementwise, Partial, cast, common_dtype
from gradcli.ops.markers import KinkKind, kink
from gradcli.ops.shapes import broadcast
from gradcli.syntax.parser import function_at

Builder = TypeVar("Builder", bound=Callable[..., Any])

# The inputs that examples may read. Tests run every example on them, so an example also states a test domain.
EXAMPLE_INPUTS = {
    "x": "[0.3, -0.7, 0.55, -0.15]",
    "y": "[-0.4, 0.85, 0.2, 0.65]",
    "p": "[0.35, 0.8, 0.15, 0.6]",
    "v": "[0.9, -0.25, 0.45]",
    "a": "0.7",
    "i": "[2, 0, 2]",
    "z": "[0.3+0.4j, -0.6+0.2j, 0.5-0.7j, 0.1+0.9j]",
    "A": "[[1.3, -0.4, 0.2], [0.5, 0.9, -0.7], [-0.3, 0.6, 1.1]]",
    "S": "[[2.0, 0.3, -0.4], [0.3, 1.5, 0.2], [-0.4, 0.2, 1.1]]",
    "R": "[[0.8, -0.2, 0.5, 0.1], [-0.6, 0.7, 0.3, -0.9], [0.25, 0.45, -0.35, 0.65]]",
    "T": "sin(1.7*arange(1, 25)**1.1).reshape(2, 3, 4)",
}


class Function:
    """A function of the language. `build` takes nodes and plain values, and its signature is the function's."""

    def __init__(self, name: str, family: str, build: Callable[..., Any], summary: str, examples: tuple[str, ...]):
        self.name, self.family, self.build, self.summary, self.examples = name, family, build, summary, examples
        self.aliases: tuple[str, ...] = ()

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        try:
            return self.build(*args, **keywords)
        except TypeError:
            self._explain_call(args, keywords)
            raise

    def _parameters(self) -> Any:
        import inspect

        signature = inspect.signature(self.build)
        plain = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        return signature.replace(parameters=plain, return_annotation=signature.empty)

    @property
    def signature(self) -> str:
        return f"{self.name}{self._parameters()}"

    @cached_property
    def first_parameter(self) -> str:
        return next(iter(self._parameters().parameters))

    def _explain_call(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        signature = self._parameters()
        for keyword in keywords.keys() - signature.parameters.keys():
            hint = did_you_mean(keyword, signature.parameters) or f"it is {self.signature}"
            raise UsageError(f"{self.name} does not support the argument {keyword}", hint=hint) from None
        try:
            signature.bind(*args, **keywords)
        except TypeError as error:
            raise UsageError(f"{self.name}: {error}", hint=f"it is {self.signature}") from None


# Importing a module registers its functions. To start quickly, a search imports them in turn, the most used first.
_MODULES = """elementwise reduce products shape create derivatives neural control special running moments linalg.norms
    ranking arrange linalg.systems signal linalg.decompositions linalg.least_squares linalg.determinants linalg.expm
    layers.normalization layers.attention layers.convolution layers.pooling
    textbook joining statistics bessel elliptic distributions linalg.eigenvalues linalg.sylvester linalg.sqrtm_logm
    solvers.root solvers.odeint solvers.quad"""
_registered: dict[str, Function] = {}
_imported: set[str] = set()


def _import_until(name: str | None) -> None:
    for module in _MODULES.split():
        if name in _registered:
            return
        if module not in _imported:
            import_module(f"{__package__}.{module}")
            _imported.add(module)


def load_all() -> None:
    """Define every function, and so every primitive."""
    _import_until(None)


class _Functions(Mapping[str, Function]):
    def __getitem__(self, name: str) -> Function:
        if name not in _registered:
            _import_until(name)
        return _registered[name]

    def __iter__(self) -> Iterator[str]:
        load_all()
        return iter(sorted(_registered))

    def __len__(self) -> int:
        load_all()
        return len(_registered)


FUNCTIONS = _Functions()  # aliases included


def register(function: Function, aliases: tuple[str, ...] = ()) -> None:
    function.aliases = aliases
    _registered.update(dict.fromkeys((function.name, *aliases), function))


def function(family: str, *examples: str, aliases: tuple[str, ...] = ()) -> Callable[[Builder], Builder]:
    """Register a function under its own name (less a trailing `_`), with its docstring as the reference text."""

    def decorate(build: Builder) -> Builder:
        summary = " ".join((build.__doc__ or "").split())
        register(Function(build.__name__.rstrip("_"), family, build, summary, examples), aliases)
        return build

    return decorate


def across_cut(value: Node, z: Node, cut: Callable[[Node, Node], Node]) -> Node:
    """A function of `z`, marked where that is complex and on the function's branch cut."""
    if not z.is_complex:
        return value
    return kink(value, broadcast(cut(real(z), imag(z)), value.shape), KinkKind("is on a branch cut"))


def pointwise(
    name: str,
    run: Callable[..., Any] | None,
    *partials: Partial | None,
    summary: str,
    example: str = "x",
    family: str = "elementwise",
    aliases: tuple[str, ...] = (),
    cut: Callable[[Node, Node], Node] | None = None,
    **record: Any,
) -> Elementwise:
    """Define a primitive of one or two operands (see `Elementwise`), and the function that is just that primitive.

    `cut(real, imaginary)` tells where a complex operand is on a branch cut.
    """
    record.setdefault("precise", name)
    op = Elementwise(name, run, *partials, **record)

    def applied(*operands: Any) -> Node:
        if family != "elementwise" and not is_inexact(common_dtype(operands)):  # NumPy would give float16 for int8.
            return op(*[cast(operand, FLOAT) for operand in operands])
        return op(*operands)

    def unary(x: Any) -> Node:
        y = applied(as_operand(x))
        return across_cut(y, y.args[0], cut) if cut else y

    def binary(x1: Any, x2: Any) -> Node:
        return applied(as_operand(x1), as_operand(x2))

    register(Function(name, family, unary if len(partials) == 1 else binary, summary, (f"{name}({example})",)), aliases)
    return op


def as_written(node: Node) -> str:
    """What a refusal calls a node. A function may be built of operations that its user has never heard of."""
    return "this derivative of " * node.derived + (function_at(node.span) or node.op.name)
