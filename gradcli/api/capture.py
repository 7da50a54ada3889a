"""Joining entries of the tape into one operation, and running a Python function to get them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from gradcli.api.eager import Tensor, as_tensor, call_on, known_data, make
from gradcli.api.operation import ONCE, Operation, Spec, remember
from gradcli.api.signatures import Traced, static
from gradcli.api.tape import Entry, Trace, current_mode, in_mode
from gradcli.api.trees import flatten
from gradcli.backends.interface import Settings
from gradcli.dtypes import is_inexact
from gradcli.errors import UsageError
from gradcli.graph.node import Workspace
from gradcli.ops.markers import STOP_GRADIENT

by_serial = attrgetter("serial")
_LONGEST_KEPT = 5_000  # An operation joined from more entries than this is not cached.
_joined: dict[Any, list[Operation]] = {}


def _itself(x: Any) -> Any:
    return x


def identity(x: Tensor) -> Tensor:
    """A tensor of its own with the value of `x`, through which a gradient passes."""
    return call_on("identity", _itself, x)


def as_recorded(x: Tensor, array: Any) -> Tensor:
    """`x` with the value that it had, if an optimiser has changed it since."""
    if known_data(x) is array:
        return x
    earlier = identity(x)
    earlier._data = array
    if earlier._entry:
        earlier._entry.arrays = [array, array]
    return earlier


def history(outputs: Iterable[Tensor]) -> list[Entry]:
    """Every entry that the outputs were computed by and that is not freed, in program order."""
    found: set[Entry] = set()
    pending = list(outputs)
    while pending:
        entry = pending.pop()._entry
        if entry and not entry.freed and entry not in found:
            found.add(entry)
            pending += entry.inputs
    return sorted(found, key=by_serial)


def join(
    entries: Sequence[Entry],
    params: Sequence[Tensor],
    outputs: Sequence[Tensor],
    reads: Sequence[tuple[Tensor, Any]] = (),
    settings: Settings = ONCE,
) -> tuple[Operation, list[Tensor]]:
    """The entries as an operation on `params` and then on the other tensors that they use, which are returned."""
    slots: dict[Any, int] = {x._serial: place for place, x in enumerate(params)}
    fixed, count = set(slots), len(params)
    others: list[Tensor] = []

    def slot(x: Tensor, array: Any) -> int:
        """Parameters and results count up from 0, and the other tensors down from -1."""
        if x._serial in slots:
            return slots[x._serial]
        key = (x._serial, id(array))
        if key not in slots:
            others.append(as_recorded(x, array))
            slots[key] = -len(others)
        return slots[key]

    steps = []
    for entry in entries:
        steps.append((entry.op, entry.needs is None, *map(slot, entry.inputs, entry.arrays)))
        for serial in range(entry.serial, entry.serial + len(entry.op.specs)):
            if serial not in fixed:
                slots[serial] = count
            count += 1
    results = [slot(y, known_data(y)) for y in outputs]
    guards = [(slot(x, value), value) for x, value in reads]
    specs = tuple([x._spec for x in params]), tuple([x._spec for x in others])
    if len(steps) > _LONGEST_KEPT or any(value.size > 64 for _, value in guards):
        return _operation(*specs, steps, results, guards, settings), others
    key = (*specs, tuple(steps), tuple(results), settings, *[(place, value.tobytes()) for place, value in guards])
    if found := _joined.get(key):
        return found[0], others
    op = _operation(*specs, steps, results, guards, settings)
    remember(_joined, key, op)
    return op, others


def _operation(
    params: tuple[Spec, ...], others: tuple[Spec, ...], steps: Any, results: list[int], guards: Any, settings: Settings
) -> Operation:
    with Workspace() as space:
        given = [spec.placeholder() for spec in params + others]
        nodes = dict(enumerate(given[: len(params)])) | {-1 - place: x for place, x in enumerate(given[len(params) :])}
        for op, constant, *args in steps:
            for y in op.inline([nodes[arg] for arg in args]):
                nodes[len(nodes) - len(others)] = STOP_GRADIENT(y) if constant else y
        space.guards.update({nodes[place]: np.array(value) for place, value in guards})
        return Operation(given, [nodes[place] for place in results], settings)


class Captured(NamedTuple):
    """A Python function as an operation on its arguments and then on the tensors that it closed over."""

    traced: Traced
    closure: list[Tensor]
    outside_variables: list[Tensor]

    def require_local_derivatives(self, args: Sequence[Tensor], name: str) -> None:
        """A `grad` inside the function cannot see what the arguments were computed from."""
        if not self.outside_variables:
            return
        sources = {x._serial for x in args} | {x._serial for entry in history(args) for x in entry.inputs}
        if any(x._serial in sources for x in self.outside_variables):
            raise UsageError(
                f"a grad inside {name} is by a tensor from outside it, on which the arguments depend too",
                hint="differentiate by an argument, or outside",
            )


def require_function(f: Any, name: str) -> None:
    if not callable(f):
        raise UsageError(f"{name} needs a function first, not {type(f).__name__}")


def capture(
    name: str, f: Callable[[list[Tensor]], Any], args: Sequence[tuple[Any, Spec]], settings: Settings = ONCE
) -> Captured:
    """Run `f` on fresh variables of these values (None if abstract) and specs."""
    trace = Trace(name, current_mode().trace)
    params = [make(data, spec, None, is_inexact(spec.dtype)) for data, spec in args]
    with in_mode(True, trace):
        treedef, leaves = flatten(f(params))
        leaves = [y if y is None or isinstance(y, str) else as_tensor(y, f"a result inside {name}") for y in leaves]
    outputs = [y for y in leaves if isinstance(y, Tensor)]
    op, closure = join(trace.entries, params, outputs, trace.reads, settings)
    specs = tuple(y._spec if isinstance(y, Tensor) else static(y) for y in leaves)
    return Captured(Traced(op, treedef, specs), closure, trace.outside_variables)
