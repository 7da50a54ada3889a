"""The numbers that stand for text, in a table's cells and in a program's comparisons alike."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

_DATE = re.compile(r"[0-9]{4}-(?:[0-9]{2}(?:-[0-9]{2})?|W[0-9]{2}-[0-9])(?:[T ][0-9].{1,40})?|[0-9]{8}T.{2,40}")
_TIME_OF_DAY = re.compile(r"[0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Labels(NamedTuple):
    """What is known of a column of text, whose array holds only codes."""

    values: frozenset[str]
    refusal: str  # It names a cell that is not a number.


class Moment(NamedTuple):
    days: float  # since 1970-01-01
    form: str  # "date", "date with a time zone" or "time of day"


def code_of(label: str) -> int:
    """A 63-bit hash. It needs no table, so a program's text and every column agree on it."""
    from hashlib import blake2b

    return int.from_bytes(blake2b(label.encode(errors="replace"), digest_size=8).digest()) >> 1


def moment_of(text: str) -> Moment | None:
    """What an ISO 8601 date or time says; None for any other text."""
    if is_time := bool(_TIME_OF_DAY.fullmatch(text)):
        text = f"1970-01-01T{text}"
    elif not _DATE.fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(f"{text}-01" if len(text) == len("yyyy-mm") else text)
    except ValueError:
        return None
    form = "time of day" if is_time else "date with a time zone" if moment.tzinfo else "date"
    return Moment((moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / timedelta(days=1), form)
