"""The steps that work on whole matrices: the product, and the algorithms for the inverse and the eigenvectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import combinations
from typing import Any

import numpy as np

from gradcli.check import chunked_product
from gradcli.check.evaluation import ELEMENT_WORK, Evaluation, Unsupported, active
from gradcli.check.lazy import ALL, WHOLE, Array, Gather, Product, conj, distinct, positions, widest

_LONG_SUM, _MANY_TERMS = 32, 100_000  # A real product that reaches both goes to `chunked_product`.
_COMPLEX_WORK = 10
_SWEEPS = 30
_NOTHING = np.zeros(0, int)


class MatrixProduct(Product):
    """The product of two stacks of matrices, of shapes (n, i, k) and (n, k, j)."""

    __slots__ = ("is_chunked",)

    def __init__(self, a: Array, b: Array) -> None:
        evaluation, kind, length = active(), widest(a.kind, b.kind), a.shape[2]
        terms = a.shape[1] * length * b.shape[2]
        is_large = _LONG_SUM <= length <= chunked_product.LONGEST_SUM and terms >= _MANY_TERMS
        self.is_chunked = is_large and kind != "c" and evaluation.price == 1
        Array.__init__(self, (*a.shape[:2], b.shape[2]), kind, a, b)

    def _lines(self, at: Any) -> list[np.ndarray]:
        """The rows and the columns that some entries lie in, numbered through the stack.

        Entry (n, i, j) is at (n*height + i)*width + j. It lies in row n*height + i, and in column n*width + j.
        """
        count, height, width = self.shape
        if at is WHOLE:
            return [np.arange(count * height), np.arange(count * width)]
        rows, columns = at // width, at // (height * width) * width + at % width
        return [distinct(rows, count * height), distinct(columns, count * width)]

    def _places(self, side: int, lines: np.ndarray) -> np.ndarray:
        """The flat positions in a factor of some of its rows (side 0) or columns (side 1), one line a row."""
        length, width = self.args[1].shape[1:]
        if side == 0:
            return np.add.outer(lines * length, np.arange(length))
        return np.add.outer(lines // width * length * width + lines % width, np.arange(length) * width)

    def _reads_floats(self, side: int) -> bool:
        """Whether a factor is only a view of an input, whose floats need no conversion."""
        return self.is_chunked and self.args[side].floats(_NOTHING) is not None

    def work(self, at: Any, evaluation: Evaluation) -> float:
        length = self.args[0].shape[2]
        if not self.is_chunked:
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
        values = evaluation.perturbed(self.args[side].values[places], self.kind)
        return evaluation.plain(values) if self.is_chunked else values

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        if not self.size or not self.args[0].size:
            return evaluation.zeros(self.count(at), self.kind)
        if at is WHOLE and not self.is_chunked:
            a, b = (evaluation.perturbed(arg.values, self.kind).reshape(arg.shape) for arg in self.args)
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
        if not self.is_chunked:
            return np.fromiter((rows[i] @ columns[j] for i, j in zip(row, column)), object, at.size)
        values, lost = (block[row, column] for block in chunked_product.product(rows, columns, evaluation.digits))
        values[~lost] = evaluation.perturbed(values[~lost], self.kind)
        evaluation.budget.spend(lost.sum() * rows.shape[1] * ELEMENT_WORK)
        for place in np.flatnonzero(lost):
            terms = evaluation.perturbed(evaluation.convert(rows[row[place]]), self.kind)
            values[place] = terms @ evaluation.convert(columns[column[place]])
        return values

    def adjoint(self, cotangent: Array, place: int) -> Array:
        other = adjoint_of(self.args[1 - place])
        return MatrixProduct(other, cotangent) if place else MatrixProduct(cotangent, other)


def transposed(x: Array) -> Array:
    return Gather(x, positions(x.shape).swapaxes(-1, -2))


def adjoint_of(x: Array) -> Array:
    """The conjugate transpose."""
    return transposed(conj(x))


class Implicit(Array):
    """A function of a stack of matrices that an algorithm finds: `run(evaluation, matrix, *hints)` for each.

    `rule(result, change)` is its change, to first order, as the matrices change. It costs `cubes` * n**3 a matrix.
    `hints` are constants of the same shape.
    """

    __slots__ = ("run", "rule", "cubes")

    def __init__(self, run: Callable[..., Any], rule: Callable[..., Array], cubes: float, x: Array, *hints: Array):
        self.run, self.rule, self.cubes = run, rule, cubes
        super().__init__(x.shape, x.kind, x, *hints)

    def jvp(self, change: Array) -> Array:
        active().used_perturbation = True
        return self.rule(self, change)

    def work(self, at: Any, evaluation: Evaluation) -> float:
        terms = self.shape[-1] * self.cubes * (_COMPLEX_WORK if self.kind == "c" else 1)
        return self.size * (ELEMENT_WORK * evaluation.price + terms * evaluation.product_price)

    def needs(self, at: np.ndarray) -> Sequence[Any]:
        return [ALL] * len(self.args)

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        if not self.size:
            return evaluation.zeros(0, self.kind)
        stacks = [evaluation.plain(arg.values).reshape(-1, *self.shape[-2:]) for arg in self.args]
        return np.concatenate([self.run(evaluation, *matrices).reshape(-1) for matrices in zip(*stacks)])[at]


def inverse(evaluation: Evaluation, matrix: np.ndarray) -> np.ndarray:
    """Gauss-Jordan elimination, with partial pivoting."""
    if evaluation.in_floats:
        return np.linalg.inv(evaluation.perturbed(matrix, "f"))
    n = len(matrix)
    rows = np.concatenate([evaluation.perturbed(matrix, "f"), evaluation.convert(np.eye(n, dtype=bool))], axis=1)
    for k in range(n):
        best = k + int(np.argmax(abs(rows[k:, k])))
        rows[[k, best]] = rows[[best, k]]
        pivot_row = rows[k, k:] / rows[k, k : k + 1]
        rows[:, k:] -= rows[:, k, None] * pivot_row
        rows[k, k:] = pivot_row
    return rows[:, n:]


def eigenvectors(evaluation: Evaluation, matrix: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Jacobi's method for a Hermitian matrix. From a start that is nearly right, it keeps the start's signs."""
    if evaluation.in_floats:
        return start
    n, vectors = len(matrix), start
    for _ in range((evaluation.digits // 14).bit_length()):  # Each step doubles the digits of orthogonality.
        vectors = (3 * vectors - vectors @ (vectors.conj().T @ vectors)) / 2
    rotated = vectors.conj().T @ matrix @ vectors
    rotated = (rotated + rotated.conj().T) / 2  # A perturbed matrix is only nearly Hermitian.
    negligible = abs(rotated).max() * Decimal(10) ** (3 - evaluation.digits)
    for _ in range(_SWEEPS):
        turned = False
        for p, q in combinations(range(n), 2):
            if abs(rotated[p, q]) > negligible:
                rotation, pair, turned = _rotation(rotated, p, q), [p, q], True
                vectors[:, pair] = vectors[:, pair] @ rotation
                rotated[:, pair] = rotated[:, pair] @ rotation
                rotated[pair] = rotation.conj().T @ rotated[pair]
        if not turned:
            return vectors[:, np.argsort(evaluation.rounded(evaluation.real(rotated.diagonal())), kind="stable")]
    raise Unsupported("an eigenvalue problem that does not converge")


def _rotation(matrix: np.ndarray, p: int, q: int) -> np.ndarray:
    """The smaller rotation that clears element (p, q)."""
    off, half_gap = matrix[p, q], (matrix[q, q] - matrix[p, p]).real / 2
    tangent = off / (half_gap + (half_gap**2 + abs(off) ** 2).sqrt().copy_sign(half_gap))
    cosine = 1 / (1 + abs(tangent) ** 2).sqrt()
    return np.array([[cosine, tangent * cosine], [-tangent.conjugate() * cosine, cosine]], object)
