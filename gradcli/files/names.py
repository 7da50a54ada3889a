"""Which key or heading a name stands for."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

_UNIT_AT_THE_END = re.compile(r"\s*(\(.*\)|\[[^\[]*\])$")


def aliases(key: str) -> set[str]:
    """The names for a key that is none: `layer.weight` gives layer_weight, and `BMI (kg/m2)` gives BMI."""
    if key.isidentifier() or len(key) > 200 or not (bare := _UNIT_AT_THE_END.sub("", key)):
        return set()
    return {re.sub(r"\W+", "_", form).strip("_") for form in (key, bare)}


class Match(NamedTuple):
    places: list[int]  # Several make it ambiguous.
    exact: bool  # A name that is only an alias gives way to an input or a constant.


class Keys:
    """Keys by position. With `any_case`, a name may differ in letter case, as it may from a heading."""

    def __init__(self, keys: Sequence[str], any_case: bool = False) -> None:
        self.keys, self.any_case = keys, any_case

    @cached_property
    def _places(self) -> dict[tuple[bool, bool, str], list[int]]:
        """By (whether the name is an alias, whether it is case-folded, the name)."""
        places = defaultdict(list)
        for at, key in enumerate(self.keys):
            for is_alias, names in enumerate(({key}, aliases(key))):
                for name in names:
                    places[bool(is_alias), False, name].append(at)
                    places[bool(is_alias), True, name.casefold()].append(at)
        return places

    def match(self, name: str, taken: Collection[str] = ()) -> Match | None:
        """The closest keys. A key that is one of the `taken` names matches no other."""
        for is_alias in (False, True):
            places = self._places.get((is_alias, False, name))
            if not places and self.any_case:
                alike = self._places.get((is_alias, True, name.casefold()), [])
                places = [at for at in alike if not any(x in taken for x in (self.keys[at], *aliases(self.keys[at])))]
            if places:
                return Match(places, not is_alias)
        return None
