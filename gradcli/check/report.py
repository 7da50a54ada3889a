"""The verdict on a whole job, and the words that say exactly what was checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from decimal import Decimal
from math import prod
from typing import Any, NamedTuple

from gradcli.check.finding import BREAKS_DOWN, NOISE, RIGHT, SENSITIVE, UNDECIDED, UNDEFINED, WRONG, Finding
from gradcli.check.numbers import Complex, is_finite
from gradcli.check.shown import label

_LISTED = 12  # results in words, and sampled positions in `_meta`
_NAMED = 4  # sampled positions in words
_PERTURBATION = "; inverses and eigenvectors, where SymPy cannot follow, by perturbation theory"
_EXCUSES = {
    NOISE: "rounding noise around zero",
    SENSITIVE: "off by no more than moving the inputs a few ulp would change",
    UNDEFINED: "undefined at this point",
}


class Verdict(NamedTuple):
    """`details` is `_meta.check`. `reasons` say why the status is not "passed"."""

    details: dict[str, Any]
    summary: str
    reasons: list[str]


def verdict_of(
    findings: Sequence[Finding],
    left: Mapping[str, str | None],
    misshapen: Mapping[str, tuple[int, ...]],
    digits: int,
    work: float,
    perturbs: bool,
) -> Verdict:
    wrong = [f"{name} should have shape {shape}" for name, shape in misshapen.items()]
    wrong += [_wrong(finding) for finding in findings if finding.places(WRONG)]
    open_questions = [_open(finding) for finding in findings if finding.places(UNDECIDED, BREAKS_DOWN)]
    for obstacle in dict.fromkeys(left.values()):
        why = f"the check cannot follow {obstacle}" if obstacle else f"it is past the budget of {work:,.0f} steps"
        hint = "" if obstacle else "; check a smaller case, or fewer results with --only"
        open_questions.append(f"{_names([name for name in left if left[name] == obstacle])}: {why}{hint}")
    if not wrong and not open_questions and not any(finding.places(RIGHT, NOISE, SENSITIVE) for finding in findings):
        open_questions.append("the results hold no number to compare")
    errors = [error for finding in findings for error in _relative_errors(finding)]
    details: dict[str, Any] = {
        "status": "failed" if wrong else "unchecked" if open_questions else "passed",
        "method": _method(findings, digits) + _PERTURBATION * perturbs,
        "entries": sum(finding.entries.size for finding in findings),
        "max_error": min(float(max(errors, default=0)), 1e308),
        "excused": {},
        "results": {finding.name: _coverage(finding) for finding in findings},
    }
    summary = f"{details['method']}; largest relative error {details['max_error']:.2g}"
    for state, excuse in _EXCUSES.items():
        excused = [(finding, place) for finding in findings for place in finding.places(state)]
        if excused:
            details["excused"][state] = len(excused)
            finding, place = max(excused, key=lambda pair: pair[0].error(pair[1]))
            others = f" (and {len(excused) - 1:,} more)" * (len(excused) > 1)
            comparison = _where(finding, place) if state == UNDEFINED else _beside_truth(finding, place)
            summary += f"; {comparison}{others}: {excuse}"
    return Verdict(details, summary, wrong + open_questions)


def _relative_errors(finding: Finding) -> list[Decimal]:
    errors = (finding.error(place) for place in finding.places(RIGHT, WRONG))
    return [error / (finding.scale or 1) for error in errors if error.is_finite() and error > finding.floor]


def _coverage(finding: Finding) -> dict[str, Any]:
    coverage: dict[str, Any] = {"entries": finding.entries.size, "of": prod(finding.shape)}
    if coverage["entries"] < coverage["of"]:
        coverage["sampled"] = [label("", finding.shape, entry) for entry in finding.entries[:_LISTED]]
    return coverage


def _names(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= _LISTED else [*names[:4], "...", names[-1]])


def _method(findings: Sequence[Finding], digits: int) -> str:
    parts = []
    for in_floats, how in (
        (False, f"at {digits} digits"),
        (True, f"in double precision ({digits} digits cost too much)"),
    ):
        chosen = [finding for finding in findings if finding.in_floats == in_floats]
        whole = [finding.name for finding in chosen if finding.entries.size == prod(finding.shape)]
        scope = [f"every entry of {_names(whole)}"] if whole else []
        if sampled := [finding for finding in chosen if finding.name not in whole]:
            scope.append(_sampled(sampled))
        if scope:
            parts.append(f"{how} on {' and '.join(scope)}")
    return f"compared with an independent SymPy computation {'; '.join(parts)}" if parts else "nothing was compared"


def _sampled(findings: Sequence[Finding]) -> str:
    entries = [(finding, place) for finding in findings for place in range(min(finding.entries.size, _NAMED + 1))]
    if len(entries) <= _NAMED:
        return f"the sampled entries {', '.join(_where(*entry) for entry in entries)}"
    counts = [f"{finding.name} ({finding.entries.size:,} of {prod(finding.shape):,})" for finding in findings]
    return f"sampled entries of {_names(counts)}"


def _where(finding: Finding, place: int) -> str:
    return label(finding.name, finding.shape, finding.entries[place])


def _text(x: Any, digits: int) -> str:
    if isinstance(x, Complex):
        imaginary = _text(x.imag, digits)
        return f"{_text(x.real, digits)}{'' if imaginary[0] == '-' else '+'}{imaginary}j"
    fits_a_float = digits <= 17 and (not x.is_finite() or not x or abs(x.adjusted()) < 300)
    return f"{float(x):.{digits}g}" if fits_a_float else f"{x:.{digits}g}"


def _beside_truth(finding: Finding, place: int) -> str:
    shown_digits = max(10, 2 - finding.accuracy.adjusted())
    shown, true = (_text(x[place], shown_digits) for x in (finding.shown, finding.true))
    return f"{_where(finding, place)} is {shown}, against {true}"


def _wrong(finding: Finding) -> str:
    places = finding.places(WRONG)
    worst = max(places, key=finding.error)
    count = f" ({len(places):,} of {finding.entries.size:,} entries checked are wrong)" * (finding.entries.size > 1)
    cause = ""
    if finding.cancels:
        cause = "; the formula loses its digits to cancellation here, which --precise avoids"
    elif not is_finite(finding.shown[worst]):
        cause = "; a step overflowed or broke down, which --precise may avoid"
    return f"{_beside_truth(finding, worst)}{count}{cause}"


def _open(finding: Finding) -> str:
    if places := finding.places(BREAKS_DOWN):
        limit = "as the limit: the formula breaks down at this point, and --precise takes the limit"
        return f"{_beside_truth(finding, places[0])} {limit}"
    place = max(finding.places(UNDECIDED), key=finding.error)
    why = "which double precision cannot vouch for" if finding.in_floats else "and the check could not settle why"
    return f"{_beside_truth(finding, place)}, {why}"
