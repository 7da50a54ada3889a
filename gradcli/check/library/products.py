"""Products of arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from gradcli.check.basics import array_of, flat, joined, matmul, rearranged, static, truth
from gradcli.check.lazy import Array, Gather, conj, positions, reshaped
from gradcli.check.library.definitions import define, defines
from gradcli.check.library.reduce import sum_, total
from gradcli.check.matrix_steps import MatrixProduct

Term = tuple[Array, list[Any]]  # an array, and a label for each axis

define("matmul", matmul)
define("vdot", lambda a, b: conj(flat(a)) @ flat(b))
define("outer", lambda a, b: flat(a)[:, None] * flat(b))


def _laid_out(term: Term, labels: Sequence[Any], sizes: dict[Any, int]) -> Array:
    """A term with these axes: a repeated label takes a diagonal, and an axis of 1 stretches."""
    x, own = term
    grid = dict(zip(labels, np.indices([sizes[label] for label in labels], sparse=True)))
    places = positions(x.shape)[tuple(0 if size == 1 else grid[label] for label, size in zip(own, x.shape))]
    return Gather(x, np.broadcast_to(places, [sizes[label] for label in labels]))


def _summed(term: Term, needed: Sequence[Any], sizes: dict[Any, int]) -> Term:
    labels = list(dict.fromkeys(term[1]))
    x, axes = _laid_out(term, labels, sizes), tuple(n for n, label in enumerate(labels) if label not in needed)
    return total(x, axes) if axes else x, [label for label in labels if label in needed]


def _contracted(terms: list[Term], output: list[Any]) -> Array:
    sizes = {label: 1 for _, labels in terms for label in labels}
    sizes.update({label: size for x, labels in terms for label, size in zip(labels, x.shape) if size != 1})
    is_boolean = all(x.kind == "b" for x, _ in terms)
    left, *rest = terms
    while rest:
        right = rest.pop(max(range(len(rest)), key=lambda place: len({*left[1]} & {*rest[place][1]})))
        later = [*output, *(label for _, labels in rest for label in labels)]
        left, right = _summed(left, later + right[1], sizes), _summed(right, later + left[1], sizes)
        # The labels are grouped for one matrix product: (stack, rows, inner) @ (stack, inner, columns).
        shared = [label for label in left[1] if label in right[1]]
        stack, inner = [label for label in shared if label in later], [label for label in shared if label not in later]
        rows, columns = ([label for label in term[1] if label not in shared] for term in (left, right))
        factors = [
            reshaped(_laid_out(term, sum(groups, []), sizes), tuple(prod(map(sizes.__getitem__, g)) for g in groups))
            for term, groups in ((left, (stack, rows, inner)), (right, (stack, inner, columns)))
        ]
        labels = stack + rows + columns
        left = reshaped(MatrixProduct(*factors), tuple(sizes[label] for label in labels)), labels
    result = _laid_out(_summed(left, output, sizes), output, sizes)
    return truth(result) if is_boolean else result


def _labels(text: str, dotted: int) -> list[Any]:
    before, dots, after = text.partition("...")
    return [*before, *range(-dotted * bool(dots), 0), *after]


@defines()
def einsum(subscripts: str, *operands: Any, optimize: Any = True) -> Array:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = zip(map(array_of, operands), left.split(","))
    terms = [(x, _labels(text, x.ndim - len(text.replace("...", "")))) for x, text in texts]
    counts = Counter(label for _, labels in terms for label in labels)
    if not arrow:
        right = "..." + "".join(sorted(label for label, n in counts.items() if n == 1 and isinstance(label, str)))
    return _contracted(terms, _labels(right, sum(isinstance(label, int) for label in counts)))


@defines()
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b, axes = array_of(a), array_of(b), static(axes)
    pairs = zip(range(-axes, 0), range(axes)) if isinstance(axes, int) else zip(*map(np.atleast_1d, axes))
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for first, second in pairs:
        right[second] = left[first]
    return _contracted([(a, left), (b, right)], [label for label in left + right if (left + right).count(label) == 1])


@defines()
def dot(a: Any, b: Any) -> Array:
    a, b = array_of(a), array_of(b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


@defines()
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Array:
    return sum_(rearranged(a, np.diagonal, *static((offset, axis1, axis2))), -1, dtype)


@defines()
def kron(a: Any, b: Any) -> Array:
    a, b = array_of(a), array_of(b)
    left, right = np.kron(positions(a.shape), np.ones(b.shape, int)), np.kron(np.ones(a.shape, int), positions(b.shape))
    return Gather(a, left) * Gather(b, right)


@defines()
def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Array:
    axisa, axisb, axisc = static((axisa, axisb, axisc) if axis is None else (axis,) * 3)
    a, b = rearranged(a, np.moveaxis, axisa, -1), rearranged(b, np.moveaxis, axisb, -1)
    u, v = ([x[..., k] if k < x.shape[-1] else array_of(0) for k in range(3)] for x in (a, b))
    parts = [u[k - 2] * v[k - 1] - u[k - 1] * v[k - 2] for k in range(3)]
    return parts[2] if a.shape[-1] == b.shape[-1] == 2 else joined(np.stack, parts, axis=axisc)
