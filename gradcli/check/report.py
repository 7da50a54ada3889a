"""The verdict on a whole job, and the words that say exactly what was checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from decimal import Decimal
from math import prod
from typing import Any, NamedTuple

from gradcli.check.decimals import Complex, is_finite
from gradcli.check.judging import (
    BREAKS_DOWN,
    MINOR,
    NOISE,
    RIGHT,
    SENSITIVE,
    UNDECIDED,
    UNDEFINED,
    WRONG,
    CheckedResult,
)
from gradcli.check.problem import label

_LISTED = 12  # At most this many results are named in a message, and sampled positions in `_meta`.
_NAMED = 4  # At most this many sampled positions are named in a message.
_PERTURBATION = "; inverses and eigenvectors, where SymPy cannot follow, by perturbation theory"
_EXCUSES = {
    NOISE: "rounding noise around zero",
    SENSITIVE: "off by no more than moving the inputs a few ulp would change",
    MINOR: "small beside the largest entry, and too costly to judge by its own size",
    UNDEFINED: "undefined at this point",
}


class Verdict(NamedTuple):
    """`details` is `_meta.check`. `reasons` say why the status is not "passed"."""

    details: dict[str, Any]
    summary: str
    reasons: list[str]


def verdict_of(
    checks: Sequence[CheckedResult],
    left: Mapping[str, str | None],
    misshapen: Mapping[str, tuple[int, ...]],
    digits: int,
    work: float,
    used_perturbation: bool,
) -> Verdict:
    wrong = [f"{name} should have shape {shape}" for name, shape in misshapen.items()]
    wrong += [_wrong(checked) for checked in checks if checked.places(WRONG)]
    open_questions = [_open(checked) for checked in checks if checked.places(UNDECIDED, BREAKS_DOWN)]
    for obstacle in dict.fromkeys(left.values()):
        why = f"the check cannot follow {obstacle}" if obstacle else f"it is past the budget of {work:,.0f} steps"
        hint = "" if obstacle else "; check a smaller case, or fewer results with --only"
        open_questions.append(f"{_names([name for name in left if left[name] == obstacle])}: {why}{hint}")
    if not (wrong or open_questions or any(checked.places(RIGHT, NOISE, SENSITIVE, MINOR) for checked in checks)):
        open_questions.append("the results hold no number to compare")
    errors = [error for checked in checks for error in _relative_errors(checked)]
    details: dict[str, Any] = {
        "status": "failed" if wrong else "unchecked" if open_questions else "passed",
        "method": _method(checks, digits) + _PERTURBATION * used_perturbation,
        "entries": sum(checked.entries.size for checked in checks),
        "max_error": min(float(max(errors, default=0)), 1e308),
        "excused": {},
        "results": {checked.name: _coverage(checked) for checked in checks},
    }
    summary = f"{details['method']}; largest relative error {details['max_error']:.2g}"
    for state, excuse in _EXCUSES.items():
        excused = [(checked, place) for checked in checks for place in checked.places(state)]
        if excused:
            details["excused"][state] = len(excused)
            checked, place = max(excused, key=lambda pair: pair[0].error(pair[1]))
            others = f" (and {len(excused) - 1:,} more)" * (len(excused) > 1)
            comparison = _where(checked, place) if state == UNDEFINED else _beside_truth(checked, place)
            summary += f"; {comparison}{others}: {excuse}"
    return Verdict(details, summary, wrong + open_questions)


def _relative_errors(checked: CheckedResult) -> list[Decimal]:
    errors = (checked.error(place) for place in checked.places(RIGHT, WRONG))
    return [error / (checked.scale or 1) for error in errors if error.is_finite() and error > checked.floor]


def _coverage(checked: CheckedResult) -> dict[str, Any]:
    coverage: dict[str, Any] = {"entries": checked.entries.size, "of": prod(checked.shape)}
    if coverage["entries"] < coverage["of"]:
        coverage["sampled"] = [label("", checked.shape, entry) for entry in checked.entries[:_LISTED]]
    return coverage


def _names(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= _LISTED else [*names[:4], "...", names[-1]])


def _method(checks: Sequence[CheckedResult], digits: int) -> str:
    parts = []
    fallback = f"in double precision ({digits} digits cost too much)"
    for in_floats, how in ((False, f"at {digits} digits"), (True, fallback)):
        chosen = [checked for checked in checks if checked.in_floats == in_floats]
        whole = [checked.name for checked in chosen if checked.entries.size == prod(checked.shape)]
        scope = [f"every entry of {_names(whole)}"] if whole else []
        if sampled := [checked for checked in chosen if checked.name not in whole]:
            scope.append(_sampled(sampled))
        if scope:
            parts.append(f"{how} on {' and '.join(scope)}")
    return f"compared with an independent SymPy computation {'; '.join(parts)}" if parts else "nothing was compared"


def _sampled(checks: Sequence[CheckedResult]) -> str:
    entries = [(checked, place) for checked in checks for place in range(min(checked.entries.size, _NAMED + 1))]
    if len(entries) <= _NAMED:
        return f"the sampled entries {', '.join(_where(*entry) for entry in entries)}"
    counts = [f"{checked.name} ({checked.entries.size:,} of {prod(checked.shape):,})" for checked in checks]
    return f"sampled entries of {_names(counts)}"


def _where(checked: CheckedResult, place: int) -> str:
    return label(checked.name, checked.shape, checked.entries[place])


def _text(x: Any, digits: int) -> str:
    if isinstance(x, Complex):
        imaginary = _text(x.imag, digits)
        return f"{_text(x.real, digits)}{'' if imaginary[0] == '-' else '+'}{imaginary}j"
    fits_a_float = digits <= 17 and (not x.is_finite() or not x or abs(x.adjusted()) < 300)
    return f"{float(x):.{digits}g}" if fits_a_float else f"{x:.{digits}g}"


def _beside_truth(checked: CheckedResult, place: int) -> str:
    digits = max(10, 2 - checked.accuracy.adjusted())
    actual, true = (_text(x[place], digits) for x in (checked.actual, checked.true))
    return f"{_where(checked, place)} is {actual}, against {true}"


def _wrong(checked: CheckedResult) -> str:
    places = checked.places(WRONG)
    worst = max(places, key=checked.error)
    count = f" ({len(places):,} of {checked.entries.size:,} entries checked are wrong)" * (checked.entries.size > 1)
    cause = ""
    if checked.error(worst) <= checked.solver_atol:
        cause = "; odeint's atol allows that much, so lower it"
    elif checked.cancels:
        cause = "; the formula loses its digits to cancellation here, which --precise avoids"
    elif not is_finite(checked.actual[worst]):
        cause = "; a step overflowed or broke down, which --precise may avoid"
    return f"{_beside_truth(checked, worst)}{count}{cause}"


def _open(checked: CheckedResult) -> str:
    if places := checked.places(BREAKS_DOWN):
        limit = "as the limit: the formula breaks down at this point, and --precise takes the limit"
        return f"{_beside_truth(checked, places[0])} {limit}"
    place = max(checked.places(UNDECIDED), key=checked.error)
    why = "which double precision cannot vouch for" if checked.in_floats else "and the check could not settle why"
    return f"{_beside_truth(checked, place)}, {why}"
