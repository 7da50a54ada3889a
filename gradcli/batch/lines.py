"""The jobs file: its lines, and what each asks for."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from gradcli.commands.catalog import COMMANDS
from gradcli.commands.command_line import parse_words
from gradcli.commands.inputs import Input
from gradcli.commands.request import Request
from gradcli.errors import UsageError
from gradcli.files.json_input import decode_array

_BLOCK = 1 << 16
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
# A shell's quoting, without its expansions. `shlex` would take a third of a small job's time.
_WORD = re.compile(r"""\s*(?:(#.*)|((?:[^\s'"\\]++|'[^']*+'|"(?:[^"\\]++|\\.)*+"|\\.)++)|(\S))""")
_QUOTED = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)""")
_QUOTES = frozenset("'\"\\")
_ESCAPED_IN_QUOTES = re.compile(r"""\\(["\\$`])""")


class Line(NamedTuple):
    number: int
    text: bytes

    @property
    def digest(self) -> str:
        """Stored with the answer, so that --resume can tell whose answers a file holds."""
        return f"{zlib.crc32(self.text):08x}"


def arriving_lines(stream: BinaryIO) -> Iterator[list[Line]]:
    """The jobs, in groups as they arrive from an unbuffered stream. It never waits for more than one line."""
    number, unfinished = 0, [b""]
    while unfinished:
        block = stream.read(_BLOCK)
        if block and b"\n" not in block:
            unfinished.append(block)
            continue
        texts = b"".join([*unfinished, block]).split(b"\n")
        unfinished = [texts.pop()] if block else []
        stripped = (text.removeprefix(_BYTE_ORDER_MARK).strip() for text in texts)
        jobs = [Line(n, text) for n, text in enumerate(stripped, number + 1) if text and not text.startswith(b"#")]
        number += len(texts)
        if jobs:
            yield jobs


def _unquoted(match: re.Match[str]) -> str:
    text = match[match.lastindex or 0]
    return _ESCAPED_IN_QUOTES.sub(r"\1", text) if match[2] and "\\" in text else text


def split_words(text: str) -> list[str]:
    words = []
    for _comment, word, stray in _WORD.findall(text):
        if stray:
            raise UsageError("the line ends in a backslash" if stray == "\\" else f"a {stray} is never closed")
        if word:
            words.append(word if _QUOTES.isdisjoint(word) else _QUOTED.sub(_unquoted, word))
    return words


class ParsedLine(NamedTuple):
    """A job as its line states it."""

    id: Any
    words: list[str]
    inputs: dict[str, Any]
    fault: str | None = None  # kept apart, so that the answer to a faulty job still carries its id

    def request(self, defaults: dict[str, Any]) -> Request:
        if self.fault:
            raise UsageError(
                self.fault, hint='a job is a command\'s words, or {"id": 1, "args": [...], "inputs": {...}}'
            )
        words = self.words[1:] if self.words[:1] == ["gradcli"] else self.words
        request = parse_words(words, stdin_taken=True)
        if not COMMANDS[request.command].job:
            raise UsageError(f"{request.command} cannot be a job in a batch")
        if request.format not in (None, "json") and not request.output:
            raise UsageError(f"a job answers in JSON, so --format {request.format} needs its own -o FILE")
        inputs = (*request.inputs, *(_binding(name, value) for name, value in self.inputs.items()))
        fields = defaults | vars(request)
        fields["inputs"] = inputs
        return Request(**fields)


def _binding(name: str, value: Any) -> Any:
    if isinstance(value, str) or type(value) in (int, float):
        return f"{name}={value}"
    return name, Input(decode_array(value, f"input {name}"))


def parse_line(line: Line) -> ParsedLine:
    try:
        text = line.text.decode()
        if not text.startswith("{"):
            return ParsedLine(line.number, split_words(text), {})
        job = json.loads(text)
        identity = job.get("id", line.number)
        json.dumps(identity, allow_nan=False)
    except UsageError as error:
        return ParsedLine(line.number, [], {}, error.message)
    except (ValueError, RecursionError) as error:
        return ParsedLine(line.number, [], {}, f"the line cannot be read: {error}")
    args, inputs = job.get("args"), job.get("inputs", {})
    if unknown := sorted(job.keys() - {"id", "args", "inputs"}):
        return ParsedLine(identity, [], {}, f"a job has no key {unknown[0]!r}")
    if not isinstance(args, list) or not all(type(word) in (str, int, float) for word in args):
        return ParsedLine(identity, [], {}, '"args" must be a list of words')
    if not isinstance(inputs, dict):
        return ParsedLine(identity, [], {}, '"inputs" must be an object')
    return ParsedLine(identity, list(map(str, args)), inputs)
