"""Formulas as programs in gradcli's own language. The other printers build on this one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gradcli.errors import UsageError
from gradcli.formula.expression import Expr
from gradcli.formula.printers.temporaries import Naming, Vocabulary, unused
from gradcli.formula.rules.translator import RULES, is_library_function
from gradcli.functions.registry import as_written
from gradcli.graph.node import Node
from gradcli.graph.primitive import Primitive

COMPARISON, OR, AND, SUM, PRODUCT, UNARY, POWER, ATOM = range(8)
Printed = tuple[str, int]  # with how tightly it binds
_MODULES = ("np", "numpy", "scipy")
_LEVELS = {"|": OR, "&": AND, "//": PRODUCT, "%": PRODUCT}


class Printer:
    """An expression of kind K is written by the method `_K`. A notation overrides whatever it writes otherwise."""

    def __init__(self, naming: Naming) -> None:
        self.naming = naming

    @classmethod
    def document(cls, results: Mapping[str, Expr], vocabulary: Vocabulary) -> str:
        """A program whose output is the one result, or a tuple of them all."""
        naming = Naming(list(results.values()), vocabulary, _MODULES)
        printer, lines = cls(naming), []
        for part in naming.outside_loops():
            if part.kind == "step":
                lines += _step_definitions(printer, part)
            else:
                lines.append(f"{naming.names[part]} = {printer.spelled(part)[0]}")
        if len(results) == 1:
            return "\n".join([*lines, *map(printer.text, results.values())])
        names = [unused(name, naming.taken) for name in results]
        lines += [f"{name} = {printer.text(result)}" for name, result in zip(names, results.values())]
        return "\n".join([*lines, ", ".join(names)])

    @staticmethod
    def can_call(op: Primitive) -> bool:
        """Whether the notation has this function of the library. A composite that it lacks is written out."""
        return True

    @classmethod
    def require_support(cls, node: Node) -> None:
        """Refuse an operation that would be written as a call which the notation lacks."""
        if node.op not in RULES and is_library_function(node.op) and not cls.can_call(node.op):
            raise UsageError(f"this notation has no function for {as_written(node)}", node.span, "use --as text")

    def text(self, part: Expr, at_least: int = COMPARISON) -> str:
        """A part by its name if it has one, in brackets unless it binds at least this tightly."""
        printed, level = self.printed(part)
        return printed if level >= at_least else self.bracketed(printed)

    def printed(self, part: Expr) -> Printed:
        name = self.naming.names.get(part)
        return (self.identifier(name), ATOM) if name else self.spelled(part)

    def spelled(self, part: Expr) -> Printed:
        printed = getattr(self, f"_{part.kind}")(part)
        return (printed, ATOM) if isinstance(printed, str) else printed

    def bracketed(self, text: str) -> str:
        return f"({text})"

    def identifier(self, name: str) -> str:
        return name

    def kind_of(self, part: Expr) -> str:
        return "name" if part in self.naming.names else part.kind

    def listed(self, parts: Sequence[Expr]) -> str:
        return ", ".join(map(self.text, parts))

    def _name(self, part: Expr) -> str:
        # Followed by a dot, these would be read as a module.
        return f"({part.value})" if part.value in _MODULES else part.value

    def _parameter(self, part: Expr) -> str:
        return self.identifier(self.naming.parameters[part.value])

    def _number(self, part: Expr) -> str:
        return part.value

    def _constant(self, part: Expr) -> str:
        return f"np.{part.value}" if part.value in self.naming.taken else part.value

    def _string(self, part: Expr) -> str:
        return repr(part.value)

    def _whole(self, part: Expr) -> Printed:
        return self.printed(part.args[0])

    def _kept(self, part: Expr) -> Printed:
        return self.printed(part.args[0])

    def _matrix(self, part: Expr) -> str:
        return self._list(part.args[0])

    def _sum(self, part: Expr) -> Printed:
        pieces = []
        for place, (minus, term) in enumerate(zip(part.value, part.args)):
            text, level = self.printed(term)
            # Negation commutes with products, but not with // and %.
            rounds = self.kind_of(term) == "operator" and minus and not place
            if level < (PRODUCT if minus else SUM) or rounds or (text[0] == "-" and (place or minus)):
                text = self.bracketed(text)
            pieces.append((" - " if minus else " + ") + text if place else "-" * minus + text)
        return "".join(pieces), SUM

    def _product(self, part: Expr) -> Printed:
        count, ranks = part.value
        above = []
        for place, factor in enumerate(part.args[:count]):
            # Scalars times a matrix product need no brackets: 2*A@x is the same either way.
            is_chain = self.kind_of(factor) == "matmul" and place == count - 1 and not any(ranks[:place])
            above.append(self.text(factor, PRODUCT if is_chain and (ranks[place] or count == 1) else POWER))
        below = "*".join(self.text(factor, POWER) for factor in part.args[count:])
        if len(part.args) > count + 1:
            below = f"({below})"
        return "*".join(above) + (below and "/" + below), PRODUCT

    def _power(self, part: Expr) -> Printed:
        return f"{self.text(part.args[0], ATOM)}**{self.text(part.args[1], ATOM)}", POWER

    def _matmul(self, part: Expr) -> Printed:
        left, right = part.args
        return (
            f"{self.text(left, PRODUCT if self.kind_of(left) == 'matmul' else ATOM)}@{self.text(right, POWER)}",
            PRODUCT,
        )

    def _operator(self, part: Expr) -> Printed:
        if len(part.args) == 1:
            return part.value + self.text(part.args[0], ATOM), UNARY
        level = _LEVELS.get(part.value, COMPARISON)
        left, right = (self.text(arg, {COMPARISON: SUM, PRODUCT: POWER}.get(level, UNARY)) for arg in part.args)
        return f"{left}//{right}" if part.value == "//" else f"{left} {part.value} {right}", level

    def _attribute(self, part: Expr) -> str:
        return f"{self.text(part.args[0], ATOM)}.{part.value}"

    def _call(self, part: Expr) -> str:
        return f"{part.value}({self.listed(part.args)})"

    def _keyword(self, part: Expr) -> str:
        return f"{part.value}={self.text(part.args[0])}"

    def _index(self, part: Expr) -> str:
        return f"{self.text(part.args[0], ATOM)}[{self.listed(part.args[1:])}]"

    def _slice(self, part: Expr) -> str:
        start, stop, step = ("" if bound.kind == "constant" else self.text(bound) for bound in part.args)
        return f"{start}:{stop}:{step}" if step else f"{start}:{stop}"

    def _add_at(self, part: Expr) -> str:
        base, added, *key = part.args
        return f"{self.text(base, ATOM)}.at[{self.listed(key)}].add({self.text(added)})"

    def _list(self, part: Expr) -> str:
        return f"[{self.listed(part.args)}]"

    def _tuple(self, part: Expr) -> str:
        return f"({self.listed(part.args)}{',' * (len(part.args) == 1)})"


def _step_definitions(printer: Printer, step: Expr) -> list[str]:
    """A step that has shared parts is a block."""
    naming = printer.naming
    head = f"{naming.names[step]}({', '.join(naming.parameters[role] for role in step.value)}) ="
    shared = [f"    {naming.names[part]} = {printer.spelled(part)[0]}" for part in naming.inside(step)]
    result = printer.text(step.args[0])
    return [f"{head} {{", *shared, f"    {result}", "}"] if shared else [f"{head} {result}"]
