"""The steps that work on whole matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradcli.check import limbs
from gradcli.check.arrays import ALL, WHOLE, Array, Gather, Maybe, Product, conj, distinct, positions, widest
from gradcli.check.evaluation import ELEMENT_WORK, Evaluation, active

_LONG_SUM = 32  # from here, and for enough terms in all, a real product goes by limbs
_MANY_TERMS = 100_000
_COMPLEX_WORK = 10
_NOTHING = np.zeros(0, int)


class MatrixProduct(Product):
    """The product of two stacks of matrices, of shapes (n, i, k) and (n, k, j)."""

    __slots__ = ("by_limbs",)

    def __init__(self, a: Array, b: Array) -> None:
        evaluation, kind, length = active(), widest(a.kind, b.kind), a.shape[2]
        is_large = _LONG_SUM <= length <= limbs.LONGEST_SUM and a.shape[1] * length * b.shape[2] >= _MANY_TERMS
        self.by_limbs = is_large and kind != "c" and evaluation.price == 1
        Array.__init__(self, (*a.shape[:2], b.shape[2]), kind, a, b)

    def _lines(self, at: Any) -> list[np.ndarray]:
        """The rows and the columns that some entries lie in, numbered through the stack."""
        count, height, width = self.shape
        if at is WHOLE:
            return [np.arange(count * height), np.arange(count * width)]
        return [
            distinct(at // width, count * height),
            distinct(at // (height * width) * width + at % width, count * width),
        ]

    def _places(self, side: int, lines: np.ndarray) -> np.ndarray:
        """The flat positions in a factor of some of its rows (side 0) or columns (side 1), one line a row."""
        length, width = self.args[1].shape[1:]
        if side == 0:
            return np.add.outer(lines * length, np.arange(length))
        return np.add.outer(lines // width * length * width + lines % width, np.arange(length) * width)

    def _reads_floats(self, side: int) -> bool:
        """Whether a factor is only a view of an input, whose floats need no conversion."""
        return self.by_limbs and self.args[side].floats(_NOTHING) is not None

    def work(self, at: Any, evaluation: Evaluation) -> float:
        length = self.args[0].shape[2]
        if not self.by_limbs:
            terms = length * (_COMPLEX_WORK if self.kind == "c" else 1)
            return self.count(at) * (ELEMENT_WORK * evaluation.price + terms * evaluation.product_price)
        rows, columns = sizes = [lines.size for lines in self._lines(at)]
        cutting = sum(size * length * (0.5 if self._reads_floats(side) else 8) for side, size in enumerate(sizes))
        return cutting + rows * columns / self.shape[0] * (20 + length / 40)

    def needs(self, at: Any) -> Sequence[Any]:
        needs: list[Any] = []
        for side, (arg, lines) in enumerate(zip(self.args, self._lines(at))):
            if self._reads_floats(side) or not arg.size:
                needs.append(_NOTHING)
            elif lines.size * self.args[0].shape[2] == arg.size:
                needs.append(ALL)
            else:
                needs.append(np.sort(self._places(side, lines), None))
        return needs

    def _factor(self, side: int, lines: np.ndarray, evaluation: Evaluation) -> np.ndarray:
        places = self._places(side, lines)
        if self._reads_floats(side):
            return self.args[side].floats(places)  # type: ignore[return-value]
        values = evaluation.disturbed(self.args[side].values[places], self.kind)
        return evaluation.solid(values) if self.by_limbs else values

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        if not self.size or not self.args[0].size:
            return evaluation.empty(self.count(at), self.kind)
        if at is WHOLE and not self.by_limbs:
            a, b = (evaluation.disturbed(arg.values, self.kind).reshape(arg.shape) for arg in self.args)
            return (a @ b).reshape(-1)
        at = np.arange(self.size) if at is WHOLE else at
        height, width = self.shape[1:]
        groups = np.split(at, np.flatnonzero(np.diff(at // (height * width))) + 1)
        return np.concatenate([self._of_one_matrix(group, evaluation) for group in groups])

    def _of_one_matrix(self, at: np.ndarray, evaluation: Evaluation) -> np.ndarray:
        (height, width), lines = self.shape[1:], self._lines(at)
        rows, columns = (self._factor(side, lines[side], evaluation) for side in (0, 1))
        row = np.searchsorted(lines[0], at // width)
        column = np.searchsorted(lines[1], at[0] // (height * width) * width + at % width)
        if evaluation.in_floats:
            return (rows @ columns.T)[row, column]
        if not self.by_limbs:
            return np.fromiter((rows[i] @ columns[j] for i, j in zip(row, column)), object, at.size)
        values, lost = (block[row, column] for block in limbs.product(rows, columns, evaluation.digits))
        values[~lost] = evaluation.disturbed(values[~lost], self.kind)
        evaluation.budget.spend(lost.sum() * rows.shape[1] * ELEMENT_WORK)
        for place in np.flatnonzero(lost):
            terms = evaluation.disturbed(evaluation.convert(rows[row[place]]), self.kind)
            values[place] = terms @ evaluation.convert(columns[column[place]])
        return values

    def adjoint(self, cotangent: Array, place: int) -> Maybe:
        other = conjugate_transpose(self.args[1 - place])
        return MatrixProduct(other, cotangent) if place else MatrixProduct(cotangent, other)


def conjugate_transpose(x: Array) -> Array:
    return Gather(conj(x), positions(x.shape).swapaxes(-1, -2))


class Implicit(Array):
    """A function of a stack of matrices that an algorithm finds: `run(evaluation, matrix, *hints)` for each.

    `slope(result, change)` is its change, to first order, as the matrices change. It costs `cubes` * n**3 a matrix.
    `hints` are constants of the same shape.
    """

    __slots__ = ("run", "rule", "cubes")

    def __init__(self, run: Callable[..., Any], slope: Callable[..., Array], cubes: float, x: Array, *hints: Array):
        self.run, self.rule, self.cubes = run, slope, cubes
        super().__init__(x.shape, x.kind, x, *hints)

    def slope(self, change: Array) -> Array:
        active().perturbs = True
        return self.rule(self, change)

    def work(self, at: Any, evaluation: Evaluation) -> float:
        terms = self.shape[-1] * self.cubes * (_COMPLEX_WORK if self.kind == "c" else 1)
        return self.size * (ELEMENT_WORK * evaluation.price + terms * evaluation.product_price)

    def needs(self, at: np.ndarray) -> Sequence[Any]:
        return [ALL] * len(self.args)

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        if not self.size:
            return evaluation.empty(0, self.kind)
        stacks = [evaluation.solid(arg.values).reshape(-1, *self.shape[-2:]) for arg in self.args]
        return np.concatenate([self.run(evaluation, *matrices).reshape(-1) for matrices in zip(*stacks)])[at]
