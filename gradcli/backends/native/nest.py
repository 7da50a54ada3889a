"""A kernel's nest of loops, as LLVM IR."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gradcli.backends.fusion.costs import cost_of
from gradcli.backends.fusion.ir import Code, Store, identity, placement
from gradcli.backends.interface import NONFINITE_RESULT
from gradcli.backends.native.builder import Builder, Term, Variable
from gradcli.backends.native.elementary import logarithm_for_power
from gradcli.backends.native.jit import Machine
from gradcli.backends.native.lanes import Frame, Lanes, Scope, Test, strides_of
from gradcli.backends.native.operations import BINARY
from gradcli.backends.native.passes import Pass, plan_passes

_LOOK_AHEAD = 16
_MANY_APART = 8
_MANY_WIDE_VALUES = 40  # Four of each would not fit in the registers, and a 64-byte one is dear to spill.
KEPT_ROW_PADDING = 64  # elements, so that the last vector of a row fits


class Total:
    """A running combination of vectors. Booleans are kept as wide as the floats that they come from."""

    def __init__(self, builder: Builder, how: str, dtype: str, width: int, itemsize: int) -> None:
        self.combine, self.dtype = BINARY[how], dtype
        start = identity(how, dtype)
        held = f"i{itemsize}" if dtype == "b1" else dtype
        self.start = builder.constant(-start if dtype == "b1" else start, held, width)
        self.variable = Variable(self.start)

    def add(self, term: Term) -> None:
        held = term.convert("sext", self.variable.dtype) if self.dtype == "b1" else term
        if held.width < self.variable.width:
            held = held.builder.pure(f"insertelement {self.start}, {held}, i32 0", held.dtype, self.variable.width)
        self.variable.set(self.combine(held.folded(self.combine, self.variable.width), self.variable.get()))

    def result(self, width: int = 1) -> Term:
        return self.variable.get().folded(self.combine, width).cast(self.dtype)


def vector_widths(code: Code, machine: Machine, extent: int | None = None) -> tuple[int, int]:
    """The lanes of the interior body, and of the edge one. `extent` is the innermost loop's, if it is fixed."""
    edge, depths = machine.vector_bytes // _itemsize(code), placement(code)[0]
    inner = [value for value, depth in zip(code.values, depths) if depth == code.loops]
    apart = count_apart(code, depths)
    # Elements that lie apart are moved lane by lane. If that is most of the work, vectors only lengthen the code.
    if apart >= _MANY_APART and sum(cost_of(value.op) for value in inner if value.op != "load") < 3 * apart:
        return 1, 1
    # Several registers side by side hide the latency of long chains, at a price in compile time.
    cost = sum(cost_of(value.op) for value in inner) + 30 * apart
    spills = machine.vector_bytes > 32 and len(inner) > _MANY_WIDE_VALUES
    interior = edge * (4 if cost <= 200 and not spills else 2 if cost <= 1000 and apart < _MANY_APART else 1)
    while extent is not None and interior >= 2 * extent:
        interior //= 2
    is_long = apart >= _MANY_APART or sum(value.op == "clamp" for value in inner) >= _MANY_APART
    return interior, 1 if is_long and extent is None else min(edge, interior)


def count_apart(code: Code, depths: list[int]) -> int:
    """How many of the innermost loop's loads and stores are not of neighbouring elements."""
    strides = strides_of(code, depths)
    loads = [code.values[place].args[0] for place in code.places("load")]
    count = sum(at not in strides or abs(strides[at].step) > 2 for at in loads)
    return count + sum(store.address not in strides or abs(strides[store.address].step) > 1 for store in code.stores)


def _itemsize(code: Code) -> int:
    floats = [value.dtype for value in code.values if value.dtype[0] == "f" and value.op != "const"]
    return 4 if floats.count("f4") > floats.count("f8") else 8


class Nest(Scope):
    """`extent` is the innermost loop's, if it is fixed. A nest that `is_brief` is not worth vectors."""

    def __init__(
        self, builder: Builder, code: Code, frame: Frame, machine: Machine, extent: int | None, is_brief: bool = False
    ) -> None:
        super().__init__(builder, code, frame, machine)
        self.extent, self.widths = extent, (1, 1) if is_brief else vector_widths(code, machine, extent)
        self.total_width = min(self.widths[0], machine.vector_bytes // _itemsize(code))
        self.totals: dict[int, Total] = {}

    def write(self) -> None:
        code, passes = self.code, plan_passes(self.code)
        if code.rows == code.loops:
            self._loops(0, passes[0]._replace(values=range(len(code.values))))
        else:
            self._rows(0, passes)

    def _scalars(self, places: Sequence[int]) -> None:
        for place in places:
            value = self.code.values[place]
            if value.op == "reduce":
                self.terms[place] = self.totals[place].result()
            else:
                self.terms[place] = self.compute(value, [self.terms[arg] for arg in value.args])

    def _store(self, store: Store, term: Term) -> None:
        at = self.targets[store].element(term.dtype, self.terms[store.address])
        at.store(BINARY[store.how](term, at.load(term.dtype)) if store.how else term)
        if store.checked:
            self.report(~(abs(term) < float("inf")), NONFINITE_RESULT)

    def _rows(self, depth: int, passes: list[Pass]) -> None:
        """The loops over rows, and in each row one pass after another."""
        code = self.code
        here = [place for place, at in enumerate(self.depths) if at == depth]
        if depth < code.rows:
            self._scalars(here)
            with self.builder.counting(*self.frame.box[depth]) as counter:
                self.counters[depth:] = [counter]
                self._rows(depth + 1, passes)
            return
        for stage in range(len(passes) + 1):
            self._scalars([place for place in here if self.stages[place] == stage])
            if stage < len(passes):
                for place in passes[stage].reductions:
                    self.totals[place] = self._total(code.values[place].attr, place, self.total_width)
                self._loops(depth, passes[stage])
        for store in code.stores:
            if store.depth == depth:
                self._store(store, self.terms[store.value])

    def _total(self, how: str, place: int, width: int) -> Total:
        return Total(self.builder, how, self.code.values[place].dtype, width, _itemsize(self.code))

    def _loops(self, depth: int, work: Pass) -> None:
        self._scalars([place for place in work.values if self.depths[place] == depth and self._is_due(place)])
        if not self.code.loops:
            for store in work.stores:
                self._store(store, self.terms[store.value])
        elif depth == self.code.loops - 1:
            self._innermost(work)
        else:
            with self.builder.counting(*self.frame.box[depth]) as counter:
                self.counters[depth:] = [counter]
                self._loops(depth + 1, work)

    def _is_due(self, place: int) -> bool:
        """Whether a pass computes this value, rather than the loops over rows around it."""
        return self.code.rows == self.code.loops or self.depths[place] > self.code.rows

    def _is_known(self, place: int) -> bool:
        """Whether a value comes from the loops outside every pass."""
        return self.depths[place] <= min(self.code.rows, self.code.loops - 1) and not self.stages[place]

    def _hoist(self, places: Sequence[int]) -> None:
        """Write ahead of the innermost loop what its steps would otherwise repeat."""
        for place in places:
            value = self.code.values[place]
            outer = [arg for arg in value.args if self.depths[arg] < self.code.loops]
            if value.op == "index":
                pairs = [pair for pair in zip(value.args[1::2], value.args[2::2]) if pair[0] in outer]
                terms = [self.terms[atom] * self.terms[factor] for atom, factor in pairs]
                self.invariant_parts[place] = sum(terms, self.terms[value.args[0]])
            for arg in outer:
                if self.terms[arg].is_float:
                    self.terms[arg].splat(self.widths[0])
            if value.op == "pow" and value.args[0] in outer and self.machine.has_fma:
                logarithm_for_power(self.terms[value.args[0]].splat(self.widths[0]))

    def _step_through(self, tests: frozenset[Test], step: Callable[[Lanes], None]) -> None:
        """Call `step` on one vector after another, until the innermost loop is done."""
        builder, (first, stop), (wide, narrow) = self.builder, self.frame.box[-1], self.widths
        if wide == 1:
            with builder.counting(first, stop) as counter:
                step(Lanes(self, counter, stop, 1, None, 1))
            return
        if self.extent is not None and (not tests or self.extent <= 2 * wide):
            whole, rest = self.extent - self.extent % wide, self.extent % wide
            assumed, stop = None if tests else tests, builder.constant(self.extent)
            if whole and tests:
                for start in range(0, whole, wide):
                    step(Lanes(self, builder.constant(start), stop, wide, None, wide))
            elif whole:
                with builder.counting(builder.constant(0), whole, wide) as counter:
                    step(Lanes(self, counter, stop, wide, assumed, wide))
            if rest:
                width = max(narrow, 1 << (rest - 1).bit_length())
                step(Lanes(self, builder.constant(whole), stop, width, assumed if rest == width else None, rest))
            return
        place = Variable(first)

        def advance(width: int, assumed: frozenset[Test] | None) -> None:
            step(lanes := Lanes(self, place.get(), stop, width, assumed, 1 if width == 1 else None))
            place.set(lanes.start + width)

        with builder.repeat(lambda: place.get() < stop):
            begin = place.get()

            def holds(steps: int) -> Term:
                return Lanes(self, begin, stop, steps * wide, None).holds(tests)

            def interior() -> None:
                # Where there are tests, one look ahead covers many steps.
                end = holds(_LOOK_AHEAD).choose(begin + _LOOK_AHEAD * wide, begin + wide) if tests else stop
                with builder.repeat(lambda: place.get() + wide <= end):
                    advance(wide, tests)

            builder.branch(holds(1), interior, lambda: advance(narrow, None))

    def _innermost(self, work: Pass) -> None:
        code, builder, narrow = self.code, self.builder, self.total_width
        places = [place for place in work.values if self.depths[place] == code.loops]
        self._hoist(places)
        for place in code.places("running"):
            start = 1.0 if code.values[place].attr == "mul" else -0.0
            self.so_far[place] = Variable(builder.constant(start, code.values[place].dtype))
        # What goes to one address throughout this loop is combined in registers first.
        gathered = [store for store in work.stores if store.how and self.depths[store.address] < code.loops]
        totals = {place: self.totals[place] for place in work.reductions}
        summed = [(code.values[place].args[0], code.values[place].attr, totals[place]) for place in totals]
        summed += [(store.value, store.how, self._total(store.how or "", store.value, narrow)) for store in gathered]
        checked = [store.value for store in work.stores if store.checked]
        nonfinite = Total(builder, "or", "b1", narrow, _itemsize(code))

        def step(lanes: Lanes) -> None:
            for place, row in work.recalled.items():
                lanes.vectors[place] = self._kept(row, lanes, place).load(code.values[place].dtype, lanes.width)
            for place in places:
                lanes.evaluate(place)
            for place, row in work.kept.items():
                self._kept(row, lanes, place).store(lanes.vector(place))
            for place, how, total in summed:
                total.add(lanes.counted_once(place, how))
            for place in checked:
                term = lanes.vector(place)
                nonfinite.add((term - term).test("uno", 0.0))
            for store in work.stores:
                if store not in gathered:
                    lanes.store(store)

        tested = [code.values[place].args for place in places if code.values[place].op in ("clamp", "inside")]
        tested += [code.values[place].args for place in code.places("inside") if self._is_known(place)]
        tests = frozenset(test for test in tested if test[0] in self.strides)
        self._step_through(tests, step)
        for store, (_, _, total) in zip(gathered, summed[len(totals) :]):
            self._store(store, total.result())
        if checked:
            self.report(nonfinite.result(), NONFINITE_RESULT)

    def _kept(self, row: int, lanes: Lanes, place: int) -> Term:
        start = self.frame.scratch.element("f8", (lanes.stop + KEPT_ROW_PADDING) * row)
        return start.element(self.code.values[place].dtype, lanes.start)
