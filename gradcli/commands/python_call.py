"""`gradcli.run`: a command called from Python. Its keywords become a command line, so they follow the option table."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from keyword import iskeyword
from typing import Any

import numpy as np

from gradcli import dtypes
from gradcli.api.arrays import host_array, is_python_number, require_flags, warn
from gradcli.api.trees import is_written_array
from gradcli.commands.catalog import COMMANDS, Command, command_named
from gradcli.commands.command_line import parse_words
from gradcli.commands.deliver import deliver, require_deliverable
from gradcli.commands.execute import execute
from gradcli.commands.inputs import Input, Reader
from gradcli.commands.options import Option
from gradcli.commands.request import OPTIONS, Request
from gradcli.errors import INTERRUPTED, CheckError, ComputeError, UsageError, describe, did_you_mean
from gradcli.lower.program import source_of
from gradcli.results import Digits, Outcome, Result, Sparse
from gradcli.syntax import tree

_NEGATIVE = "--no-"  # The switch --no-screen is screen=False.


class Message(dict[str, Any]):
    """A warning or a note, as `_meta` lists it. Its keys can be read as attributes too."""

    @property
    def code(self) -> str:
        return self["code"]

    @property
    def message(self) -> str:
        return self["message"]


class Results(dict[str, Any]):
    """A command's results by name, with its `warnings`, its `notes` and the `meta` of its JSON output."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__({name: _for_python(result) for name, result in outcome.results.items()})
        self.meta = outcome.meta()
        self.warnings, self.notes = (
            [Message(entry, code=str(entry["code"])) for entry in self.meta[key]] for key in ("warnings", "notes")
        )


def _for_python(result: Result) -> Any:
    if isinstance(result, Sparse):
        from scipy.sparse import coo_array

        data = result.data.astype(dtypes.at_least_single(result.dtype))  # SciPy has no half precision.
        return coo_array((data, (result.row, result.col)), result.shape)
    if isinstance(result, Digits):
        import mpmath

        parts = [part for part in (result.re, result.im) if part is not None]
        texts = [text for part in parts for text in part.flat]
        numbers = mpmath.mp.clone()
        numbers.dps = max([numbers.dps, *map(len, texts)])
        return np.vectorize(numbers.mpf if result.im is None else numbers.mpc, [object])(*parts)
    return result if isinstance(result, str) else np.array(result)  # A result may be a view of an input.


def _keyword_of(option: Option) -> str:
    keyword = option.flags[0].removeprefix(_NEGATIVE).removeprefix("--").replace("-", "_")
    return option.name if iskeyword(keyword) else keyword


def _as_input(value: Any, what: str) -> Input:
    """As on the command line, a list of whole numbers holds floats. An array keeps its dtype."""
    array = host_array(value, what)
    is_written = isinstance(value, list | tuple | range) and dtypes.is_integer(array.dtype)
    return Input(array.astype(dtypes.FLOAT) if is_written else array)


class _CommandLine:
    """The words for a call. An array in an option is written as a name, which `arrays` looks up."""

    def __init__(self, command: Command, program: str | None) -> None:
        self.command, self.program = command, program
        self.arrays: dict[str, Input] = {}

    def words(self, keyword: str, value: Any) -> Iterator[str]:
        option = self._option(keyword)
        flag = option.flags[0]
        if value is None:
            return
        if not option.metavar:
            require_flags(**{keyword: value})
            yield from [flag] * (bool(value) != flag.startswith(_NEGATIVE))
        elif isinstance(value, Mapping) and "=" in option.metavar:
            yield from (f"{flag}={name}={self._text(option, item)}" for name, item in value.items())
        else:
            items = value if self._is_several(option, value) else [value]
            yield from (f"{flag}={self._text(option, item)}" for item in items)

    def _option(self, keyword: str) -> Option:
        options = {_keyword_of(option): option for option in OPTIONS.values()}
        own = [name for name, option in options.items() if self.command.takes(option)]
        if keyword not in own:
            hint = did_you_mean(keyword, own) or f"inputs go in a dict; the keywords are {', '.join(own)}"
            raise UsageError(f"{self.command.name} takes no keyword {keyword}", hint=hint)
        return options[keyword]

    def _is_several(self, option: Option, value: Any) -> bool:
        """A list of numbers is one array, unless the program ends in several outputs, which may need one each."""
        if not option.repeats or not isinstance(value, list | tuple):
            return False
        output = source_of(self.program).tree.output if self.program else None
        return not is_written_array(value) or (isinstance(output, tree.Group) and not output.is_list)

    def _text(self, option: Option, value: Any) -> str:
        takes_range = ":" in option.metavar
        if isinstance(value, str | os.PathLike):
            return os.fspath(value)
        if takes_range and isinstance(value, list | tuple):
            if all(isinstance(side, tuple) and len(side) == 2 for side in value):  # SciPy has a pair for each element.
                raise UsageError("bounds takes (lows, highs), not a pair for each element", hint="give two lists")
            return ":".join("" if side is None else self._value(option, side) for side in value)
        return self._value(option, value) if takes_range or "VALUE" in option.metavar else _plain_text(value)

    def _value(self, option: Option, value: Any) -> str:
        if isinstance(value, str) or _is_typed_number(value):
            return str(value)
        name = f"_array_{len(self.arrays)}"
        self.arrays[name] = _as_input(value, _keyword_of(option))
        return name


def _is_typed_number(value: Any) -> bool:
    """Whether its text says the same. A complex number's is a sum, which spoils an infinite part and the sign of 0."""
    if isinstance(value, complex) and not (np.isfinite(value) and (value.imag or not np.signbit(value.imag))):
        return False
    return is_python_number(value)


def _plain_text(value: Any) -> str:
    """The text of what is no array: a number, a dtype of any library, or an index such as `np.s_[0, 2:]`."""
    if isinstance(value, list | tuple):
        return ",".join(map(_plain_text, value))
    if isinstance(value, slice):
        return ":".join("" if part is None else str(part) for part in (value.start, value.stop, value.step))
    if isinstance(value, type):
        return np.dtype(value).name
    return "..." if value is ... else str(value).removeprefix("torch.")


class _ArrayReader(Reader):
    def __init__(self, request: Request, arrays: Mapping[str, Input]) -> None:
        super().__init__(request)
        self.arrays = arrays

    def value(self, text: str, *others: Any, **keywords: Any) -> Input:
        return self.arrays.get(text.strip()) or super().value(text, *others, **keywords)


def _bindings(inputs: Any) -> Iterator[Any]:
    """The inputs of a request. Text is read as the command line reads it."""
    if not isinstance(inputs, Mapping):
        words = inputs if isinstance(inputs, list | tuple) else [inputs]
        if not all(isinstance(word, str | os.PathLike) for word in words):
            raise UsageError("inputs must be a dict of arrays by name, a file's path, or a command line's words")
        yield from map(os.fspath, words)
        return
    for name, value in inputs.items():
        if not isinstance(name, str) or not name.isidentifier():
            raise UsageError(f"{name!r} cannot be the name of an input")
        if isinstance(value, str | os.PathLike) or _is_typed_number(value):
            yield f"{name}={value}"
        else:
            yield name, _as_input(value, f"the input {name}")


def run(
    command: str, program: str | None = None, inputs: Mapping[str, Any] | Sequence[str] = (), **options: Any
) -> Results:
    """Run a command that takes a program, on inputs by name, with its options as keywords.

    What would be exit status 3 raises `CheckError`, 1 `ComputeError` and 2 `UsageError`.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line, and the diagnosis under it.
    if not isinstance(command, str) or not isinstance(program, str | None):
        raise UsageError("run takes a command and a program, as strings", hint='try run("grad", "x*x", {"x": 3})')
    if not command_named(command).job:
        takers = ", ".join(name for name, other in COMMANDS.items() if other.job)
        raise UsageError(f"{command} takes no program, so it cannot be run from Python", hint=f"these can: {takers}")
    if program is not None and options.get("file") is not None:
        raise UsageError("give a program or file=, not both")
    line = _CommandLine(COMMANDS[command], program)
    words = [word for keyword, value in options.items() for word in line.words(keyword, value)]
    request = parse_words([command, *words, "--", *([] if program is None else [program])])
    request = request.replace(inputs=tuple(_bindings(() if inputs is None else inputs)))
    if request.output:
        require_deliverable(request)
    outcome = execute(request, _ArrayReader(request, line.arrays))
    if request.output:
        deliver(outcome, request)
    if outcome.status == INTERRUPTED:
        raise KeyboardInterrupt
    if not outcome.status:
        warn(outcome.warnings)
        return Results(outcome)
    warnings = [describe(f"warning ({each.code}): {each.message}", each.span, each.hint) for each in outcome.warnings]
    kind = CheckError if outcome.status == CheckError.status else ComputeError
    error = kind("\n".join([*outcome.failures, *warnings]))
    error.results = Results(outcome)
    raise error
