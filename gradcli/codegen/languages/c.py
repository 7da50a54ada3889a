"""One file of C99, which needs only <math.h> and <stdint.h>, and allocates nothing."""

from __future__ import annotations

import re
import textwrap
from itertools import accumulate

from gradcli.codegen.languages.printer import UNARY, Printed, Printer, indented
from gradcli.codegen.program import Value
from gradcli.errors import UsageError

_MOST_ON_STACK = 64 * 1024 // 8  # Past this many doubles, the caller gives the scratch space.
_TYPES = {"f": "double", "i": "int64_t", "b": "int"}
# A parameter may hide one of these functions of the C library, but the function itself cannot be named as one.
_LIBRARY = r"""(a?(sin|cos|tan)h?|atan2|exp(2|10|m1)?|frexp|ldexp|i?logb|log(2|10|1p)?|modf|scalbl?n|cbrt|fabs|hypot|pow
    |sqrt|erfc?|[lt]?gamma|ceil|floor|nearbyint|l{0,2}(rint|round)|trunc|fmod|remainder|remquo|copysign|nan|fdim|fma
    |fmax|fmin|next(after|toward)|[jy][01n]|finite|drem|significand|scalb|sincos|c(abs|arg|real|imag|exp|log|pow|sqrt)
    |conj)[fl]?|is(finite|inf|normal|greater|less|unordered)\w*|signbit|fpclassify|signgam|main|l{0,2}abs|exit|abort
    |free|[mc]alloc|realloc|index|mem(cpy|set|move|cmp)|f?printf|f?scanf|puts"""


class C(Printer):
    title, row_major = "C", True
    reserved = r"""auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if|inline|int
        |long|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef|union|unsigned|void|volatile
        |while|asm|typeof|bool|true|false|nullptr|constexpr|alignas|alignof|linux|unix|work|isnan|fmod|math_errhandling
        |\w+_t|\w+_WORK|(FP|MATH|HUGE|SIZE|PTRDIFF|WCHAR|WINT|SIG)_[A-Z]\w*|U?INT\w*_(MIN|MAX|WIDTH)|MAXFLOAT
        |M_(E|LOG2E|LOG10E|LN2|LN10|PI|PI_[24]|[12]_PI|2_SQRTPI|SQRT2|SQRT1_2)"""
    symbols = {
        **{"add": "+", "sub": "-", "mul": "*", "div": "/", "quotient": "/"},
        **{"less": "<", "less_equal": "<=", "equal": "==", "and": "&&", "or": "||", "not": "!"},
        **{"true": "1", "false": "0", "nan": "NAN", "inf": "INFINITY"},
    }
    calls = {"abs": "fabs", "gamma": "tgamma", "gammaln": "lgamma"}
    element, assignment = "{}[{}]", "{} = {};"
    loop = "for (int64_t {i} = {start}; {i} < {stop}; {i}++) {{", "}"
    repetition = "while ({}) {{", "}"
    branch = "if ({}) {{", "}"

    @classmethod
    def require_usable(cls, name: str) -> None:
        super().require_usable(name)
        if re.fullmatch(_LIBRARY, name, re.VERBOSE):
            raise UsageError(f"--name cannot be {name}, which C has a use for", hint=f"try my_{name}")

    def spelled(self, value: Value) -> Printed:
        if value.op in ("to_float", "to_int"):
            return f"({_TYPES[value.kind]}){self.text(value.args[0], UNARY)}", UNARY
        return super().spelled(value)

    def declaration(self, kind: str, name: str) -> str:
        return f"{_TYPES[kind]} {name}"

    def source(self) -> str:
        function, sizes = self.function, self.layout.slots
        body = list(self.lines(function.program.body))
        parameters = [f"const {_TYPES[x.kind]} *{self.names[x]}" for x in function.inputs]
        parameters += [f"double *{self.names[y]}" for y in function.results]
        top, remarks = ["#include <math.h>", "#include <stdint.h>", ""], ["No result may overlap another argument."]
        first = [f"(void){self.names[x]};" for x in (*function.inputs, *function.results) if x not in self.layout.live]
        for table in self.tables:
            numbers = indented(textwrap.wrap(self.table(table), 108, break_on_hyphens=False))
            first += [f"static const double {self.names[table]}[{len(table.contents)}] = {{", *numbers, "};"]
        if sum(sizes) > _MOST_ON_STACK:
            top += [f"#define {function.name}_WORK {sum(sizes)}", ""]
            remarks.append(f"work is scratch space for {function.name}_WORK doubles.")
            parameters.append("double *work")
            first += [f"double *{name} = work + {at};" for name, at in zip(self.slots, accumulate([0, *sizes]))]
        else:
            first += [f"double {name}[{size}];" for name, size in zip(self.slots, sizes)]
        # A space keeps the program's text from ending the comment, opening another, or making a trigraph.
        comment = [re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", line) for line in self.comment(remarks)]
        head = ["/*", *(f" * {line}".rstrip() for line in comment), " */", *top]
        signature = f"void {function.name}({', '.join(parameters)})"
        return "\n".join([*head, signature, "{", *indented([*first, *body]), "}", ""])
