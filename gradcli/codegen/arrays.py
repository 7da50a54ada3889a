"""Arrays of a program, each as a function from an index to a scalar."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from gradcli import dtypes
from gradcli.codegen.program import Index, Program, Scalar, Storage, flattened, is_known, kind_of
from gradcli.graph.node import Shape


class Array(NamedTuple):
    """`cost` counts the operations that reading an element repeats, and `depth` the arrays that it goes through."""

    shape: Shape
    at: Callable[[Index], Scalar]
    cost: int = 0
    depth: int = 0
    storage: Storage | None = None  # This holds exactly its elements, if anything does.

    def broadcast_at(self, index: Index) -> Scalar:
        own = index[len(index) - len(self.shape) :]
        return self.at(tuple(0 if size == 1 else place for place, size in zip(own, self.shape)))


def kind_for(dtype: np.dtype) -> str:
    """The kind of scalar that holds an element of this dtype."""
    return "b" if dtypes.is_bool(dtype) else "f"


def stored(program: Program, storage: Storage, kind: str = "f") -> Array:
    """What the storage holds now. It must not change while the array is in use."""
    since = program.now()

    def at(index: Index) -> Scalar:
        x = program.load(storage, index, since)
        return program.convert(x, kind) if kind == "b" or storage.role == "input" else x

    return Array(storage.shape, at, storage=storage)


def listed(program: Program, shape: Shape, elements: list[Scalar]) -> Array:
    """An array of separate scalars. It is put in memory only if a loop or a computed index reads it."""
    block = program.block
    in_memory: list[tuple[Storage, tuple[object, int]]] = []

    def at(index: Index) -> Scalar:
        position = flattened(index, shape)
        if is_known(position):
            return elements[int(position)]
        if not in_memory and all(x is elements[0] or x == elements[0] for x in elements):
            return elements[0]
        if not in_memory and all(map(is_known, elements)):
            table = Storage("table", shape, program.body, contents=list(map(float, elements)))
            in_memory.append((table, (program.body, 0)))
        elif not in_memory:
            scratch = Storage("scratch", shape, block)
            for place, x in zip(np.ndindex(shape), elements):
                program.store(scratch, place, x, block)
            in_memory.append((scratch, (block, len(block.statements))))
        x = program.load(in_memory[0][0], index, in_memory[0][1])  # type: ignore[arg-type]
        return program.convert(x, "b") if kind_of(elements[0]) == "b" else x

    return Array(shape, at)


class Mutable:
    """An array, or one scalar, that is being filled or updated. If `unrolled`, it lives here and not in the program."""

    def __init__(self, program: Program, shape: Shape, kind: str, unrolled: bool, fill: Scalar = None) -> None:
        self.program, self.shape, self.kind = program, shape, kind
        self.elements: list[Scalar] = [fill] * prod(shape) if unrolled else []
        self.storage = None
        if not unrolled and not shape:
            self.storage = program.variable(0 if fill is None else fill, kind)
        elif not unrolled:
            self.storage = program.scratch(shape)
            for index in program.each(shape) if fill is not None else ():
                self[index] = fill

    def __getitem__(self, index: Index) -> Scalar:
        if self.storage:
            return self.program.convert(self.program.load(self.storage, index), self.kind)
        return self.elements[int(flattened(index, self.shape))]

    def __setitem__(self, index: Index, x: Scalar) -> None:
        if self.storage:
            self.program.store(self.storage, index, x)
        else:
            self.elements[int(flattened(index, self.shape))] = x

    def finished(self) -> Array:
        if self.storage and self.shape:
            return stored(self.program, self.storage, self.kind)
        return listed(self.program, self.shape, self.elements if not self.storage else [self[()]])


def evaluated(program: Program, array: Array, kind: str, unrolled: bool) -> Array:
    """The same array, with each element computed once, here."""
    unrolled = unrolled or not array.shape
    result = Mutable(program, array.shape, kind, unrolled)
    for index in program.each(array.shape, unrolled):
        result[index] = array.at(index)
    return result.finished()


def unflattened(program: Program, position: Scalar, shape: Shape) -> Iterator[Scalar]:
    """The index of a row-major position."""
    for axis in range(len(shape)):
        stride = prod(shape[axis + 1 :])
        place = program.apply("quotient", position, stride) if shape[axis] > 1 else 0
        position = position - place * stride
        yield place
