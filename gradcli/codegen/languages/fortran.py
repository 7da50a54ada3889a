"""One subroutine of free-form Fortran 2008."""

from __future__ import annotations

import textwrap

from gradcli.codegen.languages.printer import ATOM, Printed, Printer, indented
from gradcli.codegen.program import Scalar, Storage, Value, kind_of

_WIDTH = 120  # A line may have 132 characters.
_TYPES = {"f": "real(8)", "i": "integer(8)", "b": "logical"}
_NOT_FINITE = {"infinity": 0x7FF0 << 48, "not_a_number": 0x7FF8 << 48}  # These are their bits.
_LACKING = {
    "cbrt": "y = sign(abs(x)**(1d0/3d0), x)\nif (y /= 0 .and. abs(y) <= huge(y)) y = y + (x/y/y - y)/3",
    "exp2": "y = 2d0**x",
    "expm1": "y = merge(2*sinh(x/2)*exp(x/2), exp(x) - 1, abs(x) < 1)",
    "log2": "y = log(x)/log(2d0)",
    "log1p": "y = merge(2*atanh(x/(2 + x)), log(1 + x), abs(x) < 0.5d0)",
    "round_down": "y = aint(x)\nif (y > x) y = y - 1",
    "round_up": "y = aint(x)\nif (y < x) y = y + 1",
    "rint": "y = merge(2*anint(x/2), anint(x), abs(x - aint(x)) == 0.5d0)",
}


def _helper(name: str, body: str) -> str:
    lines = ["real(8), intent(in) :: x", "real(8) :: y", *body.splitlines()]
    return "\n".join([f"pure function {name}(x) result(y)", *indented(lines), "end function"])


def _continued(line: str) -> str:
    margin = " " * min(len(line) - len(line.lstrip()), 40)
    style = {"break_long_words": False, "break_on_hyphens": False}
    pieces = textwrap.wrap(line.strip(), _WIDTH, initial_indent=margin, subsequent_indent=margin + "    ", **style)  # type: ignore[arg-type]
    return " &\n".join(pieces)


class Fortran(Printer):
    title, ignores_case = "Fortran", True
    reserved = r"""end|if|then|else|do|while|contains|function|subroutine|real|integer|logical|implicit|call|result|int
        |merge|transfer|sign|huge|anint|isnan"""
    symbols = {
        **{"add": "+", "sub": "-", "mul": "*", "div": "/", "quotient": "/"},
        **{"less": "<", "less_equal": "<=", "equal": "==", "and": ".and.", "or": ".or.", "not": ".not. "},
        **{"true": ".true.", "false": ".false.", "nan": "not_a_number", "inf": "infinity"},
    }
    calls = {"floor": "round_down", "ceil": "round_up", "trunc": "aint", "fmod": "mod", "gammaln": "log_gamma"}
    helpers = {name: _helper(name, body) for name, body in _LACKING.items()}
    assignment = "{} = {}"
    loop = "do {i} = {start}, {last}", "end do"
    repetition = "do while ({})", "end do"
    branch = "if ({}) then", "end if"

    def numeral(self, x: float) -> str:
        digits, _, exponent = repr(float(x)).partition("e")
        return f"{digits.removesuffix('.0')}d{int(exponent or 0)}"

    def _typed(self, x: Scalar) -> str:
        return self.text(x) + "_8" * (kind_of(x) == "i" and not isinstance(x, Value))

    def spelled(self, value: Value) -> Printed:
        op, args = value.op, value.args
        if op == "where":
            return f"merge({self._typed(args[1])}, {self._typed(args[2])}, {self.text(args[0])})", ATOM
        if op in ("to_float", "to_int"):
            return f"{'real' if op == 'to_float' else 'int'}({self.text(args[0])}, 8)", ATOM
        if op == "pow":
            return f"({self.text(args[0], ATOM)} ** {self.text(args[1], ATOM)})", ATOM
        if op == "isnan":
            return f"({self.text(args[0], ATOM)} /= {self.text(args[0], ATOM)})", ATOM
        return super().spelled(value)

    def _argument(self, storage: Storage, intent: str) -> str:
        axes = f"({', '.join(map(str, storage.shape))})" if storage.shape else ""
        return f"{_TYPES[storage.kind]}, intent({intent}) :: {self.names[storage]}{axes}"

    def source(self) -> str:
        function = self.function
        body = list(self.lines(function.program.body))
        tables = [f"real(8), parameter :: {self.names[x]}({len(x.contents)}) = [{self.table(x)}]" for x in self.tables]
        first = ["implicit none", *(self._argument(x, "in") for x in function.inputs)]
        first += [self._argument(y, "out") for y in function.results]
        for name, bits in _NOT_FINITE.items():
            if any(name in line for line in (*tables, *body)):
                first.append(f"real(8), parameter :: {name} = transfer({bits}_8, 1d0)")
        first += [*tables, *(f"real(8) :: {name}({size})" for name, size in zip(self.slots, self.layout.slots))]
        for kind, declared_as in _TYPES.items():
            names = ", ".join(name for own, name in self.declared if own == kind)
            first += [f"{declared_as} :: {line.rstrip(',')}" for line in textwrap.wrap(names, 96)]
        helpers = "\n".join(self.needed_helpers()).splitlines()
        lines = [f"subroutine {function.name}({self.listed([*function.inputs, *function.results])})"]
        lines += [*indented([*first, "", *body]), *["contains"] * bool(helpers), *indented(helpers), "end subroutine"]
        return "\n".join([*(f"! {line}".rstrip() for line in self.comment()), *map(_continued, lines), ""])
