"""Formulas as LaTeX, for math mode with amsmath."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence

from gradcli.formula.expression import Expr
from gradcli.formula.printers.temporaries import Naming, Vocabulary
from gradcli.formula.printers.text import AND, ATOM, COMPARISON, OR, POWER, PRODUCT, SUM, UNARY, Printed, Printer

_SMALL_GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi
    chi psi omega"""
_GREEK = [*_SMALL_GREEK.split(), *"Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega".split()]  # noqa: SIM905
_LETTERS = {name: "\\" + name for name in _GREEK} | dict(
    zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", (f"\\{n}" for n in _GREEK))
)
_ACCENTS = {"\u0300": "grave", "\u0301": "acute", "\u0302": "hat", "\u0303": "tilde", "\u0307": "dot", "\u0308": "ddot"}
_OWN_COMMANDS = "sin cos tan arcsin arccos arctan sinh cosh tanh exp log det max min"
_FUNCTIONS = {
    **{name: "\\" + name for name in _OWN_COMMANDS.split()},
    **{"log2": r"\log_{2}", "log10": r"\log_{10}", "gamma": r"\Gamma", "digamma": r"\psi", "ndtr": r"\Phi"},
    **{"i0": "I_{0}", "i1": "I_{1}", "j0": "J_{0}", "j1": "J_{1}", "maximum": r"\max", "minimum": r"\min"},
    **{"real": r"\operatorname{Re}", "imag": r"\operatorname{Im}", "trace": r"\operatorname{tr}"},
    **{"gammaln": r"\log\Gamma", "sum": r"\operatorname{sum}", "sign": r"\operatorname{sgn}"},
}
_AROUND = {
    "sqrt": r"\sqrt{#}",
    "cbrt": r"\sqrt[3]{#}",
    "abs": r"\left\lvert # \right\rvert",
    "norm": r"\left\lVert # \right\rVert",
    "floor": r"\left\lfloor # \right\rfloor",
    "ceil": r"\left\lceil # \right\rceil",
    "conj": r"\overline{#}",
}
_FILLED = {"eye": "I", "ones": r"\mathbf{1}", "zeros": r"\mathbf{0}"}
_CONSTANTS = {"pi": r"\pi", "e": r"\mathrm{e}", "inf": r"\infty"}
_OPERATORS = {
    **{"<": "<", ">": ">", "<=": r"\le", ">=": r"\ge", "==": "=", "!=": r"\ne"},
    **{"&": r"\land", "|": r"\lor", "%": r"\bmod"},
}
_MOST_COLUMNS = 10  # amsmath's limit


def _character(char: str) -> str:
    if char in _LETTERS:
        return _LETTERS[char] + " "
    if char.isascii():
        return "\\_" if char == "_" else char
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return rf"\text{{[U+{ord(char):04X}]}}"


def _word(name: str) -> str:
    if name in _LETTERS or len(name) == 1 or name.isdecimal():
        return _LETTERS.get(name) or "".join(map(_character, name))
    return rf"\mathit{{{''.join(map(_character, name))}}}"


def _symbol(name: str) -> str:
    """A name as a symbol: alpha is a Greek letter, and W1 or x_i has a subscript."""
    match = re.fullmatch(r"([^\W\d_]+)(?:([0-9]+)|_([0-9]+|[a-zA-Z]))", name)
    return f"{_word(match[1])}_{{{match[2] or match[3]}}}" if match else _word(name)


class LatexPrinter(Printer):
    def __init__(self, naming: Naming, inputs: Sequence[str]) -> None:
        super().__init__(naming)
        self.symbols: dict[str, str] = {}
        for name in sorted(inputs, key=len):
            self.identifier(name)

    @classmethod
    def document(cls, results: Mapping[str, Expr], vocabulary: Vocabulary) -> str:
        """One formula as it is; several, or one with named parts, as aligned equations."""
        naming = Naming(list(results.values()), vocabulary)
        printer = cls(naming, list(vocabulary.inputs))
        lines = printer.definitions(naming.outside_loops())
        lines += [(printer.heading(name), printer.text(result)) for name, result in results.items()]
        if len(lines) == 1:
            return lines[0][1]
        return "\\begin{aligned}\n" + " \\\\\n".join(f"{left} &= {right}" for left, right in lines) + "\n\\end{aligned}"

    def identifier(self, name: str) -> str:
        if name not in self.symbols:
            symbol = _symbol(name)
            if symbol in self.symbols.values():  # x1 and x_1 are two names
                symbol = rf"\mathtt{{{''.join(map(_character, name))}}}"
            self.symbols[name] = symbol
        return self.symbols[name]

    def bracketed(self, text: str) -> str:
        return rf"\left({text}\right)"

    def listed(self, parts: Sequence[Expr]) -> str:
        return r",\, ".join(map(self.text, parts))

    def raised(self, base: Expr, exponent: str) -> Printed:
        return f"{self.text(base, ATOM)}^{{{exponent}}}", POWER

    def _name(self, part: Expr) -> str:
        return self.identifier(part.value)

    def _number(self, part: Expr) -> str | Printed:  # type: ignore[override]
        digits, _, exponent = part.value.partition("e")
        if exponent:
            scale = f"10^{{{int(exponent)}}}"
            return (scale, POWER) if digits == "1" else (rf"{digits} \times {scale}", PRODUCT)
        return r"\mathrm{i}" if digits == "1j" else digits

    def _constant(self, part: Expr) -> str:
        return _CONSTANTS.get(part.value, rf"\mathrm{{{part.value}}}")

    def _string(self, part: Expr) -> str:
        return rf"\texttt{{{part.value}}}"  # subscripts and dtypes that the formula itself made

    def _keyword(self, part: Expr) -> str:
        return rf"\mathrm{{{''.join(map(_character, part.value))}}}{{=}}{self.text(part.args[0])}"

    def _product(self, part: Expr) -> Printed:
        count, ranks = part.value
        factors = list(zip(part.args, ranks))
        if count == len(factors):
            return self._side_by_side(factors), PRODUCT
        scalars = [factor for factor in factors[:count] if not factor[1]]
        if len(scalars) < count and not any(ranks[count:]) and any(self._is_wide(f) for f, _ in factors[:count]):
            share = rf"\frac{{{self._side_by_side(scalars) or 1}}}{{{self._side_by_side(factors[count:])}}}"
            return f"{share} {self._side_by_side(factors[len(scalars) : count], alone=False)}", PRODUCT
        return rf"\frac{{{self._side_by_side(factors[:count])}}}{{{self._side_by_side(factors[count:])}}}", POWER

    def _is_wide(self, part: Expr) -> bool:
        return self.kind_of(part) == "matmul"

    def _column(self, part: Expr) -> Expr | None:
        """The vector of `vector[:, None]`."""
        keys = [(key.kind, key.value) for key in part.args[1:]]
        return (
            part.args[0] if self.kind_of(part) == "index" and keys == [("slice", None), ("constant", "None")] else None
        )

    def _side_by_side(self, factors: Sequence[tuple[Expr, int]], alone: bool = True) -> str:
        if len(factors) == 1 and alone:
            return self.text(factors[0][0])
        text, after_array = "", False
        arrays = [rank for _, rank in factors if rank]
        for factor, rank in factors:
            is_chain = self._is_wide(factor) or (self.kind_of(factor) == "call" and factor.value in ("outer", "kron"))
            piece = self.text(factor, PRODUCT if is_chain and rank and len(arrays) == 1 else POWER)
            if arrays == [2, 2] and not after_array and (column := self._column(factor)):
                piece, rank = rf"\operatorname{{diag}}{self.bracketed(self.text(column))}", 0
            sign = r" \odot " if after_array and rank else r" \cdot " if piece[0].isdigit() else r"\, "
            text, after_array = text + sign + piece if text else piece, after_array or bool(rank)
        return text

    def _power(self, part: Expr) -> Printed:
        return self.raised(part.args[0], (r"\circ " if part.value > 1 else "") + self.text(part.args[1]))

    def _matmul(self, part: Expr) -> Printed:
        (left, right), first = part.args, None
        if part.value[0] == 1 and self.kind_of(left) != "matmul":
            first = self.raised(left, r"\top")[0]
        elif part.value[0] == 1 and left.value[0] != 1:
            first = self.bracketed(self.text(left)) + r"^{\top}"
        scales_rows = self.kind_of(right) == "product" and right.value == (2, (2, 2)) and self._column(right.args[0])
        second = self.text(right, PRODUCT if scales_rows or (self._is_wide(right) and right.value[0] == 2) else POWER)
        return f"{first or self.text(left, PRODUCT if self._is_wide(left) else POWER)} {second}", PRODUCT

    def _operator(self, part: Expr) -> Printed:
        if len(part.args) == 1:
            return rf"\lnot {self.text(part.args[0], ATOM)}", UNARY
        if part.value == "//":
            return _AROUND["floor"].replace(
                "#", rf"\frac{{{self.text(part.args[0])}}}{{{self.text(part.args[1])}}}"
            ), ATOM
        level = {"|": OR, "&": AND, "%": SUM}.get(part.value, COMPARISON)
        left, right = (self.text(arg, PRODUCT if level else SUM) for arg in part.args)
        return f"{left} {_OPERATORS[part.value]} {right}", min(level, AND)

    def _attribute(self, part: Expr) -> str | Printed:  # type: ignore[override]
        [base] = part.args
        if part.value == "shape":
            return rf"\operatorname{{shape}}{self.bracketed(self.text(base))}"
        if self.kind_of(base) == "call" and base.value == "inv":
            return self.raised(base.args[0], r"-\top")
        return self.raised(base, r"\top")

    def _call(self, part: Expr) -> str | Printed:  # type: ignore[override]
        name, args = part.value, part.args
        if name in _AROUND and len(args) == 1:
            return _AROUND[name].replace("#", self.text(args[0]))
        if name in _FILLED:
            return f"{_FILLED[name]}_{{{self.text(args[0])}}}", POWER
        if name in ("inv", "pinv") and len(args) == 1:
            return self.raised(args[0], "-1" if name == "inv" else "+")
        if name == "solve":
            inverse = self.text(args[0], ATOM) + "^{-1}"
            if self.kind_of(args[0]) == "attribute":
                inverse = self.raised(args[0].args[0], r"-\top")[0]
            return self.bracketed(f"{inverse} {self.text(args[1], POWER)}")
        if name in ("outer", "kron"):
            second = self.raised(args[1], r"\top")[0] if name == "outer" else rf"\otimes {self.text(args[1], POWER)}"
            return f"{self.text(args[0], POWER)} {second}", PRODUCT
        if name == "where":
            rows = rf"{self.text(args[1])} & \text{{if }} {self.text(args[0])} \\ {self.text(args[2])} & \text{{else}}"
            return rf"\left.\begin{{cases}} {rows} \end{{cases}}\right\}}"
        if name == "array" and (matrix := self._table(args[0], "bmatrix")):
            return matrix
        head = _FUNCTIONS.get(name) or rf"\operatorname{{{''.join(map(_character, name))}}}"
        return head + self.bracketed(self.listed(args)), POWER

    def _matrix(self, part: Expr) -> str:
        return self._table(part.args[0], "pmatrix") or self._list(part.args[0])

    def _table(self, listed: Expr, environment: str) -> str | None:
        rows = [row.args if row.kind == "list" else (row,) for row in listed.args]
        if any(len(row) > _MOST_COLUMNS or row[0].kind == "list" for row in rows):
            return None
        lines = r" \\ ".join(" & ".join(map(self.text, row)) for row in rows)
        return rf"\begin{{{environment}}} {lines} \end{{{environment}}}"

    def _index(self, part: Expr) -> str | Printed:  # type: ignore[override]
        base, *keys = part.args
        if self.kind_of(base) == "attribute" and base.value == "shape":
            return rf"\dim_{{{self.text(keys[0])}}}{self.bracketed(self.text(base.args[0]))}", POWER
        if self.kind_of(base) == "call" and base.value == "slogdet" and keys[0].value == "1":
            return rf"\log\left\lvert\det {self.text(base.args[0], ATOM)}\right\rvert", PRODUCT
        text = self.text(base, ATOM)
        return f"{self.bracketed(text) if text.endswith('}') else text}_{{{self.listed(keys)}}}"

    def _slice(self, part: Expr) -> str:
        return super()._slice(part).replace(":", "{:}")

    def _add_at(self, part: Expr) -> Printed:  # type: ignore[override]
        base, added, *key = part.args
        placed = rf"\operatorname{{place}}_{{{self.listed(key)}}}{self.bracketed(self.text(added))}"
        return f"{self.text(base, SUM)} + {placed}", SUM

    def _list(self, part: Expr) -> str:
        return rf"\left[{self.listed(part.args)}\right]"

    def _tuple(self, part: Expr) -> str:
        return self.bracketed(self.listed(part.args))

    def definitions(self, parts: Sequence[Expr]) -> list[tuple[str, str]]:
        lines = []
        for part in parts:
            name = self.identifier(self.naming.names[part])
            if part.kind == "step":
                parameters = ", ".join(self.identifier(self.naming.parameters[role]) for role in part.value)
                lines += [
                    *self.definitions(self.naming.inside(part)),
                    (f"{name}({parameters})", self.text(part.args[0])),
                ]
            else:
                lines.append((name, self.spelled(part)[0]))
        return lines

    def heading(self, result: str) -> str:
        """The left side of a result's line: the program is f."""
        if match := re.fullmatch(r"grad([0-9]*)_(.+)", result):
            return rf"\nabla{match[1] and f'^{{({match[1]})}}'}_{{{self.identifier(match[2])}}} f"
        if result.startswith("vjp_"):
            return rf"\operatorname{{vjp}}_{{{self.identifier(result[4:])}}}"
        return {"hessian": r"\nabla^{2} f", "jacobian": "J_{f}", "value": "f"}.get(result, f"f_{{{result[6:]}}}")
