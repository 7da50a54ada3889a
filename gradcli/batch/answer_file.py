"""The file of answers, which grows a line at a time, and from which a crashed batch goes on."""

from __future__ import annotations

import json
import os
import stat
import sys
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from gradcli.batch.lines import Line, parse_line
from gradcli.commands.deliver import output_path
from gradcli.commands.request import Request
from gradcli.errors import ComputeError, UsageError


def open_answer_file(request: Request, jobs: BinaryIO) -> BinaryIO:
    """Standard output, or the -o file, positioned for appending. Nothing in it is lost yet unless --force says so."""
    path = output_path(request)
    if path is None:
        if request.resume:
            raise UsageError("--resume needs the -o FILE to go on from")
        if sys.stdout is None:
            raise ComputeError("cannot write the answers: standard output is closed")
        return open(sys.stdout.fileno(), "wb", closefd=False)
    if request.resume and request.force:
        raise UsageError("--resume keeps the earlier answers and --force discards them: give one")
    try:
        output = open(path, "ab")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    try:
        _lock_and_prepare(output, path, request, jobs)
    except UsageError:
        output.close()
        raise
    return output


def _lock_and_prepare(output: BinaryIO, path: str, request: Request, jobs: BinaryIO) -> None:
    status = os.fstat(output.fileno())
    if not stat.S_ISREG(status.st_mode):
        if request.resume:
            raise UsageError(f"--resume needs a regular file, and {path} is not one")
        return
    if os.path.samestat(status, os.fstat(jobs.fileno())):
        raise UsageError(f"{path} holds the jobs themselves, so the answers cannot go there")
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(output, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another batch is writing to {path}") from None
    if request.force:
        output.truncate(0)
    elif status.st_size and not request.resume:
        raise UsageError(f"{path} is not empty", hint="go on from it with --resume, or replace it with --force")


def resume(output: BinaryIO, groups: Iterator[list[Line]]) -> tuple[Iterator[list[Line]], int, int]:
    """The jobs that the file has not answered, and how many it has answered, and failed. Drops a half-written line."""
    path, pending = output.name, list[Line]()
    kept = answered = failed = 0
    with open(path, "rb") as earlier:
        for text in earlier:
            if not text.endswith(b"\n") and _is_cut_short(text, answered):
                break
            pending = pending or next(groups, [])[::-1]
            line = pending.pop() if pending else None
            try:
                meta = json.loads(text)["_meta"]
                ours = line is not None and (meta["job"], meta["id"]) == (line.digest, parse_line(line).id)
                failed += meta["status"] != 0
            except (ValueError, KeyError, TypeError):
                ours = False
            if not ours:
                whose = f"the job on line {line.number}" if line else "any job left"
                message = f"{path} belongs to other jobs: its line {answered + 1} does not answer {whose}"
                raise UsageError(message, hint="use another -o FILE, or replace it with --force")
            kept, answered = kept + len(text), answered + 1
            if not text.endswith(b"\n"):
                kept += output.write(b"\n")
    output.truncate(kept)
    return chain([pending[::-1]] if pending else [], groups), answered, failed


def _is_cut_short(text: bytes, answered: int) -> bool:
    """Whether a last line is the start of an answer. A file with nothing else must at least begin like one."""
    try:
        json.loads(text)
    except ValueError:
        return bool(answered) or b'{"'.startswith(text[:2])
    return False
