"""The loop that runs until it is told to stop.

    node:  [constants | go, init ] -> [false,   last carry]
    body:  [constants | go, carry] -> [next go, next carry]

The first carry is one boolean, and the body runs while it is true. The parameter `constants` counts the constants.
Step number `max_steps + 1` is an error. `likely_steps` is a guess, for estimates of cost, and `slopes` serves only the
rules (see `states.System`).

A tangent is the same loop with a longer carry. Its transpose is three nested loops of this kind (see `_reversed`).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, count
from math import comb
from typing import Any, TypeVar

import numpy as np

from gradcli.control.states import System, closed, like, mapped_body, reached_by, spread
from gradcli.derive.masks import masked
from gradcli.derive.reverse import transpose_linear
from gradcli.dtypes import BOOL, FLOAT, INT
from gradcli.errors import ComputeError
from gradcli.graph.higher_order import Body, BodyFunction, HigherOrder
from gradcli.graph.node import Node
from gradcli.graph.primitive import PACK, Kernel, Maybe, Type, items, placeholder
from gradcli.graph.walk import ordered
from gradcli.ops.arithmetic import add, conj, equal, keep, where
from gradcli.ops.constants import constant, iota
from gradcli.ops.elementwise import cast
from gradcli.ops.indexing import GATHER
from gradcli.ops.overwriting import PUT
from gradcli.ops.reductions import ANY, MAX, SUM
from gradcli.ops.shapes import (
    align_batch,
    all_batched,
    broadcast,
    filled,
    full_mask,
    reshape,
    split_into,
    voids_like,
)

T = TypeVar("T")
Step = Callable[[list[Node]], Sequence[Node]]
# Reverse mode keeps between these many carries, and as many as fit in these bytes.
_FEWEST_CHECKPOINTS, _MOST_CHECKPOINTS, _CHECKPOINT_BYTES = 8, 512, 1 << 15
_FEW_INPUTS = 4  # A tangent loop in this few numbers is transposed by running it once for each.


def close_while(system: System, max_steps: int, likely_steps: int = 100) -> list[Node]:
    """The last state of a loop whose step is already traced. What does not vary moves out of it."""
    constants, body = closed(system.state, system.outputs)
    steps = {"max_steps": max_steps, "likely_steps": likely_steps}
    return items(WHILE(*constants, *system.starts, body=body, constants=len(constants), **steps, slopes=system.slopes))


def _steps_of(node: Node) -> tuple[int, int]:
    return node.params["max_steps"], node.params["likely_steps"]


def repeat(cond: Callable[[list[Node]], Node], step: Step, init: Sequence[Node], *steps: int) -> list[Node]:
    """The carry once `cond` is false. `step` keeps its types."""
    carry = [placeholder(x.shape, x.dtype) for x in init]
    after = list(step(carry))
    system = System([placeholder((), BOOL), *carry], [cond(after), *after], [cond(list(init)), *init])
    return close_while(system, *steps)[1:]


def sections(node: Node, values: Sequence[T]) -> tuple[list[T], list[T]]:
    """Something for each argument of a loop, as those for its constants and its carry."""
    return list(values[: node.params["constants"]]), list(values[node.params["constants"] :])


def past_max_steps(node: Node) -> ComputeError:
    message = f"while_loop has not stopped after {node.params['max_steps']:,} steps"
    return ComputeError(message, node.span, "check its condition, or raise max_steps")


def opened(node: Node) -> System:
    """A loop's step, written out on its own constants."""
    constants, init = sections(node, node.args)
    state = list(map(like, sections(node, node.params["body"].params)[1]))
    return System(state, node.params["body"]([*constants, *state]), init, node.params["slopes"])


def _integer(value: int) -> Node:
    return filled(value, (), INT)


def _reversed(step: Step, first: list[Node], length: Node, back: Callable[..., Any], last: Any, max_steps: int) -> Any:
    """`last = back(carry, last)` for the carry before each of `length` steps, from the final one to the `first`.

    No array can hold every carry, since only a run can tell how many there are. So a few are kept on a stack, and the
    rest are made again from those. This is Griewank's binomial checkpointing: with f free places, C(f + t, t) steps
    can be reversed by taking each at most t times, if the next checkpoint leaves f / (f + t) of them after it.

        while steps are left:
            while the top checkpoint is not the last step that is left:
                advance from it, and push the result
            take that step back, and pop
    """
    first = [_integer(0), *first]  # A checkpoint starts with the number of its step.
    places = min(max(_CHECKPOINT_BYTES // sum(x.nbytes for x in first), _FEWEST_CHECKPOINTS), _MOST_CHECKPOINTS)
    most_times = next(times for times in count(1) if comb(places + times, times) >= max_steps)
    reach = constant(np.array([[comb(f + t, t) for t in range(most_times)] for f in range(places + 1)], FLOAT))

    def push(end: Node, top: Node, checkpoint: list[Node], stacks: list[Node]) -> list[Node]:
        left, free = cast(end - checkpoint[0], FLOAT), places - top
        times = SUM(cast(GATHER(reach, free) < left, INT), axes=(0,))
        goal = end - cast(left * cast(free, FLOAT) / cast(free + times, FLOAT), INT)
        checkpoint = repeat(lambda c: c[0] < goal, lambda c: [c[0] + 1, *step(c[1:])], checkpoint, max_steps, 2)
        stacks = [PUT(stack, x, top + 1, distinct=True) for x, stack in zip(checkpoint, stacks)]
        return [top + 1, *checkpoint, *stacks]

    def take_back(carry: list[Node]) -> list[Node]:
        # The outer carry is [end, top | stacks | what `back` carries], and the inner one [top | checkpoint | stacks].
        size = len(first)
        (end, top), stacks, rest = carry[:2], carry[2 : 2 + size], carry[2 + size :]
        top, *pushed = repeat(
            lambda c: c[1] < end - 1,
            lambda c: push(end, c[0], c[1 : 1 + size], c[1 + size :]),
            [top, *[GATHER(stack, top) for stack in stacks], *stacks],
            max_steps,
            1,
        )
        return [end - 1, top - 1, *pushed[size:], *back(pushed[1:size], rest)]

    stacks = [broadcast(x, (places + 1, *x.shape)) for x in first]
    return repeat(lambda c: c[0] > 0, take_back, [length, _integer(0), *stacks, *last], max_steps)[2 + len(first) :]


def _by_columns(node: Node, cotangent: Maybe, linear: Sequence[bool]) -> Maybe:
    """The transpose of a tangent loop from its whole matrix, which needs no checkpoints."""
    inputs = [x for x, flag in zip(node.args, linear) if flag]
    *starts, size = accumulate((x.size for x in inputs), initial=0)
    columns = reshape(iota(size), (size, 1))
    units = (keep(equal(columns, iota(x.size) + start), filled(1, (), x.dtype)) for x, start in zip(inputs, starts))
    args = [reshape(next(units), (size, *x.shape)) if flag else x for x, flag in zip(node.args, linear)]
    terms = [
        SUM(cast(slopes * conj(share), FLOAT), axes=tuple(range(1, slopes.ndim)))
        for slopes, share in zip(items(node.op.batch(node, args, linear, size)), cotangent)
        if share
    ]
    shares = iter(split_into(reduce(add, terms), [x.shape for x in inputs]))
    return [cast(next(shares), x.dtype) if flag else None for x, flag in zip(node.args, linear)]


def _step_of(body: Body, constants: Sequence[Node], state: Sequence[Node], places: Sequence[int]) -> Step:
    """The step of the carries at these places, which read no others."""
    params = (*body.params[: len(constants)], *(state[place] for place in places))
    part = Body(params, tuple(body.outputs[place] for place in places))
    return lambda carry: part([*constants, *carry])


class While(HigherOrder):
    screenable = True

    def infer(self, *args: Node, body: Body, **params: Any) -> list[Type]:
        return [(x.shape, x.dtype) for x in body.outputs]

    def trip_count(self, node: Node) -> None:
        return None

    def expected_trips(self, node: Node) -> int:
        return node.params["likely_steps"]

    def carried(self, node: Node) -> list[tuple[Node, Node]]:
        return list(zip(sections(node, node.params["body"].params)[1], node.params["body"].outputs))

    def bounded(self, node: Node, most_steps: int) -> Node:
        return self.make(*node.args, **{**node.params, "max_steps": min(node.params["max_steps"], most_steps)})

    def interpret(self, node: Node, functions: Sequence[BodyFunction], empty: Any = np.empty) -> Kernel:
        (step,), max_steps = functions, node.params["max_steps"]

        def run(*arrays: Any) -> list[Any]:
            constants, carry = sections(node, arrays)
            steps = 0
            while carry[0]:
                if (steps := steps + 1) > max_steps:
                    raise past_max_steps(node)
                carry = list(step(constants + carry))
            return carry

        return run

    def reporting(self, node: Node, flags: Maybe) -> tuple[list[Node], Node]:
        (constants, init), body, (flag,) = sections(node, node.args), node.params["body"], flags
        assert flag
        state, raised = list(map(like, sections(node, body.params)[1])), placeholder((), BOOL)
        *outputs, now = Body(body.params, (*body.outputs, flag))([*constants, *state])
        system = System([*state, raised], [*outputs, raised | now], [*init, filled(False, (), BOOL)])
        *results, alarm = close_while(system, *_steps_of(node))
        return results, alarm

    def jvp(self, node: Node, tangents: Maybe) -> list[Node | None]:
        d_constants, d_init = sections(node, tangents)
        joint, _ = opened(node).with_tangents(dict(zip(node.args, d_constants)), d_init)
        results, slopes = close_while(joint, *_steps_of(node)), dict(joint.slopes)
        return [results[slopes[place]] if place in slopes else None for place in range(len(d_init))]

    def transpose(self, node: Node, cotangent: Maybe, linear: Sequence[bool]) -> Maybe:
        # The carry of a tangent loop has a known part, which moves on by itself, and a part that is linear.
        #     given:     [known constants, d_constants | known carry, d_carry]
        #     each step: the known carry, [totals, ct_carry] -> [totals + the constants' shares, ct_carry before it]
        given = [x for x, flag in zip(node.args, linear) if flag]
        if all(x.is_float for x in given) and 0 < sum(x.size for x in given) <= _FEW_INPUTS:
            return _by_columns(node, cotangent, linear)
        body, max_steps = node.params["body"], node.params["max_steps"]
        (constants, init), (fixed, state) = sections(node, node.args), sections(node, body.params)
        sources = [param for param, flag in zip(body.params, linear) if flag]
        d_fixed = [param for param in fixed if param in sources]
        moving = reached_by(state, body.outputs, sources)
        seeds = [placeholder(state[place].shape, state[place].dtype) for place in moving]
        inputs = [*d_fixed, *(state[place] for place in moving)]
        shares = transpose_linear([body.outputs[place] for place in moving], inputs, seeds)
        shares_or_voids = [share or voids_like(x) for share, x in zip(shares, inputs)]

        def needed_for(roots: Sequence[Node]) -> list[int]:
            def further(places: set[int]) -> list[int]:
                read = set(ordered([*roots, *(body.outputs[place] for place in places)]))
                return [place for place, x in enumerate(state) if x in read]

            return spread((), further)

        counted, kept = needed_for(state[:1]), needed_for(shares_or_voids)
        decide = _step_of(body, constants, state, counted)
        carry, steps = [like(state[place]) for place in counted], placeholder((), INT)
        start = [*(init[place] for place in counted), _integer(0)]
        length = close_while(System([*carry, steps], [*decide(carry), steps + 1], start), max_steps)[-1]
        pull = Body((*fixed, *(state[place] for place in kept), *seeds), tuple(shares_or_voids))

        def back(known: list[Node], carry: list[Node]) -> list[Node]:
            totals = carry[: len(d_fixed)]
            found = pull([*constants, *known, *carry[len(totals) :]])
            return [total + share for total, share in zip(totals, found)] + found[len(totals) :]

        last = [*map(voids_like, d_fixed), *(cotangent[place] or voids_like(state[place]) for place in moving)]
        first = [init[place] for place in kept]
        results = _reversed(_step_of(body, constants, state, kept), first, length, back, last, max_steps)
        return list(map(dict(zip(inputs, results)).get, body.params))

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        body, steps = node.params["body"], _steps_of(node)
        (constants, init), mapped_constants = sections(node, args), sections(node, mapped)[0]
        state = sections(node, body.params)[1]
        reached = reached_by(state, body.outputs, [param for param, flag in zip(body.params, mapped) if flag])
        together = 0 not in reached  # If the condition is the same for every case, so is the number of steps.
        flags = [place in reached or not together for place in range(len(state))]
        stacked = mapped_body(body, [*mapped_constants, *flags], size)[0]
        start = [broadcast(x, param.shape) for x, param in zip(init, sections(node, stacked.params)[1])]

        def step(constants: list[Node], carry: list[Node]) -> list[Node]:
            return [broadcast(y, x.shape) for y, x in zip(stacked([*constants, *carry]), carry)]

        def step_apart(carry: list[Node]) -> list[Node]:
            # A case that has stopped keeps its carry. In its place the body gets a case that has not, since it might
            # fail on the other: an index could be out of range.
            going = carry[0]
            stand_in = where(going, iota(size), MAX(where(going, iota(size), 0), axes=(0,)))
            borrowed = [GATHER(x, stand_in) if flag else x for x, flag in zip(constants, mapped_constants)]
            after = step(borrowed, [GATHER(x, stand_in) for x in carry])
            return [where(align_batch(going, x.ndim - 1), new, x) for new, x in zip(after, carry)]

        if together:
            carry = list(map(like, start))
            results = close_while(System(carry, step(constants, carry), start), *steps)
        else:
            results = repeat(lambda c: ANY(c[0], axes=(0,)), step_apart, start, *steps) if size else start
        return PACK(*all_batched(results, flags, size))

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Any]:
        # Each carry that can hold voids gets its mask beside it: [constants | carry, masks].
        body, (constants, init) = node.params["body"], sections(node, node.args)
        state = sections(node, body.params)[1]
        live = {param: placeholder(param.shape, BOOL) for param in body.params}
        given = {param: mask for param, mask in zip(body.params, masks) if mask}

        def masking(places: Any) -> tuple[list[Node], list[Node | None]]:
            return masked(body.outputs, {param: live[param] for param in [*given, *(state[i] for i in places)]})

        starting = [place for place, param in enumerate(state) if param in given]
        places = spread(starting, lambda places: [place for place, mask in enumerate(masking(places)[1]) if mask])
        values, found = masking(places)
        fixed = [param for param in given if param not in state]
        params = (*(live[param] for param in fixed), *body.params, *(live[state[place]] for place in places))
        step = Body(params, (*values, *(full_mask(found[place], state[place]) for place in places)))
        start = [*init, *(full_mask(given.get(state[place]), state[place]) for place in places)]
        carry = [*map(like, state), *map(like, start[len(state) :])]
        outputs = step([*(full_mask(given[param], param) for param in fixed), *constants, *carry])
        results = close_while(System(carry, outputs, start), *_steps_of(node))
        return PACK(*results[: len(state)]), list(map(dict(zip(places, results[len(state) :])).get, range(len(state))))


WHILE = While("while_loop")
