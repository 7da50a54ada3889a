"""A display for `gradcli.progress`. Quick work shows nothing, and so never pays for importing rich."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from time import monotonic

from gradcli.cli.terminal import console_for, harmless, is_terminal
from gradcli.progress import Report, showing_progress

_DELAY = 0.7  # seconds of work before anything is shown
_REFRESH = 0.1
_CLEAR_LINE = "\r\x1b[2K"


def showing_progress_bar(wanted: bool) -> AbstractContextManager[None]:
    can_draw = is_terminal(sys.stderr) and os.environ.get("TERM") != "dumb"
    return showing_progress(ProgressBar() if wanted and can_draw else None)


class _Task:
    def __init__(self, description: str, total: float | None) -> None:
        self.description, self.total, self.started = description, total, monotonic()
        self.done, self.remark = 0.0, ""

    def report(self, done: float, remark: str) -> None:
        self.done, self.remark = done, remark


class ProgressBar:
    """One line on standard error for the innermost task that has lasted, drawn by a thread of its own."""

    def __init__(self) -> None:
        self._tasks: list[_Task] = []

    @contextmanager
    def __call__(self, description: str, total: float | None) -> Iterator[Report]:
        task, finished = _Task(description, total), threading.Event()
        painter = None if self._tasks else threading.Thread(target=self._paint_until, args=[finished], daemon=True)
        self._tasks.append(task)
        try:
            if painter:
                painter.start()
            yield task.report
        finally:
            self._tasks.remove(task)
            finished.set()
            if painter and painter.is_alive():
                painter.join()

    def _paint_until(self, finished: threading.Event) -> None:
        if finished.wait(_DELAY):
            return
        while not finished.is_set():
            if lasting := [task for task in list(self._tasks) if monotonic() - task.started >= _DELAY]:
                sys.stderr.write(_CLEAR_LINE + _line(lasting[-1]))
                sys.stderr.flush()
            finished.wait(_REFRESH)
        sys.stderr.write(_CLEAR_LINE)
        sys.stderr.flush()


def _line(task: _Task) -> str:
    from rich.progress_bar import ProgressBar as Bar
    from rich.table import Table

    seconds = int(monotonic() - task.started)
    amount = f"{min(task.done / task.total, 1):.0%}" if task.total else f"{task.done:,.0f}" * bool(task.done)
    figures = "  ".join(filter(None, [amount, f"{seconds // 60}:{seconds % 60:02}", task.remark]))
    row = Table.grid(padding=(0, 1))
    for _ in range(3):
        row.add_column(no_wrap=True)
    row.add_row(harmless(task.description), Bar(task.total or None, task.done, width=24), harmless(figures))
    console = console_for(sys.stderr)
    with console.capture() as captured:
        console.print(row, width=console.width - 1)
    return captured.get().partition("\n")[0]
