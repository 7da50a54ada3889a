"""Text in a program: a column of it can be indexed and compared, and a date can be compared with numbers."""

from __future__ import annotations

from typing import Any

from gradcli.dtypes import INT
from gradcli.errors import UsageError, did_you_mean
from gradcli.graph.node import Node, workspace
from gradcli.ops.constants import scalar
from gradcli.syntax.text import Labels, code_of, moment_of


class TextColumn:
    """It is no `Node`, so every function refuses it."""

    def __init__(self, name: str, codes: Node, labels: Labels) -> None:
        self.name, self.codes, self.labels = name, codes, labels

    def __repr__(self) -> str:
        return f"the text {self.name}, which can only be compared, with == or != ({self.labels.refusal})"


def as_bound(name: str, node: Node) -> Node | TextColumn:
    """An input as the program sees it."""
    labels = workspace().labels.get(node)
    return TextColumn(name, node, labels) if labels else node


def comparable(symbol: str, a: Any, b: Any) -> tuple[Any, Any]:
    """The operands of a comparison, with numbers in place of any text."""
    columns = [x for x in (a, b) if isinstance(x, TextColumn)]
    if not columns:
        return _as_days(a), _as_days(b)
    column = columns[0]
    if symbol not in ("==", "!=") or not all(isinstance(x, TextColumn | str) for x in (a, b)):
        raise UsageError(f"{column.name} is text ({column.labels.refusal})", hint="compare it by == or != with text")
    for label in (x for x in (a, b) if isinstance(x, str) and x not in column.labels.values):
        known = sorted(column.labels.values)
        close = (
            did_you_mean(label, known[:2000])
            or f"it holds {', '.join(map(repr, known[:8]))}{', ...' * (len(known) > 8)}"
        )
        workspace().note("no-such-text", f"no cell of {column.name} holds {label!r}; {close}")
    first, second = (x.codes if isinstance(x, TextColumn) else scalar(code_of(x), INT) for x in (a, b))
    return first, second


def _as_days(x: Any) -> Any:
    if not isinstance(x, str):
        return x
    if (moment := moment_of(x)) is None:
        hint = "only a column of text can be compared with text, and a column of dates with a date such as '2024-01-31'"
        raise UsageError(f"numbers cannot be compared with the text {x!r}", hint=hint)
    return moment.days
