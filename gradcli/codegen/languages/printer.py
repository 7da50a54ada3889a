"""What the languages share: safe names, the opening comment, and writing expressions and blocks."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from math import isinf, isnan
from typing import ClassVar, NamedTuple

from gradcli.codegen.elementwise import FUNCTIONS
from gradcli.codegen.layout import Layout
from gradcli.codegen.program import Block, Nested, Program, Scalar, Storage, Store, Value, kind_of
from gradcli.errors import UsageError

CHOICE, OR, AND, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(8)
Printed = tuple[str, int]  # with how tightly it binds
_LONGEST_NAME = 56  # Fortran and MATLAB take 63 characters, and a clash adds a few.
_LEVELS = {
    **{"or": OR, "and": AND, "add": SUM, "sub": SUM, "mul": PRODUCT, "div": PRODUCT, "quotient": PRODUCT},
    **dict.fromkeys(("less", "less_equal", "equal"), COMPARISON),
}
# Outside these domains C gives NaN, where other languages raise an error or give a complex number.
OUTSIDE = {
    **dict.fromkeys(("sqrt", "log", "log2", "log10"), "x < 0"),
    **dict.fromkeys(("arcsin", "arccos", "arctanh"), "abs(x) > 1"),
    **{"log1p": "x < -1", "arccosh": "x < 1"},
}


class Function(NamedTuple):
    name: str
    text: str
    inputs: Sequence[Storage]
    results: Sequence[Storage]
    program: Program
    layout: Layout
    own_names: Mapping[Value, str]  # from the program's definitions
    notes: Sequence[str]


def plain_name(op: str) -> str:
    """A function's name in C and most other languages."""
    return op.replace("arc", "a")


def _ascii(char: str) -> str:
    if char.isascii():
        return char
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(char, "")):
        return greek[2].lower() if greek[1] == "SMALL" else greek[2].title()
    return unicodedata.normalize("NFKD", char).encode("ascii", "ignore").decode() or f"u{ord(char):x}"


class Printer:
    """A language fills in these tables, and writes the frame of the function in `source`."""

    title: ClassVar[str]
    row_major: ClassVar[bool] = False  # Its arguments are flat arrays. Otherwise they have axes, and count from 1.
    ignores_case: ClassVar[bool] = False
    reserved: ClassVar[str]  # This pattern matches the names that it cannot take, besides those in its tables.
    symbols: ClassVar[dict[str, str]]  # It has the infix operators, "not", and the constants that are not numerals.
    calls: ClassVar[dict[str, str]]  # It names the function for an operation, where that is not its `plain_name`.
    helpers: ClassVar[dict[str, str]] = {}  # It has the source of the functions that the language lacks, by name.
    # The rest are templates.
    element: ClassVar[str] = "{}({})"
    assignment: ClassVar[str]
    loop: ClassVar[tuple[str, str]]
    repetition: ClassVar[tuple[str, str]]
    branch: ClassVar[tuple[str, str]]

    def __init__(self, function: Function) -> None:
        self.function, self.layout = function, function.layout
        self.taken = {self._folded(function.name)}
        self.names: dict[object, str] = {}
        self.called: dict[str, None] = {}
        self.declared: list[tuple[str, str]] = []  # Each scalar's kind and name.
        self.tables: list[Storage] = []
        self.numbers = {stem: count(1) for stem in "tsiwc"}
        for storage in (*function.results, *function.inputs):
            self.names[storage] = self.claim(storage.contents)
        for value, name in function.own_names.items():
            self.names[value] = self.claim(name)
        self.slots = [self.numbered("w") for _ in self.layout.slots]

    @classmethod
    def _folded(cls, name: str) -> str:
        return name.lower() if cls.ignores_case else name

    @classmethod
    def is_reserved(cls, name: str) -> bool:
        name = cls._folded(name)
        in_tables = [*map(plain_name, FUNCTIONS), *cls.calls.values(), *cls.symbols.values(), *cls.helpers]
        return name in map(cls._folded, in_tables) or bool(re.fullmatch(cls.reserved, name, re.VERBOSE))

    @classmethod
    def require_usable(cls, name: str) -> None:
        """Refuse a name that the function cannot have."""
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or len(name) > _LONGEST_NAME:
            rule = f"an ASCII letter, then letters, digits or _, up to {_LONGEST_NAME} in all"
            raise UsageError(f"--name takes {rule}, not {name!r}")
        if cls.is_reserved(name):
            raise UsageError(f"--name cannot be {name}, which {cls.title} has a use for", hint=f"try my_{name}")

    def claim(self, wanted: str) -> str:
        """A name like this one that is free to use, and is now taken."""
        stem = re.sub(r"\W", "_", "".join(map(_ascii, wanted)))[:_LONGEST_NAME]
        stem = stem if stem[0].isalpha() and not self.is_reserved(stem + "_") else "v" + stem
        choices = (stem + ("_" * n if n < 2 else f"_{n}") for n in count())
        name = next(name for name in choices if self._folded(name) not in self.taken and not self.is_reserved(name))
        self.taken.add(self._folded(name))
        return name

    def numbered(self, stem: str) -> str:
        name = next(name for n in self.numbers[stem] if (name := f"{stem}{n}") not in self.taken)
        self.taken.add(name)
        return name

    def source(self) -> str:
        raise NotImplementedError

    def comment(self, remarks: Sequence[str] = ()) -> list[str]:
        """The lines of the opening comment, without the language's marks."""
        function = self.function
        lines = [f"{function.name}: written by gradcli from the program", ""]
        lines += ["    " + line for line in function.text.strip().expandtabs(4).splitlines()]
        for heading, arguments in (("Inputs", function.inputs), ("Results", function.results)):
            lines += ["", f"{heading}{', row-major' * self.row_major}:"]
            width = max((len(self.names[storage]) for storage in arguments), default=0)
            for storage in arguments:
                facts = [f"shape {storage.shape}" if storage.shape else "scalar"]
                facts += ["whole numbers; as indices they count from 0"] * (storage.kind == "i")
                facts += [f"called {storage.contents} by gradcli"] * (self.names[storage] != storage.contents)
                lines.append(f"    {self.names[storage]:{width}}  {', '.join(facts)}")
        remarks = [*(f"{note[0].upper()}{note[1:]}." for note in function.notes), *remarks]
        if function.program.failed:
            remarks.append(
                "Every result is NaN where gradcli would stop with an error, as at a bad index or a singular matrix."
            )
        lines += ["", *remarks] if remarks else []
        return ["".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines]

    def literal(self, x: Scalar) -> Printed:
        if isinstance(x, bool) or isnan(x):
            return self.symbols[str(x).lower()], ATOM
        text = self.symbols["inf"] if isinf(x) else str(abs(x)) if kind_of(x) == "i" else self.numeral(abs(x))
        return ("-" + text, SUM) if str(x)[0] == "-" else (text, ATOM)

    def numeral(self, x: float) -> str:
        return repr(float(x))

    def text(self, x: Scalar, at_least: int = CHOICE) -> str:
        """A scalar by its name if it has one, in brackets unless it binds at least this tightly."""
        if isinstance(x, Value) and (x in self.layout.named or x.op == "counter"):
            return self.names[x]
        text, level = self.spelled(x) if isinstance(x, Value) else self.literal(x)
        return text if level >= at_least else f"({text})"

    def spelled(self, value: Value) -> Printed:
        op, args = value.op, value.args
        if value.storage:
            return self.place(value.storage, args), ATOM
        if op in _LEVELS and op in self.symbols:
            level = _LEVELS[op]
            left, right = (
                (level, level + 1) if level > COMPARISON else (SUM if level == COMPARISON else COMPARISON,) * 2
            )
            return f"{self.text(args[0], left)} {self.symbols[op]} {self.text(args[1], right)}", level
        if op == "neg":  # Some languages bind a sign as loosely as a sum.
            return "-" + self.text(args[0], PRODUCT), SUM
        if op == "not":
            return self.symbols[op] + self.text(args[0], ATOM), COMPARISON
        if op == "where" and op not in self.calls:
            return f"{self.text(args[0], COMPARISON)} ? {self.text(args[1], SUM)} : {self.text(args[2], SUM)}", CHOICE
        return self.call(op, *map(self.text, args)), ATOM

    def call(self, op: str, *args: str) -> str:
        name = self.calls.get(op, plain_name(op))
        self.called[name] = None
        return f"{name}({', '.join(args)})"

    def needed_helpers(self) -> list[str]:
        return [self.helpers[name] for name in self.called if name in self.helpers]

    def place(self, storage: Storage, index: Sequence[Scalar]) -> str:
        """An element, to be read or written."""
        if storage.role == "table" and storage not in self.names:
            self.names[storage] = self.numbered("c")
            self.tables.append(storage)
        name = self.slots[self.layout.slot_of[storage]] if storage.role == "scratch" else self.names[storage]
        return self.element.format(name, ", ".join(map(self.subscript, index))) if index else name

    def subscript(self, x: Scalar) -> str:
        if self.row_major:
            return self.text(x)
        return f"{self.text(x, SUM)} + 1" if isinstance(x, Value) else str(x + 1)

    def declaration(self, kind: str, name: str) -> str:
        """What stands on the left when a scalar gets its first value."""
        self.declared.append((kind, name))
        return name

    def lines(self, block: Block) -> Iterator[str]:
        for statement in self.layout.statements[block]:
            if isinstance(statement, Nested):
                yield from self._nested(statement)
                continue
            right = self.text(statement.args[-1]) if isinstance(statement, Store) else self.spelled(statement)[0]
            if isinstance(statement, Value):
                self.names[statement] = self.names.get(statement) or self.numbered("t")
                left = self.declaration(statement.kind, self.names[statement])
            elif statement.storage.role == "variable" and statement.storage not in self.names:
                is_flag = statement.storage is self.function.program.failed
                self.names[statement.storage] = self.claim("failed") if is_flag else self.numbered("s")
                left = self.declaration(statement.storage.kind, self.names[statement.storage])
            else:
                left = self.place(statement.storage, statement.args[:-1])
            yield self.assignment.format(left, right)

    def _nested(self, nested: Nested) -> Iterator[str]:
        if nested.storage:
            head, end = self.repetition[0].format(self.names[nested.storage]), self.repetition[1]
        elif nested.counter is None:
            head, end = self.branch[0].format(self.text(nested.args[0])), self.branch[1]
        else:
            name = self.names[nested.counter] = self.numbered("i")
            self.declared.append(("i", name))
            start, stop = (self.text(x, SUM) for x in nested.args)
            last = f"{stop} - 1" if isinstance(nested.args[1], Value) else nested.args[1] - 1
            head, end = self.loop[0].format(i=name, start=start, stop=stop, last=last), self.loop[1]
        yield from [head, *indented(list(self.lines(nested.block))), end]

    def table(self, storage: Storage) -> str:
        return ", ".join(self.literal(x)[0] for x in storage.contents)

    def listed(self, storages: Sequence[Storage]) -> str:
        return ", ".join(self.names[storage] for storage in storages)


def indented(lines: Sequence[str]) -> list[str]:
    return [line and "    " + line for line in lines]
