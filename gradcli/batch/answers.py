"""Answering one job. Whatever goes wrong becomes its answer, and stops no other job."""

from __future__ import annotations

from typing import Any, NamedTuple

from gradcli.batch.lines import Line, ParsedLine, parse_line
from gradcli.commands.deliver import deliver, require_deliverable
from gradcli.commands.execute import execute
from gradcli.commands.inputs import Reader
from gradcli.commands.job_cache import JobCache
from gradcli.commands.request import Request
from gradcli.errors import INTERRUPTED, ComputeError, Error, UsageError
from gradcli.files.json_output import to_json
from gradcli.results import Outcome


class Answer(NamedTuple):
    text: str  # one line of JSON
    failed: bool


def answer_with(line: Line, parsed: ParsedLine, outcome: Outcome, request: Request | None = None) -> Answer:
    """The line for an outcome. If the request has its own -o, the results go there and only `_meta` stays."""
    extra: dict[str, Any] = {"id": parsed.id, "job": line.digest}
    if request is not None and request.output:
        deliver(outcome, request)
        extra |= {"output": request.output, "arrays": outcome.meta()["arrays"]}
        outcome.results = {}
    if outcome.failures:
        extra["error"] = "\n".join(outcome.failures)
    outcome.extra |= extra
    return Answer(to_json(outcome).rstrip("\n"), outcome.status != 0)


def failure(line: Line, error: Exception) -> Answer:
    if not isinstance(error, Error):
        error = ComputeError(f"internal error: {type(error).__name__}: {error}")
    parsed = parse_line(line)
    outcome = Outcome(parsed.words[0] if parsed.words else "")
    outcome.fail(error.status, str(error))
    return answer_with(line, parsed, outcome)


def checked_request(parsed: ParsedLine, defaults: dict[str, Any]) -> Request:
    request = parsed.request(defaults)
    if request.output in ("-", "/dev/stdout"):
        raise UsageError("a job's -o cannot be standard output, which holds the batch's answers")
    if request.output:
        require_deliverable(request)
    return request


class Answerer:
    """Answers jobs in this process, compiling each distinct program once. `defaults` are the batch's own options."""

    def __init__(self, defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self.cache = JobCache()

    def __call__(self, line: Line) -> Answer:
        try:
            parsed = parse_line(line)
            request = checked_request(parsed, self.defaults)
            return answer_with(line, parsed, self.outcome(request, Reader(request)), request)
        except Exception as error:
            return failure(line, error)

    def outcome(self, request: Request, reader: Reader) -> Outcome:
        outcome = execute(request, reader, self.cache)
        if outcome.status == INTERRUPTED:  # `minimize` catches Ctrl-C, but it was meant for the whole batch
            raise KeyboardInterrupt
        return outcome
