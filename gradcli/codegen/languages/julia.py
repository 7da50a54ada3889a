"""One Julia function, which needs no package."""

from __future__ import annotations

from gradcli.codegen.languages.printer import OUTSIDE, Printer, indented, plain_name

_IN_LIBM = {"erf": "erf", "erfc": "erfc", "gamma": "tgamma", "gammaln": "lgamma"}


class Julia(Printer):
    title = "Julia"
    reserved = r"""baremodule|begin|break|catch|const|continue|do|else|elseif|end|export|finally|for|function|global|if
        |import|let|local|macro|module|quote|return|struct|try|using|while|in|isa|where|outer|ccall|cglobal|Base|Vector
        |undef|zeros|float|isnan|isinteger|isinf"""
    symbols = {
        **{"add": "+", "sub": "-", "mul": "*", "div": "/"},
        **{"less": "<", "less_equal": "<=", "equal": "==", "and": "&&", "or": "||", "not": "!"},
        **{"true": "true", "false": "false", "nan": "NaN", "inf": "Inf"},
    }
    calls = {
        **{op: f"real_{plain_name(op)}" for op in (*OUTSIDE, "pow")},
        **{"quotient": "div", "fmod": "rem", "rint": "round", "arctan2": "atan"},
        **{"to_float": "Float64", "to_int": "Int"},
    }
    helpers = {
        **{
            f"real_{plain_name(op)}": f"real_{plain_name(op)}(x) = {test} ? NaN : {plain_name(op)}(x)"
            for op, test in OUTSIDE.items()
        },
        **{op: f"{op}(x) = ccall((:{name}, Base.Math.libm), Float64, (Float64,), x)" for op, name in _IN_LIBM.items()},
        "real_pow": "real_pow(x, y) = x < 0 && !isinteger(y) ? NaN : x^y",
    }
    element, assignment = "{}[{}]", "{} = {}"
    loop = "for {i} in {start}:{last}", "end"
    repetition = "while {}", "end"
    branch = "if {}", "end"

    def source(self) -> str:
        function, names = self.function, self.names
        body = list(self.lines(function.program.body))
        first = [*self.needed_helpers(), *(f"{names[x]} = float({names[x]})" for x in function.inputs if x.kind == "f")]
        first += [f"{names[table]} = [{self.table(table)}]" for table in self.tables]
        first += [f"{name} = Vector{{Float64}}(undef, {size})" for name, size in zip(self.slots, self.layout.slots)]
        first += [f"{names[y]} = zeros({', '.join(map(str, y.shape))})" for y in function.results if y.shape]
        last = f"return ({self.listed(function.results)}{',' * (len(function.results) == 1)})"
        lines = [f"function {function.name}({self.listed(function.inputs)})", *indented([*first, *body, last]), "end"]
        return "\n".join([*(f"# {line}".rstrip() for line in self.comment()), *lines, ""])
