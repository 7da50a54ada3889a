"""Adaptive quadrature of every element of an array at once.

The range is cut in two, and each half is mapped onto a distance d from its own end, from 0 to 1, so that points can
come close to either end. Panels of d are halved until Gauss's rules of 10 and 20 points agree, and also meet the
integrand at the panel's edges: a rule that looks only inside a panel misses what happens next to an edge. Panels are
cut exactly at the body's switches. An end that floats cannot come close enough to is left to QUADPACK's extrapolation.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from gradcli import limits
from gradcli.derive.batching import batch
from gradcli.dtypes import FLOAT
from gradcli.errors import ComputeError
from gradcli.functions.solvers.rounding_error import MARGIN, RoundingError
from gradcli.functions.solvers.solver import EPS, Runnable, element, must_be_finite
from gradcli.functions.solvers.switches import as_vector, differ, is_jump, switches
from gradcli.graph.higher_order import Body
from gradcli.graph.node import Node
from gradcli.graph.primitive import placeholder
from gradcli.graph.walk import dependents, ordered
from gradcli.ops.markers import SEED

_AIM, _PROMISE = 1e-12, 1e-10  # relative errors, of the integral or of a hundredth of the integral of its magnitude
_PANELS_IF_SWITCHING = 32
_ELEMENTS_IN_A_CALL = 1 << 17
_OCTAVES, _OCTAVES_TO_INFINITY = 3, 14  # how near to an end the first panels are graded
_FEW_SWITCHES, _FEW_ELEMENTS, _MANY_ELEMENTS, _MANY_PANELS = 4, 100, 5000, 100


@cache
def _rule() -> tuple[Any, Any]:
    """The sorted points of a panel from 0 to 1, its edges included, and four rows of weights.

    They give the fine integral, and its difference from the coarse one. The last two give the areas between the fine
    rule's polynomial and the integrand, beside each edge.
    """
    (fine, fine_weights), (coarse, coarse_weights) = legendre.leggauss(20), legendre.leggauss(10)
    points = (np.concatenate([[-1, 1], fine, coarse]) + 1) / 2
    weights = np.zeros((4, points.size))
    weights[:2, 2:22], weights[1, 22:] = fine_weights / 2, -coarse_weights / 2
    weights[2:, :2] = -np.eye(2)
    weights[2:, 2:22] = legendre.legvander([-1, 1], 19) @ np.linalg.inv(legendre.legvander(fine, 19))
    weights[2:] *= points[2]
    order = np.argsort(points)
    return points[order], weights[:, order]


class _Panels(NamedTuple):
    side: Any  # 0 for the half at a, and 1 for that at b
    low: Any
    high: Any
    value: Any  # These three have a column for each element.
    error: Any
    mass: Any  # the integral of the magnitude


class Quadrature:
    def __init__(self, node: Node) -> None:
        self.node, body = node, node.params["body"]
        self.shape, varying = body.outputs[0].shape, body.params[-2:]
        self.size, self.columns = body.outputs[0].size, sum(x.size for x in body.outputs[:2])  # The guide's come last.
        found = [switch.piece for switch in switches(body.outputs[:2], varying)]
        self.first_watched = sum(x.size for x in found)
        widest = max(x.size for x in dependents(ordered(body.outputs), varying))
        self.most_points = max(1, min(1024, _ELEMENTS_IN_A_CALL // widest))

        def on_points(count: int) -> Body:
            stacked = [placeholder((count, *x.shape), FLOAT) for x in varying]
            outputs = [as_vector(body.outputs[:2]), as_vector([*found, *body.outputs[2:]])]
            # An empty range has a dt of 0, and then nothing of f counts.
            return Body(
                (*body.params[:-2], *stacked),
                tuple(batch(outputs, dict(zip(varying, [stacked[0], SEED(stacked[1])])), count)),
            )

        self.rounding = RoundingError(body, -2)
        sizes = {min(count, self.most_points) for count in (1, 16, 64, 256, 1024)}
        self.bodies = {count: Runnable(partial(on_points, count)) for count in sorted(sizes)}

    def __call__(self, *arrays: Any) -> Any:
        integral = _Integral(self, arrays[:-2], arrays[-2], arrays[-1], must_be_finite(self.node, arrays))
        values = integral.values()
        return np.bool_(integral.jumped) if self.node.params["watched"] else [values.reshape(self.shape)]


class _Integral:
    """One call."""

    def __init__(self, quadrature: Quadrature, constants: Sequence[Any], a: Any, b: Any, strict: bool) -> None:
        self.quadrature, self.constants, self.strict = quadrature, constants, strict
        self.sign, self.ends = np.where(a == b, 0, np.sign(b - a)), np.array([a, b])
        past_a, before_b = a + self.sign * np.maximum(abs(a), 1), b - self.sign * np.maximum(abs(b), 1)
        self.middle = np.where(
            np.isinf(a), np.where(np.isinf(b), 0, before_b), np.where(np.isinf(b), past_a, a / 2 + b / 2)
        )
        is_open = np.isinf(self.ends)
        self.is_open = is_open.reshape(2, -1).any(1)
        # How small an end panel can get. Beside an end other than 0, t soon cannot be told from that end.
        finest = np.where(is_open, 1e-140, 1e-9 * abs(self.ends / (self.middle - self.ends)))
        self.finest = np.nan_to_num(finest, posinf=0).reshape(2, -1).max(1, initial=1e-280).clip(max=2.0**-_OCTAVES)
        self.alive: Any = None  # Outside these two positions, each element adds nothing.
        self.undefined: Any = None  # For each element, a place (side, d) where it is not finite though it matters.
        self.jumped = False
        self.is_noise = np.zeros(quadrature.columns, bool)
        self.cuts: list[tuple[int, float]] = []

    def points(self, side: Any, d: Any) -> tuple[Any, Any]:
        """t and dt/dd."""
        end, d = self.ends[side], np.reshape(d, (*np.shape(d), *(1,) * self.middle.ndim))
        scale = np.maximum(abs(self.middle), 1)
        t = np.where(np.isinf(end), self.middle + np.sign(end) * scale * (1 / d - 1), end + (self.middle - end) * d)
        return t, np.where(self.sign == 0, 0, self.sign * np.where(np.isinf(end), scale / d**2, abs(self.middle - end)))

    def sampled(self, side: Any, d: Any) -> tuple[Any, Any]:
        """The integrand and the pieces of its switches, each with a last axis after those of `d`."""
        bodies, found, flat_side, flat = self.quadrature.bodies, [], np.broadcast_to(side, d.shape).ravel(), d.ravel()
        start = 0
        while start < flat.size:
            count = next((count for count in bodies if count >= flat.size - start), self.quadrature.most_points)
            places = np.minimum(np.arange(start, start + count), flat.size - 1)
            found.append(bodies[count](*self.constants, *self.points(flat_side[places], flat[places])))
            start += count
        values, pieces = (np.concatenate(parts)[: flat.size] for parts in zip(*found))
        return values.reshape(*d.shape, values.shape[-1]), pieces.reshape(*d.shape, pieces.shape[-1])

    def measured(self, side: Any, low: Any, high: Any) -> tuple[_Panels, Any]:
        """New panels, and flags between each two of their points that have a switch between them."""
        (points, weights), width = _rule(), (high - low)[:, None]
        size = points.size * side.size * self.quadrature.columns * 8
        limits.require_memory(4 * size, "this integral", "integrate fewer elements at once")
        d = np.concatenate([low[:, None] + width * points[:-1], high[:, None]], 1)
        values, pieces = self.sampled(side[:, None], d)
        finite = np.isfinite(values)
        values = np.where(finite, values, 0)
        if self.alive is None:
            self.find_tails(side, d, abs(values) * (weights[0] * width)[..., None])
        places = _position(side[:, None], d[:, 1:-1])[..., None]
        inner = ~finite[:, 1:-1] & (self.alive[0] < places) & (places < self.alive[1])
        for column in np.flatnonzero(inner.any((0, 1)) & np.isnan(self.undefined[1])):
            panel, point = max(np.argwhere(inner[:, :, column]), key=lambda at: d[at[0], at[1]])
            self.undefined[:, column] = side[panel], d[panel, point + 1]
        sums = weights @ values
        error = abs(sums[:, 1]) + (abs(sums[:, 2:]) * finite[:, [0, -1]]).sum(1)
        panels = _Panels(side, low, high, width * sums[:, 0], width * error, width * (weights[0] @ abs(values)))
        return panels, differ(pieces[:, :-1], pieces[:, 1:])

    def find_tails(self, side: Any, d: Any, masses: Any) -> None:
        """Far out, a formula often gives inf/inf for what is nearly 0. That is harmless once the integrand has died."""
        counted = _rule()[1][0] > 0
        places = _position(side[:, None], d[:, counted]).ravel()
        masses = masses[:, counted].reshape(places.size, masses.shape[-1])
        self.alive, self.undefined = [], np.full((2, masses.shape[1]), np.nan)
        for order, end in ((np.argsort(places), -np.inf), (np.argsort(-places), np.inf)):
            count = (masses[order].cumsum(0) < EPS * masses.sum(0)).sum(0)
            self.alive.append(np.where(count > 1, places[order][count - 2], end))

    def switch_places(self, panels: _Panels, switched: Any, total_mass: Any) -> tuple[Any, Any, Any]:
        """Each switch's panel, and the two distances that it lies between, which are next to each other."""
        # Toward infinity there may be switches without end, where nothing is left to integrate.
        is_idle = self.is_open[panels.side] & (panels.mass <= EPS * total_mass).all(1)
        panel, point = np.nonzero(switched & ~(is_idle & (switched.sum(1) > _FEW_SWITCHES))[:, None])
        if not panel.size:
            return panel, np.zeros(0), np.zeros(0)
        side, low, high = panels.side[panel], panels.low[panel], panels.high[panel]
        before, after = (np.minimum(low + (high - low) * _rule()[0][at], high) for at in (point, point + 1))
        first = self.sampled(side, before)[1]
        for _ in range(60):
            if not ((before < (middle := (before + after) / 2)) & (middle < after)).any():
                break
            passed = differ(first, self.sampled(side, middle)[1])
            before, after = np.where(passed, before, middle), np.where(passed, middle, after)
        if self.quadrature.node.params["watched"]:
            reach, watched = 1e-7 * np.maximum(after, 0.01), slice(self.quadrature.first_watched, None)
            values, pieces = self.sampled(side, np.array([np.maximum(before - reach, 0), before, after, after + reach]))
            self.jumped |= is_jump(
                values[:, differ(pieces[1, :, watched], pieces[2, :, watched]), : self.quadrature.size]
            )
        inner = before > self.finest[side]
        self.cuts += zip(side[inner].tolist(), after[inner].tolist())
        return panel[inner], before[inner], after[inner]

    def find_noise(self, panels: _Panels, columns: Any) -> None:
        """A derivative that is 0 by cancellation leaves only rounding error, which no panel is fine enough for."""
        random = np.random.default_rng(0)
        self.is_noise[columns] = True
        for panel in {*panels.mass[:, columns].argmax(0), *random.integers(panels.side.size, size=16)}:
            side, d = panels.side[panel], np.array([(panels.low[panel] + panels.high[panel]) / 2])
            args = *self.constants, *self.points(side, d[0]), np.zeros(self.middle.shape)
            noise = np.max([self.quadrature.rounding(random, *args).ravel() for _ in range(4)], 0)
            self.is_noise[columns] &= abs(self.sampled(side, d)[0][0, columns]) <= MARGIN * noise[columns]

    def refined(self, edges: Sequence[Any]) -> _Panels:
        """The panels that come of these edges on each side, once they are fine enough or can do no better."""
        new = [(side, low, high) for side, own in enumerate(edges) for low, high in zip(own, own[1:])]
        kept, last_error, is_tested = None, np.inf, False
        while True:
            fresh, switched = self.measured(*map(np.array, zip(*new)))
            panels = _Panels(*map(np.concatenate, zip(fresh, kept))) if kept else fresh
            if panels.side.size > limits.QUADRATURE_PANELS:
                return panels._replace(error=np.where(switched.any(), panels.mass, panels.error))
            cuts: dict[Any, list[float]] = {}
            for panel, *pair in zip(*self.switch_places(fresh, switched, panels.mass.sum(0))):
                cuts.setdefault(panel, []).extend(pair)
            error, size = panels.error.sum(0), _size(panels)
            is_finest = panels.high - panels.low <= np.where(
                panels.low > 0, 64 * EPS * panels.high, self.finest[panels.side]
            )
            # An element is done if it is accurate, or nearly so and no longer gains, or held up by its finest panels.
            going = (error > _AIM * size) & ~((error < _PROMISE * size) & (error > 0.9 * last_error))
            going &= np.isnan(self.undefined[1]) & (panels.error[is_finest].sum(0) < error / 2)
            if panels.side.size > _MANY_PANELS and self.quadrature.node.derived and not is_tested:
                is_tested = True
                self.find_noise(panels, np.flatnonzero(going[: self.quadrature.size])[:_FEW_ELEMENTS])
            going &= ~self.is_noise
            worst = np.maximum(_AIM * size / panels.side.size, 1e-3 * panels.error.max(0))
            for panel in np.flatnonzero((panels.error[:, going] > worst[going]).any(1) & ~is_finest):
                low, high = panels.low[panel], panels.high[panel]
                cuts.setdefault(panel, np.repeat([(low + high) / 2] if low else high / np.array([8, 4, 2]), 2).tolist())
            new = []
            for panel, inner in cuts.items():
                own = [panels.low[panel], *inner, panels.high[panel]]
                new += [(panels.side[panel], low, high) for low, high in zip(own[::2], own[1::2]) if low < high]
            if not new:
                return panels
            kept, last_error = _Panels(*(np.delete(field, list(cuts), 0) for field in panels)), error

    def values(self) -> Any:
        octaves = np.where(self.is_open, _OCTAVES_TO_INFINITY, _OCTAVES)
        # Between its switches an integrand may be flat, and give no sign of the next. So its first panels are many.
        even = np.linspace(0, 1, 1 + (_PANELS_IF_SWITCHING if self.quadrature.first_watched else 1))
        panels = self.refined([np.union1d(even, np.exp2(np.arange(-depth, 1.0))) for depth in octaves])
        count, columns = self.quadrature.size, self.quadrature.columns
        is_blank, are_few = ~panels.mass.any(0) & np.isnan(self.undefined[1]), columns < _FEW_ELEMENTS
        seems_zero = (np.any if are_few else np.all)(is_blank[count % columns :]) and self.sign.all()
        is_lost = not np.isnan(self.undefined[1, :count]).all()
        if (seems_zero or is_lost) and columns < _MANY_ELEMENTS:
            # An integrand in its own units may live far from the first panels, and be 0 or NaN at their points.
            # Before believing that, look at every scale.
            depths = [*np.arange(-900, -40, 4), *np.arange(-320, 0) / 8] if are_few else np.arange(-200, 0, 2)
            grid, self.alive = np.union1d(np.exp2(depths), np.linspace(0, 1, 65 if are_few else 2)), None
            panels = self.refined([grid[(grid == 0) | (grid > finest)] for finest in self.finest])
            self.undefined[:, is_blank & ~panels.mass.any(0)] = np.nan  # It is 0, and overflowed only at the extremes.
        totals, size = panels.value.sum(0), _size(panels)
        is_defined = np.isnan(self.undefined[1])
        for column in np.flatnonzero(~(is_defined & (panels.error.sum(0) <= _PROMISE * size) | self.is_noise)[:count]):
            totals[column] = self.rescued(_Panels(*panels[:3], *(field[:, column] for field in panels[3:])), column)
        return totals[:count]

    def rescued(self, panels: _Panels, column: Any) -> float:
        """One element that the panels did not settle: extrapolated if the trouble is at an end, or else an error."""
        side, d = self.undefined[:, column]
        is_defined = np.isnan(d)
        if is_defined:
            worst = np.argmax(panels.error)
            side, d = panels.side[worst], panels.high[worst]
        side, cause = int(side), "does not settle near"
        hint: str | None = "if the function is singular there, split the range there"
        if d < 1e-4 and _keeps_its_mass(panels, side):
            cause, hint, d = "diverges, or converges too slowly, at", None, 0
        elif d < 1e-4 and _AIM * _size(panels) > 0 and (total := self.extrapolated(panels, column)) is not None:
            return total
        elif not is_defined and not self.strict:
            return np.nan
        elif not is_defined:
            cause = "has an integrand that is not finite at"
        elif d < 1e-4:
            cause, d, hint = "does not converge to 10 digits at", 0, "a change of variable can weaken the singularity"
        place, words = element(np.arange(self.quadrature.size).reshape(self.quadrature.shape) == column)
        t = self.points(side, np.float64(d))[0]
        t = t[place[: t.ndim]] if t.shape == self.quadrature.shape[: t.ndim] else t.flat[0]
        subject = "the integral of a derivative" if self.quadrature.node.derived else f"the integral{words}"
        raise ComputeError(f"{subject} {cause} t = {t:.6g}", hint=hint)

    def extrapolated(self, panels: _Panels, column: int) -> float | None:
        """QUADPACK's value, if it claims enough digits and the panels bear it out."""
        from scipy.integrate import quad

        total, size = 0.0, _size(panels)
        for side in (0, 1):
            value, error = (field[panels.side == side].sum() for field in (panels.value, panels.error))
            if error > _AIM * size or side == self.undefined[0, column]:
                cuts = sorted({d for own, d in self.cuts if own == side and d < 1})[:100]
                function = partial(self.one_value, side, column)
                found, claimed, *_ = quad(
                    function, 0, 1, full_output=1, epsabs=_AIM * size, epsrel=0, limit=300, points=cuts or None
                )
                # What the panels lack must be in proportion to what they hold in their last octaves.
                seen = (panels.side == side) & (panels.mass > 0)
                last = seen & (panels.high <= 256 * panels.high[seen].min(initial=1))
                unseen = 1e4 * (error + panels.mass[last].sum())
                if not (claimed <= _PROMISE * max(size, abs(found)) and abs(found - value) <= unseen):
                    return None
                value = found
            total += value
        return total

    def one_value(self, side: int, column: int, d: float) -> float:
        return self.sampled(side, np.array([d]))[0][0, column]


def _position(side: Any, d: Any) -> Any:
    """A number that rises from one end of the range to the other, and keeps the digits of a tiny distance."""
    return np.where(side, -np.log(d), np.log(d))


def _size(panels: _Panels) -> Any:
    """What an error is measured against. Where the integrand cancels, rounding allows no less."""
    return np.maximum(abs(panels.value.sum(0)), panels.mass.sum(0) / 100)


def _keeps_its_mass(panels: _Panels, side: int) -> bool:
    """Whether the last octaves before an end add as much as those further from it."""
    own = np.flatnonzero((panels.side == side) & (panels.low > 0) & (panels.mass > 0))
    if not own.size:
        return False
    depth = np.log2(panels.high[own] / panels.low[own].min())
    density = [
        panels.mass[part].sum() / np.log2(panels.high[part] / panels.low[part]).sum()
        for part in (own[depth <= 4], own[(depth > 4) & (depth <= 8)])
    ]
    return bool(density[0] >= (1 - 1e-4) * density[1])
