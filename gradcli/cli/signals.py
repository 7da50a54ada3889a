"""Ending promptly and cleanly when told to."""

from __future__ import annotations

import _thread
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gradcli.errors import INTERRUPTED

CLOSED_PIPE = 141  # what a shell reports for any tool whose reader has gone
_GRACE = 1.0  # seconds for Python to act on Ctrl-C by itself


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C end even a long kernel or BLAS call, during which Python runs no handler. Write no output inside."""
    if sys.platform == "win32" or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    received = handled = 0

    def handle(number: int, frame: object) -> None:
        nonlocal handled
        handled += 1
        raise KeyboardInterrupt

    def watch() -> None:
        nonlocal received
        while signals := os.read(reading, 64):
            received += signal.SIGINT in signals
            time.sleep(_GRACE)
            if handled < received:  # once handled, the command may go on to write what it has, as minimize does
                if os.isatty(2):
                    os.write(2, b"\n")  # off the line of a progress bar
                os._exit(INTERRUPTED)
        os.close(reading)

    before = signal.set_wakeup_fd(writing)
    signal.signal(signal.SIGINT, handle)
    _thread.start_new_thread(watch, ())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.set_wakeup_fd(before)
        os.close(writing)


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """Turn `kill` into an exception, so that a half-written file is removed."""
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
