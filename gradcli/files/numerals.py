"""Numbers as people write them in the cells of a table."""

from __future__ import annotations

import re
from typing import TypeAlias

Number: TypeAlias = float | complex | bool
MARKS = (".", ",")

_REAL = r"(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf(?:inity)?|nan)"
_PLAIN = re.compile(rf"[-+]?{_REAL}", re.IGNORECASE | re.ASCII)
_COMPLEX = re.compile(rf"(?:[-+]?{_REAL}(?=[-+]))?[-+]?{_REAL}j", re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([, '’\xa0\u202f\u2009])[0-9]{3}(?:\1[0-9]{3})*(?:\.[0-9]*)?")
_FORTRAN_EXPONENT = re.compile(r"(?<=[0-9.])[dD](?=[-+][0-9]+$)")
_EITHER_WAY = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SWAP_MARKS = str.maketrans(".,", ",.")
_TRUTH = {"true": True, "false": False}
# Not a number, but plainly standing where one should: 12%, $3, 1.2.3, 5 kg, NA, #DIV/0!
_FAILED_NUMBER = re.compile(r"\W{0,3}\d[\W\d]*(?:[^\W\d]+[\W\d]*)?|\W+|<?n/?a>?|null|none|#.*", re.IGNORECASE)
# Fixed-width fields with no space between them, or too narrow for their number: 0.1D+01-0.2D-02, 1.0*****
_RUN_TOGETHER = re.compile(
    r"(?![0-9]+\.[0-9]+\.[0-9]+$)(?=.*[0-9])(?=.*(\..*\.|\*\*|[0-9][-+][0-9]*\.|[NI]))([-+*.0-9EDed]|NaN|Infinity)+"
)
_LONGEST_CELL = 20_000


def plain_number(text: str) -> float | None:
    """A real number as programs write it."""
    return float(text) if len(text) < _LONGEST_CELL and _PLAIN.fullmatch(text) else None


def number_in(cell: str, decimal: str) -> Number | None:
    """What a cell says if `decimal` is its decimal mark; None if it is then no number."""
    if len(cell) > _LONGEST_CELL:
        return None
    text = cell.translate(_SWAP_MARKS) if decimal == "," else cell
    if _PLAIN.fullmatch(text):
        return float(text)
    text = _FORTRAN_EXPONENT.sub("e", text.replace("−", "-"))
    if grouped := _GROUPED.fullmatch(text):
        return float(text.replace(grouped[1], ""))
    if _PLAIN.fullmatch(text):
        return float(text)
    if _COMPLEX.fullmatch(text[1:-1] if text.startswith("(") and text.endswith(")") else text):
        return complex(text)
    return _TRUTH.get(text.lower())


def is_number(cell: str) -> bool:
    """Under either decimal mark. The `7,` of a sentence is none."""
    if cell.endswith(","):
        return False
    return number_in(cell, ".") is not None or ("," in cell or "." in cell) and number_in(cell, ",") is not None


def stands_for_a_number(cell: str) -> bool:
    """Whether a cell is a number, or something written in place of one, and so no title or heading."""
    return is_number(cell) or len(cell) < 40 and bool(_FAILED_NUMBER.fullmatch(cell)) or is_run_together(cell)


def is_run_together(cell: str) -> bool:
    return len(cell) < 400 and bool(_RUN_TOGETHER.fullmatch(cell)) and not is_number(cell)


def reads_either_way(cell: str) -> bool:
    """Such as 1,234: a little over one, or over a thousand."""
    return bool(_EITHER_WAY.fullmatch(cell))


def decimal_mark_of(cell: str) -> str | None:
    """The decimal mark that a cell proves to be in use."""
    if "." not in cell and "," not in cell:
        return None
    possible = [mark for mark in MARKS if number_in(cell, mark) is not None]
    return possible[0] if len(possible) == 1 else None
