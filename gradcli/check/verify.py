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

from gradcli.check import finding as states
from gradcli.check.arrays import positions
from gradcli.check.evaluation import Budget, Evaluation, FloatEvaluation, OverBudget, Unsupported
from gradcli.check.finding import DOUBTED, Finding, decimals, limit_of
from gradcli.check.numbers import context_of, is_finite
from gradcli.check.problem import Problem
from gradcli.check.reference import Move, Reference, narrowest
from gradcli.check.report import Verdict, verdict_of
from gradcli.check.sampling import WrongShape, recompute, sample
from gradcli.check.shown import Numeric
from gradcli.limits import CHECK_WORK, memory_budget
from gradcli.progress import Report, progress
from gradcli.results import Digits

DIGITS = 50
_MORE_DIGITS = 350  # past the whole range of a float, so that no cancellation can hide from it
_SAMPLING_SHARE = 0.2  # of the budget; the rest is for results whose first entry costs more than their share
_SMALL_RESULT, _SMALL_SHARE = 10_000, 0.6  # a result of so few entries is worth checking in full
_PROBED = 4  # entries of each result of a large job, to see whether the digits were enough
_MOST_SIGNS = 6  # free signs whose every choice is tried
_BYTES_A_STEP = 40  # at most
_SIDES = ((1, 0), (-1, 0), (1, 1))  # the sign of a step beside the point, and the seed of its direction
_ULPS = Decimal(4)

Places = dict[Finding, list[int]]


def verify(problem: Problem, results: Mapping[str, Numeric], work: float = CHECK_WORK) -> Verdict:
    work = min(work, memory_budget() / _BYTES_A_STEP)
    digits = max(DIGITS, (problem.digits or 0) + 30)
    with progress("checking", work) as report, localcontext(context_of(digits)), _no_collection():
        study = _Study(problem, digits, work, report)
        left = study.first_look({name: result for name, result in results.items() if prod(result.shape)})
        study.second_look()
        return verdict_of(study.findings, left, study.misshapen, digits, work, study.perturbs)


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


class _Study:
    def __init__(self, problem: Problem, digits: int, work: float, report: Report) -> None:
        self.problem, self.digits, self.work, self.report = problem, digits, work, report
        self.findings: list[Finding] = []
        self.misshapen: dict[str, tuple[int, ...]] = {}
        self.eps = float(np.finfo(narrowest(problem)).eps)
        self.free_signs, self.perturbs, self.out_of_range = 0, False, False
        self.is_small = True  # whether the job can be run many times over

    def first_look(self, results: dict[str, Numeric]) -> dict[str, str | None]:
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
                    batches, true = sample(reference, name, result, share)
            except WrongShape as wrong:
                self.misshapen[name] = wrong.args[0]
            except (OverBudget, MemoryError):
                left[name] = None
            except Exception as error:  # the engine took this program, so whatever is raised is a limit of the check
                left[name] = str(error) if isinstance(error, Unsupported) else f"this program ({error!r})"
            else:
                self.eps = max(self.eps, evaluation.eps)
                self.findings.append(Finding(name, result, batches, true, self._accuracy(result)))
                self.out_of_range |= evaluation.out_of_range
        self.perturbs |= evaluation.perturbs
        self.free_signs = max(self.free_signs, evaluation.signs_chosen)
        _release(reference)
        return left

    def _accuracy(self, result: Numeric) -> Decimal:
        if isinstance(result, Digits):
            return Decimal(10) ** (1 - (self.problem.digits or 0))
        own = float(np.finfo(result.dtype).eps) if result.dtype.kind in "fc" else 0.0
        return Decimal(max(self.eps, own)).sqrt()

    def second_look(self) -> None:
        """Settle each doubted entry. What the budget leaves unsettled is undecided."""
        self.budget = Budget(2 * self.work, lambda done, remark: self.report(done / 2, "looking closer"))
        for in_floats, look in ((False, self._look_precisely), (True, self._look_in_floats)):
            findings = [finding for finding in self.findings if finding.in_floats == in_floats]
            try:
                look(findings)
                outcome = states.WRONG
            except Exception:  # past the budget, or past what the check can follow
                outcome = states.UNDECIDED
            for finding in findings:
                finding.states[finding.states == DOUBTED] = outcome
                if self.out_of_range:  # then a NaN or an infinity may be the check's own doing
                    finding.states[[not is_finite(true) for true in finding.true]] = states.UNDECIDED

    def _again(self, places: Places, evaluation: Evaluation, move: Move | None = None) -> dict[Finding, list[Any]]:
        reference, values = Reference(self.problem, evaluation, move), {}
        with reference.running():
            for finding, chosen in places.items():
                mask = np.isin(np.arange(len(finding.true)), chosen)
                values[finding] = decimals(recompute(reference, finding.name, finding.batches, mask))
        _release(reference)
        return values

    def _doubt_unsteady(self, findings: list[Finding]) -> None:
        """Enough cancellation fools 50 digits as it does floats. Disturbing the last digits brings that out."""
        places = {finding: finding.places(states.RIGHT)[: None if self.is_small else _PROBED] for finding in findings}
        disturbed = Evaluation(Budget(self.work / 15), self.digits, Decimal(10) ** (10 - self.digits))
        for finding, values in self._again({f: chosen for f, chosen in places.items() if chosen}, disturbed).items():
            for place, value in zip(places[finding], values):
                if not finding.agree(finding.shown[place], value):
                    finding.states[place] = DOUBTED

    def _look_precisely(self, findings: list[Finding]) -> None:
        deep = self.digits + (_MORE_DIGITS if self.is_small else DIGITS)
        with suppress(OverBudget, ValueError, IndexError):
            self._doubt_unsteady(findings)
        places = _doubted(findings)
        digits = self.digits  # for the runs that follow, unless it proves too few
        for finding, values in self._again(places, Evaluation(self.budget, deep)).items():
            digits = deep if finding.deepen(places[finding], values, deep) else digits
            if self.problem.claims[finding.name].vanishes:
                finding.zeros.update(places[finding])
        self._try_limits(findings, deep)
        self._try_moves(findings, lambda: Evaluation(self.budget, digits))
        self._try_noise(findings, digits)
        self._try_signs(findings, lambda: Evaluation(self.budget, digits))

    def _try_noise(self, findings: list[Finding], digits: int) -> None:
        places = _doubted(findings, lambda finding, place: finding.error(place).is_finite())
        needed = any(finding.zeros.intersection(chosen) for finding, chosen in places.items())
        if needed or self.is_small:  # else it would only tell cancellation from other faults
            runs = [self._again(places, Evaluation(self.budget, digits, Decimal(self.eps), salt)) for salt in range(2)]
            for finding, chosen in places.items():
                finding.allow_noise(chosen, [run[finding] for run in runs])

    def _try_signs(self, findings: list[Finding], fresh: Callable[[], Evaluation]) -> None:
        """Eigenvectors, singular vectors and QR may have other signs than LAPACK gave the check."""
        if not self.free_signs or not _doubted(findings):
            return
        exhaustive = self.free_signs <= _MOST_SIGNS and self.is_small
        random = Random(0)
        patterns = (
            range(1, 1 << self.free_signs) if exhaustive else [random.getrandbits(self.free_signs) for _ in range(4)]
        )
        places = {finding: finding.places(states.RIGHT, DOUBTED) for finding in findings}
        for flips in patterns:
            evaluation = fresh()
            evaluation.flips = flips
            run = self._again({finding: chosen for finding, chosen in places.items() if chosen}, evaluation)
            entries = [(finding, *pair) for finding in run for pair in zip(places[finding], run[finding])]
            fits = all(finding.agree(finding.shown[place], value) for finding, place, value in entries)
            for finding, place, value in entries:
                if fits:
                    finding.states[place], finding.true[place] = states.RIGHT, value
                elif (
                    not exhaustive
                    and finding.states[place] == DOUBTED
                    and not finding.agree(value, finding.true[place])
                ):
                    finding.states[place] = states.UNDECIDED
            if fits:
                return

    def _try_moves(self, findings: list[Finding], evaluation: Callable[[], Evaluation]) -> None:
        for salt in range(3 if self.is_small else 1):
            places = _doubted(findings, lambda f, place: is_finite(f.shown[place]) or is_finite(f.true[place]))
            runs = []
            for size in (_ULPS, -_ULPS):
                with suppress(ValueError, IndexError):  # the move changed a mask, and with it a shape
                    runs.append(self._again(places, evaluation(), Move(size, salt)))
            for finding, chosen in places.items():
                for place, *moved in zip(chosen, *[run[finding] for run in runs]):
                    finding.allow_moves(place, moved)

    def _try_limits(self, findings: list[Finding], deep: int) -> None:
        """Go beside the point where the formula gives no number, or a limit was asked for.

        So too for a value, which on a branch cut takes its side from the sign of a zero.
        """
        parts = (
            part(x.array)
            for x in self.problem.inputs.values()
            for part in (np.real, np.imag)[: 1 + np.iscomplexobj(x.array)]
        )
        has_zeros = self.is_small and not all(part.all() for part in parts)

        def qualifies(finding: Finding, place: int) -> bool:
            is_value = has_zeros and self.problem.claims[finding.name].form == "value"
            return is_value or self.problem.takes_limits or not is_finite(finding.true[place])

        step = Decimal(10) ** -self.digits
        digits = deep + 2 * self.digits * max(claim.order + 1 for claim in self.problem.claims.values())
        for aside in ("variables", "inputs") if self.problem.wrt else ("inputs",):
            places = _doubted(findings, qualifies)
            moves = [Move(sign * size, salt, aside) for sign, salt in _SIDES for size in (step, step**2)]
            runs = [self._again(places, Evaluation(self.budget, digits), move) for move in moves]
            for finding, chosen in places.items():
                for place, *values in zip(chosen, *[run[finding] for run in runs]):
                    finding.take_limits(place, list(map(limit_of, values[::2], values[1::2])), aside == "inputs")

    def _look_in_floats(self, findings: list[Finding]) -> None:
        """A double-precision value is evidence only if disturbing every step of it leaves it where it was."""
        places = {finding: list(range(len(finding.true))) for finding in findings}
        for finding in findings:
            finding.states[:] = DOUBTED
        for finding, values in self._again(places, FloatEvaluation(self.budget, 2 * np.finfo(float).eps)).items():
            finding.judge()
            for place, value in enumerate(values):
                if not abs(value - finding.true[place]) <= finding.tolerance / 10:
                    finding.states[place] = states.UNDECIDED
        self._try_moves(findings, lambda: FloatEvaluation(self.budget))
        self._try_signs(findings, lambda: FloatEvaluation(self.budget))


def _doubted(findings: list[Finding], test: Callable[[Finding, int], bool] = lambda finding, place: True) -> Places:
    places = {finding: [place for place in finding.places(DOUBTED) if test(finding, place)] for finding in findings}
    return {finding: chosen for finding, chosen in places.items() if chosen}


def _release(reference: Reference) -> None:
    """Break the cycles that would keep a run's arrays alive while the collector is off."""
    for held in (reference.cases, reference.wholes, reference.literals, reference.evaluation.memo):
        held.clear()
    positions.cache_clear()
