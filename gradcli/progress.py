"""Progress of long work. The engine reports it here; only a terminal front end shows it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Report = Callable[[float, str], None]  # (the amount done so far, a short remark)
Display = Callable[[str, float | None], AbstractContextManager[Report]]

_display: ContextVar[Display | None] = ContextVar("progress display", default=None)


def progress(description: str, total: float | None = None) -> AbstractContextManager[Report]:
    """`with progress("checking", 20) as report: report(3, "")`. Reporting is cheap enough for every step."""
    display = _display.get()
    return display(description, total) if display else nullcontext(lambda done, remark: None)


@contextmanager
def showing_progress(display: Display | None) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
