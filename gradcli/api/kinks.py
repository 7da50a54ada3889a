"""The `kink` warning of an eager backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradcli.api.arrays import warn
from gradcli.api.capture import join
from gradcli.api.eager import Tensor
from gradcli.api.operation import Flags
from gradcli.api.tape import Entry
from gradcli.derive.transforms import Differentiable
from gradcli.errors import Code
from gradcli.graph.node import Node

# Tracing a kink costs about a dozen passes, and a training loop with padded rows meets one at every step. So once the
# same operations have met one so many times running, only some of the later passes are traced.
_ALWAYS_TRACED, _THEN_EVERY = 64, 32
_streak: list[Any] = [(), 0]  # the operations of the last pass that met a kink, and how many in a row had them


def warn_of_kinks(steps: Sequence[tuple[Entry, Flags]], outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> bool:
    """Whether some step of a pass, taken alone, is at a kink. If so, warn of those that matter."""
    if not any(entry.op.meets_kink(needs, entry.arrays) for entry, needs in steps if entry.op.has_kinks):
        return False
    entries = [entry for entry, _ in reversed(steps)]
    operations = [entry.op for entry in entries]
    _streak[:] = operations, _streak[1] + 1 if operations == _streak[0] else 1
    if _streak[1] <= _ALWAYS_TRACED or _streak[1] % _THEN_EVERY == 0:
        _trace(entries, outputs, targets)
    return True


def _trace(entries: list[Entry], outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
    """Run the pass as one graph, which alone can tell whether a kink reaches an output, and whether a tie lasts."""
    on_path = set(entries)
    variables = [x for x in targets if x._entry not in on_path]
    op, others = join(entries, variables, outputs)

    def build(params: list[Node], results: list[Node], _: list[Node]) -> list[Node]:
        return Differentiable(results, params[: len(variables)]).vjp()

    recorded = {x._serial: array for entry in entries for x, array in zip(entry.inputs, entry.arrays)}
    arrays = [recorded.get(x._serial, x._data) for x in variables] + [x._data for x in others]
    notices = op.derived(("kinks", len(variables)), [], build).run_checked(arrays, explain=True)[1]
    warn(notice for notice in notices if notice.code == Code.KINK)
