"""What the solvers share: the base of their primitives, their bodies as host functions, and the layout of unknowns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from gradcli.control.states import like, pushed
from gradcli.derive.independence import row_axes
from gradcli.derive.kinks import strip_markers
from gradcli.derive.masks import masked
from gradcli.derive.transforms import squeezed
from gradcli.dtypes import COMPLEX, FLOAT, complex_dtype, is_complex, is_inexact, promote, real_dtype
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, describe_value
from gradcli.functions.control import tracing
from gradcli.graph.higher_order import Body
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node, Shape, workspace
from gradcli.graph.primitive import Kernel, Maybe, Primitive, placeholder
from gradcli.graph.walk import dependents, ordered_from
from gradcli.jacobians import dense
from gradcli.ops.arithmetic import imag, real, times_i
from gradcli.ops.elementwise import CAST, cast, strong
from gradcli.ops.shapes import broadcast, concatenate, filled, reshape, slice_axis, transpose
from gradcli.simplify.pipeline import simplify
from gradcli.simplify.rewriter import expand_composites

EPS = np.finfo(float).eps


class Solver(Primitive):
    """An operation whose result is defined by an equation in its `body`, and found by a method on the host.

    No rule differentiates the method's steps, and no pass rewrites the body, which is why this is no `HigherOrder`:
    the kernel needs the body as it was written, to take its Jacobian and to run it on many points at once. The method
    works in float64. Where it fails it raises, except that a NaN in an argument or in a derivative gives NaN.
    """

    screenable = False
    rules_if_linear = ()  # The cautious defaults hold: every element of a result may read every argument.

    def method(self, node: Node) -> Kernel:
        raise NotImplementedError

    def accuracy(self, node: Node) -> float:
        return 16 * EPS

    def kernel(self, node: Node) -> Kernel:
        method = self.method(node)

        def run(*arrays: Any) -> Any:
            with np.errstate(all="ignore"):  # A method tries points at which anything may happen.
                results = method(*map(np.asarray, arrays))
            if node.parts and any(np.isnan(result).any() for result in results):
                np.multiply(np.inf, 0.0)  # This tells the back end that a NaN arose.
            return results

        return run


def must_be_finite(node: Node, arrays: Sequence[Any]) -> bool:
    """Whether a NaN in the body is an error, and not a result."""
    return not node.derived and not any(np.isnan(x).any() for x in arrays if is_inexact(x.dtype))


class Runnable:
    """A body on NumPy's arrays. It is built at the first call, since a method may never need it."""

    def __init__(self, build: Callable[[], Body]) -> None:
        self.build, self.space, self.careful = build, workspace(), False

    @cached_property
    def body(self) -> Body:
        """The body as it runs."""
        with self.space:
            params, outputs = self.build()
            if self.careful:
                outputs = tuple(masked(expand_composites(outputs))[0])
            return Body(params, tuple(simplify(strip_markers(outputs)[0], rounding=False)))

    @cached_property
    def plan(self) -> Plan:
        with self.space:
            return Plan(*self.body)

    def take_care(self) -> bool:
        """Keep discarded elements at zero from now on (see `derive.masks`). Tells whether that is a change."""
        if self.careful:
            return False
        before, self.careful = self.body, True
        del self.body
        self.__dict__.pop("plan", None)
        return self.body.outputs != before.outputs

    def __call__(self, *arrays: Any) -> list[Any]:
        results = self.plan(arrays)
        if not self.careful and not all(np.isfinite(x).all() for x in results) and self.take_care():
            return self.plan(arrays)
        return results


def traced(name: str, f: Callable[..., Any], origins: dict[Node, list[Node]]) -> Node:
    """The array that a user's function gives for these placeholders, each of which comes from its origins."""
    with tracing() as body:
        result = f(*origins)
    if callable(result) or result is None:
        raise UsageError(f"the function given to {name} must give an array, not {describe_value(result)}")
    output = as_array(result)
    body.require_local_derivatives(origins)
    return output


def traced_from(name: str, f: Callable[..., Any], start: Node, others: dict[Node, list[Node]]) -> tuple[Node, Node]:
    """A placeholder for an unknown with this start, and what `f` gives for it. It is complex if either of those is."""
    for dtype in (FLOAT, COMPLEX)[start.is_complex :]:
        x = placeholder(start.shape, dtype)
        if not (output := traced(name, f, {x: [start], **others})).is_complex:
            break
    return x, output


def tangent_at(body: Body, args: Sequence[Node], tangents: Maybe) -> Node | None:
    """The tangent of a body's first output at these arguments."""
    directions = {param: tangent and like(tangent) for param, tangent in zip(body.params, tangents)}
    found = pushed(body.outputs[:1], directions).known[body.outputs[0]]
    linear = found and Body((*body.params, *filter(None, directions.values())), (found,))
    return linear and linear([*args, *filter(None, tangents)])[0]


def result_dtype(sources: Sequence[Node], is_complex: bool) -> np.dtype:
    """The type of a solution, which is the widest among the arrays that it comes from."""
    given = []
    for x in sources:
        while x.op is CAST or x.op.is_view and x.op.moves_data:  # The body widens what it reads.
            x = x.args[0]
        given += [x.dtype] * (x.is_inexact and not x.weak)
    dtype = promote(*given) if given else FLOAT
    return complex_dtype(dtype) if is_complex else real_dtype(dtype)


def as_pairs(x: Node, is_complex: bool) -> Node:
    """An array in float64, with a last axis for its real and imaginary parts if it may be complex."""
    if not is_complex:
        return strong(x, FLOAT)
    x = reshape(strong(x, COMPLEX), (*x.shape, 1))
    return concatenate([real(x), imag(x)], -1)


def from_pairs(x: Node, is_complex: bool) -> Node:
    if not is_complex:
        return x
    re, im = (reshape(slice_axis(x, x.ndim - 1, part, part + 1), x.shape[:-1]) for part in (0, 1))
    return re + times_i(im)


class Blocks:
    """Unknowns as real arrays of shape (..., n), in which each row is a system that reads no other row."""

    def __init__(self, x: Node, output: Node, independent: Sequence[int] | None = None) -> None:
        """`output` is a function of the placeholder `x`, and of its shape."""
        apart = independent_axes(x, output) if independent is None else list(independent)
        self.order = apart + [axis for axis in range(x.ndim) if axis not in apart]
        self.is_complex = is_complex(x.dtype)
        self.moved: Shape = (*(x.shape[axis] for axis in self.order), *(2,) * self.is_complex)
        self.shape: Shape = (*self.moved[: len(apart)], prod(self.moved[len(apart) :]))

    def packed(self, x: Node) -> Node:
        return reshape(as_pairs(transpose(x, self.order), self.is_complex), self.shape)

    def unpacked(self, x: Node) -> Node:
        """The inverse of `packed`. It keeps any further axes in front."""
        front = x.ndim - len(self.shape)
        x = from_pairs(reshape(x, (*x.shape[:front], *self.moved)), self.is_complex)
        return transpose(x, [*range(front), *(front + self.order.index(axis) for axis in range(len(self.order)))])


def _tangent_along(output: Node, x: Node, direction: Node) -> Node | None:
    """The output's tangent, found without a look at what does not depend on the placeholder `x`."""
    nodes = ordered_from([x], [output])
    varying = dependents(nodes, [x])
    return pushed([output], {node: None for node in nodes if node not in varying} | {x: direction}).known[output]


def independent_axes(x: Node, output: Node) -> list[int]:
    """The axes along which each element of the output certainly reads only the same position in `x`."""
    direction = placeholder(x.shape, x.dtype)
    tangent = _tangent_along(output, x, direction) if x.size > 1 else None
    return [
        axis
        for axis, size in enumerate(x.shape)
        if size == 1 or tangent is None or row_axes([tangent], {direction: axis})[0] in (axis, None)
    ]


def block_jacobians(output: Node, x: Node) -> Node:
    """For arrays of shape (..., n), the matrices (..., n, n). `x` is a parameter of a closed body."""
    size = x.shape[-1]
    if size == 1:
        tangent = _tangent_along(output, x, filled(1, x.shape, x.dtype))
        return reshape(tangent or filled(0, x.shape, x.dtype), (*x.shape, 1))
    rows = placeholder((x.size // size, size), x.dtype)
    (image,) = Body((x,), (output,))([reshape(rows, x.shape)])
    matrices = dense.jacobian([reshape(image, rows.shape)], [rows], batched=True)
    return Body((rows,), (reshape(matrices, (*x.shape, size)),))([reshape(x, rows.shape)])[0]


def shaped(output: Node, x: Node, name: str, what: str) -> Node:
    """A function's result in the shape of its unknown. Axes of size 1 may differ, and one number may stand for all."""
    if output.shape and squeezed(output.shape) != squeezed(x.shape):
        raise UsageError(f"the function given to {name} gives shape {output.shape}, but {what} has shape {x.shape}")
    return cast(reshape(output, x.shape) if output.shape else broadcast(output, x.shape), x.dtype)


def element(flags: Any) -> tuple[tuple[int, ...], str]:
    """The first place that is flagged, and words for it."""
    place = tuple(map(int, np.argwhere(flags)[0]))
    return place, f" at element {list(place)}" * (np.size(flags) > 1)
