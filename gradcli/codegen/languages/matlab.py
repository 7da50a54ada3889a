"""One function file for MATLAB or Octave, which needs no toolbox."""

from __future__ import annotations

from gradcli.codegen.languages.printer import OUTSIDE, Printer, indented, plain_name

_LACKING = {
    **{
        f"real_{plain_name(op)}(x)": f"if {test}, y = NaN; else, y = {plain_name(op)}(x); end"
        for op, test in OUTSIDE.items()
    },
    "real_pow(x, k)": "if x < 0 && k ~= fix(k), y = NaN; else, y = x^k; end",
    "choose(condition, a, b)": "if condition, y = a; else, y = b; end",
    "quotient(a, b)": "y = floor(a/b);",
    "cube_root(x)": "y = nthroot(x, 3);",
    "round_to_even(x)": "if abs(x - fix(x)) == 0.5, y = 2*round(x/2); else, y = round(x); end",
    "log_abs_gamma(x)": "if x < 0, y = log(pi/abs(sin(pi*(x - round(x))))) - gammaln(1 - x); else, y = gammaln(x); end",
}


class Matlab(Printer):
    title = "MATLAB"
    reserved = r"""break|case|catch|classdef|continue|else|elseif|end|for|function|global|if|otherwise|parfor|persistent
        |return|spmd|switch|try|while|do|until|end(if|for|while|switch|function|parfor|spmd|classdef|methods|properties
        |events|enumeration|arguments|_try_catch|_unwind_protect)|unwind_protect(_cleanup)?|arguments|var(argin|argout)
        |narg(in|out)|zeros|isnan|nthroot|round|pi"""
    symbols = {
        **{"add": "+", "sub": "-", "mul": "*", "div": "/"},
        **{"less": "<", "less_equal": "<=", "equal": "==", "and": "&&", "or": "||", "not": "~"},
        **{"true": "true", "false": "false", "nan": "NaN", "inf": "Inf"},
    }
    calls = {
        **{op: f"real_{plain_name(op)}" for op in (*OUTSIDE, "pow")},
        **{"where": "choose", "quotient": "quotient", "cbrt": "cube_root", "rint": "round_to_even"},
        **{"gammaln": "log_abs_gamma", "exp2": "pow2", "trunc": "fix", "fmod": "rem"},
        **{"to_float": "double", "to_int": "double"},
    }
    helpers = {head.partition("(")[0]: f"\nfunction y = {head}\n    {body}\nend" for head, body in _LACKING.items()}
    assignment = "{} = {};"
    loop = "for {i} = {start}:{last}", "end"
    repetition = "while {}", "end"
    branch = "if {}", "end"

    def source(self) -> str:
        function, names = self.function, self.names
        body = list(self.lines(function.program.body))
        first = [f"{names[x]} = double({names[x]});" for x in function.inputs if x.kind == "i"]
        first += [f"{names[table]} = [{self.table(table)}];" for table in self.tables]
        first += [f"{name} = zeros({size}, 1);" for name, size in zip(self.slots, self.layout.slots)]
        for y in function.results:
            if y.shape:  # A vector is a column.
                first.append(f"{names[y]} = zeros({', '.join(map(str, (*y.shape, 1)[: max(len(y.shape), 2)]))});")
        head = f"function [{self.listed(function.results)}] = {function.name}({self.listed(function.inputs)})"
        comment = [f"% {line}".rstrip() for line in self.comment()]
        return "\n".join([*comment, head, *indented([*first, *body]), "end", *self.needed_helpers(), ""])
