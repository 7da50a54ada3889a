"""What a Jacobian takes for granted, tested when it runs: independent rows, and a complex derivative."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import and_

import numpy as np

from gradcli.derive.batching import batch
from gradcli.derive.forward import push_forward
from gradcli.derive.independence import rows_independent
from gradcli.derive.reverse import linearize
from gradcli.dtypes import eps
from gradcli.errors import UsageError
from gradcli.graph.higher_order import everything_under, held_bodies
from gradcli.graph.node import Node
from gradcli.graph.walk import dependents, ordered, substitute
from gradcli.jacobians.columns import chunk_size, in_chunks
from gradcli.ops.arithmetic import CONJ, absolute, equal, isnan, keep, times_i
from gradcli.ops.constants import constant
from gradcli.ops.elementwise import cast
from gradcli.ops.indexing import GATHER
from gradcli.ops.markers import STOP_GRADIENT, require
from gradcli.ops.reductions import ALL, MAX, all_axes
from gradcli.ops.shapes import reshape


def generic_direction(x: Node, salt: int) -> Node:
    return constant(np.random.default_rng(salt).uniform(0.5, 1.5, x.shape).astype(x.dtype))


def _everywhere(conditions: Sequence[Node]) -> Node:
    return STOP_GRADIENT(reduce(and_, [ALL(holds, axes=all_axes(holds)) for holds in conditions]))


def require_batch_axis(outputs: Sequence[Node], variables: Sequence[Node]) -> int:
    sizes = {node.shape[:1] for node in [*outputs, *variables]}
    if len(sizes) != 1 or () in sizes:
        raise UsageError(
            "a batched derivative needs one first axis for all outputs and variables, but the outputs have shapes "
            f"{', '.join(str(y.shape) for y in outputs)} and the variables "
            f"{', '.join(str(x.shape) for x in variables)}",
            hint="differentiate only the batched inputs (--wrt), or use --vmap",
        )
    return sizes.pop()[0]


def require_scalar(outputs: Sequence[Node], batched: bool, hint: str) -> None:
    if len(outputs) != 1 or prod(outputs[0].shape[batched:]) != 1:
        needs = "one element for each row" if batched else "a scalar output (one element)"
        raise UsageError(f"a Hessian needs {needs}, not shape {', '.join(str(y.shape) for y in outputs)}", hint=hint)


def require_independent_rows(result: Node, outputs: Sequence[Node], variables: Sequence[Node]) -> Node:
    """`result`, or an error if a row of an output moves with another row of a variable.

    Where the graph does not prove it, it is probed. Any two rows differ in a bit of their number, so each probe moves
    the rows that have one bit set, or clear.
    """
    size = require_batch_axis(outputs, variables)
    if size < 2:
        return result
    seeds, found = linearize(outputs, variables)
    tangents = [tangent for tangent in found if tangent]
    if rows_independent(tangents, seeds):
        return result
    bits = np.array([np.arange(size) >> bit & 1 == 1 for bit in range((size - 1).bit_length())])
    patterns = constant(np.concatenate([bits, ~bits]))
    directions = {seed: generic_direction(seed, salt) for salt, seed in enumerate(seeds)}

    def others_still(numbers: Node) -> Node:
        def moved(ndim: int) -> Node:
            return reshape(GATHER(patterns, numbers), (numbers.size, size, *(1,) * (ndim - 1)))

        probes = {seed: keep(moved(seed.ndim), direction) for seed, direction in directions.items()}
        # A NaN may be 0*inf, which the run then repeats with more care. If it is real, the result has it too.
        holds = [moved(r.ndim - 1) | equal(r, 0) | isnan(r) for r in batch(tangents, probes, numbers.size)]
        return reduce(and_, [ALL(still, axes=all_axes(still)[1:]) for still in holds])

    holds = [in_chunks(others_still, range(patterns.shape[0]), chunk_size(dependents(ordered(tangents), seeds)))]
    message = "the rows are coupled: a row of the output depends on other rows of the input"
    return require(result, _everywhere(holds), UsageError, message, "leave out --batched to get the whole derivative")


def _mixes_parts(node: Node) -> bool:
    return node.op is CONJ or (bool(node.args) and node.args[0].is_complex and node.is_float)


def require_holomorphic(result: Node, outputs: Sequence[Node], variables: Sequence[Node]) -> Node:
    """`result`, or an error unless the Cauchy-Riemann equations hold, at the point and beside it."""
    variables = [x for x in variables if x.is_complex and x.size]
    if not variables:
        return result
    seeds, tangents = linearize(outputs, variables)
    linear = dependents(ordered([t for t in tangents if t]), seeds)
    loops = [body.outputs for node in linear for body in held_bodies(node)]
    if not any(map(_mixes_parts, [*linear, *(node for body in loops for node in everything_under(body))])):
        return result
    along = {x: generic_direction(x, salt) for salt, x in enumerate(variables)}
    across = {x: times_i(direction) for x, direction in along.items()}
    holds = []
    for one, other in zip(push_forward(outputs, along), push_forward(outputs, across)):
        if one and other and one.size:
            gap = absolute(times_i(one) - other)
            scale = MAX(absolute(one) + absolute(other), axes=all_axes(one))
            holds.append(~(gap > scale * eps(one.dtype) ** 0.75))
    if not holds:
        return result
    beside = {x: STOP_GRADIENT(x) + cast(1e-2 + 7e-3j, x.dtype) * along[x] for x in variables}
    message = "the program is not holomorphic in a complex variable, so it has no complex derivative"
    hint = "use grad or vjp, or give the real and imaginary parts as two variables"
    return require(result, _everywhere(holds + substitute(holds, beside)), UsageError, message, hint)
