"""A kernel's values as LLVM IR: scalars outside its innermost loop, and inside it vectors of consecutive iterations.

That loop has two bodies. The interior one assumes a full vector, and that every index tested against an extent
falls on its usual side; it has no masks. The edge one assumes nothing. Its spare lanes repeat the last iteration, so
they can neither read out of bounds nor raise a floating-point flag of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from gradcli.backends.fusion.ir import BAD_INDEX, WRAPPING, Code, Store, Value, identity, number, placement
from gradcli.backends.interface import MAY_HIDE_OVERFLOW, MET_NONFINITE
from gradcli.backends.native.builder import Builder, Term, Variable
from gradcli.backends.native.jit import Machine
from gradcli.backends.native.operations import BINARY, apply, guarded, wrapped

Test = tuple[int, ...]  # A bounds test is the (place, limit) that `clamp` and `inside` take.


class Stride(NamedTuple):
    """How an integer changes from lane to lane, while `tests` fall on their usual side."""

    step: int
    tests: frozenset[Test] = frozenset()


def usually_inside(code: Code, test: Test) -> bool:
    return code.values[test[1]].op != "const"  # Only short extents are constants.


def strides_of(code: Code, depths: list[int]) -> dict[int, Stride]:
    """For each value that has a constant stride along the innermost loop."""
    strides: dict[int, Stride] = {}
    for place, value in enumerate(code.values):
        if depths[place] < code.loops:
            strides[place] = Stride(0)
        elif value.op == "loop":
            strides[place] = Stride(1)
        elif value.op == "clamp" and (inner := strides.get(value.args[0])):
            strides[place] = Stride(inner.step * usually_inside(code, value.args), inner.tests | {value.args})
        elif value.op == "index":
            terms = [(a, code.values[p]) for a, p in zip(value.args[1::2], value.args[2::2]) if depths[a] == code.loops]
            if all(a in strides and factor.op == "const" for a, factor in terms):
                step = sum(strides[a].step * int(factor.attr) for a, factor in terms)
                strides[place] = Stride(step, frozenset().union(*[strides[a].tests for a, _ in terms]))
    return strides


class Frame(NamedTuple):
    """What a nest is given at run time."""

    buffers: Sequence[Term]
    sizes: Sequence[Term]
    box: Sequence[tuple[Term, Term]]  # the range to run of each loop
    offsets: Mapping[int, Term]  # for a buffer that is combined into: where this task's copy of it starts
    scratch: Term  # room for the rows kept between passes
    report: Variable
    streaming: Term | None = None  # whether results should bypass the caches, which saves reading what they replace


class Scope:
    """What the loops around the innermost one have computed."""

    def __init__(self, builder: Builder, code: Code, frame: Frame, machine: Machine) -> None:
        self.builder, self.code, self.frame, self.machine = builder, code, frame, machine
        self.depths, self.stages = placement(code)
        self.strides = strides_of(code, self.depths)
        self.terms: dict[int, Term] = {}
        self.invariant_parts: dict[int, Term] = {}  # of the innermost loop's `index` values
        self.counters: list[Term] = []
        self.so_far: dict[int, Variable] = {}  # the latest element of each `running` value
        self.targets = {
            store: frame.buffers[store.buffer].element(code.buffers[store.buffer], frame.offsets.get(store.buffer, 0))
            for store in code.stores
        }

    def compute(self, value: Value, args: Sequence[Term]) -> Term:
        if value.op == "const":
            return self.builder.constant(number(value), value.dtype)
        if value.op == "size":
            return self.frame.sizes[value.attr]
        if value.op == "loop":
            return self.counters[value.attr]
        if value.op == "load":
            return self.frame.buffers[value.attr].element(value.dtype, args[0]).load(value.dtype)
        if value.op == "position":
            index, size = args
            place = (index < 0).choose(index + size, index) if value.attr else index
            valid = place.bits < size.bits
            self.builder.branch(valid, lambda: None, lambda: self.report(~valid, BAD_INDEX))
            return valid.choose(place, 0)
        if checked := guarded(value, args):
            self.report(~checked[1].everywhere(), BAD_INDEX)
            return checked[0]
        result = apply(value, args, self.machine)
        if value.op in WRAPPING and not result.is_float:
            in_range = ~wrapped(value.op, args[0], args[1], result)
            self.report(~in_range.everywhere(), MET_NONFINITE | MAY_HIDE_OVERFLOW)
        return result

    def report(self, condition: Term, bit: int) -> None:
        report = self.frame.report
        report.set(report.get() | condition.choose(self.builder.constant(bit, "i4"), 0))


class Lanes:
    """One step of the innermost loop. `assumed` has the tests that the interior body relies on, or is None.

    `used` is the number of lanes that are not spare, if that is known.
    """

    def __init__(
        self,
        scope: Scope,
        start: Term,
        stop: Term,
        width: int,
        assumed: frozenset[Test] | None,
        used: int | None = None,
    ) -> None:
        self.used = width if assumed is not None else used
        self.scope, self.builder, self.code = scope, scope.builder, scope.code
        self.start, self.stop, self.width, self.interior = start, stop, width, assumed is not None
        self.assumed = assumed or frozenset()
        self.vectors: dict[int, Term] = {}
        self.positions: dict[tuple[int, int], Term] = {}

    def holds(self, tests: frozenset[Test]) -> Term:
        """Whether the vector is full, and these tests fall on their usual side in every lane."""
        conditions = [self.start + (self.used or self.width) <= self.stop]
        for test in sorted(tests):
            first, limit = self.lane(test[0], 0), self.scope.terms[test[1]]
            reach = self.scope.strides[test[0]].step * ((self.used or self.width) - 1)
            low, high = first + min(reach, 0), first + max(reach, 0)
            inside = usually_inside(self.code, test)
            conditions.append((low >= 0) & (high < limit) if inside else (high < 0) | (low >= limit))
        return reduce(and_, conditions)

    def lane(self, place: int, lane: int) -> Term:
        """A value in one lane. Addresses are worked out this way, since few processors do that well on vectors."""
        value = self.code.values[place]
        if self.scope.depths[place] < self.code.loops:
            return self.scope.terms[place]
        if value.op == "loop":
            lane = min(lane, (self.used or self.width) - 1)
            counter = self.start + lane if lane else self.start
            return counter if self.used or not lane else counter.at_most(self.stop - 1)
        if (place, lane) in self.positions:
            return self.positions[place, lane]
        is_foreseen = value.op == "clamp" and self.interior and place in self.scope.strides
        if is_foreseen and usually_inside(self.code, value.args):
            return self.lane(value.args[0], lane)
        if value.op == "index":
            total = self.scope.invariant_parts[place]
            for atom, factor in zip(value.args[1::2], value.args[2::2]):
                if self.scope.depths[atom] == self.code.loops:
                    total = total + self.lane(atom, lane) * self.scope.terms[factor]
            return total
        if value.op in ("clamp", "position") or (value.op in ("load", "cast") and self._is_whole(value)):
            return self.scope.compute(value, [self.lane(arg, lane) for arg in value.args])
        return self.vector(place).lane(lane)

    def _is_whole(self, value: Value) -> bool:
        """Whether it is an integer that does not come from a float."""
        return value.dtype[0] in "iu" and self.code.values[value.args[0]].dtype[0] != "f"

    def evaluate(self, place: int) -> None:
        """Integers wait until it is known in which form they are wanted."""
        value = self.code.values[place]
        if value.op == "position":
            self.positions.update({(place, lane): self.lane(place, lane) for lane in range(self.width)})
        elif value.dtype[0] not in "iu" or value.op in WRAPPING:
            self.vector(place)

    def vector(self, place: int) -> Term:
        decided = self.interior and self.code.values[place].op in ("inside", "and")
        if self.scope.depths[place] < self.code.loops and not decided:
            return self.scope.terms[place].splat(self.width)
        if place not in self.vectors:
            self.vectors[place] = self._vector(place)
        return self.vectors[place]

    def _vector(self, place: int) -> Term:
        value = self.code.values[place]
        if value.op == "load":
            return self._load(self.scope.frame.buffers[value.attr], value.dtype, value.args[0])
        if value.op == "loop":
            counters = self.start.splat(self.width) + self._numbers("i8")
            return counters if self.used == self.width else counters.at_most((self.stop - 1).splat(self.width))
        if value.op == "position":
            return self.builder.vector([self.lane(place, lane) for lane in range(self.width)])
        if value.op == "running":
            return self._running(value, self.scope.so_far[place])
        if value.op == "inside" and self.interior and value.args in self.assumed:
            return self.builder.constant(usually_inside(self.code, value.args), "b1", self.width)
        return self.scope.compute(value, list(map(self.vector, value.args)))

    def _running(self, value: Value, so_far: Variable) -> Term:
        """Lane after lane, which gives the bits of a plain loop. A spare lane changes nothing."""
        factors, terms = self.vector(value.args[0]), self.vector(value.args[-1])
        if not self.used:
            occupied = self._occupied(value.dtype)
            factors, terms = occupied.choose(factors, 1.0), occupied.choose(terms, -0.0)
        lanes = [so_far.get()]
        for lane in range(self.used or self.width):
            if value.attr == "linear" and not lane:  # The first factor has no part in the result, whatever it is.
                last = lanes[-1] * self.start.test("eq", 0).choose(1.0, factors.lane(0))
            else:
                last = lanes[-1] if value.attr == "add" else lanes[-1] * factors.lane(lane)
            lanes.append(last if value.attr == "mul" else last + terms.lane(lane))
        so_far.set(lanes[-1])
        return self.builder.vector(lanes[1:]).padded(self.width)

    def _numbers(self, dtype: str) -> Term:
        return self.builder.listed(range(self.width), dtype) if self.width > 1 else self.builder.constant(0, dtype)

    def _either(self, address: int, steps: Container[int], whole: Callable[[], None], each: Callable[[], None]) -> None:
        """Access memory as a `whole` vector where the address has one of these strides, else in `each` lane."""
        stride = self.scope.strides.get(address)
        if stride is None or stride.step not in steps or self.width == 1:
            each()
        elif self.interior or (self.used and not stride.tests):
            whole()
        else:
            self.builder.branch(self.holds(stride.tests), whole, each)

    def _load(self, buffer: Term, dtype: str, address: int) -> Term:
        stored = "u1" if dtype == "b1" else dtype
        result = Variable(self.builder.constant(0, stored, self.width))

        def whole() -> None:
            step, first = self.scope.strides[address].step, buffer.element(stored, self.lane(address, 0))
            result.set(first.load_every(step, stored, self.used or self.width).padded(self.width))

        def each() -> None:
            if self.scope.strides.get(address) == Stride(1) and self.width > 1:
                last = buffer.element(stored, self.lane(address, self.width - 1)).load(stored).splat(self.width)
                result.set(buffer.element(stored, self.lane(address, 0)).load_where(self._occupied(stored), last))
                return
            elements = [at.load(stored) for at in self._addresses(buffer, stored, address)]
            result.set(self.builder.vector(elements).padded(self.width))

        self._either(address, range(-2, 3), whole, each)
        return result.get().cast(dtype)

    def _addresses(self, buffer: Term, dtype: str, address: int) -> list[Term]:
        lanes, stride = range(self.used or self.width), self.scope.strides.get(address)
        if stride and (self.interior or (self.used and not stride.tests)):
            first = buffer.element(dtype, self.lane(address, 0))
            return [first.element(dtype, lane * stride.step) for lane in lanes]
        return [buffer.element(dtype, self.lane(address, lane)) for lane in lanes]

    def counted_once(self, place: int, how: str | None) -> Term:
        """A value to combine, with its spare lanes made neutral."""
        term = self.vector(place)
        if self.used == self.width or how != "add":
            return term
        return self._occupied(term.dtype).choose(term, identity(how, term.dtype))

    def _occupied(self, dtype: str) -> Term:
        """Which lanes are not spare, as a mask for this dtype."""
        counting = "i" + dtype[1]
        left = (self.stop - self.start).at_most(self.width).cast(counting)
        return self._numbers(counting) < left.splat(self.width)

    def store(self, store: Store) -> None:
        buffer, term = self.scope.targets[store], self.counted_once(store.value, store.how)

        def write(at: Term, part: Term) -> None:
            at.store(BINARY[store.how](part, at.load(part.dtype, part.width)) if store.how else part)

        def each() -> None:
            for lane, at in enumerate(self._addresses(buffer, term.dtype, store.address)):
                write(at, term.lane(lane))

        def whole() -> None:
            at, streaming = buffer.element(term.dtype, self.lane(store.address, 0)), self.scope.frame.streaming
            if streaming is None or store.how or not self.interior or not term.is_float:
                write(at, term.shuffled(range(self.used or self.width)))
                return
            alignment = min(self.scope.machine.vector_bytes, 32)
            cached = ~streaming | (at.convert("ptrtoint", "u8") & alignment - 1).cast("b1")
            self.builder.branch(cached, lambda: write(at, term), lambda: at.stream(term, alignment), even=True)

        self._either(store.address, (1,), whole, each)
