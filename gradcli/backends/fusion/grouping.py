"""Deciding which nodes are stored, and which kernel computes what.

The graph is walked from its results. By the time a node is reached, every element of it that any kernel wants is known,
so the choice between computing it again in each and storing it once is made on exact counts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from itertools import product
from math import prod
from typing import NamedTuple

from gradcli.backends.fusion import access
from gradcli.backends.fusion.access import MOST_UNROLLED, RUNNING, SHORT_AXIS, VIEWS, Element, is_combining, target_of
from gradcli.backends.fusion.costs import recomputation_costs, storing_pays
from gradcli.backends.fusion.indices import Affine, Counter, Index, Lookup, depth_of, of_atom
from gradcli.graph.node import Node, Shape
from gradcli.graph.walk import ordered
from gradcli.ops.shapes import RESHAPE, SLICE

LONGEST_ROW = 1 << 14  # A row this long still stays in cache between passes.
_LARGEST_GROUP = 2000  # A kernel has code for about this many elements at most, since compile time grows faster.
_CANDIDATES = 8
_WORTH_GATHERING = 12  # A large array that costs more than this is stored before it is gathered from.


class Sweep(NamedTuple):
    """Loops that visit all of a node, or all of its argument if it combines terms. One iteration does `elements`."""

    node: Node
    loops: Shape
    elements: list[Index]
    rows: int | None = None  # for a reduction along the last loops, or a running sum: how many come before them


class Step:
    """A node left to the host, or a group of sweeps that share a nest of loops."""

    def __init__(self, number: int, node: Node, loops: Shape | None = None) -> None:
        self.bit, self.node, self.loops = 1 << number, node, loops
        self.later = 0  # the bits of the steps that must run after this one
        self.sources: dict[Step, None] = {}
        self.rows: int | None = None
        self.sweeps: list[Sweep] = []
        self.stored: list[Node] = []
        self.computed: set[Node] = set()
        self.length = 0  # how many elements its code writes out

    def precede(self, reader: Step) -> None:
        """Record that `reader` runs after this step, and so after all that this one waits for."""
        reader.sources[self] = None
        later, pending = reader.later | reader.bit, [self]
        while pending:
            step = pending.pop()
            if later & ~step.later:
                step.later |= later
                pending += step.sources


Uses = dict[Step, dict[Index, None]]  # For one node: the elements of it that each kernel reads, in order.


def _sweep(node: Node, unroll: bool, short_rows: set[int | None]) -> Sweep:
    """A loop for each axis. With `unroll`, short axes get none: their elements are written out one by one."""
    shape = node.args[0].shape if is_combining(node) else node.shape
    loops: list[int] = []
    choices: list[list[Affine]] = []
    short: set[int] = set()
    for axis in reversed(range(len(shape) - (node.op in RUNNING)) if unroll else ()):
        is_short = shape[axis] <= SHORT_AXIS or (axis == len(shape) - 1 and shape[axis] in short_rows)
        has_longer = max(shape) > max(SHORT_AXIS, shape[axis])
        if is_short and has_longer and prod(shape[a] for a in {axis, *short}) <= MOST_UNROLLED:
            short.add(axis)
    reduced = []
    for axis, size in enumerate(shape):
        if size == 1 or axis in short:
            choices.append(list(map(Affine, range(size))))
        else:
            choices.append([of_atom(Counter(len(loops), size))])
            loops.append(size)
            reduced.append(is_combining(node) and axis in access.reduced_axes(node))
    rows = reduced.count(False)
    along_rows = any(reduced) and all(reduced[rows:]) and prod(loops[rows:]) <= LONGEST_ROW
    rows = len(loops) - 1 if node.op in RUNNING else rows
    return Sweep(node, tuple(loops), list(product(*choices)), rows if along_rows or node.op in RUNNING else None)


def _needs_loops(node: Node) -> bool:
    """Whether a node's elements can be computed only all together."""
    return is_combining(node) or node.op in RUNNING


class Grouping:
    """A graph as steps. `accepts`, `separate` and `dense` are as for `fuse`."""

    def __init__(self, outputs: Sequence[Node], accepts: Callable[[Node], bool], separate: bool, dense: bool) -> None:
        nodes = ordered(outputs)
        self.separate, self.dense = separate, dense
        self.compiled = {node for node in nodes if access.has_plain_layout(node) and accepts(node)}
        self.short_rows = set(map(access.short_row, self.compiled))
        self.steps: list[Step] = []
        self.by_loops: dict[Shape, list[Step]] = {}
        self.wanted: dict[Node, Uses] = {}
        self.whole: dict[Node, list[Step]] = {node: [] for node in outputs}  # the host steps that take the array
        stored = {*outputs, *(node for node in nodes if node not in self.compiled or _needs_loops(node))}
        stored.update(arg for node in nodes if node not in self.compiled for arg in node.args)
        self.costs = recomputation_costs(nodes, stored)
        self.largest = max(node.size for node in nodes if node in self.whole or node not in self.compiled)
        self.flat: set[Node] = set()  # These are computed from arrays of their own shape, element for element.
        for node in nodes:
            alike = (not x.shape or (x.shape == node.shape and x in self.flat) for x in node.args)
            if node not in self.compiled or ((node.op.elementwise or node.op is access.COPY) and all(alike)):
                self.flat.add(node)
        for node in reversed(nodes):
            if node in self.wanted or node in self.whole:
                self._visit(node)

    def _visit(self, node: Node) -> None:
        wanted = self.wanted.pop(node, {})
        if node not in self.compiled:
            self._leave_to_host(node, [*wanted, *self.whole.get(node, [])])
        elif node.op in VIEWS or not node.args:
            self._inline(node, wanted)
            if node in self.whole and (self._needs_order(node) or self._is_small_part(node)):
                self._place(node, {})
            elif node in self.whole:
                self._leave_to_host(node, self.whole[node])
        elif node in self.whole or self.separate or _needs_loops(node) or self._is_worth_storing(node, wanted):
            self._place(node, wanted)
        else:
            self._inline(node, wanted)

    def _needs_order(self, node: Node) -> bool:
        """Whether a view must be copied into C order, which a kernel does quicker than the host's reshape would."""
        if node.op not in VIEWS or node.op is RESHAPE:
            return False
        is_merged = any(step.node.op is RESHAPE and step.node not in self.compiled for step in self.whole[node])
        return self.dense or is_merged

    def _is_small_part(self, node: Node) -> bool:
        """Whether a slice is better computed alone than cut from the whole."""
        source = node
        while source.op in VIEWS:
            source = source.args[0]
        lazy = source in self.compiled and bool(source.args) and source not in self.whole and not self.separate
        return node.op is SLICE and lazy and 2 * node.size <= source.size

    def _is_worth_storing(self, node: Node, wanted: Uses) -> bool:
        if any(step.length > _LARGEST_GROUP for step in wanted):
            return True
        counts = [prod((step.loops or ())[: depth_of(index)]) for step, indices in wanted.items() for index in indices]
        oversize = node.size > 4 * self.largest
        # Read through a gather, its operands would be gathered too: lane by lane, and each from far away.
        atoms = (atom for indices in wanted.values() for index in indices for part in index for atom, _ in part.terms)
        is_costly = self.costs[node] > _WORTH_GATHERING and sum(counts) >= node.size >= LONGEST_ROW and not oversize
        if is_costly and any(isinstance(atom, Lookup) for atom in atoms):
            return True
        return sum(counts) > node.size and storing_pays(node.size, self.costs[node], sum(counts), len(counts), oversize)

    def _new_step(self, node: Node, loops: Shape | None = None) -> Step:
        self.steps.append(Step(len(self.steps), node, loops))
        return self.steps[-1]

    def _leave_to_host(self, node: Node, readers: Sequence[Step]) -> None:
        step = self._new_step(node)
        for reader in readers:
            step.precede(reader)
        for arg in node.args:
            self.whole.setdefault(arg, []).append(step)

    def _want(self, step: Step, elements: Sequence[Element]) -> None:
        for node, index in elements:
            self.wanted.setdefault(node, {}).setdefault(step, {})[index] = None

    def _inline(self, node: Node, wanted: Uses) -> None:
        for step, indices in wanted.items():
            step.computed.add(node)
            step.length += 0 if access.is_scalar_constant(node) else len(indices)
            for index in indices:
                self._want(step, access.operands(node, index))

    def _place(self, node: Node, wanted: Uses) -> None:
        """Have one kernel compute all of a node, and store it if any other step reads it."""
        unroll = (bool(node.shape) or node.args[0] not in self.flat) if is_combining(node) else node not in self.flat
        sweeps = [_sweep(node, choice, self.short_rows) for choice in (unroll, not unroll)]
        readers = [*wanted, *self.whole.get(node, [])]
        homes = (
            (step, sweep)
            for step, sweep in self._candidates(sweeps, wanted)
            if self._admit(step, sweep, wanted, readers)
        )
        home, sweep = next(homes, (None, sweeps[0]))
        if home is None:
            home = self._new_step(node, sweep.loops)
            home.rows = sweep.rows
            self.by_loops.setdefault(sweep.loops, []).append(home)
        home.sweeps.append(sweep)
        others = [reader for reader in readers if reader is not home]
        if node in self.whole or others:
            home.stored.append(node)
        for reader in others:
            home.precede(reader)
        if not is_combining(node):
            self._inline(node, {home: dict.fromkeys(sweep.elements)})
            return
        home.computed.add(node)
        for index in sweep.elements:
            self._want(home, [(node.args[0], index), *target_of(node, index)[1]])

    def _candidates(self, sweeps: list[Sweep], wanted: Uses) -> Iterator[tuple[Step, Sweep]]:
        """The kernels that use the node, then those that use its arguments, then any with the same loops."""
        if self.separate:
            return
        node = sweeps[0].node
        for step in [*wanted, *(step for arg in node.args if arg.shape for step in self.wanted.get(arg, ()))]:
            yield from ((step, sweep) for sweep in sweeps if step in wanted or step.loops == sweep.loops)
        for sweep in sweeps:
            yield from ((step, sweep) for step in self.by_loops.get(sweep.loops, [])[: -_CANDIDATES - 1 : -1])

    def _admit(self, step: Step, sweep: Sweep, wanted: Uses, readers: Sequence[Step]) -> bool:
        """Whether a kernel can take on a sweep. If so, its loops are adjusted for it."""
        loops, rows, node = step.loops or (), sweep.rows, sweep.node
        if step.length > _LARGEST_GROUP or any(reader.later & step.bit for reader in readers):
            return False
        if node.op in VIEWS and node in step.computed:
            return False
        if sweep.loops != loops:
            if node.op in RUNNING:
                return False
            if rows is not None:  # A reduction too large to store goes inside the loops of its only reader.
                if sweep.loops[:rows] != loops or step.rows is not None or node.size <= 4 * self.largest:
                    return False
                loops = sweep.loops
            else:  # The node has one value for each of the kernel's rows.
                rows = len(sweep.loops)
                if loops[:rows] != sweep.loops or prod(loops[rows:]) > LONGEST_ROW or is_combining(node):
                    return False
        if rows is not None and step.rows not in (None, rows):
            return False
        if step in wanted:
            if is_combining(node) and rows is None:
                return False
            made = (
                {target_of(node, index)[0] for index in sweep.elements} if is_combining(node) else set(sweep.elements)
            )
            if not made.issuperset(wanted[step]):
                return False
        step.loops, step.rows = loops, step.rows if rows is None else rows
        return True

    def schedule(self) -> Iterator[Step]:
        """The steps in an order that can run, as near program order as may be."""
        waiting = {step: len(step.sources) for step in self.steps}
        readers: dict[Step, list[Step]] = {step: [] for step in self.steps}
        for step in self.steps:
            for source in step.sources:
                readers[source].append(step)
        ready = [(step.node.serial, step.bit, step) for step in self.steps if not step.sources]
        heapify(ready)
        while ready:
            step = heappop(ready)[2]
            yield step
            for reader in readers[step]:
                waiting[reader] -= 1
                if not waiting[reader]:
                    heappush(ready, (reader.node.serial, reader.bit, reader))
