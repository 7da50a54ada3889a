"""The check's own answer to a problem, piece by piece.

A piece is what one pass gives: a whole gradient, one row or column of a Jacobian, one case of a --vmap.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import sympy

from gradcli import dtypes
from gradcli.check.basics import array_of, at_least, equal, joined, rearranged
from gradcli.check.calculus import ForwardMode, pull_back
from gradcli.check.decimals import Complex, from_python
from gradcli.check.evaluation import Evaluation, Unsupported
from gradcli.check.lazy import Array, Identity, Leaf, Shape, kind_of, positions, real, reshaped
from gradcli.check.lazy_plan import values_of
from gradcli.check.library.control import as_seed, jacobian_row, ones_like, unit
from gradcli.check.library.elementwise import sqrt, squared_modulus
from gradcli.check.library.linalg import inv
from gradcli.check.library.reduce import total
from gradcli.check.matrix_steps import adjoint_of
from gradcli.check.problem import Claim, Problem, Value
from gradcli.check.scalar import constant
from gradcli.check.syntax_interpreter import Interpreter
from gradcli.limits import room_to_nest

_MATRICES = ("jacobian", "hessian", "diagonal")


class Move(NamedTuple):
    """How the inputs are moved: each element by `size` times a random number between 1/2 and 1, drawn from `seed`.

    `size` counts units in the last place, and the signs are random. To approach a limit, `beside` is "variables" or
    "inputs" instead: only those move, all in the direction of `size`, which is then a relative step.
    """

    size: Decimal
    seed: int = 0
    beside: str | None = None


class PieceKey(NamedTuple):
    """A piece of a result. For a matrix, `line` is (i, None) for row i, and (None, j) for column j."""

    case: int
    line: tuple[int | None, ...] = ()


class Reference:
    def __init__(self, problem: Problem, evaluation: Evaluation, move: Move | None = None) -> None:
        self.problem, self.evaluation, self.move = problem, evaluation, move
        evaluation.eps = dtypes.eps(narrowest(problem))
        self.arrays: dict[str, Array] = {}
        self.cases: dict[int, _Case] = {}
        self.literals: dict[Any, Array] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.evaluation.running(), room_to_nest():
            yield

    def piece(self, name: str, key: PieceKey) -> Array:
        if key.case not in self.cases:
            self.cases[key.case] = _Case(self, key.case)
        return self.cases[key.case].piece(self.problem.claims[name], key.line)

    def array(self, name: str, value: Value) -> Array:
        """An input, a tangent or a cotangent, over all cases."""
        if name not in self.arrays:
            problem, source, kind = self.problem, value.array, kind_of(value.array.dtype)
            if value.typed:
                source = values_of(array_of(Interpreter(value.typed, self._exact_literal, 0).run({})))
            moves = self.move and kind in "fc" and name not in problem.indices
            moves = moves and (self.move.beside != "variables" or name in problem.wrt)  # type: ignore[union-attr]
            change = self._change(name, value.array) if moves else None
            self.arrays[name] = Leaf(source, kind, change)
        return self.arrays[name]

    def _change(self, name: str, array: np.ndarray) -> Callable[..., np.ndarray]:
        assert self.move
        size, seed, beside = self.move
        random = np.random.default_rng([seed, crc32(name.encode())])
        steps = random.uniform(0.5, 1, (2, array.size)) * (1 if beside else random.choice([-1, 1], (2, array.size)))
        step = steps[0] + 1j * steps[1] if dtypes.is_complex(array.dtype) else steps[0]
        if not beside:
            size *= Decimal(10) ** -self.problem.digits if self.problem.digits else Decimal(dtypes.eps(array.dtype))
        reach = np.array([float(size) if self.evaluation.in_floats else size])

        def change(values: np.ndarray, at: Any) -> np.ndarray:
            scale = np.where(values == 0, 1, abs(values)) if beside else values
            return np.where(abs(values) < np.inf, values + scale * self.evaluation.convert(step[at]) * reach, values)

        return change

    def literal(self, number: Any, exact: Any) -> Array:
        """A number in the program. One that its float only rounds moves with the inputs."""
        if self.problem.digits:
            return self._exact_literal(number, exact)
        if number not in self.literals or isinstance(number, complex):
            is_rounded = isinstance(number, float) and (not isinstance(exact, str) or Decimal(exact) != Decimal(number))
            moves = self.move and not self.move.beside and is_rounded and np.isfinite(number)
            change = self._change(repr(number), np.zeros(1, narrowest(self.problem))) if moves else None
            if not change:
                return constant(number)
            self.literals[number] = Leaf(number, "f", change)
        return self.literals[number]

    def _exact_literal(self, number: Any, exact: Any) -> Array:
        if not isinstance(exact, str):
            return constant(exact)
        if not self.problem.digits:
            return constant(number)
        if isinstance(number, complex):
            return Leaf(np.array(Complex(from_python(0), from_python(exact[:-1]))), "c")
        return Leaf(np.array(from_python(exact.replace("_", ""))), "f")


def narrowest(problem: Problem) -> np.dtype:
    """The real type of the least precise input."""
    return dtypes.least_precise(*[value.array.dtype for value in problem.inputs.values()])


class _Case:
    """The program, run on one case's inputs."""

    def __init__(self, reference: Reference, case: int) -> None:
        self.reference, self.problem, self.case = reference, reference.problem, case
        problem, inputs = self.problem, {}
        for name, value in problem.inputs.items():
            x = reference.array(name, value)
            inputs[name] = Identity(rearranged(x, np.take, case, problem.vmap[name]) if name in problem.vmap else x)
        self.variables: list[Array] = [inputs[name] for name in problem.wrt]
        arrays = [value.array for value in problem.inputs.values()]  # A typed scalar widens no array.
        stored = [
            dtypes.name_of(x.dtype) for x in [x for x in arrays if x.ndim and dtypes.is_inexact(x.dtype)] or arrays
        ]
        self.outputs = Interpreter(problem.program, reference.literal, problem.seed, stored).outputs(inputs)
        self.memo: dict[Any, Any] = {}

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self.memo:
            self.memo[key] = make()
        return self.memo[key]

    def piece(self, claim: Claim, line: tuple[int | None, ...]) -> Array:
        if claim.form in _MATRICES:
            return self._line(claim.form, line)
        return self._once(claim, lambda: self._whole(claim.form, claim.of, claim.order))

    def _whole(self, form: str, of: int, order: int) -> Array:
        if form == "value":
            return self.outputs[of]
        if form == "squares":
            return total([total(squared_modulus(y)) for y in self.outputs])
        if form == "stderr":
            start = sum(x.size for x in self.variables[:of])
            errors = self._once(form, self._standard_errors)[start : start + self.variables[of].size]
            return reshaped(errors, self.variables[of].shape)
        if form in ("propagated", "share"):
            parts = self._once(("variances", of), lambda: self._variances(of))
            variance = reduce(operator.add, parts)
            return sqrt(variance) if form == "propagated" else parts[order] / (variance + equal(variance, 0))
        if form in ("jvp", "hvp"):
            series = self._once("tangents", self._along_tangents)
            return series.derivative((self.outputs if form == "jvp" else self._gradients())[of])
        if form == "taylor":
            series, y = self._once("tangents", self._along_tangents), at_least("f", self.outputs[of])
            return array_of([series.derivative(y, k) / constant(sympy.factorial(k)) for k in range(order + 1)])
        if form not in ("grad", "vjp"):
            raise Unsupported(f"a result of the form {form}")
        x = self.variables[of]
        if order == 1:
            return self._gradients()[of]
        if self.reference.evaluation.stops_gradients:
            last = self.piece(Claim(form, of, order - 1), ())
            return pull_back([last], [x], [ones_like(x)])[0]
        # Mixed partial derivatives commute, so the gradient of a gradient's sum is its derivative along ones.
        return self._once(x, lambda: ForwardMode([(x, ones_like(x))])).derivative(self._gradients()[of], order - 1)

    def _standard_errors(self) -> Array:
        count = sum(x.size for x in self.variables)
        columns = joined(np.concatenate, [self._line("jacobian", (None, column)) for column in range(count)])
        height = sum(y.size * (2 if y.kind == "c" else 1) for y in self.outputs)
        covariance = inv(real(columns @ adjoint_of(columns))) * self._whole("squares", 0, 1) / (height - count)
        return sqrt(rearranged(covariance, np.diagonal))

    def _variances(self, of: int) -> list[Array]:
        """Each variable's part in the variance of an output; or, with a covariance, just the whole."""
        y, problem = self.outputs[of], self.problem
        first, count = sum(other.size for other in self.outputs[:of]), sum(x.size for x in self.variables)
        if y.size <= count:
            slopes = joined(np.concatenate, [self._row(first + row) for row in range(y.size)])
        else:
            columns = joined(np.concatenate, [self._line("jacobian", (None, column)) for column in range(count)])
            slopes = adjoint_of(columns)[first : first + y.size]
        if problem.covariance:
            covariance = reshaped(self.reference.array("covariance", problem.covariance), (count, count))
            return [reshaped(total((slopes @ covariance) * slopes, axis=1), y.shape)]
        parts, start = [], 0
        for name, x in zip(problem.wrt, self.variables):
            errors = self.reference.array(f"error {name}", problem.errors[name])
            errors = rearranged(errors, np.broadcast_to, problem.inputs[name].array.shape)
            errors = rearranged(errors, np.take, self.case, problem.vmap[name]) if name in problem.vmap else errors
            terms = slopes[:, start : (start := start + x.size)] * reshaped(errors, (x.size,))
            parts.append(reshaped(total(terms * terms, axis=1), y.shape))
        return parts

    def _seed(self, name: str, value: Value, owner: Array, axis: int) -> Array:
        seed = self.reference.array(name, value)
        if seed.size != owner.size:  # There is one for each case of --vmap.
            shape = np.insert(np.array(owner.shape, int), axis % (owner.ndim + 1), seed.size // owner.size)
            seed = rearranged(reshaped(seed, tuple(shape.tolist())), np.take, self.case, axis)
        return as_seed(seed, owner)

    def _gradients(self) -> list[Array]:
        def pull() -> list[Array]:
            given = zip(self.problem.cotangents, self.outputs)
            seeds = [self._seed(f"cotangent {n}", *pair, self.problem.out_axis) for n, pair in enumerate(given)]
            return pull_back(self.outputs, self.variables, seeds or list(map(ones_like, self.outputs)))

        return self._once("gradients", pull)

    def _along_tangents(self) -> ForwardMode:
        variables = dict(zip(self.problem.wrt, self.variables))
        given = [
            (variables[name], self._seed(f"tangent {name}", value, variables[name], self.problem.vmap.get(name, 0)))
            for name, value in self.problem.tangents.items()
        ]
        return ForwardMode(given or [(x, ones_like(x)) for x in self.variables])

    def _side_by_side(self, parts: Sequence[Array]) -> Array:
        """Flattened and joined, with one row for each row of a batch."""
        rows = parts[0].shape[0] if self.problem.batched else 1
        blocks = [reshaped(x, (rows, x.size // rows)) for x in parts]
        return blocks[0] if len(blocks) == 1 else joined(np.concatenate, blocks, axis=1)

    def _unit(self, parts: Sequence[Array], column: int) -> tuple[Array, Array]:
        """The array that holds a column of `_side_by_side(parts)`, and ones at that column."""
        rows = parts[0].shape[0] if self.problem.batched else 1
        for x in parts:
            if column < x.size // rows:
                break
            column -= x.size // rows
        return x, unit(x, slice(column, None, x.size // rows))

    def _row(self, row: int) -> Array:
        def pull() -> Array:
            y, picked = self._unit(self.outputs, row)
            return self._side_by_side(jacobian_row(y, self.variables, picked))

        return self._once(("row", row), pull)

    def _line(self, form: str, line: tuple[int | None, ...]) -> Array:
        """One line of a matrix, of shape (batch rows, the free axis).

        jacobian  (i, None, k...)  reverse mode gives row i, which is then differentiated by each column k
        jacobian  (None, j, k...)  forward mode differentiates the outputs by column j, and then by each k
        hessian   (None, j)        the gradient is differentiated by column j
        diagonal  (j,)             element j of the Hessian's column j
        """
        first, *columns = line
        if form == "diagonal":
            return self._line("hessian", (None, first))[:, first, None]
        if form == "hessian":
            result = self._row(0)
        elif first is None:
            result = self._once("outputs", lambda: self._side_by_side(self.outputs))
        else:
            result, columns = self._row(first), columns[1:]
        for column in columns:
            result = self._once((result, column), partial(self._along_column, result, column))
        return result

    def _along_column(self, array: Array, column: Any) -> Array:
        return ForwardMode([self._unit(self.variables, column)]).derivative(array)


class PieceLayout:
    """How the pieces of one result make it up."""

    def __init__(self, problem: Problem, claim: Claim, shape: Shape) -> None:
        self.shape, self.size = shape, prod(shape)
        self.case_axis = problem.out_axis % len(shape) if problem.vmap else None
        self.case_shape = tuple(size for axis, size in enumerate(shape) if axis != self.case_axis)
        self.ranges: list[range] = []  # The kept positions along each axis of a matrix, a batch axis first.
        self.free: int | None = None
        if claim.form in _MATRICES:
            self.ranges = [*[range(1)] * (not problem.batched), *problem.picked]
            by_rows = claim.form == "jacobian" and len(self.ranges[1]) < len(self.ranges[2])
            self.free = None if claim.form == "diagonal" else 1 + by_rows
        self.inner = tuple(map(len, self.ranges)) or self.case_shape

    def key_of(self, entry: int) -> PieceKey:
        place = [int(n) for n in np.unravel_index(entry, self.shape)]
        case = 0 if self.case_axis is None else place.pop(self.case_axis)
        if not self.ranges:
            return PieceKey(case)
        inner = np.unravel_index(np.ravel_multi_index(place, self.case_shape) if place else 0, self.inner)
        line = [None if axis == self.free else self.ranges[axis][inner[axis]] for axis in range(1, len(inner))]
        return PieceKey(case, tuple(line))

    def entries(self, key: PieceKey, piece: Array) -> tuple[np.ndarray, np.ndarray]:
        """The flat positions in the result that a piece gives, and those in the piece that give them."""
        # The result has the axes (batch, row, column...), and a case axis among them. The piece has (batch, free).
        # `within` counts through one case, until the last line inserts the case axis.
        if not self.ranges:
            within = sources = positions(piece.shape).reshape(-1)
        else:
            spans = [None, *key.line]
            axes = [np.arange(len(kept)) if n is None else [kept.index(n)] for n, kept in zip(spans, self.ranges)]
            within = np.ravel_multi_index(np.ix_(*axes), self.inner).reshape(-1)
            across = range(1) if self.free is None else self.ranges[self.free]
            rows, columns = (np.arange(kept.start, kept.stop, kept.step) for kept in (self.ranges[0], across))
            sources = np.add.outer(rows * piece.shape[1], columns).reshape(-1)
        if self.case_axis is None:
            return within, sources
        step = prod(self.shape[self.case_axis + 1 :])
        return (within // step * self.shape[self.case_axis] + key.case) * step + within % step, sources

    def fits(self, piece: Array) -> bool:
        return bool(self.ranges) or piece.shape == self.case_shape
