"""Checking results: sample each, compare it at 50 digits, and look harder at whatever differs."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal, localcontext
from math import prod
from random import Random
from typing import Any

import numpy as np

from gradcli import dtypes
from gradcli.check import judging as states
from gradcli.check.decimals import context_of, is_finite, is_nan
from gradcli.check.entry_sampling import WrongShape, recompute, sample
from gradcli.check.evaluation import Budget, Evaluation, FloatEvaluation, OverBudget, Unsupported
from gradcli.check.judging import DOUBTED, CheckedResult, as_decimals, limit_of
from gradcli.check.lazy import positions
from gradcli.check.problem import Numeric, Problem
from gradcli.check.report import Verdict, verdict_of
from gradcli.check.true_values import Move, Reference, narrowest
from gradcli.limits import CHECK_WORK, memory_budget
from gradcli.progress import Report, progress
from gradcli.results import Digits

DIGITS = 50
_MORE_DIGITS = 350  # This is past the whole range of a float, so that no cancellation can hide from it.
_SAMPLING_SHARE = 0.2  # The rest of the budget is for results whose first entry costs more than their share.
_SMALL_RESULT, _SMALL_SHARE = 10_000, 0.6  # A result of so few entries is worth checking in full.
_PROBED = 4  # In a large job, this many entries of each result test whether the digits were enough.
_MOST_SIGNS = 6  # With up to this many free signs, every choice is tried.
_BYTES_A_STEP = 40  # One step of work stores no more than this.
_SIDES = ((1, 0), (-1, 0), (1, 1))  # the sign of a step beside the point, and the seed of its direction
_ULPS = Decimal(4)
_MOST_MOVES = 12

Places = dict[CheckedResult, list[int]]  # Some of each result's sampled entries, by their places in the sample.
Values = dict[CheckedResult, list[Any]]  # The values that one run gives for those entries.


def verify(problem: Problem, results: Mapping[str, Numeric], work: float = CHECK_WORK) -> Verdict:
    work = min(work, memory_budget() / _BYTES_A_STEP)
    digits = max(DIGITS, (problem.digits or 0) + 30)
    with progress("checking", work) as report, localcontext(context_of(digits)), _no_collection():
        checker = _Checker(problem, digits, work, report)
        left = checker.compare_samples({name: result for name, result in results.items() if prod(result.shape)})
        checker.settle_doubts()
        return verdict_of(checker.checks, left, checker.misshapen, digits, work, checker.used_perturbation)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Millions of small objects are made, and the collector would walk them again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _Checker:
    def __init__(self, problem: Problem, digits: int, work: float, report: Report) -> None:
        self.problem, self.digits, self.work, self.report = problem, digits, work, report
        self.checks: list[CheckedResult] = []
        self.misshapen: dict[str, tuple[int, ...]] = {}
        self.eps = dtypes.eps(narrowest(problem))
        self.free_signs, self.used_perturbation = 0, False
        self.out_of_range: set[bool] = set()  # the `in_floats` of each arithmetic whose range a number left
        seeds = [abs(seed.array).max(initial=0) for seed in (*problem.cotangents, *problem.tangents.values())]
        self.cotangent = max([1.0, *[float(size) for size in seeds if np.isfinite(size)]])
        self.truncates = False
        self.is_small = True  # whether the job can be run many times over

    def compare_samples(self, results: dict[str, Numeric]) -> dict[str, str | None]:
        """Sample every result. Gives those that could not be, each with the obstacle (None: the budget)."""
        # Values come last: one may depend on everything, where an entry of its derivative does not.
        order = sorted(results, key=lambda name: self.problem.claims[name].form in ("value", "squares"))
        budget = Budget(self.work, self.report)
        left = self._sample(Evaluation(budget, self.digits), {name: results[name] for name in order})
        self.is_small = budget.spent <= self.work / 30
        too_large = {name: results[name] for name, obstacle in left.items() if obstacle is None}
        if too_large and not self.problem.digits:
            obstacles = {name: obstacle for name, obstacle in left.items() if obstacle}
            left = obstacles | self._sample(FloatEvaluation(Budget(self.work, self.report)), too_large)
        return left

    def _sample(self, evaluation: Evaluation, results: dict[str, Numeric]) -> dict[str, str | None]:
        reference, budget = Reference(self.problem, evaluation), evaluation.budget
        left: dict[str, str | None] = {}
        for done, (name, result) in enumerate(results.items()):
            budget.remark = name
            allowed = self.work * (_SMALL_SHARE if prod(result.shape) <= _SMALL_RESULT else _SAMPLING_SHARE)
            share = max(allowed - budget.spent, self.work / 100) / (len(results) - done)
            try:
                with reference.running():
                    selections, true = sample(reference, name, result, share)
            except WrongShape as wrong:
                self.misshapen[name] = wrong.args[0]
            except (OverBudget, MemoryError):
                left[name] = None
            except Exception as error:  # The engine took this program, so any error is a limit of the check.
                left[name] = str(error) if isinstance(error, Unsupported) else f"this program ({error!r})"
            else:
                self.eps = max(self.eps, evaluation.eps)
                checked = CheckedResult(name, result, selections, true, self._accuracy(result), self.cotangent)
                checked.solver_atol = Decimal(evaluation.solver_atol)
                self.checks.append(checked)
                self.out_of_range |= {evaluation.in_floats} if evaluation.out_of_range else set()
        self.used_perturbation |= evaluation.used_perturbation
        self.truncates |= evaluation.truncates
        self.free_signs = max(self.free_signs, evaluation.signs_chosen)
        _release(reference)
        return left

    def _accuracy(self, result: Numeric) -> Decimal:
        if isinstance(result, Digits):
            return Decimal(10) ** (1 - (self.problem.digits or 0))
        own = dtypes.eps(result.dtype) if dtypes.is_inexact(result.dtype) else 0.0
        return Decimal(max(self.eps, own)).sqrt()

    def settle_doubts(self) -> None:
        """Settle each doubted entry. What the budget leaves unsettled is undecided."""
        self.budget = Budget(2 * self.work, lambda done, remark: self.report(done / 2, "looking closer"))
        for in_floats, look in ((False, self._look_precisely), (True, self._look_in_floats)):
            checks = [checked for checked in self.checks if checked.in_floats == in_floats]
            try:
                look(checks)
                outcome = states.WRONG
            except Exception:  # The runs went past the budget, or past what the check can follow.
                outcome = states.UNDECIDED
            for checked in checks:
                for place in checked.places(DOUBTED):
                    is_minor = outcome == states.UNDECIDED and checked.is_minor(place)
                    checked.states[place] = states.MINOR if is_minor else outcome
                for place in checked.places(states.UNDECIDED):  # No limit could be sought, but both found the NaN.
                    if is_nan(checked.actual[place]) and is_nan(checked.true[place]):
                        checked.states[place] = states.UNDEFINED
                if in_floats in self.out_of_range:  # A NaN or an infinity may then be the check's own doing.
                    checked.states[[not is_finite(true) for true in checked.true]] = states.UNDECIDED

    def _recomputed(self, places: Places, evaluation: Evaluation, move: Move | None = None) -> Values:
        reference, values = Reference(self.problem, evaluation, move), {}
        with reference.running():
            for checked, chosen in places.items():
                mask = np.isin(np.arange(len(checked.true)), chosen)
                values[checked] = as_decimals(recompute(reference, checked.name, checked.selections, mask))
        _release(reference)
        return values

    def _doubt_unstable(self, checks: list[CheckedResult]) -> None:
        """Enough cancellation fools 50 digits as it does floats. Perturbing the last digits brings that out."""
        right = _in_states(checks, states.RIGHT)
        places = {checked: chosen[: None if self.is_small else _PROBED] for checked, chosen in right.items()}
        perturbed = Evaluation(Budget(self.work / 15), self.digits, Decimal(10) ** (10 - self.digits))
        for checked, place, value in _each_entry(places, self._recomputed(places, perturbed)):
            if not checked.agree(checked.actual[place], value):
                checked.states[place] = DOUBTED
                if not checked.agree(checked.actual[place], value, checked.coarse):
                    checked.unstable.add(place)

    def _look_precisely(self, checks: list[CheckedResult]) -> None:
        deep = self.digits + (_MORE_DIGITS if self.is_small else DIGITS)
        with suppress(OverBudget, ValueError, IndexError):
            self._doubt_unstable(checks)
        places = _doubted(checks)
        digits = self.digits  # The runs that follow use this many, unless it proves too few.
        for checked, values in self._recomputed(places, Evaluation(self.budget, deep)).items():
            digits = deep if checked.refine(places[checked], values, deep) else digits
            if self.problem.claims[checked.name].vanishes:
                checked.zeros.update(places[checked])
            checked.unstable.clear()
        self._try_limits(checks, deep)
        self._try_moves(checks, lambda: Evaluation(self.budget, digits))
        self._try_noise(checks, digits)
        self._try_signs(checks, lambda: Evaluation(self.budget, digits))
        self._try_more_moves(checks, lambda: Evaluation(self.budget, digits))

    def _try_noise(self, checks: list[CheckedResult], digits: int) -> None:
        places = _doubted(checks, lambda checked, place: checked.error(place).is_finite())
        # In a large job the runs are made only if they may excuse an entry, and not just explain a failure.
        if self.is_small or any(checked.may_be_noise(place, self.truncates) for checked, place in _each_entry(places)):
            noisy = (Evaluation(self.budget, digits, Decimal(self.eps), seed) for seed in range(2))
            runs = [self._recomputed(places, evaluation) for evaluation in noisy]
            for checked, chosen in places.items():
                checked.allow_noise(chosen, [run[checked] for run in runs], self.truncates)

    def _try_signs(self, checks: list[CheckedResult], fresh: Callable[[], Evaluation]) -> None:
        """Eigenvectors, singular vectors and QR may have other signs than LAPACK gave the check."""
        if not self.free_signs or not _doubted(checks):
            return
        count, random = self.free_signs, Random(0)
        exhaustive = count <= _MOST_SIGNS and self.is_small
        patterns = range(1, 1 << count) if exhaustive else [random.getrandbits(count) for _ in range(4)]
        places = _in_states(checks, states.RIGHT, DOUBTED)
        for flips in patterns:
            evaluation = fresh()
            evaluation.flips = flips
            entries = _each_entry(places, self._recomputed(places, evaluation))
            fits = all(checked.agree(checked.actual[place], value) for checked, place, value in entries)
            for checked, place, value in entries:
                is_open = not exhaustive and checked.states[place] == DOUBTED
                if fits:
                    checked.states[place], checked.true[place] = states.RIGHT, value
                elif is_open and not checked.agree(value, checked.true[place]):
                    checked.states[place] = states.UNDECIDED
            if fits:
                return

    def _try_moves(self, checks: list[CheckedResult], fresh: Callable[[], Evaluation]) -> None:
        for seed in range(3 if self.is_small else 1):
            places = _doubted(checks, lambda each, at: is_finite(each.actual[at]) or is_finite(each.true[at]))
            self._move(places, fresh, seed)

    def _try_more_moves(self, checks: list[CheckedResult], fresh: Callable[[], Evaluation]) -> None:
        """A small entry is often a sum that cancels, and among many of those a few random moves may cancel as well."""
        for seed in range(3, _MOST_MOVES):
            if any(not checked.is_minor(place) for checked, place in _each_entry(_doubted(checks))):
                return  # The check fails whatever these moves show.
            self._move(_doubted(checks), fresh, seed)

    def _move(self, places: Places, fresh: Callable[[], Evaluation], seed: int) -> None:
        runs = []
        for size in (_ULPS, -_ULPS) if places else ():
            with suppress(ValueError, IndexError):  # The move changed a mask, and with it a shape.
                runs.append(self._recomputed(places, fresh(), Move(size, seed)))
        for checked, place, *moved in _each_entry(places, *runs):
            checked.allow_moves(place, moved)

    def _try_limits(self, checks: list[CheckedResult], deep: int) -> None:
        """Take limits beside the point, where the formula gives no number or a limit was asked for.

        A value needs them too if an input has a zero, whose sign chooses the side of a branch cut.
        """
        arrays = [value.array for value in self.problem.inputs.values()]
        parts = [x.real for x in arrays] + [x.imag for x in arrays if dtypes.is_complex(x.dtype)]
        has_zeros = self.is_small and not all(part.all() for part in parts)

        def qualifies(checked: CheckedResult, place: int) -> bool:
            is_value = has_zeros and self.problem.claims[checked.name].form == "value"
            return is_value or self.problem.takes_limits or not is_finite(checked.true[place])

        step = Decimal(10) ** -self.digits
        digits = deep + 2 * self.digits * max(claim.order + 1 for claim in self.problem.claims.values())
        for beside in ("variables", "inputs") if self.problem.wrt else ("inputs",):
            places = _doubted(checks, qualifies)
            moves = [Move(sign * size, seed, beside) for sign, seed in _SIDES for size in (step, step**2)]
            runs = [self._recomputed(places, Evaluation(self.budget, digits), move) for move in moves]
            for checked, place, *values in _each_entry(places, *runs):
                checked.take_limits(place, list(map(limit_of, values[::2], values[1::2])), beside == "inputs")

    def _look_in_floats(self, checks: list[CheckedResult]) -> None:
        """A double-precision value is evidence only if perturbing every step of it leaves it where it was."""
        places = {checked: list(range(len(checked.true))) for checked in checks}
        for checked in checks:
            checked.states[:], checked.unstable = DOUBTED, set(places[checked])
        perturbed = FloatEvaluation(self.budget, 2 * dtypes.eps(dtypes.FLOAT))
        for checked, values in self._recomputed(places, perturbed).items():
            checked.judge()
            for place, (value, true) in enumerate(zip(values, checked.true)):
                if not 10 * abs(value - true) <= checked.coarse:
                    checked.states[place] = states.UNDECIDED
                    continue
                checked.unstable.remove(place)
                if 10 * abs(value - true) > checked.tolerance(true) and checked.is_minor(place):
                    checked.states[place] = states.MINOR
        self._try_moves(checks, lambda: FloatEvaluation(self.budget))
        self._try_signs(checks, lambda: FloatEvaluation(self.budget))
        self._try_more_moves(checks, lambda: FloatEvaluation(self.budget))
        for checked in checks:
            checked.states[[place for place in checked.places(DOUBTED) if checked.is_in_tail(place)]] = states.RIGHT


def _each_entry(places: Places, *runs: Values) -> list[tuple[Any, ...]]:
    """Each entry's result, its place, and its value in each of the runs."""
    return [(checked, *row) for checked in places for row in zip(places[checked], *[run[checked] for run in runs])]


def _in_states(checks: list[CheckedResult], *wanted: str) -> Places:
    return {checked: places for checked in checks if (places := checked.places(*wanted))}


def _doubted(checks: list[CheckedResult], test: Callable[[CheckedResult, int], bool] = lambda *_: True) -> Places:
    places = {checked: [place for place in checked.places(DOUBTED) if test(checked, place)] for checked in checks}
    return {checked: chosen for checked, chosen in places.items() if chosen}


def _release(reference: Reference) -> None:
    """Break the cycles that would keep a run's arrays alive while the collector is off."""
    for held in (reference.cases, reference.arrays, reference.literals, reference.evaluation.memo):
        held.clear()
    positions.cache_clear()
