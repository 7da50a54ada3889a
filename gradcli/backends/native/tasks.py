"""Cutting a kernel's loops into boxes for threads to take.

The cut depends on the kernel alone, and each box that adds to a shared element adds to a copy of its own. So a sum has
the same bits on any number of threads, and its error grows with the size of a box, not of the array.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

import numpy as np

from gradcli.backends.fusion.costs import cost_of
from gradcli.backends.fusion.ir import Code, Kernel, placement

TASK_COST = 400_000
_LONGEST_SUM = 1 << 15  # A box adds up about this many terms at most.
_MOST_TASKS = 4096
_CUT_AT = 64  # The innermost loop is cut at multiples of this, and so between vectors.
_TILE = 64
_SHARE_OF_COPIES = 16  # The copies of a buffer hold at most one element for this many terms.
_COPIES_ELEMENTS = 1 << 20


class Tasks(NamedTuple):
    table: np.ndarray  # It has a row for each task, laid out as `launch.kernel_module` reads it.
    copies: dict[int, int]  # for each combined buffer


def combined_buffers(code: Code) -> dict[int, tuple[str, set[int]]]:
    """How each is combined, and over which loops."""
    found: dict[int, tuple[str, set[int]]] = {}
    for store in code.stores:
        if store.how:
            found.setdefault(store.buffer, (store.how, set()))[1].update(store.over)
    return found


def total_cost(kernel: Kernel) -> int:
    code, extents = kernel.code, kernel.extents
    counts = [prod(extents[:depth]) for depth in range(code.loops + 1)]
    computing = sum(cost_of(value.op) * counts[depth] for value, depth in zip(code.values, placement(code)[0]))
    return computing + sum(4 * counts[store.depth] for store in code.stores)


def _crosses_rows(kernel: Kernel) -> bool:
    """Whether the innermost loop reads with a long stride, as in a transpose."""
    code = kernel.code
    return any(
        code.values[atom][::3] == ("loop", code.loops - 1) and code.values[factor].op == "size"
        for value in code.values
        if value.op == "index"
        for atom, factor in zip(value.args[1::2], value.args[2::2])
    )


def plan_tasks(kernel: Kernel, elements: Mapping[int, int], task_cost: int) -> Tasks:
    """Cut each loop over rows into pieces, outermost first. `elements` are the sizes of the written buffers."""
    code, extents, combined = kernel.code, kernel.extents, combined_buffers(kernel.code)
    terms, cost = prod(extents), total_cost(kernel)
    wanted = min(_MOST_TASKS, max(cost // task_cost, terms // _LONGEST_SUM if combined else 1))
    room = {}  # how many copies each combined buffer may have
    for buffer in combined:
        affordable = min(terms // _SHARE_OF_COPIES, _COPIES_ELEMENTS) // elements[buffer]
        room[buffer] = max(affordable, 2 if cost > 64 * elements[buffer] else 1)
    lengths = []
    tiled = code.rows == code.loops > 1 and _crosses_rows(kernel) and not combined
    for loop, extent in enumerate(extents[: code.rows]):
        sharing = [buffer for buffer, (_, over) in combined.items() if loop in over]
        pieces = max(1, min([wanted, extent, *map(room.__getitem__, sharing)]))
        length = -(-extent // pieces)
        if tiled:
            length = _TILE * max(1, int((terms / _TILE**2 / _MOST_TASKS) ** 0.5)) if loop >= code.loops - 2 else length
        elif loop == code.loops - 1:
            length += -length % _CUT_AT
        lengths.append(length)
        pieces = -(-extent // length)
        wanted //= pieces
        room.update({buffer: room[buffer] // pieces for buffer in sharing})
    # Each box is a task. Boxes that differ in a loop that is summed over write to different copies.
    grid = [-(-extent // length) for extent, length in zip(extents, lengths)]
    boxes = np.indices(grid).reshape(len(grid), prod(grid))
    columns = []
    for box, length, extent in zip(boxes, lengths, extents):
        columns += [box * length, np.minimum((box + 1) * length, extent)]
    copies = {}
    for buffer, (_, over) in combined.items():
        copy, copies[buffer] = np.zeros(prod(grid), np.int64), 1
        for loop in over & set(range(code.rows)):
            copy, copies[buffer] = copy * grid[loop] + boxes[loop], copies[buffer] * grid[loop]
        columns.append(copy * elements[buffer])
    return Tasks(np.array(columns, np.int64).reshape(len(columns), prod(grid)).T, copies)
