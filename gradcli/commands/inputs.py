"""Binding a request's words to named arrays."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from gradcli import dtypes, limits
from gradcli.backends.interface import Settings
from gradcli.commands.request import BY_FLAG, Request
from gradcli.errors import Code, Error, Note, Notice, UsageError, did_you_mean
from gradcli.files.formats import INPUT_ENDINGS
from gradcli.files.locations import Location, locate
from gradcli.files.read import read_named, read_one
from gradcli.functions.arguments import as_array
from gradcli.graph.node import Node, Workspace, workspace
from gradcli.graph.primitive import leaf
from gradcli.lower.program import CONSTANTS, Source, source_of
from gradcli.ops.elementwise import cast
from gradcli.runtime.executable import Executable

BINDING = re.compile(r"\s*([^\W\d]\w*)\s*=(?!=)(.*)", re.DOTALL)
_NUMBER = r"[-+]?(?:[0-9]{1,100}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"  # It cannot overflow.
_PLAIN_NUMBERS = re.compile(rf"{_NUMBER}(?:, *{_NUMBER})*+")
_KEYWORDS = ("None", "True", "False")  # A heading such as "none" must not replace these.
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})*,0[0-9]{2}(,[0-9]{3})*(\.[0-9]+)?")


class Input(NamedTuple):
    array: np.ndarray
    weak: bool = False  # a typed scalar, which does not widen a float32 array
    text: str | None = None  # the expression, if it was typed, and neither draws numbers nor reads an input


def leaves_for(inputs: Mapping[str, Input]) -> dict[str, Node]:
    """A leaf for each input, whose value the active workspace knows."""
    leaves = {name: leaf(name, given.array.shape, given.array.dtype, given.weak) for name, given in inputs.items()}
    workspace().values.update({leaves[name]: given.array for name, given in inputs.items()})
    return leaves


class Reader:
    """Reads the VALUEs of one request, which share a random generator and standard input."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.seed: Any = request.seed  # becomes a generator at the first draw
        self.warnings: list[Notice] = []
        self.notes: list[Note] = []
        self.stdin_taken = request.stdin_taken
        self.offered: list[str] = []  # what the files given alone hold
        self.bytes_held = 0

    def file(self, text: str) -> np.ndarray:
        """The array that a VALUE such as `t.csv:price` names. This and `named` make every access to files."""
        return read_one(self._claimed(text), self.request.table_options)

    def named(self, path: str, wanted: Collection[str]) -> dict[str, np.ndarray]:
        """The `wanted` arrays of a file given alone."""
        arrays, contents = read_named(self._claimed(path), wanted, self.request.table_options)
        self.offered.append(contents)
        return arrays

    def _claimed(self, text: str) -> Location:
        location = locate(text) or Location(text)
        if location.is_standard_input:
            if self.stdin_taken:
                hint = "put this input in a file, or give it as @PATH"
                raise UsageError("standard input is already in use, and can be read only once", hint=hint)
            self.stdin_taken = True
        return location

    def _held(self, array: np.ndarray) -> Input:
        self.bytes_held += array.nbytes
        limits.require_memory(self.bytes_held, "holding the inputs")
        return Input(array)

    def value(self, text: str, what: str, inputs: Mapping[str, Input] | None = None) -> Input:
        """A file's array, or the value of an expression, which may use `inputs`."""
        text = text.strip()
        if "," in text and _THOUSANDS.fullmatch(text):
            hint = f"write {text.replace(',', '')} for one number, or [{text.replace(',', ', ')}] for several"
            raise UsageError(f"{what}: {text} is ambiguous", hint=hint)
        if (array := _plain_array(text)) is not None:
            return Input(array, not array.ndim, text)
        if locate(text):
            return self._held(self.file(text))
        try:
            return self._evaluated(text, inputs or {})
        except Error as error:
            error.message = f"{what}: {error.message}"
            raise

    def _evaluated(self, text: str, inputs: Mapping[str, Input]) -> Input:
        if not text:
            raise UsageError("the value is empty")
        source = source_of(text)
        if unknown := [name for name in source.required if name not in inputs]:
            hint = f"a value is an expression, a data file, one array of it as FILE:{unknown[0]}, or any path as @PATH"
            raise UsageError(f"unknown name {unknown[0]}", source.names.reads[unknown[0]], hint)
        used = {name: given for name, given in inputs.items() if name in source.names.reads}
        with Workspace(self.seed) as space:
            leaves = leaves_for(used)
            node = as_array(source.lower_tree(leaves)[0])
            node = cast(node, dtypes.FLOAT) if dtypes.is_integer(node.dtype) else node
            run = Executable(list(leaves.values()), {"it": node}, Settings("numpy"))
            self.seed = space.seed
        (array,), warnings = run([given.array for given in used.values()])
        self.warnings += [warning for warning in warnings if warning.code == Code.OVERFLOW]
        repeatable = not used and not space.has_drawn
        return Input(np.array(array, order="C"), node.weak and node.is_inexact, text if repeatable else None)

    def wanted_from_files(self, source: Source) -> list[str]:
        """The names that a file given alone may bind."""
        return [
            name for name in dict.fromkeys([*source.names.reads, *(self.request.wrt or ())]) if name not in _KEYWORDS
        ]

    def bind(self, source: Source) -> dict[str, Input]:
        """The inputs that the program or --wrt reads, in the order given."""
        variables = self.request.wrt or ()
        bound: dict[str, Input] = {}
        for word in self.request.inputs:
            if not isinstance(word, str):
                source.require_used([word[0]], variables)
                bound[word[0]] = word[1]
            elif match := BINDING.fullmatch(word):
                bound[match[1]] = self.value(match[2], f"input {match[1]}")
                source.require_used([match[1]], variables)
            elif locate(word):
                for name, array in self.named(word, self.wanted_from_files(source)).items():
                    if name in CONSTANTS:
                        self.warnings.append(Notice(Code.SHADOWED, f"{name} from {word} hides the constant {name}"))
                    bound[name] = self._held(array)
            else:
                raise _not_an_input(word)
        if self.offered:
            try:
                source.require_inputs(bound)
            except UsageError as error:
                error.hint = "; ".join([*self.offered[:3], error.hint or ""])
                raise
        return bound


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
    with np.errstate(all="ignore"):
        new = array.astype(dtype, copy=False)
        lost = np.isfinite(array) & ~np.isfinite(new) if dtypes.is_inexact(dtype) else new != array
    if not dtypes.is_bool(dtype) and lost.any():
        at = tuple(map(int, np.argwhere(lost)[0])) if lost.ndim else ()
        place = f" at element {list(at)}" * bool(at)
        warnings.append(Notice(Code.OVERFLOW, f"{dtype} cannot hold {array[at]} of {name}{place}; it became {new[at]}"))
    return Input(new, False, given.text)
