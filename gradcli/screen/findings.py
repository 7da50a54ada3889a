"""What the screen found, in words."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import floor, isfinite, log10
from typing import NamedTuple

from gradcli import dtypes, limits
from gradcli.errors import Cause, Code, Note, Notice, Span
from gradcli.screen.blame import Culprit, culprit_of
from gradcli.screen.cone import Cone
from gradcli.screen.cost import Rates, seconds

_OPERATIONS = Rates(call=0, element=1, product=1)


class Finding(NamedTuple):
    """An inaccurate entry of a result. `value` is its true value, or None if that is out of reach."""

    name: str
    place: tuple[int, ...]
    cone: Cone
    value: complex | None
    error: float

    @property
    def digits(self) -> int:
        """How many of its leading digits are right."""
        ratio = abs(self.value or 0) / self.error if self.error else 0
        return max(0, floor(log10(ratio))) if ratio and isfinite(ratio) else 0


def notices(findings: Sequence[Finding], packed: Collection[str]) -> list[Notice]:
    """One warning for each sub-expression that is to blame, about the result that it harms most."""
    groups: dict[Span | None, list[tuple[Finding, Culprit | None]]] = {}
    for finding in findings:
        culprit = culprit_of(finding.cone)
        groups.setdefault(culprit and culprit.span, []).append((finding, culprit))
    return [_notice(group, packed) for group in groups.values()]


def _notice(group: list[tuple[Finding, Culprit | None]], packed: Collection[str]) -> Notice:
    worst, culprit = min(group, key=lambda pair: pair[0].digits)
    subject = f"{worst.name}{list(worst.place) if worst.place else ''}"
    subject = f"an entry of {worst.name}" if worst.name in packed else subject
    message = f"{subject} has {_digits_left(worst.digits)}"
    if worst.value is not None:
        value = worst.value if worst.cone.entries.is_complex else worst.value.real
        message += f" (it is about {value:.{worst.digits + 2}g})"
    if culprit:
        message += f", because {culprit.phrase}"
    if others := [finding for finding, _ in group if finding is not worst]:
        listed = [f"{finding.name} has {finding.digits or 'none'}" for finding in others[:3]]
        message += f"; {', '.join(listed)}" + f", and {len(others) - 3} more are inaccurate" * (len(others) > 3)
    cause = Cause(worst.cone.precision, tuple(finding.name for finding, _ in group))
    return Notice(Code.INACCURATE, message, culprit and culprit.span, _hint(worst), cause)


def _digits_left(digits: int) -> str:
    return f"only {digits} correct digit{'s' * (digits > 1)}" if digits else "no correct digit"


def _hint(finding: Finding) -> str:
    if finding.cone.precision != dtypes.FLOAT:
        return "--dtype float64 keeps more digits"
    if seconds(list(finding.cone.shadow.outputs.values()), _OPERATIONS) <= limits.PRECISE_OPERATIONS:
        return "--precise computes it"
    return "write the formula another way; on small inputs, --precise computes it"


def unconfirmed(names: Sequence[str]) -> Note:
    message = f"rounding may have spoilt entries of {', '.join(names)}, but the job is too large to confirm that"
    return Note("unconfirmed", message)
