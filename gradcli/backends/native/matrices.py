"""Small linear algebra as code: elimination with LAPACK's row pivoting, substitution, and Cholesky's factor.

Each lane of a vector works on one matrix of a stack, in double precision, as the host does. Only ordinary matrices are
decided here. For one that is not finite, nearly singular or not positive definite, the routine reports DOUBT, and the
host gives its own result, warning or error.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import inf, sin
from typing import Any, NamedTuple

import numpy as np

from gradcli.backends.fusion.ir import Value
from gradcli.backends.native.builder import Term, Variable
from gradcli.backends.native.elementary import is_moderate
from gradcli.backends.native.jit import Machine
from gradcli.backends.native.operations import apply
from gradcli.backends.native.routines import DOUBT
from gradcli.dtypes import eps
from gradcli.functions.linalg.determinants import COFACTORS, DET, SLOGDET
from gradcli.functions.linalg.systems import CHOLESKY, SMALLEST_PIVOT, SOLVE, SOLVE_TRIANGULAR, probe_limit

_UNROLLED = 50  # With up to this many multiplications, the loops are written out.
_PROBES = 2


class Pair(NamedTuple):
    """A complex number."""

    re: Term
    im: Term

    def __add__(self, other: Any) -> Any:
        return Pair(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Pair) -> Pair:
        return Pair(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Pair):
            return Pair(self.re * other, self.im * other)
        return Pair(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def __truediv__(self, other: Pair) -> Pair:
        scale = 1.0 / abs(other)
        re, im = other * scale
        return self * (Pair(re, -im) * (scale / (re * re + im * im)))

    def __abs__(self) -> Term:
        """The size that LAPACK pivots by."""
        return abs(self.re) + abs(self.im)


def _parts(number: Any) -> tuple[Term, ...]:
    return number if isinstance(number, Pair) else (number,)


def _joined(parts: Sequence[Term]) -> Any:
    return Pair(*parts) if len(parts) == 2 else parts[0]


def _conjugate(number: Any) -> Any:
    return Pair(number.re, -number.im) if isinstance(number, Pair) else number


def _chosen(condition: Term, a: Any, b: Any) -> Any:
    return _joined(list(map(condition.choose, _parts(a), _parts(b))))


class Matrices(NamedTuple):
    method: str  # a key of METHODS
    dtype: str
    matrices: int
    n: int
    sides: int  # the columns of the second argument
    transposed: tuple[bool, ...]  # for each argument: whether its buffer holds the transposes
    lower: bool
    lanes: int

    @property
    def items(self) -> int:
        return -(-self.matrices // self.lanes)

    @property
    def columns(self) -> int:
        """Of the table that is worked on: the matrix, then the right sides."""
        return self.n + {SOLVE.name: self.sides + _PROBES, COFACTORS.name: self.n}.get(self.method, self.sides)

    @property
    def multiplications(self) -> int:
        return self.n * self.n * self.columns * (4 if self.dtype[0] == "c" else 1)

    @property
    def cost(self) -> int:
        return self.items * (10 * self.multiplications + 20 * self.lanes * self.n * self.columns + 200)

    @property
    def scratch_bytes(self) -> int:
        return (self.n + 1) * self.columns * self.lanes * 16

    def write(self, buffers: Sequence[Term], scratch: Term, first: Term, stop: Term, machine: Machine) -> Term:
        builder = scratch.builder
        doubt = Variable(builder.constant(0, "b1"))
        with builder.counting(first, stop) as item:
            table = _Table(self, buffers, scratch, item, machine)
            METHODS[self.method](table)
            doubt.set(doubt.get() | ~table.poison.get().test("eq", 0.0).everywhere())
        return doubt.get().choose(builder.constant(DOUBT, "i4"), 0)


class _Table:
    """The matrices of one item beside their right sides, with a spare row n. Indices are numbers or terms."""

    def __init__(self, plan: Matrices, buffers: Sequence[Term], scratch: Term, item: Term, machine: Machine) -> None:
        self.plan, self.buffers, self.machine, self.builder, self.n = plan, buffers, machine, scratch.builder, plan.n
        self.unrolled = plan.multiplications <= _UNROLLED
        self.memory = self.builder.allocate(f"[{plan.scratch_bytes} x i8], align 64") if self.unrolled else scratch
        self.parts = 2 if plan.dtype[0] == "c" else 1
        self.stored = f"f{int(plan.dtype[1:]) // self.parts}"
        self.matrices = [(item * plan.lanes + lane).at_most(plan.matrices - 1) for lane in range(plan.lanes)]
        self.poison = Variable(self.real(0.0))  # It stays 0 unless there is doubt.

    def real(self, number: float) -> Term:
        return self.builder.constant(number, "f8", self.plan.lanes)

    def number(self, real: Any) -> Any:
        return _joined([self.real(0.0).like(real), self.real(0.0)][: self.parts])

    def span(self, start: Any, stop: Any) -> Iterator[Any]:
        if self.unrolled:
            yield from range(start, stop)
        else:
            with self.builder.counting(self.index(start), stop) as place:
                yield place

    def index(self, place: Any) -> Term:
        return self.builder.constant(0).like(place)

    def require(self, condition: Term) -> None:
        self.poison.set(condition.choose(self.poison.get(), 1.0))

    def _require_finite(self, part: Term) -> Term:
        self.poison.set(self.poison.get() + (part - part).cast("f8"))
        return part

    def _cell(self, i: Any, j: Any, part: int) -> Term:
        return self.memory.element("f8", ((i * self.plan.columns + j) * self.parts + part) * self.plan.lanes)

    def __getitem__(self, place: tuple[Any, Any]) -> Any:
        return _joined([self._cell(*place, part).load("f8", self.plan.lanes) for part in range(self.parts)])

    def __setitem__(self, place: tuple[Any, Any], number: Any) -> None:
        for part, term in enumerate(_parts(number)):
            self._cell(*place, part).store(term)

    def _elements(self, buffer: int, size: int, place: Any) -> list[Term]:
        starts = [self.buffers[buffer].element(self.stored, matrix * size) for matrix in self.matrices]
        return [start.element(self.stored, place) for start in starts]

    def read(self, argument: int) -> None:
        """Copy in the matrices (argument 0) or the right sides (1)."""
        n, columns = self.n, self.plan.sides if argument else self.n
        for i in self.span(0, n):
            for j in self.span(0, columns):
                place, parts = j * n + i if self.plan.transposed[argument] else i * columns + j, []
                for part in range(self.parts):
                    elements = self._elements(argument, n * columns * self.parts, place * self.parts + part)
                    parts.append(self.builder.vector([at.load(self.stored) for at in elements]).cast("f8"))
                self[i, j + n * argument] = _joined(list(map(self._require_finite, parts)))

    def give(self, number: Any, place: Any = 0, size: int = 1, result: int = 0) -> None:
        """Store an element of a result, which has `size` elements for each matrix."""
        buffer, parts = len(self.plan.transposed) + result, _parts(number)
        for part, term in enumerate(parts):
            term = self._require_finite(term.cast(self.stored))
            for lane, at in enumerate(self._elements(buffer, size * len(parts), place * len(parts) + part)):
                at.store(term.lane(lane))

    def give_matrix(self, columns: int, element: Callable[[Any, Any], Any]) -> None:
        for i in self.span(0, self.n):
            for j in self.span(0, columns):
                self.give(element(i, j), i * columns + j, self.n * columns)

    def largest(self, count: Any, element: Callable[[Any], Any]) -> Term:
        best = Variable(self.real(0.0))
        for place in self.span(0, count):
            best.set(abs(element(place)).at_least(best.get()))
        return best.get()

    def subtract_row(self, i: Any, k: Any, factor: Any, start: Any) -> None:
        for j in self.span(start, self.plan.columns):
            self[i, j] = self[i, j] - self[k, j] * factor

    def eliminate(self) -> Term:
        """Make the matrices upper triangles, and give the signs of the permutations; 0 where a pivot is."""
        sign = Variable(self.real(1.0))
        for k in self.span(0, self.n):
            best, row = Variable(abs(self[k, k])), Variable(self.index(k).splat(self.plan.lanes))
            for i in self.span(k + 1, self.n):
                size = abs(self[i, k])
                wins = size > best.get()
                best.set(wins.choose(size, best.get()))
                row.set(wins.choose(self.index(i).splat(self.plan.lanes), row.get()))
            is_zero = best.get().test("eq", 0.0)
            self.require(is_moderate(best.get()) | is_zero)
            sign.set(is_zero.choose(0.0, sign.get()))
            for i in self.span(k + 1, self.n):
                self._exchange(row.get().test("eq", self.index(i).splat(self.plan.lanes)), i, k, sign)
            inverse = self.number(1.0) / _chosen(is_zero, self.number(1.0), self[k, k])
            for i in self.span(k + 1, self.n):
                self.subtract_row(i, k, self[i, k] * inverse, k + 1)
        return sign.get()

    def _exchange(self, chosen: Term, i: Any, k: Any, sign: Variable) -> None:
        def exchange() -> None:
            sign.set(chosen.choose(-sign.get(), sign.get()))
            for j in self.span(k, self.plan.columns):
                upper, lower = self[k, j], self[i, j]
                self[k, j], self[i, j] = _chosen(chosen, lower, upper), _chosen(chosen, upper, lower)

        if self.unrolled or self.plan.lanes > 1:
            exchange()
        else:
            self.builder.branch(chosen, exchange, lambda: None, even=True)

    def substitute(self, lower: bool = False) -> None:
        """Solve with a triangle, leaving the solutions in place of the right sides."""
        n = self.n
        for step in self.span(0, n):
            k = step if lower else n - 1 - step
            pivot = self[k, k]
            for j in self.span(n, self.plan.columns):
                self[k, j] = self[k, j] / pivot
            for i in self.span(k + 1, n) if lower else self.span(0, k):
                self.subtract_row(i, k, self[i, k], n)

    def determinant(self) -> Any:
        sign = self.eliminate()
        self[self.n, 0] = self.number(sign)
        for k in self.span(0, self.n):
            self[self.n, 0] = self[self.n, 0] * self[k, k]
            self.require(is_moderate(abs(self[self.n, 0])) | sign.test("eq", 0.0))
        return self[self.n, 0] + self.number(0.0)

    def function(self, name: str, *args: Term) -> Term:
        return apply(Value(name, "f8"), args, self.machine)


def _solve(t: _Table) -> None:
    """As `Solve.compute`: rows are scaled by powers of two, and two more right sides probe the condition."""
    n, first_probe = t.n, t.n + t.plan.sides
    t.read(0)
    t.read(1)
    for i in t.span(0, n):
        largest = t.largest(n, lambda j: t[i, j])  # noqa: B023
        scale = 1.0 / (largest.bits & t.real(inf).bits).as_float
        for j in t.span(0, first_probe):
            t[i, j] = t[i, j] * scale
    for i in range(n):
        for probe in range(_PROBES):
            t[i, first_probe + probe] = t.number(sin((_PROBES * i + probe + 1) ** 2))
    for j in t.span(0, n):
        t[n, j] = t.number(t.largest(n, lambda i: t[i, j]))  # noqa: B023
    t.eliminate()
    t.substitute()
    for i in t.span(0, n):
        for probe in range(_PROBES):
            t.require(abs(t[i, first_probe + probe]) * abs(t[n, i]) < probe_limit(eps(np.dtype(t.stored))) / 4)
    t.give_matrix(t.plan.sides, lambda i, j: t[i, n + j])


def _solve_triangular(t: _Table) -> None:
    t.read(0)
    t.read(1)
    t.substitute(t.plan.lower)
    t.give_matrix(t.plan.sides, lambda i, j: t[i, t.n + j])


def _cholesky(t: _Table) -> None:
    t.read(0)
    for k in t.span(0, t.n):
        t[t.n, k] = t[k, k]
    for k in t.span(0, t.n):
        square, entry = _parts(t[k, k])[0], _parts(t[t.n, k])[0]
        t.require(is_moderate(square) & (square > entry * (4 * SMALLEST_PIVOT)))
        pivot = square.intrinsic("sqrt")
        t[k, k], inverse = t.number(pivot), 1.0 / pivot
        for i in t.span(k + 1, t.n):
            factor = t[i, k] * inverse
            t[i, k], t[k, i] = factor, t.number(0.0)
            for j in t.span(k + 1, i + 1):
                t[i, j] = t[i, j] - factor * _conjugate(t[j, k])
    t.give_matrix(t.n, lambda i, j: t[i, j])


def _determinant(t: _Table) -> None:
    t.read(0)
    t.give(t.determinant())


def _log_determinant(t: _Table) -> None:
    t.read(0)
    t[t.n, 0], total = t.number(t.eliminate()), Variable(t.real(0.0))
    for k in t.span(0, t.n):
        pivot = t[k, k]
        size = t.function("hypot", *pivot) if isinstance(pivot, Pair) else abs(pivot)
        t[t.n, 0] = t[t.n, 0] * _joined([part / size for part in _parts(pivot)])
        total.set(total.get() + t.function("log", size))
    t.give(t[t.n, 0])
    t.give(total.get(), result=1)


def _cofactors(t: _Table) -> None:
    """Up to 3 by 3 they are written out, and so hold at singular matrices."""
    n = t.n
    t.read(0)
    if n > 3:
        for i in t.span(0, n):
            for j in t.span(0, n):
                t[i, n + j] = t.number(0.0)
            t[i, n + i] = t.number(1.0)
        determinant = t.determinant()
        t.substitute()
        t.give_matrix(n, lambda i, j: t[j, n + i] * determinant)
        return
    for i in range(n):
        for j in range(n):
            (p, q), (r, s) = ([(place + 1) % n, (place + 2) % n] for place in (i, j))
            minor = t[p, r] * t[q, s] - t[p, s] * t[q, r] if n == 3 else t[p, r] * t.real((-1.0) ** (i + j))
            t.give(minor if n > 1 else t.number(1.0), i * n + j, n * n)


METHODS: dict[str, Callable[[_Table], None]] = {
    SOLVE.name: _solve,
    SOLVE_TRIANGULAR.name: _solve_triangular,
    CHOLESKY.name: _cholesky,
    DET.name: _determinant,
    SLOGDET.name: _log_determinant,
    COFACTORS.name: _cofactors,
}
