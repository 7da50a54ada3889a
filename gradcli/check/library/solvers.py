"""root, quad and odeint, by other methods than the engine's, and with no rule for a derivative.

Each method is written in the check's arrays, and is accurate enough that its own derivative is the solution's.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any

import mpmath
import numpy as np

from gradcli.check.basics import array_of, at_least, broadcast, broadcast_to, flat, joined, static
from gradcli.check.calculus import ForwardMode
from gradcli.check.decimals import from_mpmath
from gradcli.check.evaluation import Unsupported, active
from gradcli.check.lazy import Array, Identity, Leaf, combined, reshaped
from gradcli.check.lazy_plan import floats_of, values_of
from gradcli.check.library.control import jacobian, ones_like
from gradcli.check.library.definitions import defines
from gradcli.check.library.linalg import inv
from gradcli.check.library.shape import rows_of

_NEWTON_STEPS = 200
_EXACT_STEPS = 7  # From a root, k of Newton's steps have its derivatives up to order 2**k - 1.
_SETTLED, _NEGLIGIBLE = 1e-13, 1e-18
_COARSEST, _FINEST = 5, 8  # The tanh-sinh rule's step is 2**-level.
_SUBSTEPS = (2, 6, 10, 14, 22, 34)
_FEWEST_STEPS = 8


def _frozen(x: Array) -> Array:
    """The same numbers, without their history."""
    return Leaf(values_of(x), x.kind)


def _attainable(accuracy: float) -> float:
    """This relative accuracy, or what is left of it in a run that perturbs every step."""
    return max(accuracy, 1000 * float(active().noise))


def _largest(x: Array) -> float:
    return float(abs(floats_of(x)).max(initial=0))


def _corrector(
    f: Callable[[Array], Array], x: Array, elementwise: bool, held: Callable[[Array], Array] = lambda slope: slope
) -> tuple[Array, Callable[[Array], Array]]:
    """f at x, and the function that turns a residual into Newton's step there."""
    y = f(x := Identity(x))
    if elementwise:
        slope = held(ForwardMode([(x, ones_like(x))]).derivative(y))
        return y, lambda residual: residual / slope
    inverse = held(inv(reshaped(jacobian(y, x), (x.size, x.size))))
    return y, lambda residual: reshaped(inverse @ flat(residual), x.shape)


def _is_elementwise(f: Callable[[Array], Array], x: Array) -> bool:
    random = np.random.default_rng(0)
    y, weights = f(x := Identity(x + Leaf(random.uniform(1e-3, 2e-3, x.shape)))), Leaf(random.uniform(1, 2, x.shape))
    plain, weighted = (ForwardMode([(x, direction)]).derivative(y) for direction in (ones_like(x), weights))
    return bool(np.allclose(floats_of(plain * weights), floats_of(weighted), _attainable(1e-14), 0))


def _newton(f: Callable[[Array], Array], x: Array, elementwise: bool) -> Array:
    """Damped steps of bounded length, until they are lost in the working precision."""
    radius, small = np.maximum(abs(floats_of(x)), 1), _attainable(10.0 ** -min(0.6 * active().digits, 200))

    def length(step: Array) -> Any:
        lengths = abs(floats_of(step)) / radius
        return lengths if elementwise else lengths.max()

    nudges = 0
    for _ in range(_NEWTON_STEPS):
        y, correct = _corrector(f, x, elementwise)
        before = length(step := correct(y))
        if not np.isfinite(before).all():  # The slope may be 0 at this very point.
            if (nudges := nudges + 1) > 3:
                break
            x = _frozen(
                x + Leaf(np.where(np.isfinite(before), 0, radius * np.random.default_rng(0).uniform(0, 0.01, x.shape)))
            )
            continue
        settled = abs(floats_of(step)) <= small * (abs(floats_of(x)) + (small if elementwise else _largest(x)))
        if settled.all():
            return _frozen(x - step)
        share = 1 / np.maximum(before, 1)
        for _ in range(30):
            trial = _frozen(x - step * Leaf(share))
            if not (worse := ~(length(correct(f(trial))) <= before) & (before > 1e-9)).any():
                break
            share = np.where(worse, share / 2, share)
        x, radius = trial, np.where(before > 1, 3 * radius, radius)
    raise Unsupported("a root that Newton's method does not reach")


def _in_bracket(f: Callable[[Array], Array], a: Array, b: Array) -> Array:
    """A root to double precision. SciPy's choice among several is the one that counts."""
    from scipy.optimize.elementwise import find_root

    low, high = (floats_of(end).astype(float).ravel() for end in (a, b))
    x = low.copy()

    def at(values: Any, places: Any) -> Any:
        x[places := places.astype(int)] = values
        return floats_of(f(Leaf(x.reshape(a.shape).copy()))).ravel()[places].clip(-1e300, 1e300)

    return Leaf(find_root(at, (low, high), args=(np.arange(x.size),)).x.reshape(a.shape))


@defines()
def root(f: Any, x0: Any = None, bracket: Any = None) -> Array:
    def residual(x: Array) -> Array:
        return reshaped(array_of(f(x)), x.shape)

    if bracket is None:
        x = at_least("f", x0)
        x = _frozen(at_least(residual(x).kind, x))
        elementwise = _is_elementwise(residual, x)
    else:
        a, b = broadcast(*(at_least("f", end) for end in rows_of(bracket)))
        a, b, _ = broadcast(a, b, f(a))
        x, elementwise = _in_bracket(residual, a, b), True
    x = _newton(residual, x, elementwise)
    for _ in range(_EXACT_STEPS):
        y, correct = _corrector(residual, x, elementwise)
        x = x - correct(y)
    # Newton's step is blind to a scaling of f, rounding errors and all. Steps with a fixed slope let those be seen.
    correct = _corrector(residual, x, elementwise, _frozen)[1]
    for _ in range(3):
        x = x - correct(residual(x))
    return x


def _number(x: Any) -> Array:
    return Leaf(np.array(from_mpmath(x, False)), "f")


def _substitution(a: Array, b: Array) -> Callable[[float], tuple[Array, Array]]:
    """t and dt/dx, for a change of variable under which the integrand dies double exponentially in x."""
    low, high = float(floats_of(a)), float(floats_of(b))

    def at(x: float) -> tuple[Array, Array]:
        u, du = mpmath.pi / 2 * mpmath.sinh(x), mpmath.pi / 2 * mpmath.cosh(x)
        if np.isinf(low) and np.isinf(high):
            return _number(mpmath.sinh(u)), _number(np.sign(high) * du * mpmath.cosh(u))
        if np.isinf(low) or np.isinf(high):
            end, way = (b, np.sign(low)) if np.isinf(low) else (a, np.sign(high))
            return end + _number(way * mpmath.exp(u)), _number(np.sign(high - low) * du * mpmath.exp(u))
        gap = (b - a) * _number(1 / (1 + mpmath.exp(2 * abs(u))))
        return a + gap if x < 0 else b - gap, (b - a) * _number(du / 2 / mpmath.cosh(u) ** 2)

    return at


@defines()
def quad(f: Any, a: Any, b: Any) -> Array:
    """Takahasi and Mori's tanh-sinh rule, as in mpmath, with its step halved until two sums agree."""
    at, terms, sizes = _substitution(at_least("f", a), at_least("f", b)), dict[float, Array](), dict[float, Any]()
    reach, active().truncates = (-6.0, 6.0), True
    last: Any = None
    for level in range(2, _FINEST + 1):
        step = 2.0**-level
        for x in np.arange(reach[0], reach[1] + step / 2, step).tolist():
            if x not in terms:
                t, dt = at(x)
                terms[x] = array_of(f(t)) * dt
                sizes[x] = floats_of(terms[x])
        mass = sum(abs(size) for size in sizes.values() if np.isfinite(size).all())
        if last is None:  # Go no further out than the terms matter: they may not even be finite there.
            heavy = [
                x for x, size in sizes.items() if np.isfinite(size).all() and (abs(size) > _NEGLIGIBLE * mass).any()
            ]
            reach = min([*heavy, -3]) - step, max([*heavy, 3]) + step
        kept = [x for x in terms if reach[0] <= x <= reach[1]]
        total = step * sum(sizes[x] for x in kept)
        is_open = np.isinf([floats_of(array_of(end)) for end in (a, b)]).any()
        if max(map(abs, reach)) > 6 or not np.isfinite(total).all() or (is_open and not np.any(mass)):
            break
        if level >= _COARSEST and np.all(abs(total - last) <= _attainable(_SETTLED) * step * mass):
            return combined([(1, terms[x]) for x in kept]) * step
        last = total
    raise Unsupported("an integral with a kink, a narrow peak or a strong singularity (splitting the range may help)")


def _extrapolated(rate: Callable[[Array, Array], Array], y: Array, t: Array, span: Array) -> tuple[Array, Array]:
    """One step of Bader and Deuflhard's extrapolated, linearly implicit midpoint rule, and its error."""
    first = rate(probe := Identity(_frozen(y)), t)
    matrix, first, table = floats_of(jacobian(first, probe)) * float(floats_of(span)), rate(y, t), list[Array]()
    is_stiff = np.isfinite(matrix).all() and abs(matrix).sum(1).max() > 2  # The rule holds with any matrix, even 0.
    for row, substeps in enumerate(_SUBSTEPS):
        h = span / substeps
        inverse = is_stiff and inv(Leaf(np.eye(y.size)) - Leaf(matrix) / substeps)
        change = inverse @ (h * first) if inverse else h * first
        state = y + change
        for done in range(1, substeps + 1):
            excess = h * rate(state, t + done * h) - change
            excess = inverse @ excess if inverse else excess
            change = combined([(1, change), (2, excess)]) if done < substeps else excess
            state = state + change
        table = [state, *table]
        for column in range(1, row + 1):  # Neville's scheme, in the square of the substep.
            coarse = _SUBSTEPS[row - column] ** 2
            table[column] = table[column - 1] + (table[column - 1] - table[column]) * coarse / (substeps**2 - coarse)
    return table[-1], table[-1] - table[-2]


@defines()
def odeint(f: Any, y0: Any, t: Any, rtol: Any = 1e-10, atol: Any = 1e-12) -> Array:
    evaluation, start, times = active(), at_least("f", y0), rows_of(at_least("f", t))
    evaluation.truncates, evaluation.solver_atol = True, max(evaluation.solver_atol, static(atol))
    evaluation.eps = max(evaluation.eps, (100 * static(rtol)) ** 2)  # The square root of eps is the tolerance.

    def rate(y: Array, now: Array) -> Array:
        result = at_least("f", f(reshaped(y, start.shape), now))
        return flat(result) if result.ndim else broadcast_to(result, y.shape)

    rows = [flat(at_least(rate(flat(start), times[0]).kind, start))]
    longest = step = _largest(times[-1] - times[0]) / _FEWEST_STEPS
    for begin, end in zip(times, times[1:]):
        y, done, whole = rows[-1], 0.0, _largest(end - begin)
        for tries in count():
            share = min(step / whole, 1 - done) if whole else 1.0
            share = float(np.float64(done + share) - done)  # So that the shares add up exactly.
            if not share or tries > 10_000:
                raise Unsupported("a rate equation that jumps, or is singular")
            after, error = _extrapolated(rate, y, begin + (end - begin) * done, (end - begin) * share)
            scale = np.maximum(abs(floats_of(y)), abs(floats_of(after))) + min(static(atol), 1e-6 * _largest(after))
            excess = np.nan_to_num(
                abs(floats_of(error)) / (_attainable(10 * _SETTLED) * scale + 1e-300), nan=1e30
            ).max()
            if excess <= 1:
                y, done = after, done + share
            if excess > 1 or done < 1:
                step = min(share * whole * np.clip(0.8 * excess ** (-1 / 11), 0.1, 4), longest)
            else:
                break
        rows.append(y)
    return reshaped(joined(np.stack, rows), (len(rows), *start.shape))
