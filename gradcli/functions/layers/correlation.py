"""The primitive under conv1d and conv2d.

Three arrays take part, and the primitive makes any one of them from the other two, so it is its own transpose:

    image     (n, g, c, height, width)            n: the batch        g: the groups
    weight    (g, o, c, taps down, taps across)   c: a group's input channels
    response  (n, g, o, stops down, stops across) o: a group's output channels

The response is the sum over c and the taps of the weight times the image's window.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from gradcli.derive.reverse import transpose_linear
from gradcli.functions.layers.correlation_kernel import IMAGE, RESPONSE, ROLES, WEIGHT, Blocks, RunTasks, in_turn
from gradcli.functions.layers.windows import Window, unfolded
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import Kernel, Maybe, Primitive, Type, placeholder
from gradcli.ops.arithmetic import conj
from gradcli.ops.contraction import PRODUCTS_PER_ELEMENT, Contract, contract
from gradcli.ops.reductions import flip
from gradcli.ops.shapes import move_axis, reshape

_LABELS = ("ngchw", "gocij", "ngoyx")
_UNFOLDED = "ijngcyx"


def _given(makes: int) -> list[int]:
    return [role for role in ROLES if role != makes]


def _shapes(node: Node) -> list[Shape]:
    shapes = [arg.shape for arg in node.args]
    shapes.insert(node.params["makes"], node.shape)
    return shapes


def _reversed(windows: tuple[Window, ...]) -> tuple[Window, ...] | None:
    """The windows over the response that give the image, with the weight flipped, if there are any."""
    turned = tuple(w._replace(before=w.reach - 1 - w.before, after=w.reach - 1 - w.after) for w in windows)
    return turned if all(w.stride == 1 and min(w.before, w.after) >= 0 for w in turned) else None


class Correlation(Primitive):
    """`makes` is the role of the result, and the arguments have the other two roles, in order."""

    composite = has_kernel = True
    jvp = Contract.jvp

    def infer(self, a: Node, b: Node, makes: int, shape: Shape, windows: tuple[Window, ...]) -> Type:
        return shape, a.dtype

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        place, roles = linear.index(True), _given(node.params["makes"])
        known = {node.params["makes"]: cotangent, roles[1 - place]: conj(node.args[1 - place])}
        params = {**node.params, "makes": roles[place], "shape": node.args[place].shape}
        if roles[place] == IMAGE and (backwards := _reversed(params["windows"])):  # Reading is quicker than adding.
            share = correlated(known[RESPONSE], flip(flip(move_axis(known[WEIGHT], 1, 2), 3), 4), backwards)
        else:
            share = self(*[known[role] for role in sorted(known)], **params)
        return [share if flag else None for flag in linear]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        """The cases join the one axis that just the mapped arrays share."""
        makes = node.params["makes"]
        sharing = {makes, *(role for role, flag in zip(_given(makes), mapped) if flag)}
        label = next(label for label in "ngco" if sharing == {role for role in ROLES if label in _LABELS[role]})

        def longer(shape: Shape, axis: int) -> Shape:
            return (*shape[:axis], size * shape[axis], *shape[axis + 1 :])

        def joined(x: Node, role: int) -> Node:
            axis = _LABELS[role].index(label)
            return reshape(move_axis(x, 0, axis), longer(x.shape[1:], axis))

        axis = _LABELS[makes].index(label)
        operands = [joined(x, role) if role in sharing else x for x, role in zip(args, _given(makes))]
        result = self(*operands, **{**node.params, "shape": longer(node.shape, axis)})
        return move_axis(reshape(result, (*node.shape[:axis], size, *node.shape[axis:])), axis, 0)

    def cost(self, node: Node) -> int:
        _, weight, response = _shapes(node)
        return prod(response) * prod(weight[2:]) // PRODUCTS_PER_ELEMENT

    def expand(self, node: Node) -> Node:
        (a, b), makes, windows = node.args, node.params["makes"], node.params["windows"]
        if makes != IMAGE:
            return contract(unfolded(a, windows), b, _UNFOLDED, _LABELS[_given(makes)[1]], _LABELS[makes])
        image, spread = placeholder(node.shape, node.dtype), contract(a, b, *_LABELS[1:], _UNFOLDED)
        (folded,) = transpose_linear([unfolded(image, windows)], [image], [spread])
        assert folded is not None
        return folded

    def kernel(self, node: Node, run_tasks: RunTasks = in_turn) -> Kernel:
        return Blocks(_shapes(node), node.params["windows"], node.params["makes"], node.dtype, run_tasks).run


CORRELATION = Correlation("correlation")


def correlated(image: Node, weight: Node, windows: tuple[Window, ...]) -> Node:
    """The response."""
    shape = (*image.shape[:2], weight.shape[1], *map(Window.stops, windows, image.shape[3:]))
    node = CORRELATION(image, weight, makes=RESPONSE, shape=shape, windows=windows)
    return node if node.is_inexact else CORRELATION.expand(node)  # The expansion reports integers that wrap around.
