"""The `gradcli` command. Each path imports only what it needs: start-up is most of a small job's time."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gradcli.commands.request import Request

_COMPLETION_VARIABLE = "_GRADCLI_COMPLETE"
_TYPER_FLAGS = ("--help", "-h", "--install-completion", "--show-completion")
_ALLOCATIONS_PER_COLLECTION = 200_000  # more than start-up makes, so that a small job collects nothing
_workers_started = False


def main() -> None:
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, 100)  # What survives is mostly the graph, which stays.
    status = run(sys.argv[1:])
    with suppress(OSError, AttributeError):  # a failure to write has been reported, and must not be again at exit
        sys.stdout.flush()
        if _workers_started and status < 128:  # Only an ordinary exit shuts them down.
            sys.exit(status)
    atexit._run_exitfuncs()
    os._exit(status)  # taking the interpreter apart would cost a tenth of a small job


def run(words: list[str]) -> int:
    """Carry out a command line, and give its exit status."""
    try:
        return _run_reporting_errors(words)
    except KeyboardInterrupt:
        from gradcli.errors import INTERRUPTED

        return INTERRUPTED
    except BrokenPipeError:
        from gradcli.cli.signals import CLOSED_PIPE

        return CLOSED_PIPE


def _run_reporting_errors(words: list[str]) -> int:
    from gradcli.cli.messages import say
    from gradcli.errors import Error

    try:
        return _dispatch(words)
    except BrokenPipeError:
        raise
    except Error as error:
        say("error", error.message, error.span, error.hint)
        return error.status
    except MemoryError:
        say("error", "the machine ran out of memory", hint="use smaller arrays")
    except OSError as error:
        say("error", ": ".join(str(part) for part in (error.filename, error.strerror or error) if part))
    except Exception as error:
        if os.environ.get("GRADCLI_DEBUG"):
            raise
        hint = "this is a fault in gradcli; please report it, with what GRADCLI_DEBUG=1 prints"
        say("error", f"internal error: {type(error).__name__}: {str(error)[:300]}", hint=hint)
    return 1


def _dispatch(words: list[str]) -> int:
    options = words[: words.index("--")] if "--" in words else words
    if words[:1] == ["help"]:
        words = options = [*words[1:2], "--help"]
    if not words or _COMPLETION_VARIABLE in os.environ or _asks_typer(options):
        from gradcli.cli.help import show_help

        return show_help(words)
    if "--version" in options:
        from gradcli.files.destination import opened
        from gradcli.version import VERSION

        with opened(None) as sink:
            sink.write(f"gradcli {VERSION}\n")
        return 0
    from gradcli.commands.command_line import unvalidated_request
    from gradcli.limits import blas_environment

    request = unvalidated_request(words)
    os.environ.update(blas_environment(request.threads))
    return _WITHOUT_PROGRAM.get(request.command, _run_job)(request.validated())


def _asks_typer(words: list[str]) -> bool:
    if "-h" in words and any(word.startswith("h=") for word in words):  # the program "-h", with its input
        words = [word for word in words if word != "-h"]
    return any(word in _TYPER_FLAGS for word in words)


def _run_job(request: Request) -> int:
    from gradcli.cli.single_job import run_job

    return run_job(request)


def _batch(request: Request) -> int:
    from gradcli.batch.run import run_batch
    from gradcli.cli.progress_bar import showing_progress_bar
    from gradcli.cli.terminal import is_terminal

    global _workers_started
    _workers_started = True
    answers_shown = request.output is None and is_terminal(sys.stdout)
    jobs_typed = not request.inputs and is_terminal(sys.stdin)
    with showing_progress_bar(not (request.quiet or answers_shown or jobs_typed)):
        return run_batch(request)


def _functions(request: Request) -> int:
    from gradcli.cli.about import show_functions

    show_functions(request)
    return 0


def _info(request: Request) -> int:
    from gradcli.cli.about import show_info

    show_info(request)
    return 0


_WITHOUT_PROGRAM = {"batch": _batch, "functions": _functions, "info": _info}
