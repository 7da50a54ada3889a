"""The graph's loops as the program's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import TypeAlias

from gradcli.codegen.arrays import Array, Mutable, evaluated, kind_for, listed, stored
from gradcli.codegen.program import Index, Program, Scalar
from gradcli.control import while_loop
from gradcli.control.scan import SCAN, sections
from gradcli.graph.higher_order import bodies_of
from gradcli.graph.node import Node
from gradcli.graph.primitive import Primitive
from gradcli.graph.walk import ordered

Lowering: TypeAlias = Callable[[Program, Sequence[Node], Mapping[Node, Array], int], Mapping[Node, Array]]
_MOST_VARIABLES = 64  # A carry of more elements is an array.
_MOST_UNROLLED_STEPS = 8


class _Carry:
    """One array that a loop hands from step to step: a variable for each element, or one scratch array."""

    def __init__(self, p: Program, like: Node, first: Array, most_unrolled: int) -> None:
        self.p, self.shape, self.kind = p, like.shape, kind_for(like.dtype)
        self.unrolled = like.size <= min(most_unrolled, _MOST_VARIABLES)
        self.places = list(p.each(like.shape, True)) if self.unrolled else []
        self.variables = [p.variable(first.at(index), self.kind) for index in self.places]
        self.scratch = p.scratch(like.shape)
        if not self.unrolled:
            self.write(first)

    def read(self) -> Array:
        if self.unrolled:
            return listed(self.p, self.shape, list(map(self.p.load, self.variables)))
        return stored(self.p, self.scratch, self.kind)

    def apart(self, array: Array) -> Array:
        """The array, where writing to a carry cannot change it."""
        is_new = array.storage and array.storage.block is self.p.block and not self.unrolled
        return array if is_new else evaluated(self.p, array, self.kind, self.unrolled)

    def write(self, array: Array) -> None:
        for variable, index in zip(self.variables, self.places):
            self.p.store(variable, (), array.at(index))
        for index in () if self.unrolled else self.p.each(self.shape):
            self.p.store(self.scratch, index, array.at(index))


def _hand_on(carries: Sequence[_Carry], arrays: Sequence[Array]) -> None:
    """Every next value is computed before any is written, since each may read the others."""
    for carry, array in zip(carries, list(map(_Carry.apart, carries, arrays))):
        carry.write(array)


def _scan(p: Program, node: Node, args: Sequence[Array], most_unrolled: int, lowered: Lowering) -> list[Array]:
    body, length, parts = node.params["body"], node.params["length"], node.parts or ()
    constants, init, xs = sections(node, args)
    # A few steps on small matrices are written out, since their zeros and ones then fold from step to step.
    unrolled = length <= _MOST_UNROLLED_STEPS and any(len(x.shape) > 1 for x in init)
    unrolled &= sum(prod(shape) for shape, _ in parts) <= most_unrolled and not any(
        map(bodies_of, ordered(body.outputs))
    )
    carries = [] if unrolled else [_Carry(p, like, x, most_unrolled) for like, x in zip(body.outputs, init)]
    stacks = [Mutable(p, shape, kind_for(dtype), unrolled) for shape, dtype in parts[len(init) :]]
    for count in p.span(0, length, unrolled):
        step = length - 1 - count if node.params["reverse"] else count
        rows = [x._replace(shape=x.shape[1:], at=_row(x, step), storage=None) for x in xs]
        given = dict(zip(body.params, [*constants, *(init if unrolled else map(_Carry.read, carries)), *rows]))
        arrays = lowered(p, body.outputs, given, most_unrolled)
        for stack, y in zip(stacks, body.outputs[len(init) :]):
            for index in p.each(y.shape, unrolled or y.size <= min(most_unrolled, _MOST_VARIABLES)):
                stack[step, *index] = arrays[y].at(index)
        if unrolled:
            init = [evaluated(p, arrays[y], kind_for(y.dtype), True) for y in body.outputs[: len(init)]]
        _hand_on(carries, [arrays[y] for y in body.outputs])
    return [*(init if unrolled else map(_Carry.read, carries)), *(stack.finished() for stack in stacks)]


def _row(x: Array, step: Scalar) -> Callable[[Index], Scalar]:
    return lambda index: x.at((step, *index))


def _while(p: Program, node: Node, args: Sequence[Array], most_unrolled: int, lowered: Lowering) -> list[Array]:
    """The first carry says whether to go on. If it still does after `max_steps`, the program fails."""
    body, max_steps = node.params["body"], node.params["max_steps"]
    constants, init = while_loop.sections(node, args)
    carries = [_Carry(p, like, x, most_unrolled) for like, x in zip(body.outputs, init)]
    steps, going = p.variable(0.0), p.variable(init[0].at(()) & (max_steps > 0), "b")
    with p.nested(going=going):
        given = dict(zip(body.params, [*constants, *map(_Carry.read, carries)]))
        arrays = lowered(p, body.outputs, given, most_unrolled)
        _hand_on(carries, [arrays[y] for y in body.outputs])
        p.store(steps, (), taken := p.load(steps) + 1)
        p.store(going, (), carries[0].read().at(()) & (taken < max_steps))
    p.fail_if(carries[0].read().at(()))
    return list(map(_Carry.read, carries))


RULES: dict[Primitive, Callable[..., list[Array]]] = {SCAN: _scan, while_loop.WHILE: _while}
