"""What each pass over a row computes, and which costly values it keeps for later ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gradcli.backends.fusion.costs import cost_of
from gradcli.backends.fusion.ir import Code, Store, placement

MOST_KEPT_ROWS = 8
_WORTH_KEEPING = 8  # A value is kept if computing it again would cost more than this.


class Pass(NamedTuple):
    values: Sequence[int]  # those inside the row's loops
    reductions: list[int]
    stores: list[Store]
    recalled: dict[int, int]  # values read from rows of scratch memory
    kept: dict[int, int]  # and those written there


def plan_passes(code: Code) -> list[Pass]:
    depths, stages = placement(code)
    inner = [store for store in code.stores if store.depth == code.loops]
    if code.rows == code.loops:
        return [Pass([], [], inner, {}, {})]
    reductions, positions = code.places("reduce"), code.places("position")
    outer = {place for place, depth in enumerate(depths) if depth <= code.rows}

    def cost_again(place: int) -> int:
        return sum(cost_of(code.values[part].op) for part in code.needed([place], outer, rows) if part not in rows)

    def stage_of(store: Store) -> int:
        return max(stages[store.value], stages[store.address])

    count = max([*map(stages.__getitem__, reductions), *(stage_of(store) + 1 for store in inner)], default=0)
    passes: list[Pass] = []
    rows: dict[int, int] = {}
    computed_by: dict[int, Pass] = {}
    for stage in range(count):
        own = [place for place in reductions if stages[place] == stage + 1]
        stores = [store for store in inner if stage_of(store) == stage]
        roots = [code.values[place].args[0] for place in own] + [at for s in stores for at in (s.address, s.value)]
        roots += [place for place in positions if stages[place] == stage]
        for place in sorted(code.needed(roots, outer, computed_by) & computed_by.keys()):
            can_keep = code.loops == code.rows + 1 and code.values[place].dtype[0] == "f" and len(rows) < MOST_KEPT_ROWS
            if can_keep and place not in rows and cost_again(place) > _WORTH_KEEPING:
                rows[place] = computed_by[place].kept[place] = len(rows)
        needed = code.needed(roots, outer, rows)
        recalled = {place: row for place, row in rows.items() if place in needed}
        passes.append(Pass(sorted(needed), own, stores, recalled, {}))
        computed_by = dict.fromkeys(needed, passes[-1]) | computed_by
    return passes
