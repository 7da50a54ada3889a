"""Choosing the parts of a long formula that get names, and the names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from gradcli.formula.expression import Expr

_SHORT = 16  # a formula of no more nodes is written out
_WORTH_A_NAME = 4
_LONGEST, _DEEPEST = 150, 24
_COSTLY = ("iterate", "svd", "eigh", "qr", "cholesky", "expm")
_NOT_VALUES = ("slice", "keyword", "tuple", "list")


def in_order(roots: Sequence[Expr], enter_steps: bool = True) -> list[Expr]:
    """Every expression under the roots, each after its parts."""
    done: dict[Expr, None] = {}
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        part, ready = pending.pop()
        if ready:
            done[part] = None
        elif part not in done:
            pending.append((part, True))
            if enter_steps or part.kind != "step":
                pending += [(arg, False) for arg in reversed(part.args)]
    return list(done)


def unused(wanted: str, taken: set[str]) -> str:
    """A name that is not taken, and now is."""
    while wanted in taken:
        wanted += "_"
    taken.add(wanted)
    return wanted


class Vocabulary(NamedTuple):
    """The program's own names."""

    inputs: Mapping[str, np.ndarray]
    indices: Collection[str]  # These inputs serve only as indices or sizes.
    definitions: Mapping[Expr, str]
    kept: Collection[str]  # These definitions are named wherever they occur, and the others where that helps.


class Naming:
    """`names` has the named parts, each after those that it reads. `taken` holds every name in use."""

    def __init__(self, roots: Sequence[Expr], vocabulary: Vocabulary, reserved: Iterable[str] = ()) -> None:
        parts = in_order(roots)
        self.inputs = list(dict.fromkeys(part.value for part in parts if part.kind == "name"))
        self.taken = {*reserved, *vocabulary.inputs}
        chosen = _chosen(parts, roots, vocabulary)
        own = {
            part: unused(vocabulary.definitions[part], self.taken) for part in chosen if part in vocabulary.definitions
        }
        self.parameters = {role: unused(role, self.taken) for role in ("carry", "row")}
        self.names: dict[Expr, str] = {}
        temporaries = (name for number in count(1) if (name := f"t{number}") not in self.taken)
        steps = (name for number in count(1) if (name := f"step{number}") not in self.taken)
        for part in chosen:
            self.names[part] = own.get(part) or unused(next(steps if part.kind == "step" else temporaries), self.taken)

    def outside_loops(self) -> list[Expr]:
        return [part for part in self.names if not part.in_loop]

    def inside(self, step: Expr) -> list[Expr]:
        return [part for part in in_order(step.args, enter_steps=False) if part.in_loop and part in self.names]


def _chosen(parts: list[Expr], roots: Sequence[Expr], vocabulary: Vocabulary) -> list[Expr]:
    uses = Counter([*roots, *(arg for part in parts for arg in part.args)])
    hoisted = {arg for part in parts if part.in_loop for arg in part.args if not arg.in_loop}
    written_out: dict[Expr, int] = {}
    for part in parts:
        written_out[part] = min(_own_length(part) + sum(written_out[arg] for arg in part.args), 10 * _SHORT)
    is_long = sum(written_out[root] for root in roots) > _SHORT * len(roots)
    length: dict[Expr, int] = {}
    depth: dict[Expr, int] = {}
    chosen = []
    for part in parts:
        length[part] = _own_length(part) + sum(length[arg] for arg in part.args)
        depth[part] = 1 + max((depth[arg] for arg in part.args), default=0)
        repeated = (is_long and uses[part] > 1) or part in hoisted
        unwieldy = (length[part] > _LONGEST or depth[part] > _DEEPEST) and part not in roots
        costly = part.kind == "call" and (part.value == "scan" or (part.value in _COSTLY and uses[part] > 1))
        own = vocabulary.definitions.get(part)
        worthy = (
            repeated and length[part] >= (2 if own and part.kind != "index" else _WORTH_A_NAME)
        ) or own in vocabulary.kept
        worthy = worthy or unwieldy or costly or part.kind == "step"
        if worthy and part.kind not in _NOT_VALUES:
            chosen.append(part)
            length[part] = depth[part] = 1
    return chosen


def _own_length(part: Expr) -> int:
    """Signs, transposes, sizes and new axes hardly lengthen what they are written on."""
    if part.kind == "index" and part.args[0].value == "shape":
        return -1
    if part.kind == "sum":
        return int(len(part.args) > 1)
    return 0 if part.kind in ("attribute", "slice", "constant", "whole", "keyword") else 1
