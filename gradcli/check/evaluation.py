"""One run of the check's interpreter: the numbers that it computes in, and the work that it may do."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal, Overflow, Underflow, getcontext, localcontext
from math import prod
from typing import Any

import mpmath
import numpy as np

from gradcli import dtypes
from gradcli.check import decimals
from gradcli.progress import Report

# Work is counted in multiply-adds of 50-digit numbers. What is stored costs more, so that memory is bounded too.
ARRAY_WORK = 60
COPY_WORK = 0.25
ELEMENT_WORK = 4
FUNCTION_WORK = 150
_REPORT_EVERY = 500_000

_active: ContextVar[Evaluation] = ContextVar("check evaluation")
active = _active.get


class OverBudget(Exception):
    """The work budget does not cover the next step."""


class Unsupported(Exception):
    """The check cannot follow this program."""


class Budget:
    """Counts work, never time, so that a verdict does not depend on the machine."""

    def __init__(self, total: float, report: Report = lambda done, remark: None) -> None:
        self.limit, self.report = total, report
        self.spent = self.next_report = 0.0
        self.remark = ""

    @property
    def left(self) -> float:
        return self.limit - self.spent

    def require(self, work: float) -> None:
        if self.spent + work > self.limit:
            raise OverBudget

    def spend(self, work: float) -> None:
        self.require(work)
        self.spent += work
        if self.spent > self.next_report:
            self.next_report = self.spent + _REPORT_EVERY
            self.report(self.spent, self.remark)


class Evaluation:
    """Arithmetic at `digits` decimal digits, on flat object arrays. Use it inside `with evaluation.running():`.

    With `noise`, each term of a sum and each function's result is perturbed by that relative amount, as rounding would.
    """

    zero: Any = decimals.STRONG_ZERO
    in_floats = False
    real: Any = np.frompyfunc(operator.attrgetter("real"), 1, 1)
    floor: Any = np.frompyfunc(lambda x: x.to_integral_value("ROUND_FLOOR"), 1, 1)
    sqrt: Any = np.frompyfunc(Decimal.sqrt, 1, 1)

    def __init__(self, budget: Budget, digits: int, noise: Any = 0, seed: int = 0) -> None:
        self.budget, self.digits, self.noise = budget, digits, noise
        self.price = self.product_price = max(1.0, (digits / 100) ** 1.5)  # It multiplies an element's work.
        self.random = np.random.default_rng(seed)
        self.memo: dict[Any, Any] = {}  # constants and function applications
        self.stops_gradients = False
        self.used_perturbation = False  # Whether some derivative came from perturbation theory, not SymPy.
        self.truncates = False  # Whether a solver's method left an error that more digits do not shrink.
        self.solver_atol = 0.0
        self.out_of_range = False  # whether a number left the range of this arithmetic
        self.flips = 0  # a bit for each free sign: whether it is the opposite of LAPACK's
        self.signs_chosen = 0
        self.eps = 0.0  # The epsilon of the narrowest float type among the inputs and in the program.

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            with localcontext(decimals.context_of(self.digits)), mpmath.workdps(self.digits), self._float_errors():
                yield
                self.out_of_range |= bool(getcontext().flags[Overflow] or getcontext().flags[Underflow])
        finally:
            _active.reset(token)

    def _float_errors(self) -> np.errstate:
        return np.errstate(all="ignore")

    def free_signs(self, shape: tuple[int, ...]) -> np.ndarray:
        """Choose the signs that a decomposition leaves open, as `flips` says."""
        first, self.signs_chosen = self.signs_chosen, self.signs_chosen + prod(shape)
        return np.array([-1 if self.flips >> bit & 1 else 1 for bit in range(first, self.signs_chosen)]).reshape(shape)

    def zeros(self, size: int, kind: str) -> np.ndarray:
        return np.full(size, self.zero, object)

    def convert(self, array: np.ndarray) -> np.ndarray:
        """NumPy's numbers, or high-precision ones, as this arithmetic's."""
        if array.dtype == object:
            return array
        if dtypes.is_bool(array.dtype):
            return np.where(array, np.array(decimals.ONE), np.array(decimals.ZERO))
        convert = decimals.from_python if dtypes.is_complex(array.dtype) else getcontext().create_decimal
        return np.fromiter(map(convert, array.ravel().tolist()), object, array.size).reshape(array.shape)

    def plain(self, values: np.ndarray) -> np.ndarray:
        """The values, with ordinary zeros in place of strong ones."""
        return values - np.array(decimals.ZERO)

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """Real values without their last digits, so that a tie survives rounding: 1/3*3 is 1."""
        return np.frompyfunc(decimals.context_of(self.digits - 6).plus, 1, 1)(self.plain(values))

    def perturbed(self, values: np.ndarray, kind: str) -> np.ndarray:
        if not self.noise or kind in "bi":
            return values
        return values + values * self.convert(self.random.uniform(-1, 1, values.shape)) * self.noise

    def apply(self, precise: Callable[..., Any], fast: Callable[..., Any], kind: str, *args: np.ndarray) -> np.ndarray:
        """A scalar function, given as mpmath's and as NumPy's."""
        is_complex = kind == "c"

        def one(*operands: Any) -> Any:
            try:
                result = precise(*[decimals.to_mpmath(x, is_complex) for x in operands])
                return decimals.from_mpmath(mpmath.mpmathify(result), is_complex)
            except (ArithmeticError, ValueError, TypeError, mpmath.libmp.NoConvergence):
                # This is a pole or a far tail. If floats give an infinity or a whole number there, it is the limit.
                rough = np.nan if is_complex else float(fast(*map(float, operands)))
                return Decimal(rough) if rough == np.round(rough) else decimals.NAN

        return np.frompyfunc(one, len(args), 1)(*args)


class FloatEvaluation(Evaluation):
    """The same in double precision, for what is too large for 50 digits."""

    zero = 0.0
    in_floats = True
    real, floor, sqrt = operator.attrgetter("real"), np.floor, np.sqrt

    def __init__(self, budget: Budget, noise: float = 0) -> None:
        super().__init__(budget, 17, noise)
        self.price, self.product_price = 1 / 20, 1 / 2000

    def _float_errors(self) -> np.errstate:
        return np.errstate(all="ignore", over="call", under="call", call=lambda *_: setattr(self, "out_of_range", True))

    def zeros(self, size: int, kind: str) -> np.ndarray:
        return np.zeros(size, complex if kind == "c" else float)

    def convert(self, array: np.ndarray) -> np.ndarray:
        is_complex = dtypes.is_complex(array.dtype) or (array.dtype == object and any(x.imag for x in array.flat))
        return array.astype(complex if is_complex else float, copy=False)

    def plain(self, values: np.ndarray) -> np.ndarray:
        return values

    rounded = plain

    def apply(self, precise: Callable[..., Any], fast: Callable[..., Any], kind: str, *args: np.ndarray) -> np.ndarray:
        return fast(*[x.astype(complex) if kind == "c" else x for x in args])
