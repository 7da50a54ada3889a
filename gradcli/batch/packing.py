"""Jobs for a machine that shares no disk: the client reads their files, and writes their -o."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from gradcli.batch.answers import Answer, Answerer, answer_with, checked_request, failure
from gradcli.batch.lines import Line, parse_line
from gradcli.commands.inputs import BINDING, Reader
from gradcli.commands.request import Request
from gradcli.files.locations import locate
from gradcli.lower.program import source_of
from gradcli.results import Outcome


class PackedJob(NamedTuple):
    line: Line
    request: Request
    files: dict[tuple[str, str], Any]

    @property
    def nbytes(self) -> int:
        arrays = [x for (kind, _), held in self.files.items() for x in (held.values() if kind == "named" else [held])]
        return len(self.line.text) + sum(array.nbytes for array in arrays)


class _PackedReader(Reader):
    def __init__(self, packed: PackedJob) -> None:
        super().__init__(packed.request)
        self.files = packed.files

    def file(self, text: str) -> Any:
        return self.files["file", text]

    def named(self, path: str, wanted: Collection[str]) -> Any:
        return self.files["named", path]


def pack(line: Line, defaults: dict[str, Any]) -> PackedJob | Answer:
    """The job with its files; or its answer, if it fails already here."""
    try:
        request = checked_request(parse_line(line), defaults)
        reader, files = Reader(request), dict[tuple[str, str], Any]()
        words = [word for word in request.inputs if isinstance(word, str)]
        bound = [match[2] for word in (*words, *request.tangent, *request.expect) if (match := BINDING.fullmatch(word))]
        for text in map(str.strip, (*bound, *request.cotangent)):
            if locate(text):
                files["file", text] = reader.file(text)
        for word in words:
            if not BINDING.fullmatch(word) and locate(word):
                wanted = reader.wanted_from_files(source_of(request.program))
                files["named", word] = reader.named(word, wanted)
        return PackedJob(line, request, files)
    except Exception as error:
        return failure(line, error)


def answer_packed(packed: PackedJob, answerer: Answerer) -> Answer | Outcome:
    """On the worker. A job with its own -o gives its outcome, for the client to write."""
    try:
        outcome = answerer.outcome(packed.request, _PackedReader(packed))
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
