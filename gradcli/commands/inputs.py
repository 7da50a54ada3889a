"""Binding a request's words to named arrays."""

from __future__ import annotations

import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gradcli import dtypes
from gradcli.backends.interface import Settings
from gradcli.commands.request import BY_FLAG, Request
from gradcli.errors import Code, Error, Note, Notice, UsageError, did_you_mean
from gradcli.files.formats import INPUT_ENDINGS
from gradcli.files.input_file import Column
from gradcli.files.locations import Location, locate
from gradcli.files.read import Files
from gradcli.functions.arguments import as_array
from gradcli.graph.node import Node, Workspace, workspace
from gradcli.graph.primitive import leaf
from gradcli.lower.program import CONSTANTS, Source, source_of
from gradcli.ops.elementwise import cast
from gradcli.runtime.executable import Executable
from gradcli.syntax.text import Labels

BINDING = re.compile(r"\s*([^\W\d]\w*)\s*=(?!=)(.*)", re.DOTALL)
_NUMBER = r"[-+]?(?:[0-9]{1,100}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"  # It cannot overflow.
_ONE_NUMBER = re.compile(_NUMBER)
_PLAIN_NUMBERS = re.compile(rf"{_NUMBER}(?:, *{_NUMBER})*+")
_PLUS_MINUS = re.compile(r"±|\+/-")
_NAME = re.compile(r"(?<![\w.])[^\W\d]")
_KEYWORDS = {"None", "True", "False"}  # A heading such as "none" must not replace these.
_SECONDS_IN_A_DAY = 86_400
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})*,0[0-9]{2}(,[0-9]{3})*(\.[0-9]+)?")


class Input(NamedTuple):
    array: np.ndarray
    weak: bool = False  # a typed scalar, which does not widen a float32 array
    text: str | None = None  # the expression, if it was typed, and neither draws numbers nor reads an input
    labels: Labels | None = None  # It is a column of text, and the array holds codes.
    error: Input | None = None  # It was given with ±, and this broadcasts to the standard error of each entry.
    has_dates: bool = False


def leaves_for(inputs: Mapping[str, Input]) -> dict[str, Node]:
    """A leaf for each input, whose value the active workspace knows."""
    leaves = {name: leaf(name, given.array.shape, given.array.dtype, given.weak) for name, given in inputs.items()}
    workspace().labels.update({leaves[name]: given.labels for name, given in inputs.items() if given.labels})
    workspace().values.update({leaves[name]: given.array for name, given in inputs.items()})
    return leaves


def _sides(text: str) -> list[str]:
    """A value and its standard error, or the one VALUE. A file's name or a heading's brackets may hold a ± too."""
    for sign in _PLUS_MINUS.finditer(text):
        left, right = text[: sign.start()].strip(), text[sign.end() :].strip()
        in_brackets = sum(map(left.count, "([")) > sum(map(left.count, ")]"))
        in_a_name = (file := locate(text)) and len(file.path) > sign.start() and os.path.exists(file.path)
        if left and right and not in_brackets and not in_a_name and not left.endswith(":"):
            return [left, right]
    return [text.strip()]


def value_texts(request: Request) -> Iterator[str]:
    """Every VALUE of the inputs and the options, but for an input that is just a number."""
    for word in request.inputs:
        if isinstance(word, str) and (match := BINDING.fullmatch(word)) and not _ONE_NUMBER.fullmatch(match[2]):
            yield from _sides(match[2])
    yield from request.option_values


def files_alone(request: Request) -> list[Location]:
    words = (word for word in request.inputs if isinstance(word, str) and not BINDING.fullmatch(word))
    return [location for word in words if (location := locate(word))]


class Reader:
    """Reads the VALUEs of one request, which share a random generator and their files.

    After `bind`, `bound` holds every input: also those that only another input or an option reads.
    """

    def __init__(self, request: Request, files: Files | None = None) -> None:
        self.request, self.files = request, files
        self.seed: Any = request.seed  # becomes a generator at the first draw
        self.warnings: list[Notice] = []
        self.notes: list[Note] = []
        self.bound: dict[str, Input] = {}
        self.locations: list[Location] = []
        self.reads: dict[str, None] = {}  # the names that the inputs' and the options' expressions read
        self.compares = False
        self.typed_names = [match[1] for w in request.inputs if isinstance(w, str) and (match := BINDING.fullmatch(w))]
        for text in value_texts(request):
            if _PLAIN_NUMBERS.fullmatch(text):
                continue
            if location := locate(text):
                self.locations.append(location)
            elif _NAME.search(text):
                self.compares = self.compares or _compares(text)
                with suppress(Error):  # It is reported when its turn comes.
                    reads, of_an_option = source_of(text).names.reads, text in request.option_values
                    self.reads |= dict.fromkeys(name for name in reads if of_an_option or name not in CONSTANTS)

    def read_files(self, source: Source) -> Files:
        """This makes the accesses to files. They come first, since a table's columns lose their rows together."""
        if self.files is None:
            request = self.request
            options = request.table_options._replace(
                text=self.compares or _compares(" ".join([request.program, *request.constraint]))
            )
            self.files = Files(options, request.stdin_taken)
            if (alone := files_alone(request)) or self.locations:
                wanted = dict.fromkeys([*source.names.reads, *request.named_inputs, *self.reads])
                given = [*self.typed_names, *(word[0] for word in request.inputs if not isinstance(word, str))]
                self.files.read(self.locations, alone, wanted.keys() - _KEYWORDS, [*CONSTANTS, *given])
        return self.files

    def _from_file(self, location: Location) -> Input:
        self.files = self.files or Files(self.request.table_options, self.request.stdin_taken)
        if location not in self.files.values:
            self.files.read([location], [], (), ())
        return _column_input(self.files.values[location])

    def value(self, text: str, what: str, inputs: Mapping[str, Input] | None = None) -> Input:
        """An option's VALUE: a file's array, or an expression of `inputs` and of all that is `bound`."""
        given = self._value(text.strip(), what, {**self.bound, **(inputs or {})})
        if given.labels:
            raise UsageError(f"{what}: {given.labels.refusal}")
        return given

    def _value(self, text: str, what: str, inputs: Mapping[str, Input]) -> Input:
        if "," in text and _THOUSANDS.fullmatch(text):
            hint = f"write {text.replace(',', '')} for one number, or [{text.replace(',', ', ')}] for several"
            raise UsageError(f"{what}: {text} is ambiguous", hint=hint)
        if (array := _plain_array(text)) is not None:
            return Input(array, not array.ndim, text)
        if location := locate(text):
            return self._from_file(location)
        try:
            return self._evaluated(text, inputs)
        except Error as error:
            error.message = f"{what}: {error.message}"
            raise

    def _evaluated(self, text: str, inputs: Mapping[str, Input]) -> Input:
        if not text:
            raise UsageError("the value is empty")
        source = source_of(text)
        for name in (name for name in source.required if name not in inputs):
            hint = f"a value is an expression of the inputs before it, a data file, FILE:{name}, or any path as @PATH"
            raise UsageError(f"unknown name {name}", source.names.reads[name], hint)
        used = {name: inputs[name] for name in source.names.reads if name in inputs}
        if isinstance(inputs, _Earlier):
            for name in (name for name in used if used[name].error is not None):
                hint = "put this expression in the program, so that the error is carried through it"
                raise UsageError(f"{name} has a standard error, which would be lost", source.names.reads[name], hint)
        with Workspace(self.seed) as space:
            leaves = leaves_for(used)
            node = as_array(source.lower_tree(leaves)[0])
            node = cast(node, dtypes.FLOAT) if dtypes.is_integer(node.dtype) else node
            run = Executable(list(leaves.values()), {"it": node}, Settings("numpy"))
            self.seed = space.seed
        (array,), warnings = run([given.array for given in used.values()])
        self.warnings += [warning for warning in warnings if warning.code == Code.OVERFLOW]
        self.notes += space.notes
        repeatable = not used and not space.has_drawn
        return Input(np.array(array, order="C"), node.weak and node.is_inexact, text if repeatable else None)

    def _input(self, name: str, text: str) -> Input:
        """NAME=VALUE, or NAME=VALUE±ERROR."""
        if _ONE_NUMBER.fullmatch(text):  # A batch has many of these.
            return Input(np.array(float(text)), True, text)
        given, *errors = (self._value(side, f"input {name}", _Earlier(self.bound)) for side in _sides(text))
        return _with_error(name, given, errors[0]) if errors else given

    def bind(self, source: Source) -> dict[str, Input]:
        """The inputs that the program or --wrt reads, in the order given."""
        files, bound, variables = self.read_files(source), self.bound, dict.fromkeys(self.request.named_inputs)
        self.notes += dict.fromkeys(files.notes)
        also = variables | self.reads
        for word in self.request.inputs:
            if not isinstance(word, str):
                source.require_used([word[0]], also)
                bound[word[0]] = word[1]
            elif match := BINDING.fullmatch(word):
                bound[match[1]] = self._input(match[1], match[2])
                source.require_used([match[1]], also, self.typed_names)
            elif location := locate(word):
                for name, column in files.named[location].items():
                    if name in CONSTANTS:
                        self.warnings.append(Notice(Code.SHADOWED, f"{name} from {word} hides the constant {name}"))
                    bound[name] = _column_input(column)
            else:
                raise _not_an_input(word)
        if files.offered:
            try:
                source.require_inputs(bound)
            except UsageError as error:
                error.hint = "; ".join([*files.offered[:3], error.hint or ""])
                raise
        return {name: given for name, given in bound.items() if name in source.names.reads or name in variables}


class _Earlier(ChainMap[str, Input]):
    """The inputs as another input's expression sees them: `e` and `pi` stay constants."""

    def __contains__(self, name: object) -> bool:
        return name not in CONSTANTS and super().__contains__(name)


def _compares(text: str) -> bool:
    return "==" in text or "!=" in text


def _column_input(column: Column) -> Input:
    return Input(column.array, labels=column.labels, has_dates=column.has_dates)


def _with_error(name: str, given: Input, error: Input) -> Input:
    if any(side.labels or dtypes.kind(side.array.dtype) in "bc" for side in (given, error)):
        raise UsageError(f"input {name}: both sides of ± must be real numbers")
    if not (np.isfinite(error.array) & (error.array >= 0)).all():
        raise UsageError(f"input {name}: a standard error must be finite, and 0 or more")
    try:
        np.broadcast_to(error.array, given.array.shape)
    except ValueError:
        shapes = f"errors of shape {error.array.shape} do not broadcast to values of shape {given.array.shape}"
        raise UsageError(f"input {name}: {shapes}") from None
    return given._replace(error=error)


def _plain_array(text: str) -> np.ndarray | None:
    """Plain numbers, as in 2, 1,2,3 or [[1,2],[3,4]], which need no graph."""
    if text.startswith("[[") and text.endswith("]]"):
        rows = re.split(r"\], *\[", text[2:-2])
        if all(map(_PLAIN_NUMBERS.fullmatch, rows)) and len({row.count(",") for row in rows}) == 1:
            return np.array([list(map(float, row.split(","))) for row in rows])
        return None
    bracketed = text.startswith("[") and text.endswith("]")
    numbers = text[1:-1] if bracketed else text
    if not _PLAIN_NUMBERS.fullmatch(numbers):
        return None
    return np.array(list(map(float, numbers.split(","))) if bracketed or "," in text else float(text))


def _not_an_input(word: str) -> UsageError:
    if re.fullmatch(r"-[A-Za-z][\w-]*(=.*)?", word):
        hint = did_you_mean("-" + word.partition("=")[0], BY_FLAG) or "a short option takes its value after a space"
        return UsageError(f"there is no option {word}", hint=hint)
    hint = "write NAME=VALUE or name a data file; put a program that has spaces in quotes"
    if os.path.exists(word):
        endings = " ".join(INPUT_ENDINGS)
        hint = f"a data file ends in one of {endings}; give any other as NAME=@{word}, and a program with -f"
    return UsageError(f"{word!r} is not an input", hint=hint)


def converted(name: str, given: Input, dtype: np.dtype, warnings: list[Notice]) -> Input:
    """An input as --dtype asks. Complex stays complex, at that width."""
    array = given.array
    if dtypes.is_complex(array.dtype):
        dtype = dtypes.complex_dtype(dtype) if dtypes.is_inexact(dtype) else array.dtype
    new, lost = dtypes.cast_with_losses(array, dtype)
    if not dtypes.is_bool(dtype) and lost.any():
        at = tuple(map(int, np.argwhere(lost)[0])) if lost.ndim else ()
        place = f" at element {list(at)}" * bool(at)
        warnings.append(Notice(Code.OVERFLOW, f"{dtype} cannot hold {array[at]} of {name}{place}; it became {new[at]}"))
    return given._replace(array=new, weak=False)


def rounding_notes(name: str, given: Input, held: np.ndarray) -> Iterator[Note]:
    """What --dtype does to an input whose differences matter more than its size: dates, years, counts or ids."""
    array, dtype = given.array, held.dtype
    if not dtypes.is_float(dtype) or dtypes.holds(dtype, array.dtype):
        return
    with np.errstate(all="ignore"):
        if not (given.has_dates or dtypes.is_whole(array)):
            return
        is_held = np.isfinite(held)  # An overflow has its own warning.
        array, held = array[is_held], held[is_held].astype(dtypes.FLOAT)
    moved = float(abs(held - array).max(initial=0))
    hint = f'give an input that starts from 0, as "t={name} - min({name})", or use a wider dtype'
    if given.has_dates and moved * _SECONDS_IN_A_DAY >= 0.5:
        amount = f"{moved:.3g} days" if moved >= 1 else f"{moved * _SECONDS_IN_A_DAY:,.0f} s"
        yield Note("rounded", f"{dtype} moves the dates or times of {name} by up to {amount}; {hint}")
    elif moved and (kept := np.unique(held).size) < (count := np.unique(array).size):
        yield Note("rounded", f"{dtype} turns the {count:,} different values of {name} into {kept:,}; {hint}")
