"""A whole number that differs from trial to trial, as a formula in the inputs' sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product

from gradcli.formula import expression as write
from gradcli.formula.algebra.sums import Size, Sizes, Sum, applied, constant, grouped, opaque, plus, scaled, times
from gradcli.formula.expression import Expr
from gradcli.formula.sizes.trials import Axis, Trial
from gradcli.formula.sizes.zipped import NoCommonFormula
from gradcli.graph.node import Shape

_SMALL = (1, -1, 2, -2)


def _offset(size: Size, fitted: Sequence[int]) -> int | None:
    gaps = {length - value for length, value in zip(size, fitted)}
    return gaps.pop() if len(gaps) == 1 else None


def _symbol(axis: Axis) -> Sum:
    def spelled() -> Expr:
        name, place = axis
        return write.whole(write.name(name)) if place is None else write.index(shape_of(name), place)

    return opaque(("size", axis), spelled, [], ())


def shape_of(name: str) -> Expr:
    return write.attribute(write.name(name), "shape")


class SizeFormulas:
    """Finds a formula for a size from its value, and the inputs' sizes, in each trial."""

    def __init__(self, shapes: Mapping[str, Shape], trials: Sequence[Trial]) -> None:
        self.trial_count = len(trials)
        self.inputs: dict[Sizes, str] = {}  # an input for each shape
        for name, shape in shapes.items():
            sizes = (tuple(trial.get((name, axis), size) for trial in trials) for axis, size in enumerate(shape))
            self.inputs.setdefault(tuple(sizes), name)
        self.symbols: dict[Size, Sum] = {}
        self.counts_masks_once = False  # It becomes true if a mask's count is taken for a constant.
        self.axes = [axis for axis in trials[0] if len({trial[axis] for trial in trials}) > 1]  # those that vary
        for axis in self.axes:
            if (size := tuple(trial[axis] for trial in trials)) not in self.symbols:
                self.symbols[size] = _symbol(axis)
        self.known = dict(self.symbols)

    def formula(self, size: Size) -> Sum:
        if len(set(size)) == 1:
            return constant(size[0])
        if size not in self.known:
            found = next(self._formulas(size, 3), None)
            if found is None:
                raise NoCommonFormula
            self.known[size] = found
        return self.known[size]

    def count(self, size: Size, formula: Sum) -> None:
        """Learn a size that comes from values: how many elements a mask keeps."""
        if next(self._affine(size), None) is None:
            self.symbols[size] = formula
        elif self.symbols.get(size) != formula:
            self.counts_masks_once = True

    def _affine(self, size: Size) -> Iterator[Sum]:
        if len(set(size)) == 1:
            yield constant(size[0])
        for values, n in self.symbols.items():
            slope = (size[0] - size[1]) // (values[0] - values[1] or 1)
            if slope and (offset := _offset(size, [slope * value for value in values])) is not None:
                yield plus(scaled(n, slope), constant(offset))

    def _formulas(self, size: Size, depth: int) -> Iterator[Sum]:
        """Formulas that give this number in every trial, the simplest first."""
        yield from self._affine(size)
        symbols = list(self.symbols.items())
        for ((first, n), (second, m)), a, b in product(combinations(symbols, 2), _SMALL, _SMALL):
            if (offset := _offset(size, [a * i + b * j for i, j in zip(first, second)])) is not None:
                yield plus(scaled(n, a), scaled(m, b), constant(offset))
        if not depth:
            return
        for shift, (values, n) in product((0, *_SMALL), symbols):
            if all(value + shift > 0 and length % (value + shift) == 0 for length, value in zip(size, values)):
                for rest in self._formulas(tuple(a // (b + shift) for a, b in zip(size, values)), depth - 1):
                    yield times(grouped(plus(n, constant(shift))), grouped(rest))
        for divisor, (values, n) in product(range(2, min(self.trial_count, 5)), symbols):  # each remainder must be met
            for shift in range(divisor):
                if (offset := _offset(size, [(value + shift) // divisor for value in values])) is not None:
                    yield plus(applied("//", plus(n, constant(shift)), constant(divisor)), constant(offset))
        for (first, n), (second, m) in combinations(symbols, 2):
            for name, pick in (("minimum", min), ("maximum", max)):
                if (offset := _offset(size, list(map(pick, first, second)))) is not None:
                    yield plus(applied(name, n, m), constant(offset))
        if depth > 1:  # what is left of a sum of several blocks
            for (first, n), (second, m) in product([((1,) * self.trial_count, constant(1)), *symbols], symbols):
                left = tuple(length - i * j for length, i, j in zip(size, first, second))
                if min(left) >= -2:
                    yield from (plus(times(n, m), rest) for rest in self._formulas(left, 0))
