"""Lazy arrays, and the few kinds of step that everything else is written in.

An array knows which elements of its arguments each of its own depends on, so only those are ever computed. Values are
kept flat. A choice of elements, `at`, is either sorted flat positions or `WHOLE`. A strong zero stands for something
that was discarded, so its product with NaN or infinity is still zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import count
from math import prod
from typing import Any, TypeAlias

import numpy as np

from gradcli import dtypes
from gradcli.check.evaluation import ARRAY_WORK, COPY_WORK, ELEMENT_WORK, Evaluation, active

Shape: TypeAlias = tuple[int, ...]
ALL, WHOLE = True, slice(None)
KINDS = "bifc"  # boolean, integer, real, complex
_EAGER_WORK = 5_000  # A smaller step is taken at once, since planning it would cost more.
_SEARCH_WORK = 0.02  # for each position that is looked through
_UNSET: Any = None
_serials = count()


def widest(*kinds: str) -> str:
    return max(kinds, key=KINDS.index)


def kind_of(dtype: np.dtype) -> str:
    return dtypes.kind(dtype).replace("u", "i")


class Array:
    __slots__ = ("shape", "size", "kind", "args", "serial", "values", "is_complete")
    __array_ufunc__ = None
    element_work: float = ELEMENT_WORK
    has_derivative = True

    def __init__(self, shape: Shape, kind: str, *args: Array) -> None:
        self.shape, self.size, self.kind, self.args, self.serial = shape, prod(shape), kind, args, next(_serials)
        self.values: Any = None
        self.is_complete = False  # whether `values` holds every element
        evaluation = active()
        for arg in args:
            if not arg.is_complete:
                break
        else:
            if (work := self.work(WHOLE, evaluation)) <= _EAGER_WORK * evaluation.price:
                evaluation.budget.spend(ARRAY_WORK + work)
                self.values, self.is_complete = self.compute(WHOLE, evaluation), True
                return
        evaluation.budget.spend(3 * ARRAY_WORK)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def count(self, at: Any) -> int:
        return self.size if at is WHOLE else at.size

    def work(self, at: Any, evaluation: Evaluation) -> float:
        return self.count(at) * self.element_work * evaluation.price

    def needs(self, at: Any) -> Sequence[Any]:
        """For each argument, the sorted positions that these elements depend on, or ALL."""
        return [ALL if at is WHOLE else at] * len(self.args)

    def floats(self, places: np.ndarray) -> np.ndarray | None:
        """Elements as float64, if they are an input's own, only rearranged."""
        return None

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        raise NotImplementedError

    # The operators broadcast, so `basics` defines them and fills them in.
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _UNSET
    __matmul__ = __neg__ = __lt__ = __gt__ = __getitem__ = _UNSET


class Leaf(Array):
    """Numbers from outside, converted when they are needed. `change(values, at)` may perturb them."""

    __slots__ = ("source", "change")

    def __init__(self, source: Any, kind: str | None = None, change: Callable[..., np.ndarray] | None = None) -> None:
        self.source, self.change = np.asarray(source), change
        super().__init__(self.source.shape, kind or kind_of(self.source.dtype))

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        values = evaluation.convert(self.source.reshape(-1) if at is WHOLE else self.source.flat[at])
        return self.change(values, at) if self.change else values

    def floats(self, places: np.ndarray) -> np.ndarray | None:
        is_plain = kind_of(self.source.dtype) in "bf" and not self.change
        return self.source.reshape(-1)[places].astype(float, copy=False) if is_plain else None


class Detached(Array):
    """An elementwise function without a derivative: `run(evaluation, *values)`."""

    __slots__ = ("run",)
    has_derivative = False

    def __init__(self, run: Callable[..., np.ndarray], kind: str, *args: Array) -> None:
        self.run = run
        super().__init__(args[0].shape, kind, *args)

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        return evaluation.convert(self.run(evaluation, *[arg.values[at] for arg in self.args]))


def detach(x: Array) -> Array:
    """x, as a constant to every derivative."""
    return Detached(lambda _, values: values, x.kind, x)


class Linear(Array):
    """A step that is linear in all its arguments together."""

    __slots__ = ()

    def applied_to(self, args: Sequence[Any]) -> Array:
        """The same step on other arguments, such as tangents. None is zero, and at least one is not None."""
        raise NotImplementedError

    def adjoint(self, cotangent: Array, place: int) -> Array:
        """The cotangent of the argument at `place`. An elementwise step is its own adjoint."""
        return self.applied_to([cotangent if other == place else None for other in range(len(self.args))])


class Identity(Linear):
    """The same numbers in a new shape, as a wider kind, or as a variable of their own."""

    __slots__ = ()
    element_work = 0

    def __init__(self, x: Array, shape: Shape | None = None, kind: str | None = None) -> None:
        super().__init__(x.shape if shape is None else shape, kind or x.kind, x)

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        return self.args[0].values[at]

    def floats(self, places: np.ndarray) -> np.ndarray | None:
        return self.args[0].floats(places)

    def applied_to(self, args: Sequence[Any]) -> Array:
        return reshaped(args[0], self.shape)

    def adjoint(self, cotangent: Array, place: int) -> Array:
        return reshaped(cotangent, self.args[0].shape)


def reshaped(x: Array, shape: Shape) -> Array:
    return x if x.shape == shape else Identity(x, shape)


class StrongZeros(Linear):
    """x with its zeros made strong, as those of a user's tangent or cotangent are."""

    __slots__ = ()

    def __init__(self, x: Array) -> None:
        super().__init__(x.shape, x.kind, x)

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        values = self.args[0].values[at]
        return np.where(values == 0, evaluation.zeros(1, "f"), values)

    def applied_to(self, args: Sequence[Any]) -> Array:
        return args[0]


class WeightedSum(Linear):
    """A sum with whole-number weights."""

    __slots__ = ("weights",)

    def __init__(self, terms: Sequence[Array], weights: Sequence[int]) -> None:
        self.weights = weights
        super().__init__(terms[0].shape, widest(*[term.kind for term in terms]), *terms)

    def work(self, at: Any, evaluation: Evaluation) -> float:
        return self.count(at) * (ELEMENT_WORK + len(self.args)) * evaluation.price

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        total: Any = None
        for arg, weight in zip(self.args, self.weights):
            term = evaluation.perturbed(arg.values[at], self.kind)
            if weight != 1:
                term = -term if weight == -1 else term * (float(weight) if evaluation.in_floats else weight)
            total = term if total is None else total + term
        return total

    def applied_to(self, args: Sequence[Any]) -> Array:
        return combined([(weight, arg) for weight, arg in zip(self.weights, args) if arg is not None])

    def adjoint(self, cotangent: Array, place: int) -> Array:
        return combined([(self.weights[place], cotangent)])


def combined(terms: Sequence[tuple[int, Array]]) -> Array:
    if len(terms) == 1 and terms[0][0] == 1:
        return terms[0][1]
    weights, arrays = zip(*terms)
    return WeightedSum(arrays, weights)


class Part(Linear):
    """The real part, or the conjugate."""

    __slots__ = ("is_real",)

    def __init__(self, x: Array, is_real: bool) -> None:
        self.is_real = is_real
        super().__init__(x.shape, "f" if is_real else "c", x)

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        values = self.args[0].values[at]
        return evaluation.real(values) if self.is_real else np.conjugate(values)

    def applied_to(self, args: Sequence[Any]) -> Array:
        return real(args[0]) if self.is_real else conj(args[0])


def real(x: Array) -> Array:
    return Part(x, True) if x.kind == "c" else x


def conj(x: Array) -> Array:
    return Part(x, False) if x.kind == "c" else x


class Select(Linear):
    """`yes` where the test holds, else `no`. A branch that is None is a strong zero."""

    __slots__ = ("sides",)
    element_work = 1

    def __init__(self, test: Array, yes: Array | None, no: Array | None) -> None:
        self.sides = [side for side, branch in ((True, yes), (False, no)) if branch is not None]
        branches = [branch for branch in (yes, no) if branch is not None]
        super().__init__(test.shape, widest(*[branch.kind for branch in branches]), *branches, test)

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        *branches, test = (arg.values[at] for arg in self.args)
        taken, zero = dict(zip(self.sides, branches)), evaluation.zeros(1, "f")
        return np.where(test != 0, taken.get(True, zero), taken.get(False, zero))

    def applied_to(self, args: Sequence[Any]) -> Array:
        taken = dict(zip(self.sides, args))
        return Select(self.args[-1], taken.get(True), taken.get(False))


@lru_cache(maxsize=16)
def positions(shape: Shape) -> np.ndarray:
    """Each element's flat position. Rearranging this with NumPy tells how to rearrange an array."""
    return np.arange(prod(shape)).reshape(shape)


def marked(places: np.ndarray, size: int) -> np.ndarray:
    mask = np.zeros(size, bool)
    mask[places] = True
    return mask


def distinct(places: np.ndarray, size: int) -> np.ndarray:
    """Positions below `size`, sorted and without repeats."""
    return np.unique(places) if places.size < size // 64 else np.flatnonzero(marked(places, size))


def _picked(places: np.ndarray, at: Any) -> np.ndarray:
    """`places.flat[at]`. A strided view is copied only if much of it is wanted."""
    return places.reshape(-1)[at] if at is WHOLE or at.size > places.size // 8 else places.flat[at]


class Gather(Linear):
    """The elements of x at the flat positions `places`."""

    __slots__ = ("places",)

    def __init__(self, x: Array, places: Any) -> None:
        self.places = np.asarray(places)
        super().__init__(self.places.shape, x.kind, x)

    def work(self, at: Any, evaluation: Evaluation) -> float:
        return self.count(at) * COPY_WORK

    def needs(self, at: Any) -> Sequence[Any]:
        return [distinct(_picked(self.places, at), self.args[0].size)]

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        return self.args[0].values[_picked(self.places, at)]

    def floats(self, places: np.ndarray) -> np.ndarray | None:
        return self.args[0].floats(_picked(self.places, places))

    def applied_to(self, args: Sequence[Any]) -> Array:
        return Gather(args[0], self.places)

    def adjoint(self, cotangent: Array, place: int) -> Array:
        return Scatter(cotangent, self.places, self.args[0].shape)


class Scatter(Linear):
    """Each element of x added at its flat position in `places`, among strong zeros. Every reduction is one."""

    __slots__ = ("places",)

    def __init__(self, x: Array, places: Any, shape: Shape) -> None:
        self.places = np.asarray(places)
        super().__init__(shape, x.kind, x)

    def work(self, at: Any, evaluation: Evaluation) -> float:
        return self.count(at) * (2 + self.places.size / max(self.size, 1)) * evaluation.price

    def needs(self, at: Any) -> Sequence[Any]:
        if at is WHOLE:
            return [ALL]
        active().budget.spend(self.places.size * _SEARCH_WORK)
        return [np.flatnonzero(marked(at, self.size)[self.places])]

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        sources = WHOLE if at is WHOLE else self.needs(at)[0]
        totals, targets = evaluation.zeros(self.count(at), self.kind), _picked(self.places, sources)
        if targets.size:
            terms = evaluation.perturbed(self.args[0].values[sources], self.kind)
            np.add.at(totals, targets if at is WHOLE else np.searchsorted(at, targets), terms)
        return totals

    def applied_to(self, args: Sequence[Any]) -> Array:
        return Scatter(args[0], self.places, self.shape)

    def adjoint(self, cotangent: Array, place: int) -> Array:
        return Gather(cotangent, self.places)


def zeros(shape: Shape) -> Array:
    return Scatter(Leaf(np.zeros(0)), np.zeros(0, int), shape)


class Joined(Linear):
    """Arrays flattened and laid end to end."""

    __slots__ = ("ends",)
    element_work = COPY_WORK

    def __init__(self, parts: Sequence[Array]) -> None:
        self.ends = np.cumsum([0, *[part.size for part in parts]])
        super().__init__((int(self.ends[-1]),), widest(*{part.kind for part in parts}), *parts)

    def needs(self, at: Any) -> Sequence[Any]:
        if at is WHOLE:
            return super().needs(at)
        return [group - start for start, group in zip(self.ends, np.split(at, np.searchsorted(at, self.ends[1:-1])))]

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        if at is WHOLE:
            return np.concatenate([arg.values for arg in self.args if arg.size] or [evaluation.zeros(0, self.kind)])
        return np.concatenate([arg.values[own] for arg, own in zip(self.args, self.needs(at)) if own.size])

    def applied_to(self, args: Sequence[Any]) -> Array:
        return Joined([zeros(old.shape) if new is None else new for old, new in zip(self.args, args)])

    def adjoint(self, cotangent: Array, place: int) -> Array:
        return Gather(cotangent, np.arange(self.ends[place], self.ends[place + 1]).reshape(self.args[place].shape))


class Product(Array):
    """The elementwise product."""

    __slots__ = ()

    def __init__(self, a: Array, b: Array) -> None:
        super().__init__(a.shape, widest(a.kind, b.kind), a, b)

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        return self.args[0].values[at] * self.args[1].values[at]

    def adjoint(self, cotangent: Array, place: int) -> Array:
        return Product(cotangent, conj(self.args[1 - place]))
