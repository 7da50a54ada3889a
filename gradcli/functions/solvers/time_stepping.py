"""Integrating a rate equation with SciPy's LSODA, which turns to an implicit method where the equation is stiff."""

from __future__ import annotations

import warnings
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import accumulate
from math import hypot, isfinite
from typing import Any

import numpy as np
from scipy import integrate

from gradcli import limits
from gradcli.dtypes import FLOAT
from gradcli.errors import ComputeError, UsageError
from gradcli.functions.solvers.solver import Runnable, block_jacobians, must_be_finite
from gradcli.functions.solvers.straight_line import straight_line
from gradcli.functions.solvers.switches import as_vector, differ, is_jump, switches
from gradcli.graph.higher_order import Body
from gradcli.graph.node import Node
from gradcli.graph.primitive import placeholder
from gradcli.graph.walk import depends_on, ordered, substitute
from gradcli.ops.shapes import split_into

_TIGHTER = 0.1  # LSODA bounds the error of one step, and those add up.
_LEAST_RTOL, _LEAST_ATOL = 3e-14, 1e-100
_ROUGH = 1e-4  # the tolerance of a run that only finds the sizes of the derivatives
_STEPS_AT_ONCE = 30
_FEWEST_STEPS = 500  # for a rate that reads the time: from rest, error control would stride over what it does next
_WINDOW = 20_000  # Progress is judged after each so many calls.
_LARGEST_MATRIX = 20_000_000  # Past this many entries, LSODA estimates a narrow band of the Jacobian itself.
_ZERO = np.float64(0)  # Adding this is the quickest way to make a float NumPy's.
_REJECTED = 1e150  # LSODA would accept a step that made a NaN, so this stands in for one.


class _Stopped(Exception):
    pass


class _Function:
    """One output of `[constants | known state, state, t]`, in its quickest form."""

    def __init__(self, build: Callable[[], Body]) -> None:
        self.arrays = Runnable(build)

    @cached_property
    def scalars(self) -> Any:
        with self.arrays.space:
            return straight_line(self.arrays.body, len(self.arrays.body.params) - 3)

    def take_care(self) -> bool:
        if changed := self.arrays.take_care():
            self.__dict__.pop("scalars", None)
        return changed

    def on(self, constants: Sequence[Any]) -> Callable[..., Any]:
        if self.scalars:
            return self.scalars(*constants)
        plan = self.arrays.plan
        return lambda *others: plan([*constants, *others])[0]


class _Sweep:
    """The parts of the state that run one way, as one vector. The `known` ones have been solved already."""

    def __init__(self, node: Node, places: Sequence[int], known: Sequence[int]) -> None:
        body, count = node.params["body"], len(node.params["backward"])
        fixed, state, t = body.params[: -count - 1], body.params[-count - 1 : -1], body.params[-1]
        self.places, self.parts = places, [state[place] for place in places]
        self.ends = [0, *accumulate(x.size for x in self.parts)]
        rates = [body.outputs[place] for place in places]
        # A part that no rate reads is a plain integral. It has no Jacobian.
        read = set(ordered(rates))
        self.is_read = [x in read for x in self.parts]
        self.block = max([x.shape[-1] for x, flag in zip(self.parts, self.is_read) if flag], default=1)
        self.is_too_large = 3 * self.block * self.ends[-1] > _LARGEST_MATRIX

        def on_vectors(outputs: Sequence[Node]) -> Body:
            pieces, vectors = dict[Node, Node](), []
            for group in ([state[place] for place in known], self.parts):
                vectors.append(placeholder((sum(x.size for x in group),), FLOAT))
                pieces |= zip(group, split_into(vectors[-1], [x.shape for x in group]))
            return Body((*fixed, *vectors, t), tuple(substitute([as_vector(outputs)], pieces)))

        def jacobians() -> list[Node]:
            return [block_jacobians(rate, x) for rate, x, flag in zip(rates, self.parts, self.is_read) if flag]

        # Error control copes with a bend in the state, but could step over a narrow pulse in time.
        found = [s.piece for s in switches(rates, [*state, t]) if s.may_jump or not depends_on(s.causes, state)]
        watched, self.reads_time = body.outputs[count:], depends_on(rates, [t])
        self.rate, self.jacobian = _Function(lambda: on_vectors(rates)), _Function(lambda: on_vectors(jacobians()))
        self.pieces = _Function(lambda: on_vectors([*found, *watched])) if found else None
        self.first_watched = sum(x.size for x in found)

    @cached_property
    def band(self) -> int | None:
        """The half-width of the matrix that LSODA is given. It holds each block, but not how one acts on another."""
        if self.is_too_large:
            return 2
        return None if self.block == self.ends[-1] else self.block - 1

    @cached_property
    def entries(self) -> tuple[Any, Any]:
        """The row and the column of each entry of the blocks."""
        rows, columns = [np.zeros(0, int)], [np.zeros(0, int)]
        for x, start in ((x, start) for x, start, flag in zip(self.parts, self.ends, self.is_read) if flag):
            places = start + np.arange(x.size).reshape(-1, x.shape[-1])
            row, column = np.broadcast_arrays(places[:, :, None], places[:, None, :])
            rows, columns = [*rows, row.ravel()], [*columns, column.ravel()]
        return np.concatenate(rows), np.concatenate(columns)

    def split(self, vectors: Any) -> list[Any]:
        return [
            vectors[..., start:stop].reshape((*vectors.shape[:-1], *x.shape))
            for x, start, stop in zip(self.parts, self.ends, self.ends[1:])
        ]

    def block_sizes(self, peaks: Any) -> Any:
        """For each element, the largest magnitude in its block, or in its part if that is a plain integral."""
        parts = zip(self.split(np.nan_to_num(peaks)), self.is_read)
        return np.concatenate(
            [np.broadcast_to(x.max(-1 if flag else None, keepdims=True), x.shape) for x, flag in parts], None
        )


class _Path:
    """A solution between its steps."""

    def __init__(self, direction: float) -> None:
        self.direction = direction
        self.ends: list[float] = []
        self.curves: list[Any] = []

    def __call__(self, t: float) -> Any:
        return self.curves[min(bisect_left(self.ends, self.direction * t), len(self.ends) - 1)](t)

    def reach_back(self, t: float) -> float:
        """The length of the last steps before t. An adjoint that goes no further at once meets each narrow feature."""
        place = bisect_left(self.ends, self.direction * t) - _STEPS_AT_ONCE
        return self.direction * t - self.ends[place] if place >= 0 else np.inf


class _Run:
    """One pass of a sweep, at one tolerance."""

    def __init__(self, sweep: _Sweep, constants: Sequence[Any], known: Callable[[float], Any], strict: bool) -> None:
        self.sweep, self.constants, self.known, self.strict = sweep, constants, known, strict
        self.rate_of = sweep.rate.on(constants)
        self.jacobian_of: Callable[..., Any] | None = None  # Only a stiff equation needs it.
        self.pieces_of = sweep.pieces and sweep.pieces.on(constants)
        self.peaks, self.is_stiff, self.jumped = np.zeros(sweep.ends[-1]), False, False
        self.dead: Any = None  # These elements are NaN from the start. The solver sees them stand still at 0.
        self.last_step: float | None = None
        self.max_step = np.inf
        self.longest_step: Callable[[float], float] | None = None
        self.calls, self.marker = 0, 0.0  # The marker is the time at which progress was last judged.

    def plain_rate(self, t: float, y: Any) -> Any:
        if self.dead is None:
            return self.rate_of(self.known(t), y, np.float64(t))
        return np.where(self.dead, 0, self.rate_of(self.known(t), np.where(self.dead, np.nan, y), np.float64(t)))

    def careful_rate(self, t: float, y: Any) -> Any:
        rate = np.asarray(self.plain_rate(t, y))
        if not np.isfinite(rate).all() and self.sweep.rate.take_care():
            self.rate_of = self.sweep.rate.on(self.constants)
            return np.asarray(self.plain_rate(t, y))
        return rate

    def rate(self, t: float, y: Any) -> Any:
        self.calls += 1
        if not self.calls % _WINDOW:
            self.judge_progress(t)
        # The usual case is written out, since these calls are most of the time.
        rate = self.rate_of(self.known(t), y, _ZERO + t) if self.dead is None else self.plain_rate(t, y)
        if isfinite(hypot(*rate) if type(rate) is list else rate.sum()):
            self.latest = t, rate
            return rate
        rate = self.careful_rate(t, y)
        self.undefined_at = None if np.isfinite(rate).all() else t
        self.left_domain |= bool(np.isnan(rate).any() and abs(y).max() <= self.start_size)
        return np.nan_to_num(rate, nan=_REJECTED, posinf=_REJECTED, neginf=_REJECTED)

    def judge_progress(self, t: float) -> None:
        """Stop if the pace has settled, and is too slow to reach the end within the limit."""
        gained, self.marker = abs(t - self.marker), t
        is_hopeless = gained * limits.SOLVER_CALLS < abs(self.times[-1] - t) * _WINDOW
        if self.calls > limits.SOLVER_CALLS or (is_hopeless and gained < 0.1 * abs(t - self.times[0])) or not gained:
            raise _Stopped

    def jacobian(self, t: float, y: Any) -> Any:
        sweep, self.is_stiff = self.sweep, True
        args = self.known(t), y if self.dead is None else np.where(self.dead, np.nan, y), np.float64(t)
        self.jacobian_of = self.jacobian_of or sweep.jacobian.on(self.constants)
        values = np.asarray(self.jacobian_of(*args))
        if not isfinite(values.sum()):
            if sweep.jacobian.take_care():
                self.jacobian_of = None
                return self.jacobian(t, y)
            values = np.where(np.isfinite(values), values, 0)
        (rows, columns), band = sweep.entries, sweep.band
        matrix = np.zeros((y.size if band is None else 2 * band + 1, y.size))
        matrix[rows if band is None else rows - columns + band, columns] = values
        return matrix

    def through(self, y: Any, times: Any, rtol: float, atol: Any, path: _Path | None, method: Any = None) -> Any:
        """The state at each time. With a `path` or a `method` it goes step by step, and keeps its `peaks`."""
        self.times, self.marker, self.calls, self.undefined_at = times, times[0], 0, None
        self.latest, self.dead, self.left_domain, self.start_size = (times[0], y), None, False, max(abs(y).max(), 1)
        rows = np.tile(y, (len(times), 1))
        dead = ~np.isfinite(y)
        while (more := dead | ~np.isfinite(self.careful_rate(times[0], np.where(dead, np.nan, y)))).sum() > dead.sum():
            dead = more
        if dead.any() and self.strict:
            raise ComputeError(f"odeint cannot start: the state or its rate is not finite at t = {times[0]:.6g}")
        if dead.any():
            self.dead, y = dead, np.where(dead, 0, y)
        self.peaks = np.maximum(self.peaks, abs(y))
        if (later := times != times[0]).any():
            try:
                with warnings.catch_warnings(action="ignore"):  # SciPy warns of what its status says too.
                    if path or method or self.pieces_of:
                        rows[later] = self.step_by_step(y, times[later], rtol, atol, path, method or integrate.LSODA)
                    else:
                        rows[later] = self.at_once(y, times[later], rtol, atol)
            except _Stopped:
                if self.strict or self.undefined_at is None:
                    raise self.failure() from None
                dead = np.ones_like(dead)
        rows[np.ix_(later, dead)] = np.nan
        return rows

    def backward(self, added: Sequence[Any], times: Any, method: Any, rtol: float, atol: Any, final: bool) -> Any:
        """The adjoints at the first time. They are 0 at the last, and each gains a row of `added` at each time."""
        # The solver starts again wherever something is added. That costs a one-step method nothing.
        z, now, self.last_step = np.zeros(self.sweep.ends[-1]), times[-1], None
        stepwise = None if final and method is integrate.LSODA else method
        for row in reversed(range(len(times))):
            gain = np.concatenate([rows[row] for rows in added], None)
            if gain.any() or not row:
                if z.any():
                    z = self.through(z, np.array([now, times[row]]), rtol, atol, None, stepwise)[-1]
                z, now = z + gain, times[row]
        return z

    def options(self) -> dict[str, Any]:
        sweep = self.sweep
        return {"jac": None if sweep.is_too_large else self.jacobian, "lband": sweep.band, "uband": sweep.band}

    def at_once(self, y: Any, times: Any, rtol: float, atol: Any) -> Any:
        jacobian, band, _ = self.options().values()
        options = {"Dfun": jacobian, "ml": band, "mu": band, "tcrit": times[-1:], "mxstep": limits.SOLVER_CALLS}
        options["hmax"] = self.max_step if isfinite(self.max_step) else 0
        rows, report = integrate.odeint(
            self.rate, y, [self.times[0], *times], rtol=rtol, atol=atol, full_output=True, tfirst=True, **options
        )
        if report["message"] != "Integration successful." or not abs(rows).max() < _REJECTED:
            raise _Stopped
        return rows[1:]

    def step_by_step(self, y: Any, times: Any, rtol: float, atol: Any, path: _Path | None, method: Any) -> Any:
        """The solver starts again at each switch, so that it cannot step over what lies behind one."""
        t, end, rows = self.times[0], times[-1], list[Any]()
        direction = np.sign(end - t)
        while len(rows) < len(times):
            if abs(end - t) <= 4 * np.spacing(abs(t)):
                return rows + [y] * (len(times) - len(rows))
            first_step = self.last_step and min(self.last_step, abs(end - t))
            options = self.options() if method is integrate.LSODA else {"first_step": first_step}
            solver = method(self.rate, t, y, end, rtol=rtol, atol=atol, max_step=self.max_step, **options)
            pieces, switched = self.pieces(t, y), False
            while solver.status == "running" and not switched:
                if self.longest_step and method is not integrate.LSODA:
                    solver.max_step = self.longest_step(t)
                solver.step()
                if solver.status == "failed" or not abs(solver.y).max() < _REJECTED:
                    raise _Stopped
                t, y = solver.t, solver.y
                self.last_step = max(solver.step_size, self.last_step or 0) if t == end else solver.step_size
                switched = pieces is not None and differ(pieces, self.pieces(t, y))
                has_rows = direction * times[len(rows)] < direction * t
                curve = solver.dense_output() if path or switched or has_rows else None
                if switched:
                    t, y = self.first_switch(curve, solver.t_old, t, pieces)
                while len(rows) < len(times) and direction * times[len(rows)] <= direction * t:
                    rows.append(y if times[len(rows)] == t else curve(times[len(rows)]))  # type: ignore[misc]
                if path:
                    path.ends.append(direction * t)
                    path.curves.append(curve)
                self.peaks = np.maximum(self.peaks, abs(y))
        return rows

    def pieces(self, t: float, y: Any) -> Any:
        return self.pieces_of and np.asarray(self.pieces_of(self.known(t), y, np.float64(t)))

    def first_switch(self, curve: Any, before: float, after: float, pieces: Any) -> tuple[float, Any]:
        """The first time and state within a step at which the pieces differ."""
        span = after - before
        while abs(after - before) > 1e-16 * abs(span) and before != (middle := (before + after) / 2) != after:
            before, after = (before, middle) if differ(pieces, self.pieces(middle, curve(middle))) else (middle, after)
        self.calls += 50 - self.calls % 50 - 1  # Endless switching must count as slow progress.
        watched, reach = slice(self.sweep.first_watched, None), 1e7 * (after - before)
        if differ(pieces[watched], self.pieces(after, curve(after))[watched]):
            around = (before - reach, before, after, after + reach)
            self.jumped |= is_jump(np.array([self.careful_rate(t, curve(t)) for t in around]))
        return after, curve(after)

    def failure(self) -> ComputeError:
        t, rate = self.latest
        subject = "the solution" if self.strict else "the solution or its derivative"
        if not self.left_domain and abs(np.asarray(rate)).max() * abs(t - self.times[0]) > 1e12 * self.start_size:
            return ComputeError(f"odeint failed: {subject} grows without bound near t = {t:.6g}")
        if self.undefined_at is not None:
            hint = "keep the state inside the function's domain, as in sqrt(maximum(y, 0))"
            return ComputeError(f"odeint failed: the rate is not finite near t = {self.undefined_at:.6g}", hint=hint)
        return ComputeError(
            f"odeint failed near t = {t:.6g}: its steps are too small to end within the limit of "
            f"{limits.SOLVER_CALLS:,} calls of the function",
            hint="the rate may be singular there, or switch back and forth; otherwise loosen rtol and atol",
        )


class Integrator:
    def __init__(self, node: Node) -> None:
        self.node, flags = node, node.params["backward"]
        forward, backward = ([place for place, flag in enumerate(flags) if flag == way] for way in (False, True))
        self.forward, self.backward = _Sweep(node, forward, []), _Sweep(node, backward, forward) if backward else None
        rtol, atol = node.params["tolerances"]
        self.rtol, self.atol = max(_TIGHTER * rtol, _LEAST_RTOL), max(_TIGHTER * atol, _LEAST_ATOL)
        self.tiny = 0.01 * self.atol / self.rtol  # A whole system below this is in small units, and gets its own atol.

    def __call__(self, *arrays: Any) -> Any:
        count, times = len(self.node.params["backward"]), arrays[-1]
        constants, starts = arrays[: -count - 1], arrays[-count - 1 : -1]
        if np.isnan(times).any():
            return [np.full(shape, np.nan) for shape, _ in self.node.parts] if self.node.parts else np.False_
        if np.isinf(times).any() or not ((np.diff(times) >= 0).all() or (np.diff(times) <= 0).all()):
            raise UsageError("the times of odeint must be finite, and all rise or all fall", hint="sort them first")
        nothing, strict = np.zeros(0), must_be_finite(self.node, arrays)
        run = _Run(self.forward, constants, lambda t: nothing, strict)
        if self.forward.reads_time and times[-1] != times[0]:
            run.max_step = abs(times[-1] - times[0]) / max(_FEWEST_STEPS, len(times))
        y0 = np.concatenate([starts[place] for place in self.forward.places], None)
        path = _Path(np.sign(times[-1] - times[0]))

        own = self.forward.ends[1]  # The user's part comes first.
        # What grows from a small seed has no more digits than the seed kept.
        seeds = np.where((np.arange(y0.size) < own) & (abs(y0) > 0), self.rtol * abs(y0), np.inf).clip(_LEAST_ATOL)

        def through(rtol: float, atol: Any, method: Any) -> Any:
            path.ends, path.curves = [], []
            return run.through(y0, times, rtol, atol, path if self.backward else None, method)

        def forward(rtol: float, atol: Any, final: bool) -> Any:
            if final and (seeds < atol).any():
                with suppress(ComputeError):  # A seed that is only rounding noise cannot be followed.
                    return through(rtol, np.minimum(atol, seeds), None)
            return through(rtol, atol, None if final else integrate.LSODA)

        rows = forward(self.rtol, self.atol, True) if own == y0.size else None
        sizes = np.zeros(0) if rows is None else self.forward.block_sizes(abs(rows).max(0))
        if rows is None or ((sizes > 0) & (sizes < self.tiny)).any():
            rows = self.scaled(run, forward, own, run)
        results, jumped = dict(zip(self.forward.places, self.forward.split(rows))), run.jumped
        if sweep := self.backward:
            dead = np.where(np.isnan(rows[-1]), np.nan, 0)
            back = _Run(sweep, constants, lambda t: path(t) + dead if path.ends else rows[-1], False)
            back.longest_step = path.reach_back
            added = [starts[place] for place in sweep.places]
            method = integrate.LSODA if run.is_stiff or self.forward.pieces else integrate.DOP853
            adjoints = self.scaled(back, partial(back.backward, added, times, method), 0, run)
            results |= dict(zip(sweep.places, sweep.split(adjoints)))
            jumped |= back.jumped
        return np.bool_(jumped) if self.node.params["watched"] else [results[place] for place in range(count)]

    def scaled(self, run: _Run, solve: Callable[[float, Any, bool], Any], own: int, first: _Run) -> Any:
        """Solve with each derivative's `atol` standing to its size as the user's does to the state's.

        A derivative may have any units, so rough runs find its size first. The first `own` elements are the user's.
        """
        atol = np.full(run.peaks.size, self.atol)

        def rough_sizes() -> Any:
            run.peaks = np.zeros(run.peaks.size)
            solve(max(_ROUGH, self.rtol), atol, False)
            return run.sweep.block_sizes(run.peaks)

        sizes = rough_sizes()
        with suppress(ComputeError):
            for _ in range(3):
                if not (too_small := (sizes > 0) & (sizes < atol / _ROUGH)).any():
                    break
                atol = np.where(too_small, _ROUGH**2 * sizes, atol)
                sizes = rough_sizes()
            ratio = min(self.atol / (first.peaks[: first.sweep.ends[1]].max() or 1), self.rtol)
            atol = np.maximum(ratio * np.where(sizes > 0, sizes, sizes.max() or 1), 1e-290)
            atol[:own] = np.where((sizes > 0) & (sizes < self.tiny), np.minimum(atol, self.atol), self.atol)[:own]
            return solve(self.rtol, atol, True)
        # What is only rounding noise has no size to go by.
        atol[:own], atol[own:] = self.atol, max(self.atol, atol.max())
        return solve(self.rtol, atol, True)
