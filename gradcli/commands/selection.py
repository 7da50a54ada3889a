"""The part of a Jacobian or Hessian that --index asks for."""

from __future__ import annotations

import re

from gradcli.errors import UsageError
from gradcli.graph.node import Shape

_NUMBER = r"([-+]?[0-9]{1,18})?"
_PART = re.compile(rf"{_NUMBER}(?:(:){_NUMBER}(?::{_NUMBER})?)?")


class Selection:
    """`ranges` holds the positions kept along each axis of the `whole` shape; `shape` is the result's."""

    def __init__(self, text: str | None, whole: Shape, batched: bool) -> None:
        self.whole, self.batched = whole, batched
        key = "".join((text or "").split())
        key = key[1:-1] if key[:1] + key[-1:] == "[]" else key
        if "[" in key or "(" in key:
            raise UsageError(f"--index takes no lists, as in {text!r}", hint='use whole numbers and slices: "0:3:2,:"')
        parts = [] if text is None else key.removesuffix(",").split(",")
        if "..." in parts:
            place = parts.index("...")
            parts[place : place + 1] = [":"] * (len(whole) + 1 - len(parts))
        if len(parts) > len(whole):
            raise UsageError(f"--index {text!r} has too many parts for a result of shape {whole}")
        parts += [":"] * (len(whole) - len(parts))
        self.ranges = [_positions(part, size, whole) for part, size in zip(parts, whole)]
        self.axes = [axis for axis, part in enumerate(parts) if ":" in part]  # those that the result keeps
        self.shape = tuple(len(self.ranges[axis]) for axis in self.axes)

    @property
    def picks(self) -> list[range]:
        """The ranges after the batch axis."""
        return self.ranges[self.batched :]

    @property
    def cases(self) -> range | None:
        """The range along the batch axis."""
        return self.ranges[0] if self.batched else None


def _positions(part: str, size: int, whole: Shape) -> range:
    match = _PART.fullmatch(part)
    if not part or not match or (match[4] and int(match[4]) == 0):
        raise UsageError(f'--index takes whole numbers and slices, such as "0,2:5", not {part!r}')
    start, stop, step = (int(match[group]) if match[group] else None for group in (1, 3, 4))
    if match[2]:
        return range(size)[start:stop:step]
    if not -size <= int(part) < size:
        raise UsageError(f"--index {part} is out of range for a result of shape {whole}")
    return range(int(part) % size, int(part) % size + 1)
