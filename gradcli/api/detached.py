"""The `detached` warning: a tensor became a NumPy array, and what NumPy made of it may have come back as a constant.

NumPy's arrays cannot be followed. So a conversion stays on record, and a backward pass warns if its output was computed
after some number from outside met a tensor, later than the conversion.
"""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Collection, Iterator, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any
from weakref import ref

from gradcli.api.arrays import warn
from gradcli.api.tape import next_serial
from gradcli.errors import Code, Notice

if TYPE_CHECKING:
    from gradcli.api.eager import Tensor

_MOST_CONVERSIONS = 256
_ONLY_LOOKING = ("numpy.testing", "_pytest.python_api", "_pytest.approx", "matplotlib")  # They hand no numbers back.
_LIBRARIES = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))


class _Conversion:
    """`leaves` maps the serial of each variable behind the tensor to a weak reference and the id of its value."""

    def __init__(self, x: Tensor, place: str) -> None:
        self.serial, self.place = x._serial, place
        self.leaves: dict[int, tuple[ref[Tensor], int]] = {}
        self.returned: int | None = None  # This is the serial at which a number first came in from outside.
        pending, seen = [x], set()
        while pending:
            y = pending.pop()
            if y._serial in seen or not y._requires:
                continue
            seen.add(y._serial)
            if y is not x and (earlier := conversions.get(y._serial)):
                self.leaves |= earlier.leaves
            elif y._entry is None:
                self.leaves[y._serial] = ref(y), id(y._data)
            else:
                pending += y._entry.inputs

    def is_stale(self) -> bool:
        """Whether each of its variables is gone, or has been given another value."""
        return all((x := leaf()) is None or id(x._data) != data for leaf, data in self.leaves.values())

    def concerns(self, x: Tensor) -> bool:
        return x._serial in self.leaves or (x._entry is not None and x._serial <= self.serial)


conversions: dict[int, _Conversion] = {}  # by the serial of the tensor. It is nearly always empty.


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_globals.get("__name__", "").startswith("gradcli."):
            yield frame
        frame = frame.f_back


def note_conversion(x: Tensor) -> None:
    """Record that a tensor which requires a gradient became an array."""
    frames = list(_callers())
    if any(frame.f_globals.get("__name__", "").startswith(_ONLY_LOOKING) for frame in frames):
        return
    for serial, conversion in list(conversions.items()):
        if conversion.is_stale() or len(conversions) >= _MOST_CONVERSIONS:
            conversions.pop(serial, None)
    if x._serial not in conversions:
        frame = next((frame for frame in frames if not frame.f_code.co_filename.startswith(_LIBRARIES)), None)
        conversions[x._serial] = _Conversion(x, f" at {frame.f_code.co_filename}:{frame.f_lineno}" if frame else "")


def note_outside_number(value: Any) -> None:
    """Record that floats from outside met a tensor. A number written in the caller's code came from no conversion."""
    waiting = [conversion for conversion in list(conversions.values()) if conversion.returned is None]
    caller = next(_callers(), None) if waiting else None
    if not (caller and any(value is constant for constant in caller.f_code.co_consts)):
        for conversion in waiting:
            conversion.returned = next_serial()


def warn_if_detached(outputs: Sequence[Tensor], variables: Sequence[Tensor] | None, freed: Collection[int]) -> None:
    """Warn of the conversions that may have changed a pass. With no `variables`, it is by all that there are.

    `freed` are the serials of the tensors whose history the pass frees.
    """
    latest, places = max(y._serial for y in outputs), []
    for serial, conversion in list(conversions.items()):
        is_stale = conversion.is_stale()
        matters = not is_stale and conversion.returned is not None and conversion.returned < latest
        matters = matters and (variables is None or any(map(conversion.concerns, variables)))
        places += [conversion.place] * matters
        if is_stale or (freed and matters) or (serial in freed and serial not in conversion.leaves):
            conversions.pop(serial, None)
    if places:
        message = (
            f"a tensor that requires a gradient became a NumPy array{places[0]}, and no gradient flows through what "
            "was computed from that array. Use gradcli's functions; or, if a constant is meant, .detach() or .numpy()"
        )
        warn([Notice(Code.DETACHED, message)])
