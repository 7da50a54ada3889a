"""Telling a table's row of units from a row of names."""

from __future__ import annotations

import re
from collections.abc import Sequence

_SYMBOLS = "m g s A K mol cd Hz N Pa J W C V F Ω Ω S Wb T H lm lx Bq Gy Sv L l M eV Da bar rad sr B Wh Ah cal Torr"
_WORDS = """sec second min minute h hr hour d day wk week yr year volt amp ampere ohm watt joule kelvin celsius metre
    meter gram litre liter newton pascal hertz deg degC degF degree radian count pixel px rpm ppm ppb dB dBm psi atm
    mmHg in ft lb mph percent au pc EUR USD GBP unitless"""
_FACTOR = (
    rf"(?:[fpnuµμmcdhkMGT]?(?:{'|'.join(_SYMBOLS.split())})|(?i:{'|'.join(_WORDS.split())})s?|°[CF]?|[%‰Å€$£]|a\.u\.)"
    r"(?:(?:\^|\*\*)?-?[0-9]|⁻?[¹²³])?"
)
_UNIT = re.compile(rf"|-|\[.*\]|\(.*\)|(?:1?/)?{_FACTOR}(?:(?: ?[/*·] ?|[. ]){_FACTOR}){{0,5}}")


def are_units(cells: Sequence[str]) -> bool:
    """Whether each cell is empty, in brackets, or the symbol of a unit."""
    return all(map(_UNIT.fullmatch, cells))
