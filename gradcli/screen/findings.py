"""What the screen found, and its words for that."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from math import floor, isfinite, log10
from typing import NamedTuple, TypeAlias

from gradcli import dtypes, limits
from gradcli.errors import Cause, Code, Note, Notice, Span
from gradcli.runtime.diagnosis import listed
from gradcli.screen.blame import Culprit, culprit_of
from gradcli.screen.cone import Cone
from gradcli.screen.seconds import Rates, seconds

Index: TypeAlias = tuple[int, ...]
_OPERATIONS = Rates(call=0, element=1, product=1)


class Finding(NamedTuple):
    """An inaccurate entry of a result. Where its true `value` is out of reach, `error` is a relative estimate."""

    name: str
    place: Index
    cone: Cone
    value: complex | None
    error: float
    spoils_others: bool  # Other entries are inaccurate too.

    @property
    def digits(self) -> int:
        """How many of its leading digits are right."""
        ratio = (1 if self.value is None else abs(self.value)) / self.error
        return max(0, floor(log10(ratio))) if ratio and isfinite(ratio) else 0


class Verdict(NamedTuple):
    finding: Finding | None = None
    is_undecided: bool = False


def notices(verdicts: Mapping[str, Verdict], packed: Collection[str]) -> list[Notice]:
    """One warning for each sub-expression that is to blame, led by the result that it harms most."""
    groups: dict[Span | None, list[tuple[Finding, Culprit | None]]] = {}
    for finding, _ in verdicts.values():
        if finding:
            culprit = culprit_of(finding.cone)
            groups.setdefault(culprit.span if culprit else None, []).append((finding, culprit))
    return [_notice(group, packed) for group in groups.values()]


def notes(verdicts: Mapping[str, Verdict]) -> list[Note]:
    names = ", ".join(name for name, verdict in verdicts.items() if verdict.is_undecided)
    message = f"rounding may have spoilt entries of {names}, but the job is too large to tell"
    return [Note("unconfirmed", message)] if names else []


def _notice(group: list[tuple[Finding, Culprit | None]], packed: Collection[str]) -> Notice:
    worst, culprit = min(group, key=lambda pair: pair[0].digits)
    subject = f"an entry of {worst.name}" if worst.name in packed else f"{worst.name}{list(worst.place) or ''}"
    count = f"{'at most' if worst.value is None else 'only'} {worst.digits}" if worst.digits else "no"
    message = f"{subject} has {count} correct digit{'s' * (worst.digits > 1)}"
    if worst.value is not None:
        value = worst.value if worst.cone.entries.is_complex else worst.value.real
        message += f" (it is about {value:.{worst.digits + 2}g})"
    if culprit:
        message += f", because {culprit.phrase}"
    others = ["other entries"] * bool(worst.spoils_others)
    others += [f"{own.name} ({own.digits} digit{'s' * (own.digits != 1)} left)" for own, _ in group if own is not worst]
    if others:
        message += f"; it also spoils {listed(others)}"
    cause = Cause(worst.cone.precision, tuple(finding.name for finding, _ in group))
    return Notice(Code.INACCURATE, message, culprit.span if culprit else None, _hint(worst), cause)


def _hint(finding: Finding) -> str:
    if finding.cone.precision != dtypes.FLOAT:
        return "--dtype float64 keeps more digits"
    if finding.cone.shadow.has_solvers:
        return "write the formula another way"
    if seconds(list(finding.cone.shadow.outputs.values()), _OPERATIONS) <= limits.PRECISE_OPERATIONS:
        return "--precise computes it"
    return "write the formula another way; on small inputs, --precise computes it"
