"""The `batch` command."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Generator, Iterable
from contextlib import closing, nullcontext
from typing import BinaryIO

from gradcli.batch.answer_file import open_answer_file, resume
from gradcli.batch.answers import Answer, Answerer
from gradcli.batch.lines import Line, arriving_lines
from gradcli.commands.request import Request
from gradcli.errors import ComputeError, UsageError
from gradcli.progress import progress, showing_progress

_PASSED_ON = ("backend", "mode", "threads", "max_memory", "no_screen")


def run_batch(request: Request) -> int:
    """Answer every job. The exit status is 1 if one failed."""
    if request.jobs and request.scheduler:
        raise UsageError("--jobs is for local processes and --scheduler for a cluster: give one")
    if request.timeout == 0:
        raise UsageError("--timeout must be more than 0")
    jobs = _open_jobs(request)
    groups, done, failed = arriving_lines(jobs), 0, 0
    try:
        with open_answer_file(request, jobs) as output:
            if request.resume:
                groups, done, failed = resume(output, groups)
            own = {"jobs": jobs, "answers": output}
            # A bar would garble answers that go to the same terminal, and jobs show none of their own.
            bar = progress("jobs") if request.output else nullcontext(lambda done, remark: None)
            with bar as report, showing_progress(None), closing(_answers(request, groups, own)) as answers:
                for answer in answers:
                    output.write(answer.text.encode() + b"\n")
                    output.flush()
                    done, failed = done + 1, failed + answer.failed
                    report(done, f"{done:,} done, {failed:,} failed")
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ComputeError(f"the batch stopped after {done:,} jobs: {error.strerror}") from None
    if failed and not request.quiet:
        print(f"{failed:,} of {done:,} jobs failed; see _meta.error in their answers", file=sys.stderr)
    return 1 if failed else 0


def _open_jobs(request: Request) -> BinaryIO:
    if len(request.inputs) > 1:
        raise UsageError(f"batch reads one file of jobs, not {len(request.inputs)}", hint="join them with cat")
    path = os.path.expanduser(request.inputs[0]) if request.inputs else "-"
    try:
        return open(0 if path == "-" else path, "rb", buffering=0, closefd=path != "-")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _answers(request: Request, groups: Iterable[list[Line]], own: dict[str, BinaryIO]) -> Generator[Answer, None, None]:
    defaults = {name: value for name, value in vars(request).items() if name in _PASSED_ON}
    files = [(os.fstat(stream.fileno()), what) for what, stream in own.items()]
    defaults["batch_files"] = tuple((x.st_dev, x.st_ino, what) for x, what in files if not stat.S_ISCHR(x.st_mode))
    if request.scheduler:
        from gradcli.batch.cluster import on_cluster

        return on_cluster(groups, defaults, request.scheduler, request.timeout)
    if request.jobs or request.timeout:
        from gradcli.batch.local import on_local_workers

        return on_local_workers(groups, defaults, request.jobs or 1, request.timeout)
    answer = Answerer(defaults)
    return (answer(line) for lines in groups for line in lines)
