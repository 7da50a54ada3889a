"""One job from a shell: compute it, put its results on the terminal or where they were asked, and report."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext

from gradcli import limits
from gradcli.cli.messages import report
from gradcli.cli.signals import CLOSED_PIPE, interruptible, unwinding_on_termination
from gradcli.cli.terminal import is_terminal, laid_out, wants_colour
from gradcli.commands.catalog import COMMANDS
from gradcli.commands.deliver import deliver, output_format, output_path, reads_standard_input, require_deliverable
from gradcli.commands.execute import execute
from gradcli.commands.request import Request
from gradcli.files.destination import is_stream, opened
from gradcli.files.formats import PLOT, TEXT
from gradcli.progress import progress
from gradcli.results import Outcome


def _showing_progress(request: Request) -> AbstractContextManager[None]:
    """There is no bar where it would be drawn over an input that is being typed."""
    if request.quiet or not is_terminal(sys.stderr) or (is_terminal(sys.stdin) and reads_standard_input(request)):
        return nullcontext()
    from gradcli.cli.progress_bar import showing_progress_bar

    return showing_progress_bar(True)


def run_job(request: Request) -> int:
    require_deliverable(request)
    with interruptible(), _showing_progress(request), progress("computing"):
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
    if on_terminal and form is TEXT and not COMMANDS[request.command].writes_formulas:
        from gradcli.cli.display import show_results

        with laid_out() as console:
            show_results(console, outcome)
    elif on_terminal and form is PLOT:
        from gradcli.files.plot_terminal import terminal_picture

        with opened(None) as sink:
            sink.write(terminal_picture(outcome, wants_colour()) + "\n")
    elif path is None or is_stream(path):
        deliver(outcome, request)
    else:
        with _showing_progress(request), progress(f"writing {path}"):
            deliver(outcome, request)
        if is_terminal(sys.stderr):
            outcome.remarks.append(f"wrote {path}")
