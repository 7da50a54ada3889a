"""Results in arbitrary precision, with limits where the formula breaks down."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp

from gradcli import dtypes
from gradcli.errors import Code, Notice
from gradcli.functions.arguments import as_array
from gradcli.graph.node import Node
from gradcli.lower.program import source_of
from gradcli.ops.constants import constant
from gradcli.ops.elementwise import cast
from gradcli.ops.shapes import reshape
from gradcli.precise.ieee import is_nan
from gradcli.precise.kernels import Doubt
from gradcli.precise.point_limits import PreciseGraph, Sides, agree
from gradcli.results import Digits, Result

_FLOAT_DIGITS = 17


class PreciseProblem(NamedTuple):
    nodes: Mapping[str, Node]  # the wanted results, and those of lower order, which are watched for jumps
    values: Collection[str]  # the names among them that are not derivatives
    definitions: Mapping[Node, Node]  # what each leaf stands for, from `exact_input`
    order: int  # of the highest derivative
    digits: int | None  # With None, the results are rounded to their dtypes.


def exact_input(array: np.ndarray, text: str | None) -> Node:
    """An input as the expression that was typed, so that `pi/4` and `1/3` are exact; else as its array."""
    if text is not None:
        return cast(as_array(source_of(text).lower_tree({})[0]), array.dtype)
    # A scalar constant would be read as its shortest decimal, so the constant gets one more axis.
    return reshape(constant(array.reshape(1, *array.shape)), array.shape)


def precise_results(
    problem: PreciseProblem,
    wanted: Collection[str],
    variables: Sequence[Node],
    floats: Sequence[Node],
    float_warnings: Callable[[], list[Notice]],
) -> tuple[dict[str, Result], list[Notice]]:
    """The wanted results and their warnings. Call it inside the nodes' workspace.

    Limits are taken along the `variables`, or along all the leaves in `floats` if that is not enough.
    `float_warnings` makes an ordinary run, whose warnings know the sub-expression that is to blame.
    """
    float_warnings = cache(float_warnings)
    found = _Findings(problem, variables or floats, float_warnings)
    if variables and set(floats) - set(variables) and found.is_open:
        found = _Findings(problem, floats, float_warnings)
    if found.graph.error and not all(map(mp.isfinite, found.numbers)):
        raise found.graph.error
    numbers, results, warnings = iter(found.numbers), {}, list[Notice]()
    for name, node in problem.nodes.items():
        own = [next(numbers) for _ in range(node.size * (1 + node.is_complex))]
        if name in wanted:
            results[name] = _result(name, node, own, problem.digits, warnings)
    return results, warnings + found.warnings


class _Findings:
    """The results' real numbers in a row, and the warnings about them."""

    def __init__(self, problem: PreciseProblem, movable: Sequence[Node], float_warnings: Callable[[], list[Notice]]):
        nodes, values, definitions, order, digits = problem
        self.digits, self.float_warnings = digits or _FLOAT_DIGITS, float_warnings
        self.graph = PreciseGraph(list(nodes.values()), definitions, movable, self.digits, order, bool(digits))
        self.numbers = self.graph.at_point()
        self.warnings: list[Notice] = []
        self.reported: set[str] = set()
        if self.graph.wrapped:
            self.warnings += filter(_is_integer_overflow, self.float_warnings())
        at_kink, indeterminate = self.graph.at_kink, self.graph.resting_on(Doubt.POWER, self.numbers)
        is_broken = at_kink or indeterminate or not all(map(mp.isfinite, self.numbers))
        poles = self.graph.resting_on(Doubt.POLE, self.numbers)
        if is_broken or poles:
            lines = self.graph.beside()
            for place, (name, where) in enumerate(_places(nodes)):
                here, sides = self.numbers[place], [line[place] for line in lines]
                is_defined = name in values and mp.isfinite(here) and place not in indeterminate
                # Beyond a pole, as in 1/log(x), the value is right unless the sides are seen to say otherwise.
                if place in poles and mp.isfinite(here) and all(None not in line for line in sides):
                    self.numbers[place] = self._decided(here, sides, name, where, False)
                elif is_broken:
                    self.numbers[place] = self._decided(here, sides, name, where, is_defined)
        # Whether moving more of the inputs might decide what these moves did not.
        self.is_open = any(map(is_nan, self.numbers)) or bool(indeterminate and Doubt.POWER in self.graph.kernels.met)

    def _decided(self, here: Any, lines: Sequence[Sides], name: str, where: str, is_defined: bool) -> Any:
        """One number: its limit if that is the same from every side, and otherwise its value `here`.

        A value that `is_defined` by the program stands, whatever its limit.
        """
        seen = [side for line in lines for side in line if side is None or not is_nan(side)]
        if not seen or (mp.isinf(here) and None not in seen and all(map(mp.isinf, seen))):
            return here
        if None in seen:
            self._warn(name, f"{where} has no limit that could be found at this point")
            return here
        if not all(agree(side, seen[0], self.digits) for side in seen):
            below, above = next((line for line in lines if _differ(*line, self.digits)), (seen[0], seen[-1]))
            self._warn(name, f"{where} is {_short(below)} on one side of this point and {_short(above)} on the other")
            return here
        if is_defined:
            if not agree(here, seen[0], self.digits):
                self._warn(name, f"{where} is {_short(here)} at this point, but {_short(seen[0])} on both sides of it")
            return here
        return seen[0]

    def _warn(self, name: str, message: str) -> None:
        if name not in self.reported:
            self.reported.add(name)
            spans = [notice.span for notice in self.float_warnings() if notice.code == Code.KINK and notice.span]
            hint = f"the kinks met are {', '.join(span.text for span in spans)}" if len(spans) > 1 else None
            self.warnings.append(Notice(Code.KINK, message, spans[0] if len(spans) == 1 else None, hint))


def _is_integer_overflow(notice: Notice) -> bool:
    return notice.code == Code.OVERFLOW and notice.cause is not None and dtypes.is_integer(notice.cause.dtype)


def _differ(a: Any, b: Any, digits: int) -> bool:
    return not (is_nan(a) or is_nan(b) or agree(a, b, digits))


def _short(x: Any) -> str:
    return mp.nstr(x, 12).replace("+inf", "inf")


def _places(nodes: Mapping[str, Node]) -> Iterator[tuple[str, str]]:
    for name, node in nodes.items():
        for element in np.ndindex(node.shape):
            where = f"{name}{list(element) if element else ''}"
            parts = [f"the {part} part of {where}" for part in ("real", "imaginary")] if node.is_complex else [where]
            yield from ((name, part) for part in parts)


def _result(name: str, node: Node, numbers: list[Any], digits: int | None, warnings: list[Notice]) -> Result:
    if not node.is_inexact:
        return np.array([int(x) for x in numbers], node.dtype).reshape(node.shape)
    parts = np.array(numbers, object).reshape(*node.shape, 1 + node.is_complex)
    with np.errstate(over="ignore"):
        rounded = parts.astype(float).view(complex if node.is_complex else float)[..., 0].astype(node.dtype)
    broken = np.array([not mp.isfinite(x) for x in numbers], bool).reshape(parts.shape).any(-1)
    too_large = ~np.isfinite(rounded) & ~broken & (digits is None)
    for code, at in ((Code.NONFINITE, broken), (Code.OVERFLOW, too_large)):
        if at.any():
            element = tuple(map(int, np.argwhere(at)[0])) if at.ndim else ()
            where = f"{name}{list(element) if element else ''}"
            verdict = (
                "in any precision" if code == Code.NONFINITE else f"which overflows {node.dtype}; --digits prints it"
            )
            warnings.append(Notice(code, f"{where} is {_short(parts[element][0])}, {verdict}"))
    if digits is None:
        return rounded
    texts = np.array([_decimal(x, digits) for x in numbers], object).reshape(parts.shape)
    return Digits(rounded, texts[..., 0], texts[..., 1] if node.is_complex else None)


def _decimal(x: Any, digits: int) -> str:
    text = mp.nstr(x, digits, strip_zeros=False) if x and mp.isfinite(x) else _short(x)
    return text.removesuffix(".").replace(".e", "e")
