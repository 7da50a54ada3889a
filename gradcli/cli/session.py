"""One job from a shell: compute it, put its results on the terminal or where they were asked, and report."""

from __future__ import annotations

import os
import sys
from contextlib import AbstractContextManager

from gradcli import limits
from gradcli.cli.messages import report
from gradcli.cli.signals import CLOSED_PIPE, interruptible, unwinding_on_termination
from gradcli.cli.terminal import is_terminal, laid_out, wants_colour
from gradcli.commands.deliver import deliver, output_format, output_path, reads_standard_input, require_deliverable
from gradcli.commands.execute import execute
from gradcli.commands.request import Request
from gradcli.files.destination import is_stream, opened
from gradcli.progress import progress, showing_progress
from gradcli.results import Outcome


def _shares_the_line(request: Request) -> bool:
    """Whether a progress bar would be drawn over what is being typed, or over results as they come."""
    if request.command != "batch":
        return is_terminal(sys.stdin) and reads_standard_input(request)
    return (request.output is None and is_terminal(sys.stdout)) or (not request.inputs and is_terminal(sys.stdin))


def showing_progress_for(request: Request) -> AbstractContextManager[None]:
    if request.quiet or not is_terminal(sys.stderr) or os.environ.get("TERM") == "dumb" or _shares_the_line(request):
        return showing_progress(None)
    from gradcli.cli.progress_bar import ProgressBar

    return showing_progress(ProgressBar())


def run_job(request: Request) -> int:
    require_deliverable(request)
    with interruptible(), showing_progress_for(request), progress("computing"):
        outcome = execute(request)
    try:
        with unwinding_on_termination(), limits.memory_limited(request.max_memory):
            _show(outcome, request)
    except BrokenPipeError:
        return outcome.status or CLOSED_PIPE
    finally:
        report(outcome, request.quiet)
    return outcome.status


def _show(outcome: Outcome, request: Request) -> None:
    form, path = output_format(request), output_path(request)
    on_terminal = path is None and is_terminal(sys.stdout)
    if on_terminal and form == "text" and request.command != "formula":
        from gradcli.cli.tables import show_results

        with laid_out() as console:
            show_results(console, outcome)
    elif on_terminal and form == "plot":
        from gradcli.files.plot_terminal import terminal_picture

        with opened(None) as sink:
            sink.write(terminal_picture(outcome, wants_colour()) + "\n")
    elif path is None or is_stream(path):
        deliver(outcome, request)
    else:
        with showing_progress_for(request), progress(f"writing {path}"):
            deliver(outcome, request)
        if is_terminal(sys.stderr):
            outcome.notes.append(f"wrote {path}")
