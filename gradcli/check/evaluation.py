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

from gradcli.check import numbers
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
        if work > self.left:
            raise OverBudget

    def spend(self, work: float) -> None:
        if self.spent + work > self.limit:
            raise OverBudget
        self.spent += work
        if self.spent > self.next_report:
            self.next_report = self.spent + _REPORT_EVERY
            self.report(self.spent, self.remark)


class Evaluation:
    """Arithmetic at `digits` decimal digits, on flat object arrays. Use it inside `with evaluation.running():`.

    With `noise`, each term of a sum and each function's result is disturbed by that relative amount, as rounding would.
    """

    void: Any = numbers.VOID
    in_floats = False

    def __init__(self, budget: Budget, digits: int, noise: Any = 0, salt: int = 0) -> None:
        self.budget, self.digits, self.noise = budget, digits, noise
        self.price = self.product_price = max(1.0, (digits / 100) ** 1.5)  # of an element's work, against 50 digits
        self.random = np.random.default_rng(salt)
        self.memo: dict[Any, Any] = {}  # constants and function applications
        self.stops_gradients = False
        self.perturbs = False  # whether a derivative came from the perturbation of a matrix, and not from SymPy
        self.out_of_range = False  # whether a number left even the range of decimals
        self.flips = 0  # a bit for each free sign: whether it is the opposite of LAPACK's
        self.signs_chosen = 0
        self.eps = 0.0  # of the narrowest float type among the inputs and the program

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            with localcontext(numbers.context_of(self.digits)), mpmath.workdps(self.digits), np.errstate(all="ignore"):
                yield
                self.out_of_range |= bool(getcontext().flags[Overflow] or getcontext().flags[Underflow])
        finally:
            _active.reset(token)

    def free_signs(self, shape: tuple[int, ...]) -> np.ndarray:
        """Signs that a decomposition leaves open."""
        first, self.signs_chosen = self.signs_chosen, self.signs_chosen + prod(shape)
        return np.array([-1 if self.flips >> bit & 1 else 1 for bit in range(first, self.signs_chosen)]).reshape(shape)

    def empty(self, size: int, kind: str) -> np.ndarray:
        return np.full(size, self.void, object)

    def convert(self, array: np.ndarray) -> np.ndarray:
        """NumPy's numbers, or high-precision ones, as this arithmetic's."""
        if array.dtype == object:
            return array
        if array.dtype == bool:
            return np.where(array, np.array(numbers.ONE), np.array(numbers.ZERO))
        convert = numbers.from_python if array.dtype.kind == "c" else getcontext().create_decimal
        return np.fromiter(map(convert, array.ravel().tolist()), object, array.size).reshape(array.shape)

    def solid(self, values: np.ndarray) -> np.ndarray:
        """With plain zeros for void ones."""
        return values - np.array(numbers.ZERO)

    def snapped(self, values: np.ndarray) -> np.ndarray:
        """Real values without their last digits, so that a tie survives rounding: 1/3*3 is 1."""
        return np.frompyfunc(numbers.context_of(self.digits - 6).plus, 1, 1)(self.solid(values))

    def real(self, values: np.ndarray) -> np.ndarray:
        return np.frompyfunc(operator.attrgetter("real"), 1, 1)(values)

    def floor(self, values: np.ndarray) -> np.ndarray:
        return np.frompyfunc(lambda x: x.to_integral_value("ROUND_FLOOR"), 1, 1)(values)

    def sqrt(self, values: np.ndarray) -> np.ndarray:
        return np.frompyfunc(Decimal.sqrt, 1, 1)(values)

    def disturbed(self, values: np.ndarray, kind: str) -> np.ndarray:
        if not self.noise or kind in "bi":
            return values
        return values + values * self.convert(self.random.uniform(-1, 1, values.shape)) * self.noise

    def apply(self, precise: Callable[..., Any], fast: Callable[..., Any], kind: str, *args: np.ndarray) -> np.ndarray:
        """A scalar function, given as mpmath's and as NumPy's."""
        is_complex = kind == "c"

        def one(*operands: Any) -> Any:
            try:
                result = precise(*[numbers.to_mpmath(x, is_complex) for x in operands])
                return numbers.from_mpmath(mpmath.mpmathify(result), is_complex)
            except (ArithmeticError, ValueError, TypeError, mpmath.libmp.NoConvergence):
                # At a pole or far out in a tail, where floats can tell an infinity or a whole limit as well.
                rough = np.nan if is_complex else float(fast(*map(float, operands)))
                return Decimal(rough) if rough == np.round(rough) else numbers.NAN

        return np.frompyfunc(one, len(args), 1)(*args)


class FloatEvaluation(Evaluation):
    """The same in double precision, for what is too large for 50 digits."""

    void = 0.0
    in_floats = True

    def __init__(self, budget: Budget, noise: float = 0) -> None:
        super().__init__(budget, 17, noise)
        self.price, self.product_price = 1 / 20, 1 / 2000

    def empty(self, size: int, kind: str) -> np.ndarray:
        return np.zeros(size, complex if kind == "c" else float)

    def convert(self, array: np.ndarray) -> np.ndarray:
        is_complex = array.dtype.kind == "c" or (array.dtype == object and any(x.imag for x in array.flat))
        return array.astype(complex if is_complex else float, copy=False)

    def solid(self, values: np.ndarray) -> np.ndarray:
        return values

    def snapped(self, values: np.ndarray) -> np.ndarray:
        return values

    def real(self, values: np.ndarray) -> np.ndarray:
        return values.real

    def floor(self, values: np.ndarray) -> np.ndarray:
        return np.floor(values)

    def sqrt(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(values)

    def apply(self, precise: Callable[..., Any], fast: Callable[..., Any], kind: str, *args: np.ndarray) -> np.ndarray:
        return fast(*[x.astype(complex) if kind == "c" else x for x in args])
