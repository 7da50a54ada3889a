"""The loop primitive.

    node:  [constants | init  | xs       ] -> [last carry | stacked ys]
    body:  [constants | carry | row of xs] -> [next carry | row of ys ]

It always stacks each carry as the step received it: that history is all that a derivative needs, and `simplify` drops
it when unread. A derivative is a further scan over the history, so high orders share their loops.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import add
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from gradcli.control.deferred_sums import operands_to_stack, over_all_steps, spare_bytes, split_share
from gradcli.control.scan_residuals import residuals
from gradcli.control.states import closed
from gradcli.derive.batching import batch
from gradcli.derive.forward import push_forward
from gradcli.derive.independence import agreed, row_axes
from gradcli.derive.masks import masked
from gradcli.derive.reverse import transpose_linear
from gradcli.graph.higher_order import Body, BodyFunction, HigherOrder
from gradcli.graph.node import Node, Workspace, workspace
from gradcli.graph.primitive import MIXED, PACK, Kernel, Maybe, Type, items, leaf, placeholder, total
from gradcli.graph.walk import dependents, ordered_from, substitute
from gradcli.ops.shapes import all_batched, full_mask, move_axis, voids_like

T = TypeVar("T")
Step = Callable[[list[Node], list[Node]], tuple[Sequence[Node], Sequence[Node]]]
_TANGENT_RULES: WeakKeyDictionary[Workspace, dict[Any, list[Node | None]]] = WeakKeyDictionary()


def scan(
    step: Step, init: Sequence[Node], xs: Sequence[Node], length: int, reverse: bool = False
) -> tuple[list[Node], list[Node]]:
    """Loop `step(carry, rows) -> (carry, rows)`, which keeps the carry's types. Gives the last carry and the stacks."""
    carry = [placeholder(x.shape, x.dtype) for x in init]
    rows = {x: placeholder(x.shape[1:], x.dtype) for x in xs}
    next_carry, ys = step(carry, [rows[x] for x in xs])
    return close_scan(carry, next_carry, init, rows, ys, length, reverse)


def close_scan(
    carry: Sequence[Node],
    next_carry: Sequence[Node],
    init: Sequence[Node],
    rows: dict[Node, Node],
    ys: Sequence[Node],
    length: int,
    reverse: bool,
    history: bool = True,
) -> tuple[list[Node], list[Node]]:
    """A scan of a step already traced on placeholders. What does not vary moves out of the loop."""
    given = {row: x for x, row in rows.items()}
    stacked = [y for y in dict.fromkeys([*ys, *carry] if history else ys) if y not in given]
    outputs = [*next_carry, *stacked]
    read = set(ordered_from(given, outputs))
    rows = {x: row for x, row in rows.items() if row in read}
    constants, body = closed([*carry, *rows.values()], outputs)
    sizes = (len(constants), len(carry))
    results = items(SCAN(*constants, *init, *rows, body=body, sizes=sizes, length=length, reverse=reverse))
    return results[: len(carry)], [given.get(y) or results[len(carry) + stacked.index(y)] for y in ys]


def sections(node: Node, values: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
    """Something for each argument of a scan, as those for its constants, carry and rows."""
    constants, carry = node.params["sizes"]
    return list(values[:constants]), list(values[constants : constants + carry]), list(values[constants + carry :])


def with_body(node: Node, outputs: Sequence[Node]) -> Node:
    """The same scan, with its body's outputs rewritten in place."""
    return SCAN(*node.args, **{**node.params, "body": Body(node.params["body"].params, tuple(outputs))})


def _fill(flags: Sequence[Any], values: Any) -> list[Any]:
    """Deal `values` out to the flagged positions, with None elsewhere."""
    return [next(values) if flag else None for flag in flags]


def _given(values: Maybe) -> list[Node]:
    return [value for value in values if value]


def _spreading(node: Node, flags: Sequence[Any], reaches: Callable[[list[bool]], Sequence[Any]]) -> list[bool]:
    """Which carries come to have a property that the flagged arguments start with."""
    constants, carry, rows = sections(node, [bool(flag) for flag in flags])
    while (wider := [old or bool(new) for old, new in zip(carry, reaches(constants + carry + rows))]) != carry:
        carry = wider
    return carry


def _tangent_loop(node: Node, args: Sequence[Node], history: list[Node], tangents: Maybe) -> list[Node | None]:
    """The tangents of a scan's results, for these arguments and this history of each carry."""
    # The tangent loop is laid out so. Only the tangents that can be nonzero have a place.
    #     arguments: [constants, d_constants | d_init | history, xs, kept reads, d_xs]
    #     results:   [d_carry | d_ys]
    body, count = node.params["body"], node.params["sizes"][1]
    constants, _, xs = sections(node, args)
    d_constants, d_init, d_xs = sections(node, tangents)
    directions = [leaf(("tangent", place), p.shape, p.dtype) for place, p in enumerate(body.params)]

    def pushed(flags: Sequence[Any]) -> tuple[list[Node], list[Node | None]]:
        # On the body's own parameters, since two of the arguments may be one node.
        seeds = {p: direction for p, direction, flag in zip(body.params, directions, flags) if flag}
        return list(seeds.values()), push_forward(body.outputs, seeds)

    active = _spreading(node, tangents, lambda flags: pushed(flags)[1])
    seeds, found = pushed([*d_constants, *active, *d_xs])
    reads = residuals(sections(node, body.params)[1], _given(found), seeds, node.params["length"])
    linear = Body((*body.params, *reads, *seeds), tuple(_given(found)))
    if reads:  # `simplify` merges this longer loop with the node.
        stacked = [*dict.fromkeys([*body.outputs[count:], *reads])]
        longer = items(SCAN(*args, **{**node.params, "body": Body(body.params, (*body.outputs[:count], *stacked))}))
        xs += [longer[count + stacked.index(read)] for read in reads]
    voids = list(map(voids_like, body.outputs[:count]))

    def step(d_carry: list[Node], rows: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
        primal, d_rows = rows[: count + len(xs)], rows[count + len(xs) :]
        outputs = _fill(found, iter(linear([*constants, *primal, *_given(d_constants), *d_carry, *d_rows])))
        return [d or zero for d, zero, flag in zip(outputs, voids, active) if flag], _given(outputs[count:])

    start = [d or zero for d, zero, flag in zip(d_init, voids, active) if flag]
    final, stacks = scan(step, start, history + xs + _given(d_xs), node.params["length"], node.params["reverse"])
    return _fill(active, iter(final)) + _fill(found[count:], iter(stacks))


class Scan(HigherOrder):
    screenable = True

    def infer(self, *args: Node, body: Body, sizes: tuple[int, int], length: int, reverse: bool) -> list[Type]:
        carry, rows = body.outputs[: sizes[1]], body.outputs[sizes[1] :]
        return [(x.shape, x.dtype) for x in carry] + [((length, *y.shape), y.dtype) for y in rows]

    def trip_count(self, node: Node) -> int:
        return node.params["length"]

    def carried(self, node: Node) -> list[tuple[Node, Node]]:
        return list(zip(sections(node, node.params["body"].params)[1], node.params["body"].outputs))

    def interpret(self, node: Node, functions: Sequence[BodyFunction], empty: Any = np.empty) -> Kernel:
        (step,), count, length = functions, node.params["sizes"][1], node.params["length"]
        rounds = range(length)[::-1] if node.params["reverse"] else range(length)

        def run(*arrays: Any) -> list[Any]:
            constants, carry, xs = sections(node, arrays)
            stacks = [empty(shape, dtype) for shape, dtype in (node.parts or ())[count:]]
            for index in rounds:
                results = step([*constants, *carry, *[x[index] for x in xs]])
                carry = list(results[:count])
                for stack, row in zip(stacks, results[count:]):
                    stack[index] = row
            return carry + stacks

        return run

    def reporting(self, node: Node, flags: Maybe) -> tuple[list[Node], Node]:
        constants, init, xs = sections(node, node.args)
        flagged = Body(node.params["body"].params, (*node.params["body"].outputs, *_given(flags)))

        def step(carry: list[Node], rows: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
            outputs = flagged([*constants, *carry, *rows])
            return outputs[: len(init)], outputs[len(init) :]

        final, stacks = scan(step, init, xs, node.params["length"], node.params["reverse"])
        return final + stacks[:-1], stacks[-1]

    def axes_after(self, node: Node, axes: Sequence[int | None]) -> list[int | None] | int:
        body = node.params["body"]
        constants, carry, xs = sections(node, axes)
        if 0 in xs:
            return MIXED
        rows = [axis and axis - 1 for axis in xs]
        while True:
            found = row_axes(body.outputs, dict(zip(body.params, constants + carry + rows)))
            if (settled := list(map(agreed, carry, found))) == carry:
                return carry + [axis if axis in (None, MIXED) else axis + 1 for axis in found[len(carry) :]]
            carry = settled

    def jvp(self, node: Node, tangents: Maybe) -> list[Node | None]:
        body, count, results = node.params["body"], node.params["sizes"][1], items(node)
        history = [results[body.outputs.index(param, count)] for param in sections(node, body.params)[1]]
        # An inner loop recurs in every order's outer body, so its rule is written once, for stand-in arguments.
        given = [*node.args, *history, *tangents]
        distinct = list(dict.fromkeys(_given(given)))
        stand_ins = {x: leaf(("stand-in", i), x.shape, x.dtype, x.weak) for i, x in enumerate(distinct)}
        args = tuple(x and stand_ins[x] for x in given)
        rules, key = _TANGENT_RULES.setdefault(workspace(), {}), (args, *node.params.values())
        if key not in rules:
            own = len(node.args)
            rules[key] = _tangent_loop(node, _given(args[:own]), _given(args[own : own + count]), args[own + count :])
        return _fill(rules[key], iter(substitute(_given(rules[key]), dict(zip(stand_ins.values(), distinct)))))

    def transpose(self, node: Node, cotangent: Maybe, linear: Sequence[bool]) -> Maybe:
        # A tangent loop is linear in its whole carry, and in some of its constants and rows. Its transpose runs the
        # other way. Below, `ct` marks a cotangent.
        #     given:  [known, d_constants | d_init          | known_xs, d_xs ] -> [d_carry         | d_ys          ]
        #     result: [known              | zeros, ct_carry | known_xs, ct_ys] -> [totals, ct_init | waiting, ct_xs]
        # Each step has a share of a constant's cotangent. Part of it is added to `totals` at once. For the rest the
        # loop stacks the `waiting` operands, and the sum is taken afterwards (see `deferred_sums`).
        body, count = node.params["body"], node.params["sizes"][1]
        constants, init, xs = sections(node, node.args)
        linear_constants, _, linear_xs = sections(node, linear)
        flags = [*linear_constants, *[True] * count, *linear_xs]  # a tangent scan carries only tangents
        length, summed = node.params["length"], sum(linear_constants)
        read = [x for x, flag in zip(xs, linear_xs) if not flag] + _given(cotangent[count:])
        rows = {x: placeholder(x.shape[1:], x.dtype) for x in read}
        carry, remaining = [placeholder(x.shape, x.dtype) for x in init], map(rows.get, read)
        known = [*constants, *init, *_fill([not flag for flag in linear_xs], remaining)]
        args = [placeholder(p.shape, p.dtype) if flag else x for p, x, flag in zip(body.params, known, flags)]
        inputs = [arg for arg, flag in zip(args, flags) if flag]
        found = transpose_linear(body(args), inputs, [*carry, *_fill(cotangent[count:], remaining)])
        shares = [share or voids_like(x) for share, x in zip(found, inputs)]

        # Decide which part of each constant's share can wait, and build the loop.
        stepping = [*carry, *rows.values()]
        varying = dependents(ordered_from(stepping, shares), stepping)
        room = max(spare_bytes() // max(length, 1), 4 * sum(x.nbytes for x in stepping))
        parts = [split_share(share, varying, room) if share else (None, []) for share in found[:summed]]
        now = [share for share, _ in parts if share]
        totals = [placeholder(share.shape, share.dtype) for share in now]
        waiting = [operand for _, deferred in parts for operand in operands_to_stack(deferred, varying)]
        final, stacks = close_scan(
            totals + carry,
            list(map(add, totals, now)) + shares[summed : summed + count],
            list(map(voids_like, now)) + [c or voids_like(x) for c, x in zip(cotangent, init)],
            rows,
            waiting + shares[summed + count :],
            length,
            not node.params["reverse"],
        )
        stacked, results = dict(zip(waiting, stacks)), iter(final)
        sums = []
        for share, deferred in parts:
            terms = [next(results)] if share else []
            terms += [over_all_steps(term, stacked, length) for term in deferred]
            sums.append(total(terms))
        return _fill(flags, iter([*sums, *results, *stacks[len(waiting) :]]))

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        body = node.params["body"]
        constants, init, xs = sections(node, args)
        mapped_constants, mapped_init, mapped_xs = sections(node, mapped)
        flags = [*mapped_constants, *[True] * len(init), *mapped_xs]

        def step(carry: list[Node], rows: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
            actual = [*constants, *carry, *rows]
            one = [placeholder(p.shape, p.dtype) if flag else x for p, x, flag in zip(body.params, actual, flags)]
            outputs = batch(body(one), {p: x for p, x, flag in zip(one, actual, flags) if flag}, size)
            return outputs[: len(init)], outputs[len(init) :]

        xs = [move_axis(x, 0, 1) if flag else x for x, flag in zip(xs, mapped_xs)]
        start = all_batched(init, mapped_init, size)
        final, stacks = scan(step, start, xs, node.params["length"], node.params["reverse"])
        return PACK(*final, *[move_axis(stack, 1, 0) for stack in stacks])

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Any]:
        # The masks travel beside the values. Each carry has one, and a row has one only if it needs it.
        #     [constants | init, init_masks | xs, xs_masks] -> [carry, carry_masks | ys, ys_masks]
        body, count = node.params["body"], node.params["sizes"][1]
        constants, init, xs = sections(node, node.args)
        constant_masks, init_masks, xs_masks = sections(node, masks)
        produced: list[Node | None] = []

        def step(carry: list[Node], rows: list[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
            given = [*constant_masks, *carry[count:], *_fill(xs_masks, iter(rows[len(xs) :]))]
            params = [placeholder(p.shape, p.dtype) for p in body.params]
            values, live = masked(body(params), {p: mask for p, mask in zip(params, given) if mask})
            produced.extend(live[count:])
            flat = [*values, *[full_mask(mask, x) for mask, x in zip(live, values)]]
            flat = Body(tuple(params), tuple(flat))([*constants, *carry[:count], *rows[: len(xs)]])
            values, written = flat[: len(values)], flat[len(values) :]
            row_masks = [mask for mask, flag in zip(written[count:], produced) if flag]
            return values[:count] + written[:count], values[count:] + row_masks

        start = init + list(map(full_mask, init_masks, init))
        read = xs + [full_mask(mask, x) for mask, x in zip(xs_masks, xs) if mask]
        final, stacks = scan(step, start, read, node.params["length"], node.params["reverse"])
        rows = len(produced)
        return PACK(*final[:count], *stacks[:rows]), final[count:] + _fill(produced, iter(stacks[rows:]))


SCAN = Scan("scan")
