"""Rate equations: the function, and its rules.

The state has parts, each laid out in `Blocks`. The first is the user's, and derivatives add the others.

    node:  [constants | each part's start | times] -> [each part's result]
    body:  [constants | each part         | t    ] -> [each part's rate]

A forward part starts at the first time, and its result has a row for each time. The parts that are flagged `backward`
are adjoints. They read the forward ones, and run from 0 at the last time to their result at the first. In place of a
start, each has a row for each time, which is added to it there.

With `watched`, the body has that many more outputs, and the node only tells whether a rate jumps where one changes.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, TypeVar

from gradcli.control.scan import scan
from gradcli.control.states import System, closed, like, mapped_body, reached_by
from gradcli.derive.reverse import transpose_linear
from gradcli.dtypes import BOOL, FLOAT
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, as_number, as_real
from gradcli.functions.control import as_function
from gradcli.functions.indexing import index
from gradcli.functions.registry import function
from gradcli.functions.solvers.solver import (
    Blocks,
    Solver,
    as_pairs,
    from_pairs,
    result_dtype,
    shaped,
    traced_from,
)
from gradcli.functions.solvers.switches import GENERIC, warned_of_jumps, with_kinks_of
from gradcli.graph.higher_order import Body, close
from gradcli.graph.node import Node
from gradcli.graph.primitive import PACK, Kernel, Maybe, Type, items, placeholder, total
from gradcli.jacobians.columns import apply_to_basis
from gradcli.ops.contraction import contract
from gradcli.ops.elementwise import cast, strong
from gradcli.ops.shapes import (
    align_batch,
    broadcast,
    filled,
    joined,
    move_axis,
    slice_axis,
    split_into,
    voids_like,
)

T = TypeVar("T")
# Up to this many tangents, or this many for each time if the system stays small, cost less than an adjoint.
_FEW_DIRECTIONS, _DIRECTIONS_FOR_A_TIME, _SMALL_SYSTEM = 12, 4, 2000


def sections(node: Node, values: Sequence[T]) -> tuple[list[T], list[T], T]:
    """Something for each argument, as those for the constants, the parts and the times."""
    first = len(values) - 1 - len(node.params["backward"])
    return list(values[:first]), list(values[first:-1]), values[-1]


class _Equation(NamedTuple):
    """A node, opened: its system is written out on its own constants, and on the placeholder `t`."""

    system: System
    backward: tuple[bool, ...]
    t: Node
    times: Node
    tolerances: tuple[float, float]

    def solved(self, watched: Sequence[Node] = ()) -> Node:
        state, rates, starts, slopes = self.system
        constants, body = closed([*state, self.t], [*rates, *watched])
        params = {"backward": self.backward, "tolerances": self.tolerances, "slopes": slopes, "watched": len(watched)}
        return ODEINT(*constants, *starts, self.times, body=body, **params)


def _opened(node: Node) -> _Equation:
    body, (constants, starts, times) = node.params["body"], sections(node, node.args)
    *state, t = map(like, body.params[len(constants) :])
    system = System(state, body([*constants, *state, t]), starts, node.params["slopes"])
    return _Equation(system, node.params["backward"], t, times, node.params["tolerances"])


def _moving_times(node: Node, d_times: Node) -> tuple[list[Node], list[Node]]:
    """What moving the times adds to the tangents of each part's start, and of its result.

    A forward part that starts later has lost its rate times the delay, and a row that is read later has gained it. It
    is the same for an adjoint, with the rows that are added to it as its starts, since its rate is linear in it.
    """
    body, backward, results = node.params["body"], node.params["backward"], items(node)
    constants, starts, times = sections(node, node.args)
    at_each = [start if flag else result for start, result, flag in zip(starts, results, backward)]
    at_first = [result if flag else start for start, result, flag in zip(starts, results, backward)]
    each_time = mapped_body(body, [False] * len(constants) + [True] * (len(starts) + 1), times.size)[0]
    rates = each_time([*constants, *at_each, times])
    rows = [rate * align_batch(d_times, x.ndim - 1) for rate, x in zip(rates, at_each)]
    firsts = [rate * index(d_times, 0) for rate in body([*constants, *at_first, index(times, 0)])]
    return (
        [-(row if flag else first) for row, first, flag in zip(rows, firsts, backward)],
        [first if flag else row for row, first, flag in zip(rows, firsts, backward)],
    )


def _by_directions(node: Node, cotangent: Maybe, linear: Sequence[bool]) -> Maybe:
    """The transpose, from the tangents along every direction, which one larger equation gives."""
    shapes = [as_pairs(x, x.is_complex).shape if flag else (0,) for x, flag in zip(node.args, linear)]

    def split(vector: Node) -> list[Node | None]:
        return [
            cast(from_pairs(piece, x.is_complex), x.dtype) if flag else None
            for piece, x, flag in zip(split_into(vector, shapes), node.args, linear)
        ]

    direction = placeholder((sum(map(prod, shapes)),), FLOAT)
    results = items(node.with_args(new or old for new, old in zip(split(direction), node.args)))
    image = joined([result for result, seed in zip(results, cotangent) if seed])
    matrix = apply_to_basis(image, direction, range(direction.size), False)
    return split(contract(matrix, joined(list(filter(None, cotangent))), "ij", "j", "i"))


def _by_adjoint(node: Node, cotangent: Maybe, linear: Sequence[bool]) -> Maybe:
    """The transpose, from an equation that runs backward. Its cost does not grow with the number of constants."""
    # given:   the known parts,  and  d' = A d + B d_constants
    # result:  the known parts,  and  ct' = -A^T ct,  totals' = -B^T ct
    body, (constants, starts, times) = node.params["body"], sections(node, node.args)
    fixed, state, t = sections(node, body.params)
    sources = [param for param, flag in zip(body.params, linear) if flag]
    moving = reached_by(state, body.outputs, sources)
    known = [place for place in range(len(state)) if place not in moving]
    inputs = [*(state[place] for place in moving), *(param for param in fixed if param in sources)]
    adjoints = [placeholder(x.shape, FLOAT) for x in inputs]
    shares = transpose_linear([body.outputs[place] for place in moving], inputs, adjoints)
    rates = [-strong(share, FLOAT) if share else voids_like(x) for share, x in zip(shares, adjoints)]
    whole = Body(
        (*fixed, *(state[place] for place in known), *adjoints, t), (*(body.outputs[place] for place in known), *rates)
    )
    *parts, now = map(like, whole.params[len(fixed) :])
    added = [cotangent[place] for place in moving] + [None] * (len(inputs) - len(moving))
    rows = [row or filled(0, (times.size, *x.shape), FLOAT) for row, x in zip(added, inputs)]
    system = System(parts, whole([*constants, *parts, now]), [*(starts[place] for place in known), *rows])
    backward = (False,) * len(known) + (True,) * len(inputs)
    results = items(_Equation(system, backward, now, times, node.params["tolerances"]).solved())[len(known) :]
    return list(map({x: cast(result, x.dtype) for x, result in zip(inputs, results)}.get, body.params))


def _case_by_case(node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
    """A rule for batching that solves one case after another."""

    def step(_: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
        row = iter(rows)
        one = node.with_args(next(row) if flag else x for x, flag in zip(args, mapped))
        return [], items(one) or [one]

    stacks = scan(step, [], [x for x, flag in zip(args, mapped) if flag], size)[1]
    return PACK(*stacks) if node.parts is not None else stacks[0]


def _between(rows: Node) -> Node:
    """A point on the chord from each row to the next."""
    before, after = slice_axis(rows, 0, None, -1), slice_axis(rows, 0, 1, None)
    return before + GENERIC * (after - before)


class Odeint(Solver):
    def infer(self, *args: Node, body: Body, backward: tuple[bool, ...], watched: int, **params: Any) -> Any:
        types: list[Type] = [
            (x.shape if flag else (args[-1].size, *x.shape), FLOAT) for x, flag in zip(body.outputs, backward)
        ]
        return ((), BOOL) if watched else types

    def method(self, node: Node) -> Kernel:
        from gradcli.functions.solvers.time_stepping import Integrator

        return Integrator(node)

    def accuracy(self, node: Node) -> float:
        return 10 * node.params["tolerances"][0]

    def absolute_tolerance(self, node: Node) -> float:
        return node.params["tolerances"][1]

    def jvp(self, node: Node, tangents: Maybe) -> list[Node | None]:
        equation, (d_constants, d_starts, d_times) = _opened(node), sections(node, tangents)
        system, backward = equation.system, equation.backward
        gained: Maybe = [None] * len(d_starts)
        if d_times:
            lost, gained = _moving_times(node, d_times)
            d_starts = list(map(total, zip(d_starts, lost)))
        fixed = dict(zip(node.args, d_constants))
        joint, inside = system.with_tangents({**fixed, equation.t: None}, d_starts)
        slopes, origins = dict(joint.slopes), {j: i for i, j in joint.slopes}
        flags = (*backward, *(backward[origins[j]] for j in range(len(backward), len(joint.state))))
        results = items(equation._replace(system=joint, backward=flags).solved())
        found = [total([results[slopes[i]] if i in slopes else None, gain]) for i, gain in enumerate(gained)]
        sources, given = [*system.state, equation.t], list(zip(node.args, tangents))
        return warned_of_jumps(found, items(node), system.outputs, sources, inside.known, given, equation.solved)

    def transpose(self, node: Node, cotangent: Maybe, linear: Sequence[bool]) -> Maybe:
        inputs = [x for x, flag in zip(node.args, linear) if flag]
        count, size = sum(x.size for x in inputs), sum(x.size for x in node.params["body"].outputs)
        is_few = count <= _DIRECTIONS_FOR_A_TIME * node.args[-1].size and count * size <= _SMALL_SYSTEM
        if count <= _FEW_DIRECTIONS or is_few or any(node.params["backward"]) or any(x.is_complex for x in inputs):
            return _by_directions(node, cotangent, linear) if count else [None] * len(linear)
        return _by_adjoint(node, cotangent, linear)

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        """Cases with the same times are solved as one system."""
        body, backward = node.params["body"], node.params["backward"]
        constants, starts, times = sections(node, args)
        mapped_constants, mapped_starts, mapped_times = sections(node, mapped)
        if mapped_times:
            return _case_by_case(node, args, mapped, size)
        state = sections(node, body.params)[1]
        reached = reached_by(state, body.outputs, [param for param, flag in zip(body.params, mapped) if flag])
        flags = [place in reached for place in range(len(state))]
        params, outputs = mapped_body(body, [*mapped_constants, *flags, False], size)[0]
        rates = [broadcast(rate, x.shape) for rate, x in zip(outputs, sections(node, params)[1])]
        for place in reached:
            x = starts[place] if mapped_starts[place] else broadcast(starts[place], (size, *starts[place].shape))
            starts[place] = move_axis(x, 0, 1) if backward[place] else x
        body = close(params, [*rates, *outputs[len(rates) :]])
        whole = self(*constants, *starts, times, **{**node.params, "body": body, "slopes": ()})
        if node.params["watched"]:
            return broadcast(whole, (size,))
        return PACK(
            *[
                broadcast(x, (size, *x.shape)) if not flag else x if is_adjoint else move_axis(x, 1, 0)
                for x, flag, is_adjoint in zip(items(whole), flags, backward)
            ]
        )


ODEINT = Odeint("odeint")


@function("solvers", "odeint(lambda u, t: -t*u, a, x[2:], rtol=1e-13, atol=1e-14)")
def odeint(f: Any, y0: Any, t: Any, rtol: Any = 1e-10, atol: Any = 1e-12) -> Node:
    """The solution of y' = f(y, t) that is y0 at the first time, with a row for each time. It may be stiff."""
    f, start, times = as_function(f, "odeint"), as_array(y0), as_real(t, "the time of odeint")
    if times.ndim != 1 or not times.size:
        hint = "the first time is that of y0: write odeint(f, y0, [0, T])[-1] for the state at T"
        raise UsageError(f"odeint needs a vector of times, not shape {times.shape}", hint=hint)
    tolerances = float(as_number(rtol, "rtol")), float(as_number(atol, "atol"))
    if not (0 < tolerances[0] < 1 and 0 <= tolerances[1] < float("inf")):
        raise UsageError(f"rtol must be between 0 and 1, and atol at least 0, not {rtol} and {atol}")
    now = placeholder((), FLOAT)
    y, rate = traced_from("odeint", f, start, {now: [times]})
    rate = shaped(rate, y, "odeint", "y0")
    constants, body = closed([y, now], [rate])
    dtype = result_dtype([*constants, start], y.is_complex)
    if not y.size:
        return filled(0, (times.size, *y.shape), dtype)
    blocks = Blocks(y, rate)
    part = placeholder(blocks.shape, FLOAT)
    system = System([part], [blocks.packed(body([*constants, blocks.unpacked(part), now])[0])], [blocks.packed(start)])
    times = strong(times, FLOAT)
    rows = blocks.unpacked(items(_Equation(system, (False,), now, times, tolerances).solved())[0])
    return cast(with_kinks_of(rate, {y: _between(rows), now: _between(times)}, rows), dtype)
