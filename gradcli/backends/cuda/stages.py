"""Cutting a fused kernel into stages, each of which is one launch, and laying each out over threads.

A stage is a kernel of the IR with its sizes written in, and with no combining store but a scatter. A long or a column
sum becomes a `reduce` with its loops moved innermost. If that has too few results to fill a device, its terms are dealt
into parts, and a further stage combines those. The layout depends on the sizes alone, so sums repeat bit for bit.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from gradcli.backends.fusion.ir import Code, Kernel, Store
from gradcli.backends.fusion.numbering import ValueList

MOST_THREADS, WARP = 256, 32
_ENOUGH_BLOCKS = 1024
_TERMS_FOR_A_LANE, _TERMS_FOR_A_PART = 4, 16  # A sum is split further only while each thread keeps this many terms.


class Layout(NamedTuple):
    """A block works on `slots` rows, each with `lanes` threads; `parts` blocks share those rows' terms."""

    rows: int
    terms: int
    slots: int
    lanes: int
    parts: int
    along: bool  # Neighbouring threads take neighbouring terms rather than rows, if terms lie together in memory.

    @property
    def threads(self) -> int:
        return self.slots * self.lanes

    @property
    def blocks(self) -> int:
        return -(-self.rows // self.slots) * self.parts


class Stage(NamedTuple):
    code: Code  # may also hold the operation "part", the number of the block's part
    extents: tuple[int, ...]
    layout: Layout


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _lay_out(rows: int, terms: int, along: bool, divisible: bool, threads: int | None) -> Layout:
    if not along:
        room = 1 if rows >= _ENOUGH_BLOCKS * MOST_THREADS else MOST_THREADS // min(power_of_two(rows), WARP)
    else:
        room = WARP if rows >= _ENOUGH_BLOCKS and terms <= 64 * WARP else MOST_THREADS
    lanes = min(power_of_two(terms // _TERMS_FOR_A_LANE), room, threads or MOST_THREADS)
    slots = threads // lanes if threads else min(MOST_THREADS // lanes, power_of_two(rows))
    parts = min(_ENOUGH_BLOCKS // -(-rows // slots), terms // (lanes * _TERMS_FOR_A_PART))
    return Layout(rows, terms, slots, lanes, max(parts, 1) if divisible and not threads else 1, along)


class _Draft:
    """A stage over the `kept` and then the `reduced` loops of a kernel, into which that kernel's values are copied."""

    def __init__(self, whole: Staging, kept: Sequence[int], reduced: Sequence[int], divisible: bool = False) -> None:
        self.whole, self.order, self.rows = whole, [*kept, *reduced], len(kept)
        self.extents = tuple(whole.extents[loop] for loop in self.order)
        along = not kept or not reduced or max(reduced) > max(kept)
        rows, terms = prod(self.extents[: self.rows]), prod(self.extents[self.rows :])
        self.layout = _lay_out(rows, terms, along, divisible, whole.threads)
        self.scalars, self.stores, self.copies = ValueList(), list[Store](), dict[int, int]()

    def counter(self, loop: int) -> int:
        return self.scalars.add("loop", "i8", attr=self.order.index(loop))

    def flat(self, loops: Sequence[int], part: int | None = None) -> int:
        """The place in an array with an axis for the `part`, and one for each of these loops."""
        args, stride = [self.scalars.constant(0, "i8")], 1
        for loop in reversed(loops):
            args += [self.counter(loop), self.scalars.constant(stride, "i8")]
            stride *= self.whole.extents[loop]
        if part is not None:
            args += [part, self.scalars.constant(stride, "i8")]
        return self.scalars.add("index", "i8", *args)

    def copy(self, root: int, saved: bool = False) -> int:
        """With `saved`, each `reduce` is read from where an earlier stage left it."""
        code, scalars = self.whole.kernel.code, self.scalars
        for place in sorted(code.needed([root], self.copies, self.whole.saved if saved else ())):
            op, dtype, args, attr = code.values[place]
            if op == "size":
                made = scalars.constant(self.whole.kernel.sizes[attr], dtype)
            elif op == "loop":
                made = self.counter(attr)
            elif op == "reduce" and saved:
                made = scalars.add("load", dtype, self.flat(range(code.rows)), attr=self.whole.saved[place])
            else:
                made = scalars.add(op, dtype, *[self.copies[arg] for arg in args], attr=attr)
            self.copies[place] = made
        return self.copies[root]

    def take_on(self, stores: Iterable[Store]) -> None:
        """The stores that need no stage of their own, and the positions, which must all be checked."""
        for store in stores:
            self.stores.append(store._replace(address=self.copy(store.address), value=self.copy(store.value)))
        for place in self.whole.kernel.code.places("position"):
            self.copy(place)

    def store_row(self, buffer: int, address: int, value: int) -> None:
        self.stores.append(Store(buffer, address, value, self.rows))

    def finish(self) -> None:
        values, stores = tuple(self.scalars.values), tuple(self.stores)
        code = Code(len(self.order), self.rows, tuple(self.whole.dtypes), values, stores)
        self.whole.stages.append(Stage(code, self.extents, self.layout))


class Staging:
    """The `stages` of a kernel whose buffers have these `counts` of elements.

    They use its buffers, and after those one for each size in `scratch`; `dtypes` covers both. With `threads`, each
    stage has that many in a block.
    """

    def __init__(self, kernel: Kernel, counts: Sequence[int], threads: int | None = None) -> None:
        code = kernel.code
        self.kernel, self.threads, self.extents = kernel, threads, list(kernel.extents)
        self.dtypes, self.scratch, self.stages = list(code.buffers), list[int](), list[Stage]()
        for buffer in dict.fromkeys(store.buffer for store in code.stores if store.scattered):
            self._clear(buffer, counts[buffer])
        direct: list[Store] = []
        sums: dict[tuple[int, tuple[int, ...]], list[Store]] = {}
        for store in code.stores:
            group = sums.setdefault((store.depth, store.over), []) if store.how and not store.scattered else direct
            group.append(store)
        # A row's `reduce` that a long sum reads is computed by an earlier stage, and saved in a buffer.
        reductions, rows = code.places("reduce"), prod(self.extents[: code.rows])
        summed = code.needed([store.value for group in sums.values() for store in group], loaded=reductions)
        self.saved = {at: self._new_buffer(rows, code.values[at].dtype) for at in reductions if at in summed}
        # The first sum does the rest as well, if it can, which saves reading the inputs again.
        shared = bool(sums) and code.rows == code.loops and not reductions
        if not shared:
            self._by_rows(direct)
        for place, ((depth, over), stores) in enumerate(sums.items()):
            draft = _Draft(self, [loop for loop in range(depth) if loop not in over], over, divisible=True)
            if shared and not place:
                draft.take_on(direct)
            self._sum(draft, stores)

    def _new_buffer(self, count: int, dtype: str) -> int:
        self.scratch.append(count)
        self.dtypes.append(dtype)
        return len(self.dtypes) - 1

    def _new_loop(self, extent: int) -> int:
        self.extents.append(extent)
        return len(self.extents) - 1

    def _clear(self, buffer: int, count: int) -> None:
        loop = self._new_loop(count)
        draft = _Draft(self, [loop], [])
        draft.store_row(buffer, draft.counter(loop), draft.scalars.constant(0, self.dtypes[buffer]))
        draft.finish()

    def _by_rows(self, stores: Sequence[Store]) -> None:
        code = self.kernel.code
        draft = _Draft(self, range(code.rows), range(code.rows, code.loops))
        draft.take_on(stores)
        for place, buffer in self.saved.items():
            draft.store_row(buffer, draft.flat(range(code.rows)), draft.copy(place))
        if draft.scalars.values:
            draft.finish()

    def _sum(self, draft: _Draft, stores: Sequence[Store]) -> None:
        kept, layout = draft.order[: draft.rows], draft.layout
        last = _Draft(self, kept, [self._new_loop(layout.parts)]) if layout.parts > 1 else draft
        if last is not draft and layout.rows > 1:
            last.layout = _lay_out(layout.rows, layout.parts, False, False, None)
        for store in stores:
            dtype = self.dtypes[store.buffer]
            total = draft.scalars.add("reduce", dtype, draft.copy(store.value, saved=True), attr=store.how)
            if last is not draft:
                partial = self._new_buffer(layout.parts * layout.rows, dtype)
                draft.store_row(partial, draft.flat(kept, draft.scalars.add("part", "i8")), total)
                term = last.scalars.add("load", dtype, last.flat(kept, last.counter(last.order[-1])), attr=partial)
                total = last.scalars.add("reduce", dtype, term, attr=store.how)
            last.store_row(store.buffer, last.copy(store.address), total)
        draft.finish()
        if last is not draft:
            last.finish()
