"""Which element of an array a kernel wants, as affine functions of its loop counters."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple, TypeAlias

from gradcli.graph.node import Node, Shape


class Counter(NamedTuple):
    loop: int
    size: int


class Clamp(NamedTuple):
    inner: Affine
    size: int


class Lookup(NamedTuple):
    """An element of an array of positions along an axis of `size`."""

    node: Node
    at: Index
    size: int


Atom: TypeAlias = Counter | Clamp | Lookup  # each lies in range(size)


class Affine(NamedTuple):
    """offset + atom * step + ..., for each (atom, step) of `terms`."""

    offset: int = 0
    terms: tuple[tuple[Atom, int], ...] = ()

    def scaled(self, factor: int, shift: int = 0) -> Affine:
        return Affine(self.offset * factor + shift, tuple((atom, step * factor) for atom, step in self.terms))

    def bounds(self) -> tuple[int, int]:
        reaches = [(atom.size - 1) * step for atom, step in self.terms]
        return self.offset + sum(min(r, 0) for r in reaches), self.offset + sum(max(r, 0) for r in reaches)


Index: TypeAlias = tuple[Affine, ...]
ZERO = Affine()


def of_atom(atom: Atom) -> Affine:
    return Affine(0, ((atom, 1),)) if atom.size > 1 else ZERO


def flattened(index: Sequence[Affine], shape: Shape) -> Affine:
    """The place in a C-contiguous array."""
    offset, steps = 0, dict[Atom, int]()
    for axis, part in enumerate(index):
        stride = prod(shape[axis + 1 :])
        offset += part.offset * stride
        for atom, step in part.terms:
            steps[atom] = steps.get(atom, 0) + step * stride
    return Affine(offset, tuple(term for term in steps.items() if term[1]))


def is_inside(place: Affine, size: int) -> bool | None:
    """Whether the place is in range(size); None if only sometimes."""
    low, high = place.bounds()
    return True if low >= 0 and high < size else False if high < 0 or low >= size else None


def clamped(place: Affine, size: int) -> Affine:
    return place if is_inside(place, size) else of_atom(Clamp(place, size))


def broadcast_index(index: Index, shape: Shape) -> Index:
    """The element of an operand of this shape that broadcasts to `index`."""
    index = index[len(index) - len(shape) :]
    return tuple(ZERO if size == 1 else part for part, size in zip(index, shape)) if 1 in shape else index


def looked_up(arrays: tuple[Node, ...], index: Index, shape: Shape) -> tuple[Index, list[tuple[Node, Index]]]:
    """For a gather or scatter: the element of the array of this shape, and those of the index `arrays` that name it."""
    ndim = len(index) - (len(shape) - len(arrays))
    read = [(array, broadcast_index(index[:ndim], array.shape)) for array in arrays]
    return (*(of_atom(Lookup(*element, size)) for element, size in zip(read, shape)), *index[ndim:]), read


def depth_of(index: Iterable[Affine]) -> int:
    """How many loops must be open."""
    return max([_atom_depth(atom) for part in index for atom, _ in part.terms], default=0)


def _atom_depth(atom: Atom) -> int:
    if isinstance(atom, Counter):
        return atom.loop + 1
    return depth_of([atom.inner] if isinstance(atom, Clamp) else atom.at)
