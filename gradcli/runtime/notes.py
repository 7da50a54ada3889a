"""Notes that depend on the inputs' values. They take a run of their own, and so never slow a compiled function."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gradcli.backends.interface import Settings
from gradcli.derive.kinks import strip_markers
from gradcli.errors import Error, Note
from gradcli.graph.higher_order import everything_under
from gradcli.graph.node import Node
from gradcli.ops.markers import NOTED
from gradcli.runtime.executable import Executable

_MOST_NOTES = 8


class NoteFinder:
    """Tells which of the `noted` conditions under some outputs hold. Make it inside their workspace."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], settings: Settings) -> None:
        self.notes = list(dict.fromkeys(x.params["note"] for x in everything_under(outputs) if x.op is NOTED))
        alarms = {}
        for place, note in enumerate(self.notes[:_MOST_NOTES]):
            if alarm := strip_markers(outputs, lambda node, note=note: node.params.get("note") == note)[1]:  # type: ignore[misc]
                alarms[str(place)] = alarm
        self.run = None
        with suppress(Error):  # The job itself says what is wrong.
            self.run = Executable(inputs, alarms, settings) if alarms else None

    def __call__(self, arrays: Sequence[Any]) -> list[Note]:
        with suppress(Error):
            if self.run:
                return [note for note, holds in zip(self.notes, self.run(arrays, explain=False)[0]) if holds]
        return []
