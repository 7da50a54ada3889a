"""--precise and --digits: results in arbitrary precision, with limits where the formula breaks down."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from mpmath import mp

from gradcli import limits
from gradcli.commands.derivatives import numbered, result_graph, result_names
from gradcli.commands.job import Job
from gradcli.commands.numeric import executable_for
from gradcli.derive.transforms import Differentiable
from gradcli.errors import Code, Error, Notice, UsageError
from gradcli.functions.arguments import as_array
from gradcli.graph.node import Node
from gradcli.lower.program import source_of
from gradcli.ops.constants import constant
from gradcli.ops.elementwise import cast
from gradcli.ops.shapes import reshape
from gradcli.precise.ieee import is_nan
from gradcli.precise.point_limits import PreciseGraph, Sides, agree, require_small
from gradcli.results import Digits, Outcome, Result

_FLOAT_DIGITS = 17


def compute(job: Job, wanted: Sequence[str], outcome: Outcome) -> None:
    request = job.request
    if request.sparse:
        raise UsageError("arbitrary precision is for small, dense results: it cannot go with --sparse")
    if request.backend != "auto":
        outcome.notes.append(f"arbitrary precision runs on mpmath, so --backend {request.backend} is not used")
    if (request.digits or 0) > limits.DIGITS:
        raise UsageError(f"--digits {request.digits} is past the limit of {limits.DIGITS:,}")
    with job.space:
        require_small(job.outputs)
        floats = [name for name, x in job.cases.items() if x.is_inexact and name not in job.indices]
        nodes = _watched_results(job, wanted, job.wrt or floats)
        found = _Findings(job, nodes, job.wrt or floats)
        if job.wrt and set(floats) - set(job.wrt) and any(map(is_nan, found.numbers)):
            found = _Findings(job, nodes, floats)  # the formula may break down in an input that is no variable
    if found.graph.error and not all(map(mp.isfinite, found.numbers)):
        raise found.graph.error
    outcome.backend = "mpmath"
    numbers = iter(found.numbers)
    for name, node in nodes.items():
        own = [next(numbers) for _ in range(node.size * (1 + node.is_complex))]
        if name in wanted:
            outcome.results[name] = _result(job, name, node, own, outcome.warnings)
    outcome.warnings += found.warnings


def _watched_results(job: Job, wanted: Sequence[str], moving: Sequence[str]) -> dict[str, Node]:
    """The wanted results and those of lower order: a derivative exists only where they have no jump."""
    names = result_names(job)
    nodes = result_graph(job, names[: max(map(names.index, wanted), default=0) + 1])
    function = Differentiable(job.outputs, [job.cases[name] for name in moving])
    lower = dict(zip(numbered("value", len(job.outputs)), function.outputs))
    if job.request.command in ("hessian", "hvp") or (job.request.command == "jacobian" and job.request.order > 1):
        lower |= {f"the gradient by {name}": node for name, node in zip(moving, function.vjp())}
    lower = job.mapped(lower)
    return lower | {name: node for name, node in nodes.items() if name not in lower}


def _definition(job: Job, name: str) -> Node:
    """An input as the expression that was typed, so that `pi/4` and `1/3` are exact; else as its array."""
    given, leaf = {**job.inputs, **job.seeds}[name], job.leaves[name]
    if given.text is not None and not job.request.dtype:
        return cast(as_array(source_of(given.text).lower_tree({})[0]), leaf.dtype)
    array = constant(given.array.reshape(1, *given.array.shape))  # an array, so that no decimal text is read into it
    return reshape(array, given.array.shape)


class _Findings:
    """The results' real numbers in a row, and the warnings about them."""

    def __init__(self, job: Job, nodes: Mapping[str, Node], moving: Sequence[str]) -> None:
        self.job, self.digits = job, job.request.digits or _FLOAT_DIGITS
        definitions = {leaf: _definition(job, name) for name, leaf in job.leaves.items()}
        order = 2 if job.request.command in ("hessian", "hvp") else job.request.order
        movable = [job.leaves[name] for name in moving]
        exact = bool(job.request.digits)
        self.graph = PreciseGraph(list(nodes.values()), definitions, movable, self.digits, order, exact)
        self.numbers = self.graph.at_point()
        self.warnings: list[Notice] = []
        self.reported: set[str] = set()
        if self.graph.wrapped:
            self.warnings += [notice for notice in self._float_warnings if re.search("overflows u?int", notice.message)]
        if self.graph.at_kink or not all(map(mp.isfinite, self.numbers)):
            lines = self.graph.beside()
            for place, (name, where) in enumerate(_places(nodes)):
                self.numbers[place] = self._decided(self.numbers[place], [line[place] for line in lines], name, where)

    def _decided(self, here: Any, lines: Sequence[Sides], name: str, where: str) -> Any:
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
        if name.startswith("value") and mp.isfinite(here):
            if not agree(here, seen[0], self.digits):
                self._warn(name, f"{where} is {_short(here)} at this point, but {_short(seen[0])} on both sides of it")
            return here
        return seen[0]

    def _warn(self, name: str, message: str) -> None:
        if name not in self.reported:
            self.reported.add(name)
            spans = [notice.span for notice in self._float_warnings if notice.code == Code.KINK and notice.span]
            hint = f"the kinks met are {', '.join(span.text for span in spans)}" if len(spans) > 1 else None
            self.warnings.append(Notice(Code.KINK, message, spans[0] if len(spans) == 1 else None, hint))

    @cached_property
    def _float_warnings(self) -> list[Notice]:
        """What an ordinary run says. It knows the sub-expression."""
        with suppress(Error):
            return executable_for(self.job, result_names(self.job))(self.job.arrays)[1]
        return []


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


def _result(job: Job, name: str, node: Node, numbers: list[Any], warnings: list[Notice]) -> Result:
    if not node.is_inexact:
        return np.array([int(x) for x in numbers], node.dtype).reshape(node.shape)
    parts = np.array(numbers, object).reshape(*node.shape, 1 + node.is_complex)
    with np.errstate(over="ignore"):
        rounded = parts.astype(float).view(complex if node.is_complex else float)[..., 0].astype(node.dtype)
    digits = job.request.digits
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
