"""Writing a group of sweeps out as a kernel."""

from __future__ import annotations

from collections.abc import Container
from functools import partial, reduce

from gradcli.backends.fusion import access
from gradcli.backends.fusion.access import COMBINING, SHORT_AXIS, is_combining
from gradcli.backends.fusion.grouping import Step, Sweep
from gradcli.backends.fusion.indices import Affine, Atom, Clamp, Counter, Index, flattened
from gradcli.backends.fusion.ir import CODES, Code, Kernel, Store
from gradcli.backends.fusion.numbering import ValueList
from gradcli.graph.node import Node
from gradcli.ops.constants import IOTA, uniform_value
from gradcli.ops.elementwise import CAST
from gradcli.ops.indexing import POSITIONS, SCATTER
from gradcli.ops.shapes import EMBED


def lower(step: Step, checked: Container[Node]) -> tuple[Kernel, list[Node]]:
    """The kernel, and the nodes that it reads. It writes `step.stored`."""
    lowering = _Lowering(step, checked, set())
    merged = {loop for loop in range(len(lowering.loops) - 1) if lowering.can_merge(loop)}
    if merged:
        lowering = _Lowering(step, checked, merged)
    return lowering.kernel(), list(lowering.reads)


class _Lowering:
    """Each loop in `merged` becomes one with the next, as the two loops over a contiguous matrix can."""

    def __init__(self, step: Step, checked: Container[Node], merged: set[int]) -> None:
        self.step, self.merged, self.loops = step, merged, step.loops or ()
        self.rows = len(self.loops) if step.rows is None else step.rows
        # Strides up to this are written as constants, since unrolling ties the code to them anyway.
        self.unrolled = max(SHORT_AXIS, *(len(sweep.elements) for sweep in step.sweeps))
        self.scalars = ValueList()
        self.sizes: list[int] = []
        extent = 1
        for loop, size in enumerate(self.loops):
            extent *= size
            if loop not in merged:
                self.sizes.append(extent)
                extent = 1
        self.reads: dict[Node, int] = {}
        self.elements: dict[tuple[Node, Index], int] = {}
        self.places: dict[Affine | Atom, int] = {}
        self.affines: list[Affine] = []
        self.combining = {sweep.node: sweep for sweep in step.sweeps if is_combining(sweep.node)}
        self.stores: list[Store] = []
        sweeps = {sweep.node: sweep for sweep in step.sweeps}
        for buffer, node in enumerate(step.stored):
            self._store(sweeps[node], buffer, node in checked and node.is_float)

    def can_merge(self, loop: int) -> bool:
        if loop + 1 == self.rows or any((loop in s.over) != (loop + 1 in s.over) for s in self.stores):
            return False
        outer, inner = Counter(loop, self.loops[loop]), Counter(loop + 1, self.loops[loop + 1])
        steps = (dict(place.terms) for place in self.affines)
        return all(step.get(outer, 0) == step.get(inner, 0) * inner.size for step in steps)

    def _count(self, loops: int) -> int:
        """How many of the first `loops` remain after merging."""
        return loops - sum(loop < loops for loop in self.merged)

    def kernel(self) -> Kernel:
        buffers = tuple(CODES[node.dtype] for node in [*self.reads, *self.step.stored])
        stores = tuple(store._replace(buffer=store.buffer + len(self.reads)) for store in self.stores)
        code = Code(self._count(len(self.loops)), self._count(self.rows), buffers, tuple(self.scalars.values), stores)
        return Kernel(code, tuple(self.sizes))

    def _store(self, sweep: Sweep, buffer: int, checked: bool) -> None:
        node = sweep.node
        if node not in self.combining or sweep.rows is not None:
            depth = self._count(sweep.rows or 0 if node in self.combining else len(sweep.loops))
            for index in self._terms(sweep) if node in self.combining else sweep.elements:
                address = self._place(flattened(index, node.shape))
                self.stores.append(Store(buffer, address, self._element(node, index), depth, checked=checked))
            return
        for index, terms in self._terms(sweep).items():
            place = flattened(index, node.shape)
            kept = {atom.loop for atom, _ in place.terms if isinstance(atom, Counter)}
            over = tuple(self._count(k) for k in range(len(sweep.loops)) if k not in kept and k not in self.merged)
            value = self._combined(node, [self._element(node.args[0], term) for term in terms])
            depth = self._count(len(sweep.loops))
            how, scattered = COMBINING[node.op], node.op is SCATTER
            self.stores.append(Store(buffer, self._place(place), value, depth, how, over, scattered=scattered))

    def _terms(self, sweep: Sweep) -> dict[Index, list[Index]]:
        """The elements of a combining node's argument, by where they go."""
        terms: dict[Index, list[Index]] = {}
        for index in sweep.elements:
            target, positions = access.target_of(sweep.node, index)
            terms.setdefault(target, []).append(index)
            for element in positions:
                self._element(*element)
        return terms

    def _combined(self, node: Node, terms: list[int]) -> int:
        return reduce(partial(self.scalars.add, COMBINING[node.op], CODES[node.dtype]), terms)

    def _integer(self, number: int, literal_up_to: int = SHORT_AXIS) -> int:
        if abs(number) <= literal_up_to:
            return self.scalars.constant(number, "i8")
        self.sizes.append(number)
        return self.scalars.add("size", "i8", attr=len(self.sizes) - 1)

    def _place(self, place: Affine) -> int:
        if place not in self.places:
            self.affines.append(place)
            terms = [term for term in place.terms if not (isinstance(term[0], Counter) and term[0].loop in self.merged)]
            if not terms:
                made = self._integer(place.offset, self.unrolled)
            elif place.offset == 0 and len(terms) == 1 and terms[0][1] == 1:
                made = self._atom(terms[0][0])
            else:
                args = [arg for atom, step in terms for arg in (self._atom(atom), self._integer(step, self.unrolled))]
                made = self.scalars.add("index", "i8", self._integer(place.offset, self.unrolled), *args)
            self.places[place] = made
        return self.places[place]

    def _atom(self, atom: Atom) -> int:
        if isinstance(atom, Counter):
            return self.scalars.add("loop", "i8", attr=self._count(atom.loop))
        if isinstance(atom, Clamp):
            return self.scalars.add("clamp", "i8", self._place(atom.inner), self._limit(atom.inner, atom.size))
        return self._as_integer(self._element(atom.node, atom.at))

    def _as_integer(self, value: int) -> int:
        return value if self.scalars.values[value].dtype == "i8" else self.scalars.add("cast", "i8", value)

    def _limit(self, place: Affine, size: int) -> int:
        """The size that a place is clamped to, or tested against."""
        key = Clamp(place, size)
        if key not in self.places:
            self.places[key] = self._integer(size)
        return self.places[key]

    def _element(self, node: Node, index: Index) -> int:
        if (node, index) not in self.elements:
            self.elements[node, index] = self._compute(node, index)
        return self.elements[node, index]

    def _compute(self, node: Node, index: Index) -> int:
        op, dtype, scalars = node.op, CODES[node.dtype], self.scalars
        if node not in self.step.computed:
            address = self._place(flattened(index, node.shape))
            return scalars.add("load", dtype, address, attr=self.reads.setdefault(node, len(self.reads)))
        if node in self.combining:
            terms = [self._element(node.args[0], term) for term in self._terms(self.combining[node])[index]]
            return scalars.add("reduce", dtype, self._combined(node, terms), attr=COMBINING[op])
        if not node.args:
            return self._place(index[0]) if op is IOTA else scalars.constant(uniform_value(node), dtype)
        if op in access.PIECED:
            return self._pieced(node, index)
        read = access.operands(node, index)
        if op in access.MOVING:
            for element in read[1:]:  # A position is checked even if the element does not depend on it.
                self._element(*element)
            return self._element(*read[0])
        args = [self._element(arg, at) for arg, at in read]
        if op in COMBINING:
            return self._combined(node, args)
        if op in access.RUNNING:
            return scalars.add("running", dtype, *args, attr=access.RUNNING[op])
        if op is POSITIONS:
            size = self._integer(node.params["size"])
            return scalars.add("position", "i8", self._as_integer(args[0]), size, attr=node.params["negative"])
        if op is CAST:
            return args[0] if node.dtype == node.args[0].dtype else scalars.add("cast", dtype, *args)
        return scalars.apply(access.function_name(node), dtype, *args)

    def _pieced(self, node: Node, index: Index) -> int:
        scalars, dtype = self.scalars, CODES[node.dtype]
        parts = access.pieces(node, index)
        result = scalars.constant(0, dtype) if node.op is EMBED else self._element(*parts.pop().element)
        for element, tests in parts:
            value = self._element(*element)
            holds = [scalars.add("inside", "b1", self._place(place), self._limit(place, n)) for place, n in tests]
            if holds:
                value = scalars.add("where", dtype, reduce(partial(scalars.add, "and", "b1"), holds), value, result)
            result = value
        return result
