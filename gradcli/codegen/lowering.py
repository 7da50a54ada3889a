"""A graph of arrays as a program of scalars.

A small array is unrolled: each element becomes a scalar of its own. A large one stays a function of its index, which
its reader calls inside its own loops, unless that would compute an element twice. Then it goes to scratch space.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from math import inf, prod
from operator import and_
from typing import Any

import numpy as np

from gradcli import dtypes
from gradcli.codegen import elementwise, loops, matrices
from gradcli.codegen.arrays import Array, Mutable, evaluated, kind_for, listed, unflattened
from gradcli.codegen.program import Index, Program, Scalar, flattened, is_known
from gradcli.errors import UsageError
from gradcli.functions.linalg.determinants import DET, SLOGDET
from gradcli.functions.linalg.stacks import OnMatrices
from gradcli.functions.linalg.systems import CHOLESKY, SOLVE, SOLVE_TRIANGULAR
from gradcli.functions.ranking import ARGMAX, ARGMIN, ARGSORT
from gradcli.functions.registry import as_written
from gradcli.functions.running import CUMPROD, PROD
from gradcli.functions.sinc import SINC
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM, LEAF, Primitive
from gradcli.graph.walk import dependents, ordered, users_of
from gradcli.ops.arithmetic import where
from gradcli.ops.constants import CONSTANT, EPSILON, IOTA, VOID
from gradcli.ops.contraction import CONTRACT, LIVE_CONTRACT, term_count
from gradcli.ops.elementwise import CAST
from gradcli.ops.indexing import GATHER, POSITIONS, SCATTER
from gradcli.ops.markers import REQUIRE
from gradcli.ops.overwriting import LAST_WRITER
from gradcli.ops.reductions import ALL, ANY, CUMSUM, MAX, MIN, SUM
from gradcli.ops.shapes import BROADCAST, CONCATENATE, EMBED, RESHAPE, SLICE, TRANSPOSE

LARGEST_CONSTANT = 100_000
_LONGEST_SORT = 10_000  # Each element is compared with every other.
LONGEST_UNROLLED_AXIS = 16
_DEEPEST = 24  # An array is read through at most this many others.
_CHEAP, _DEAR = 4, 1000  # The cost up to which an element is computed again, and the cost of one that never is.
_VIEWS = (RESHAPE, TRANSPOSE, BROADCAST, SLICE, GATHER, EMBED, IOTA)
# For each operation along axes: the elementwise primitive that joins two terms, and what it starts from.
_COMBINING: dict[Primitive, tuple[str, Scalar]] = {
    **dict.fromkeys((SUM, CUMSUM, SCATTER, CONTRACT, LIVE_CONTRACT), ("add", 0.0)),
    **dict.fromkeys((PROD, CUMPROD), ("mul", 1.0)),
    **{MAX: ("maximum", -inf), MIN: ("minimum", inf), ANY: ("or", False), ALL: ("and", True)},
}


class Unsupported(Exception):
    """A node, and what about it cannot be written."""


def _work(node: Node) -> int:
    """About how many scalar operations it takes."""
    if node.op in (CONTRACT, LIVE_CONTRACT):
        return term_count(node)
    if node.op in (SOLVE_TRIANGULAR, CHOLESKY):
        return node.size * node.shape[-2]
    return node.size if node.op.elementwise or node.op in _VIEWS else max([node.size, *(x.size for x in node.args)])


def _read_once(nodes: Sequence[Node], outputs: Sequence[Node]) -> set[Node]:
    """The nodes that have one reader, which asks for no more elements than they have."""
    users, reads = users_of(nodes), dict[Node, float]()
    for node in reversed(nodes):
        readers = set(users[node])
        if len(readers) + outputs.count(node) != 1:
            reads[node] = inf
        elif not readers:
            reads[node] = node.size
        elif (reader := readers.pop()).op in _VIEWS:
            reads[node] = reads[reader]
        else:
            reads_in_order = reader.op.elementwise or reader.op in _COMBINING
            reads[node] = _work(reader) if reads_in_order else node.size if reader.op in (CONCATENATE, DET) else inf
    return {node for node in nodes if reads[node] <= node.size}


def lowered(p: Program, outputs: Sequence[Node], given: Mapping[Node, Array], most_unrolled: int) -> dict[Node, Any]:
    """Each node's array. Read each output once. A node is unrolled if it takes at most `most_unrolled` operations."""
    arrays: dict[Node, Any] = dict(given)
    nodes = ordered(outputs, given)
    once, varying = _read_once(nodes, outputs), dependents(nodes, [node for node in nodes if node.op is LEAF])
    for node in nodes:
        if node not in arrays:
            arrays[node] = _array(p, node, arrays, node in once, node in varying, most_unrolled)
    return arrays


def _array(p: Program, node: Node, arrays: Mapping[Node, Any], once: bool, varies: bool, most_unrolled: int) -> Any:
    op, args = node.op, [arrays[arg] for arg in node.args]
    if any(x.is_complex for x in (node, *node.args)):
        raise Unsupported(node, "complex numbers")
    if node.parts is None and not node.size:
        return Array(node.shape, lambda index: 0)
    if op in loops.RULES:
        return loops.RULES[op](p, node, args, most_unrolled, lowered)
    rule = _elementwise if op.elementwise and _scalar_rule(node) else RULES.get(op)
    if not varies and node.parts is None and (not rule or op in (ARGSORT, LAST_WRITER) or isinstance(op, OnMatrices)):
        rule, args = _constant, []
    if not rule:
        raise Unsupported(node, as_written(node))
    longest = max(size for x in (node, *node.args) for size in (1, *x.shape))
    unrolled = _work(node) <= most_unrolled and (longest <= LONGEST_UNROLLED_AXIS or op is CONCATENATE)
    result = rule(p, node, unrolled, *args)
    if not isinstance(result, Array) or not result.depth:
        return result
    is_free = result.cost <= _CHEAP and (op in _VIEWS or not unrolled)
    if result.depth > _DEEPEST or not (is_free or (once and node.shape and (op in _VIEWS or not unrolled))):
        return evaluated(p, result, kind_for(node.dtype), unrolled)
    return result


def _computed(node: Node, at: Callable[[Index], Scalar], args: Sequence[Array], cost: int = 0) -> Array:
    depth = 1 + max((x.depth for x in args), default=0)
    return Array(node.shape, at, cost + sum(x.cost for x in args), depth)


def _constant(p: Program, node: Node, unrolled: bool) -> Array:
    if node.size > LARGEST_CONSTANT:
        message = f"a constant of {node.size:,} elements is past generated code's limit of {LARGEST_CONSTANT:,}"
        raise UsageError(message, node.span, "make it an input")
    with np.errstate(all="ignore"):
        return listed(p, node.shape, np.ravel(Plan([], [node])([])[0]).tolist())


def _scalar_rule(node: Node) -> Callable[..., Scalar] | None:
    source = node.args[0]
    if node.op is SINC and node.params["order"] > elementwise.HIGHEST_SINC:
        raise Unsupported(node, f"the derivative of order {node.params['order']} of sinc")
    if node.op is not CAST:
        return (elementwise.ON_BOOLEANS if source.is_bool else elementwise.RULES).get(node.op.name)
    # Everything is held in double precision. A rule's own narrow floats only count things, but a user's round.
    if not (node.is_bool or node.derived or node.dtype.itemsize == 8 or dtypes.holds(node.dtype, source.dtype)):
        raise Unsupported(node, f"a conversion to {node.dtype}")
    if node.is_integer and source.is_inexact:
        return lambda p, x, **params: p.apply("trunc", x)
    return lambda p, x, **params: x if node.is_integer and source.is_integer else p.convert(x, kind_for(node.dtype))


def _elementwise(p: Program, node: Node, unrolled: bool, *args: Array) -> Array:
    rule, distinct = _scalar_rule(node), dict(zip(node.args, args))
    assert rule

    def at(index: Index) -> Scalar:
        read = {arg: array.broadcast_at(index) for arg, array in distinct.items()}
        operands = [read[arg] for arg in node.args]
        if all(map(is_known, operands)):
            with np.errstate(all="ignore"):
                typed = [np.asarray(x, arg.dtype) for x, arg in zip(operands, node.args)]
                return np.asarray(node.op.kernel(node)(*typed)).item()
        return rule(p, *operands, **node.params)

    is_simple = node.is_bool or node.op is CAST or (node.is_integer and node.op is not POSITIONS)
    return _computed(node, at, list(distinct.values()), 1 if is_simple or node.op is where else _DEAR)


def _reshape(p: Program, node: Node, unrolled: bool, x: Array) -> Array:
    def at(index: Index) -> Scalar:
        # Each run of axes is mapped by itself, so only one that is really merged needs a division.
        found: list[Scalar] = []
        start = 0
        for stop in range(1, len(index) + 1):
            run = node.shape[start:stop]
            ends = (k for k in range(len(x.shape), len(found), -1) if prod(x.shape[len(found) : k]) == prod(run))
            if (end := next(ends, None)) is not None:
                found += list(unflattened(p, flattened(index[start:stop], run), x.shape[len(found) : end]))
                start = stop
        return x.at((*found, *[0] * (len(x.shape) - len(found))))

    return _computed(node, at, [x])


def _transpose(p: Program, node: Node, unrolled: bool, x: Array) -> Array:
    places = np.argsort(node.params["order"]).tolist()
    return _computed(node, lambda index: x.at(tuple(index[place] for place in places)), [x])


def _slice(p: Program, node: Node, unrolled: bool, x: Array) -> Array:
    ranges = node.params["ranges"]
    return _computed(node, lambda index: x.at(tuple(r.start + r.step * i for r, i in zip(ranges, index))), [x])


def _embed(p: Program, node: Node, unrolled: bool, x: Array) -> Array:
    zero = False if node.is_bool else 0.0

    def at(index: Index) -> Scalar:
        places, holds = [], [0 not in x.shape]
        for i, picks, size in zip(index, node.params["ranges"], node.shape) if holds[0] else ():
            low, high, step = min(picks[0], picks[-1]), max(picks[0], picks[-1]), abs(picks.step)
            is_inside = (i >= low if low else True) & (i <= high if high < size - 1 else True)
            distance = p.where(is_inside, i - low if picks.step > 0 else high - i, 0)
            places.append(p.apply("quotient", distance, step) if len(picks) > 1 else 0)
            holds += [is_inside, p.apply("equal", places[-1] * step, distance) if len(picks) > 1 else True]
        is_inside = reduce(and_, holds)
        return zero if is_inside is False else p.where(is_inside, x.at(tuple(places)), zero)

    return _computed(node, at, [x], 1)


def _concatenate(p: Program, node: Node, unrolled: bool, *parts: Array) -> Array:
    result, axis, start = Mutable(p, node.shape, kind_for(node.dtype), unrolled), node.params["axis"], 0
    for part in parts:
        for index in p.each(part.shape, unrolled):
            result[*index[:axis], index[axis] + start, *index[axis + 1 :]] = part.at(index)
        start += part.shape[axis]
    return result.finished()


def _looked_up(p: Program, indices: Sequence[Array], index: Index) -> Index:
    """The element that a gather reads for this one, or that a scatter adds it to."""
    rank = max(len(x.shape) for x in indices)
    return *[p.convert(x.broadcast_at(index[:rank]), "i") for x in indices], *index[rank:]


def _gather(p: Program, node: Node, unrolled: bool, x: Array, *indices: Array) -> Array:
    return _computed(node, lambda index: x.at(_looked_up(p, indices, index)), [x, *indices])


def _joined(p: Program, node: Node, a: Scalar, b: Scalar) -> Scalar:
    name, first = _COMBINING[node.op]
    if a is first:
        return b
    return (elementwise.ON_BOOLEANS if node.is_bool else elementwise.RULES)[name](p, a, b)


def _start(node: Node) -> Scalar:
    first = _COMBINING[node.op][1]
    return first > 0 if node.is_bool else first


def _scatter(p: Program, node: Node, unrolled: bool, updates: Array, *indices: Array) -> Array:
    unrolled = unrolled and all(is_known(x.at(index)) for x in indices for index in p.each(x.shape, True))
    result = Mutable(p, node.shape, kind_for(node.dtype), unrolled, _start(node))
    for index in p.each(updates.shape, unrolled):
        target, term = _looked_up(p, indices, index), updates.at(index)
        result[target] = _joined(p, node, result[target], term)
    return result.finished()


def _total(p: Program, node: Node, unrolled: bool, shape: Sequence[int], term: Callable[[Index], Scalar]) -> Scalar:
    unrolled = unrolled or prod(shape) <= 1
    total = Mutable(p, (), kind_for(node.dtype), unrolled, _start(node))
    for index in p.each(shape, unrolled):
        x = term(index)
        total[()] = _joined(p, node, total[()], x)
    return total[()]


def _reduction(p: Program, node: Node, unrolled: bool, x: Array) -> Array:
    axes = node.params["axes"]

    def term(kept: Index, reduced: Index) -> Scalar:
        sources = iter(kept), iter(reduced)
        return x.at(tuple(next(sources[axis in axes]) for axis in range(len(x.shape))))

    sizes = [x.shape[axis] for axis in axes]
    return _computed(node, lambda index: _total(p, node, unrolled, sizes, lambda k: term(index, k)), [x], _DEAR)


def _contract(p: Program, node: Node, unrolled: bool, *args: Array) -> Array:
    left, right, out = node.params["labels"]
    inner = {label: size for label, size in zip(left, args[0].shape) if label not in out}

    def term(index: Index) -> Scalar:
        places = dict(zip([*out, *inner], index))
        a, b, *masks = (x.at(tuple(map(places.get, labels))) for x, labels in zip(args, [left, right] * 2))
        return a & b if node.is_bool else p.where(reduce(and_, masks, True), a * b, 0.0)

    sizes = list(inner.values())
    return _computed(node, lambda index: _total(p, node, unrolled, sizes, lambda k: term(index + k)), args, _DEAR)


def _running(p: Program, node: Node, unrolled: bool, x: Array) -> Array:
    result, axis = Mutable(p, node.shape, kind_for(node.dtype), unrolled), node.params["axis"]
    for line in p.each(x.shape[:axis] + x.shape[axis + 1 :], unrolled):
        total = Mutable(p, (), kind_for(node.dtype), unrolled, _start(node))
        for k in p.span(0, x.shape[axis], unrolled):
            term = x.at(index := (*line[:axis], k, *line[axis:]))
            result[index] = total[()] = _joined(p, node, total[()], term)
    return result.finished()


def _before(p: Program, a: Scalar, b: Scalar, nan_first: bool) -> Scalar:
    """Whether a comes strictly before b, with NaN at one end."""
    is_nan, is_not = (a, b) if nan_first else (b, a)
    return p.apply("less", a, b) | (p.apply("isnan", is_nan) & p.apply("not", p.apply("isnan", is_not)))


def _winner(p: Program, node: Node, unrolled: bool, x: Array) -> Array:
    axis, sign = node.params["axis"], -1.0 if node.op is ARGMAX else 1.0

    def at(line: Index) -> Scalar:
        best, least = Mutable(p, (), "f", unrolled, 0.0), Mutable(p, (), "f", unrolled, inf)
        for k in p.span(0, x.shape[axis], unrolled):
            key = sign * x.at((*line[:axis], k, *line[axis:]))
            wins = _before(p, key, least[()], nan_first=True)
            best[()], least[()] = p.where(wins, k, best[()]), p.where(wins, key, least[()])
        return best[()]

    return _computed(node, at, [x], _DEAR)


def _argsort(p: Program, node: Node, unrolled: bool, x: Array) -> Array:
    """Each position goes to the rank of its element, which is the count of those that come before it."""
    result, axis = Mutable(p, node.shape, "f", False, 0.0), node.params["axis"]
    if x.shape[axis] > _LONGEST_SORT:
        raise Unsupported(node, f"a sort of more than {_LONGEST_SORT:,} elements")
    for index in p.each(x.shape):
        rank = p.variable(0, "i")
        for k in p.span(0, x.shape[axis]):
            own, other = x.at(index), x.at((*index[:axis], k, *index[axis + 1 :]))
            stays_before = (k < index[axis]) & p.apply("not", _before(p, own, other, nan_first=False))
            p.store(rank, (), p.load(rank) + p.convert(_before(p, other, own, nan_first=False) | stays_before, "i"))
        result[*index[:axis], p.load(rank), *index[axis + 1 :]] = index[axis]
    return result.finished()


def _last_writer(p: Program, node: Node, unrolled: bool, places: Array) -> Array:
    result = Mutable(p, node.shape, "f", False, -1.0)
    for index in p.each(places.shape):
        result[*index[:-1], places.at(index)] = index[-1]
    return result.finished()


def _require(p: Program, node: Node, unrolled: bool, x: Array, holds: Array) -> Array:
    for index in p.each(holds.shape, unrolled):
        p.fail_if(p.apply("not", holds.at(index)))
    return x


# A rule takes the program, the node, whether to unroll it, and its arguments' arrays. It gives an array, or a list.
RULES: dict[Primitive, Callable[..., Any]] = {
    **dict.fromkeys((CONSTANT, VOID, EPSILON), _constant),
    **dict.fromkeys((SUM, PROD, MAX, MIN, ANY, ALL), _reduction),
    **dict.fromkeys((CONTRACT, LIVE_CONTRACT), _contract),
    **dict.fromkeys((CUMSUM, CUMPROD), _running),
    **dict.fromkeys((ARGMAX, ARGMIN), _winner),
    ITEM: lambda p, node, unrolled, whole: whole[node.params["index"]],
    IOTA: lambda p, node, unrolled: _computed(node, lambda index: index[0], []),
    BROADCAST: lambda p, node, unrolled, x: _computed(node, x.broadcast_at, [x]),
    RESHAPE: _reshape,
    TRANSPOSE: _transpose,
    SLICE: _slice,
    EMBED: _embed,
    CONCATENATE: _concatenate,
    GATHER: _gather,
    SCATTER: _scatter,
    ARGSORT: _argsort,
    LAST_WRITER: _last_writer,
    REQUIRE: _require,
    SOLVE: matrices.solve,
    SOLVE_TRIANGULAR: matrices.solve_triangular,
    CHOLESKY: matrices.cholesky,
    DET: matrices.determinant,
    SLOGDET: matrices.log_determinant,
}
