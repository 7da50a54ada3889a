"""What the printers of Python modules share: a function NAME(**inputs) for each result, and safe names."""

from __future__ import annotations

import keyword
import unicodedata
from collections.abc import Mapping
from typing import ClassVar

from gradcli.formula.expression import Expr
from gradcli.formula.printers.temporaries import Naming, Vocabulary, unused
from gradcli.formula.printers.text import Printer

ITERATE = """def _iterate(step, carry, count):
    for _ in range(count):
        carry = step(carry)
    return carry"""
# Each library ends it by stacking `ys` in its own way.
SCAN_STEPS = '''def _scan(step, carry, xs, length=None, reverse=False):
    """Run step(carry, row) over the rows of xs. Gives the last carry, and the steps' other results stacked."""
    rows = [None] * length if xs is None else list(zip(*xs) if isinstance(xs, tuple) else xs)
    ys = [None] * len(rows)
    for place in reversed(range(len(rows))) if reverse else range(len(rows)):
        carry, ys[place] = step(carry, rows[place])'''


class PythonPrinter(Printer):
    library: ClassVar[str]  # the line that imports it
    helpers: ClassVar[dict[str, str]]  # The source of each, by name. One may use those before it.
    reserved: ClassVar[tuple[str, ...]]  # The functions use these names, besides the helpers'.

    def __init__(self, naming: Naming, needs: set[str]) -> None:
        super().__init__(naming)
        self.needs = needs  # SciPy's modules, and helpers
        self.locals = {name: self.safe(name, naming.taken) for name in [*naming.inputs, *naming.names.values()]}

    @classmethod
    def unusable(cls) -> list[str]:
        return ["inputs", "__debug__", *keyword.kwlist, *cls.reserved, *cls.helpers]

    @classmethod
    def safe(cls, name: str, taken: set[str]) -> str:
        """Python would read some names as others, and refuses some that gradcli takes."""
        if name.isidentifier() and unicodedata.normalize("NFKC", name) == name and name not in cls.unusable():
            return name
        return unused("".join(c if c.isascii() else f"u{ord(c):x}" for c in name) + "_", taken)

    @classmethod
    def document(cls, results: Mapping[str, Expr], vocabulary: Vocabulary) -> str:
        needs, taken, functions = set[str](), set(results), []
        for name, result in results.items():
            printer, own = cls(Naming([result], vocabulary, cls.unusable()), needs), cls.safe(name, taken)
            lines = [f"def {own}(**inputs):", *("    " + line for line in printer.opening(vocabulary))]
            lines += printer.statements(printer.naming.outside_loops(), result)
            functions.append("\n".join(lines + ([] if own == name else ["", "", f"globals()[{name!r}] = {own}"])))
        imports = [cls.library, *(f"import {name}" for name in sorted(needs) if name.startswith("scipy."))]
        helpers: list[str] = []
        for name, text in reversed(cls.helpers.items()):
            if name in needs or any(f"{name}(" in later for later in helpers):
                helpers.insert(0, text)
        return "\n\n\n".join(["\n".join(imports), *helpers, *functions]) + "\n"

    def opening(self, vocabulary: Vocabulary) -> list[str]:
        """The statements that bind the inputs."""
        raise NotImplementedError

    def identifier(self, name: str) -> str:
        return self.locals.get(name, name)

    def _name(self, part: Expr) -> str:
        return self.identifier(part.value)

    def statements(self, parts: list[Expr], result: Expr) -> list[str]:
        lines = []
        for part in parts:
            name = self.identifier(self.naming.names[part])
            if part.kind == "step":
                parameters = ", ".join(self.naming.parameters[role] for role in part.value)
                lines += [
                    "",
                    f"def {name}({parameters}):",
                    *self.statements(self.naming.inside(part), part.args[0]),
                    "",
                ]
            else:
                lines.append(f"{name} = {self.spelled(part)[0]}")
        return [line and "    " + line for line in [*lines, f"return {self.text(result)}"]]
