"""Example inputs, for a program given none: small shapes that fit, and values inside its functions' domains."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice, product

import numpy as np

from gradcli.backends.interface import MET_NONFINITE, NONFINITE_RESULT
from gradcli.backends.numpy_backend import NumpyRunner
from gradcli.commands.inputs import Input, leaves_for
from gradcli.commands.request import Request
from gradcli.errors import Error, UsageError
from gradcli.functions.registry import FUNCTIONS, Function
from gradcli.graph.node import Node, Shape, Workspace
from gradcli.graph.walk import ordered
from gradcli.lower.program import Source
from gradcli.lower.roles import index_only
from gradcli.ops.markers import KINK
from gradcli.syntax import tree

_MOST_LOWERINGS = 400
_MOST_EXPRESSIONS = 400_000  # over all attempts, so that a long program gets fewer
_RANGES = ((-1.0, 1.0), (0.1, 0.9), (1.1, 2.0), (2.1, 4.0), (-2.0, -1.1), (5.0, 12.0), (0.01, 0.1))


def _ranks(names: Sequence[str], likeliest: int) -> Iterator[list[int]]:
    """Ranks for the names: the likeliest patterns, then those with more and more names changed."""
    capitals = [name[0].isupper() for name in names]
    starts = (
        [[2 if capital else 1 for capital in capitals]] if any(capitals) and (likeliest or not all(capitals)) else []
    )
    starts += [[rank] * len(names) for rank in dict.fromkeys((likeliest, 1, 2))]
    for changes in range(len(names) + 1):
        for start in starts:
            for places in combinations(range(len(names)), changes):
                for ranks in product(*[[rank for rank in (0, 1, 2, 3) if rank != start[place]] for place in places]):
                    changed = dict(zip(places, ranks))
                    yield [changed.get(place, rank) for place, rank in enumerate(start)]


def _likeliest_rank(program: tree.Program) -> int:
    """2 for a program with matrix products, 1 for one that works along an axis, else 0."""
    rank = 0
    own = {statement.name for statement in program.statements if isinstance(statement, tree.Definition)}
    pending = [program.output, *(statement[-1] for statement in program.statements)]
    while pending:
        node = pending.pop()
        pending += tree.children(node)
        head = node.function if isinstance(node, tree.Call) else None
        name = head.name if isinstance(head, tree.Name | tree.Attribute) and head.name not in own else None
        if isinstance(node, tree.Chain) and any(link.operator == "@" for link in node.links):
            return 2
        if isinstance(node, tree.Subscript) or (name and name in FUNCTIONS and _works_on_arrays(FUNCTIONS[name])):
            rank = 1
    return rank


def _works_on_arrays(function: Function) -> bool:
    return function.family in ("reduce", "shape", "linear algebra") or "axis" in function.signature


class _Search:
    def __init__(self, source: Source, request: Request, needs_scalar: bool) -> None:
        self.source, self.request, self.needs_scalar = source, request, needs_scalar
        self.names = list(dict.fromkeys([*source.required, *(request.wrt or ())]))
        self.attempts = max(4, min(_MOST_LOWERINGS, _MOST_EXPRESSIONS // source.names.expanded_size))

    def shapes(self) -> Iterator[dict[str, Shape]]:
        mapped, likeliest = dict(self.request.vmap), _likeliest_rank(self.source.tree)
        for sizes in (range(3, 4), range(2, 9)):
            for ranks in islice(_ranks(self.names, likeliest), self.attempts // len(sizes) // 2 + 1):
                if all(rank or name not in mapped for name, rank in zip(self.names, ranks)):
                    yield from ({name: (size,) * rank for name, rank in zip(self.names, ranks)} for size in sizes)

    def layout(self) -> tuple[dict[str, Shape], set[str]]:
        """Shapes that fit, and the names that are indices or sizes."""
        first_error = None
        for shapes in self.shapes():
            with Workspace(self.request.seed):
                leaves = leaves_for(
                    {name: Input(np.full(self.one_case(name, shape), 2.0)) for name, shape in shapes.items()}
                )
                try:
                    outputs = self.source.lower(leaves)
                except UsageError as error:
                    first_error = first_error or error
                    continue
                if self.suits_command(outputs):
                    return shapes, {node.params["name"] for node in index_only(outputs)}
        raise first_error or UsageError("no small example shapes suit this command", hint="give inputs, as x=1,2,3")

    def suits_command(self, outputs: list[Node]) -> bool:
        if self.request.batched and not all(y.ndim for y in outputs):
            return False
        cases = outputs[0].shape[0] if self.request.batched else 1
        return not self.needs_scalar or (len(outputs) == 1 and outputs[0].size == cases)

    def one_case(self, name: str, shape: Shape) -> Shape:
        return shape[1:] if name in dict(self.request.vmap) else shape

    def draws(self, shapes: dict[str, Shape], indices: set[str]) -> Iterator[dict[str, Input]]:
        random = np.random.default_rng(self.request.seed)
        for attempt in range(min(self.attempts, 120)):
            inputs = {}
            for name, shape in shapes.items():
                low, high = _RANGES[attempt // 2 if attempt < 2 * len(_RANGES) else random.integers(len(_RANGES))]
                array = np.round(random.uniform(low, high, shape), 2)
                if name in indices:
                    array = random.integers(0, 3, shape).astype(float) if shape else np.array(2.0)
                elif attempt % 2 and len(shape) > 1:  # symmetric and positive definite
                    array = np.round((array + array.swapaxes(-1, -2)) / 2 + 3 * abs(high) * np.eye(shape[-1]), 2)
                inputs[name] = Input(np.asarray(array), not shape)
            yield inputs

    def trouble(self, inputs: dict[str, Input]) -> int:
        """0 if all is well, 1 at a kink or a hidden NaN or infinity, 2 if a result is not finite, 3 for an error."""
        mapped = dict(self.request.vmap)
        single = {n: Input(x.array.take(0, mapped[n])) if n in mapped else x for n, x in inputs.items()}
        with Workspace(self.request.seed), suppress(Error):
            leaves = leaves_for(single)
            outputs = self.source.lower(leaves)
            ties = [node.args[1] for node in ordered(outputs) if node.op is KINK]
            results, report = NumpyRunner(list(leaves.values()), outputs + ties)([x.array for x in single.values()])
            at_kink = any(result.any() for result in results[len(outputs) :])
            return 2 if report & NONFINITE_RESULT else int(at_kink or bool(report & MET_NONFINITE))
        return 3


def example_inputs(source: Source, request: Request, needs_scalar: bool) -> dict[str, Input]:
    search = _Search(source, request, needs_scalar)
    tried = []
    for inputs in search.draws(*search.layout()):
        tried.append((search.trouble(inputs), inputs))
        least, best = min(tried, key=lambda pair: pair[0])
        if least == 0 or (least == 1 and len(tried) > 5):
            break
    return best
