"""Jobs for a machine that shares no disk: the client reads their files, and writes their -o."""

from __future__ import annotations

from typing import Any, NamedTuple

from gradcli.batch.answers import Answer, Answerer, answer_with, checked_request, failure
from gradcli.batch.lines import Line, parse_line
from gradcli.commands.execute import job_class
from gradcli.commands.inputs import Reader
from gradcli.commands.request import Request
from gradcli.files.read import Files
from gradcli.results import Outcome


class PackedJob(NamedTuple):
    line: Line
    request: Request
    files: Files

    @property
    def nbytes(self) -> int:
        return len(self.line.text) + self.files.nbytes


def pack(line: Line, defaults: dict[str, Any]) -> PackedJob | Answer:
    """The job with its files; or its answer, if it fails already here."""
    try:
        request = checked_request(parse_line(line), defaults)
        return PackedJob(line, request, Reader(request).read_files(job_class(request).source_for(request)))
    except Exception as error:
        return failure(line, error)


def answer_packed(packed: PackedJob, answerer: Answerer) -> Answer | Outcome:
    """On the worker. A job with its own -o gives its outcome, for the client to write."""
    try:
        outcome = answerer.outcome(packed.request, Reader(packed.request, packed.files))
        return outcome if packed.request.output else answer_with(packed.line, parse_line(packed.line), outcome)
    except Exception as error:
        return failure(packed.line, error)


def unpack(packed: PackedJob, reply: Answer | Outcome) -> Answer:
    if isinstance(reply, Answer):
        return reply
    try:
        return answer_with(packed.line, parse_line(packed.line), reply, packed.request)
    except Exception as error:
        return failure(packed.line, error)
