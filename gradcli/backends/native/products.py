"""Matrix products as code for their shapes: in loops, across stacks, and wherever calling BLAS would cost more.

A tile of the result, some rows by some vectors of columns, stays in registers while its terms are added. The first
operand is read where it lies. The second is copied a block at a time, so that each tile reads it in order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

from gradcli.backends.native.builder import Term, Variable
from gradcli.backends.native.jit import Machine

_DEPTH = 256  # A tile adds up this many terms at a time.
_BLOCK_BYTES = 192 << 10  # A block of the second operand stays in the second cache.
_MOST_ROWS = 512  # in an item
_ITEM_TERMS = 1 << 20  # An item with more terms than this is cut, until there are enough to share out.
_ENOUGH_ITEMS = 8
_AHEAD = 6  # Rows of the second operand are fetched this far ahead, since the processor does not foresee long strides.
_PREFETCH_DEPTH = 32  # With more terms than this, there is time to fetch a tile's memory while they are added.


class Axis(NamedTuple):
    """An extent, and its strides in the two operands and the result. An array that lacks the axis has stride 0."""

    size: int
    a: int = 0
    b: int = 0
    out: int = 0


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    """Axes that follow one another in all three arrays become one."""
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: (axis.out, axis.a, axis.b)):
        if merged and axis[1:] == tuple(merged[-1].size * stride for stride in merged[-1][1:]):
            merged[-1] = merged[-1]._replace(size=merged[-1].size * axis.size)
        elif axis.size > 1:
            merged.append(axis)
    return merged


def _ceiling(a: int, b: int) -> int:
    return -(-a // b)


def _evened(total: int, most: int, multiple: int = 1) -> int:
    """The length of the fewest equal parts of at most about `most`."""
    return _ceiling(_ceiling(total, _ceiling(total, most)), multiple) * multiple


def plan_product(axes: Sequence[Axis], dtype: str, machine: Machine) -> Product | None:
    """None if the result's last axis is in both operands."""
    axes = _merged(axes)
    columns = next((axis for axis in axes if axis.out == 1), None)
    if columns is None or (columns.a and columns.b):
        return None
    if swapped := bool(columns.a):
        columns, *axes = (axis._replace(a=axis.b, b=axis.a) for axis in (columns, *axes))
    rows = max((axis for axis in axes if axis.out > 1 and not axis.b), default=Axis(1))
    inner, *summed = sorted((axis for axis in axes if not axis.out), reverse=True) or [Axis(1)]
    stacked = tuple(axis for axis in axes if axis.out > 1 and axis != rows)
    itemsize, registers = int(dtype[1]), 16 if machine.is_x86 and machine.vector_bytes < 64 else 32
    lanes = min(machine.vector_bytes // itemsize, 1 << (columns.size - 1).bit_length())
    vectors = _ceiling(columns.size, lanes)
    vectors = vectors if vectors <= 3 else min(vectors, 8 // rows.size) if rows.size <= 2 else registers // 8
    height = _evened(rows.size, min(8, max(1, (registers - 1 - vectors) // vectors)))
    depth, width = _evened(inner.size, _DEPTH), vectors * lanes
    item = [_evened(rows.size, _MOST_ROWS, height), _evened(columns.size, _BLOCK_BYTES // (depth * itemsize), width)]
    while True:
        plan = Product(dtype, swapped, stacked, tuple(summed), rows, columns, inner, (height, width), lanes, *item)
        if plan.items >= _ENOUGH_ITEMS or plan.terms // plan.items < _ITEM_TERMS or max(item) < 4 * max(height, width):
            return plan
        longer = item.index(max(item))
        item[longer] = _evened((rows, columns)[longer].size, item[longer] // 2, plan.tile[longer])


class Product(NamedTuple):
    dtype: str
    swapped: bool  # whether the operands change places
    stacked: tuple[Axis, ...]  # the result's other axes
    summed: tuple[Axis, ...]  # the other axes that are summed over
    rows: Axis
    columns: Axis
    inner: Axis
    tile: tuple[int, int]
    lanes: int
    item_rows: int
    item_columns: int

    @property
    def grid(self) -> list[Axis]:
        """The axes along which the items lie."""
        lengths = ((self.columns, self.item_columns), (self.rows, self.item_rows))
        return [Axis(_ceiling(axis.size, length)) for axis, length in lengths] + list(self.stacked)

    @property
    def items(self) -> int:
        return prod(axis.size for axis in self.grid)

    @property
    def terms(self) -> int:
        return prod(axis.size for axis in (*self.stacked, *self.summed, self.rows, self.columns, self.inner))

    @property
    def cost(self) -> int:
        return self.terms * int(self.dtype[1]) // 8 + 200 * self.items

    @property
    def depth(self) -> int:
        return _evened(self.inner.size, _DEPTH)

    @property
    def copies(self) -> bool:
        """Whether the second operand is copied."""
        return self.columns.b != 1 or (self.rows.size > 3 * self.tile[0] and self.inner.b > 2 * self.tile[1])

    @property
    def scratch_bytes(self) -> int:
        return self.copies * (self.depth * self.item_columns * int(self.dtype[1]) + 64)

    def write(self, buffers: Sequence[Term], scratch: Term, first: Term, stop: Term, machine: Machine) -> Term:
        builder = scratch.builder
        arrays = [buffers[self.swapped], buffers[not self.swapped], buffers[2]]
        block = scratch.element("u1", -scratch.convert("ptrtoint", "i8") & 63)
        with builder.counting(first, stop) as item:
            (across, down, *_), arrays = _located(item, self.grid, arrays, self.dtype)
            row, column = down * self.item_rows, across * self.item_columns
            rows = row, (row + self.item_rows).at_most(self.rows.size)
            columns = column, (column + self.item_columns).at_most(self.columns.size)
            parts = [Axis(_ceiling(self.inner.size, self.depth), self.inner.a * self.depth, self.inner.b * self.depth)]
            with builder.counting(builder.constant(0), prod(axis.size for axis in (*parts, *self.summed))) as part:
                (deep, *_), (a, b, out) = _located(part, [*parts, *self.summed], arrays, self.dtype)
                depth = (self.inner.size - deep * self.depth).at_most(self.depth)
                _Block(self, machine, a, b, out, block, depth, part > 0).write(rows, columns)
        return builder.constant(0, "i4")


def _located(number: Term, axes: Sequence[Axis], arrays: Sequence[Term], dtype: str) -> tuple[list[Term], list[Term]]:
    """A number's digits along these axes, the first moving fastest, and the arrays moved to that place."""
    digits = []
    for axis in axes:
        digits.append(number % axis.size)
        number = number // axis.size
        arrays = [array.element(dtype, digits[-1] * stride) for array, stride in zip(arrays, axis[1:])]
    return digits, list(arrays)


class _Block(NamedTuple):
    """Up to `depth` terms for each element of an item."""

    plan: Product
    machine: Machine
    a: Term
    b: Term
    out: Term
    copy: Term
    depth: Term
    adding: Term  # whether the result already holds earlier terms

    def write(self, rows: tuple[Term, Term], columns: tuple[Term, Term]) -> None:
        plan, builder, height = self.plan, self.a.builder, self.plan.tile[0]

        def copy(k: Term, column: Term, counts: list[int]) -> None:
            for place, vector in enumerate(self._read(k, column, counts)):
                self._copied(k, column - columns[0], place).store(vector)

        if plan.copies and plan.columns.b == 1:  # Either way, it is read in the order in which it lies.
            with self._terms() as k:
                for column, counts in self._panels(*columns):
                    self.b.element(plan.dtype, (k + _AHEAD) * plan.inner.b + column).prefetch()
                    copy(k, column, counts)
        elif plan.copies:
            for panel in self._panels(*columns):
                with self._terms() as k:
                    copy(k, *panel)
        with builder.counting(*rows, height) as first:
            lines = [first + down for down in range(height)]
            if plan.rows.size % height:  # Rows past the end repeat the last.
                lines = [row.at_most(plan.rows.size - 1) for row in lines]
            sources, step = [self.a.element(plan.dtype, row * plan.rows.a) for row in lines], plan.inner.a
            if step > 2 * height and plan.item_columns > 2 * plan.tile[1]:  # Far-flung terms are gathered once.
                near = builder.allocate(f"[{plan.depth * height} x i64], align 64")
                with self._terms() as k:
                    sources[-1].element(plan.dtype, k * step + 2 * height * plan.rows.a).prefetch()
                    for down, source in enumerate(sources):
                        term = source.element(plan.dtype, k * step).load(plan.dtype)
                        near.element(plan.dtype, k * height + down).store(term)
                sources, step = [near.element(plan.dtype, down) for down in range(height)], height
            for column, counts in self._panels(*columns):
                self._tile(lines, sources, step, column, column - columns[0], counts)

    def _panels(self, start: Term, stop: Term) -> Iterator[tuple[Term, list[int]]]:
        """Write a loop over the tiles' columns, with the lanes in use in each vector. The last may be narrower."""
        builder, width, lanes, total = start.builder, self.plan.tile[1], self.plan.lanes, self.plan.columns.size
        whole = total - total % width
        for low, high in ((0, whole), (whole, total)):
            if low < high:
                used = min(width, high - low)
                with builder.counting(start.at_least(low), stop.at_most(high), width) as column:
                    yield column, [min(lanes, used - lane) for lane in range(0, used, lanes)]

    @contextmanager
    def _terms(self) -> Iterator[Term]:
        with self.a.builder.counting(self.a.builder.constant(0), self.depth) as k:
            yield k

    def _copied(self, k: Term, column: Term, place: int) -> Term:
        plan = self.plan
        return self.copy.element(plan.dtype, column * plan.depth + k * plan.tile[1] + place * plan.lanes)

    def _read(self, k: Term, column: Term, counts: list[int]) -> list[Term]:
        plan, stride = self.plan, self.plan.columns.b
        start = self.b.element(plan.dtype, k * plan.inner.b + column * stride)
        places = [start.element(plan.dtype, place * plan.lanes * stride) for place in range(len(counts))]
        return [at.load_every(stride, plan.dtype, count).padded(plan.lanes) for at, count in zip(places, counts)]

    def _tile(
        self, rows: list[Term], sources: list[Term], step: int, column: Term, column_in_copy: Term, counts: list[int]
    ) -> None:
        """The terms of the first operand for each row start at its source, and lie `step` apart."""
        plan, dtype, lanes, builder = self.plan, self.plan.dtype, self.plan.lanes, self.a.builder
        for row in rows if plan.depth > _PREFETCH_DEPTH else ():
            self.out.element(dtype, row * plan.rows.out + column + plan.tile[1] - 1).prefetch()
        totals = [[Variable(builder.constant(0, dtype, lanes)) for _ in counts] for _ in rows]
        with self._terms() as k:
            if plan.copies:
                vectors = [self._copied(k, column_in_copy, place).load(dtype, lanes) for place in range(len(counts))]
            else:
                vectors = self._read(k, column, counts)
            if plan.rows.size > 4 * len(rows) and step == plan.inner.a:  # Meanwhile, the next tile's terms are fetched.
                ahead = k * step + 2 * len(rows) if plan.rows.a == 1 else plan.rows.a + k * len(rows)
                if plan.rows.a > 2 * plan.depth:  # Its rows lie apart, so they take turns.
                    ahead = ((k & 7) + 1) * plan.rows.a + (k & ~7) * step
                sources[-1].element(dtype, ahead).prefetch()
            for source, line in zip(sources, totals):
                factor = source.element(dtype, k * step).load(dtype).splat(lanes)
                for vector, total in zip(vectors, line):
                    so_far = total.get()
                    total.set(factor.fma(vector, so_far) if self.machine.has_fma else factor * vector + so_far)
        cells = [
            (self.out.element(dtype, row * plan.rows.out + column + place * lanes), total, count)
            for row, line in zip(rows, totals)
            for place, (total, count) in enumerate(zip(line, counts))
        ]

        def add_earlier() -> None:
            for at, total, count in cells:
                total.set(total.get() + at.load(dtype, count).padded(lanes))

        builder.branch(self.adding, add_earlier, lambda: None, even=True)
        for at, total, count in cells:
            at.store(total.get().shuffled(range(count)))
