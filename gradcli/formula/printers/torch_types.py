"""Putting into a formula the conversions that PyTorch needs and NumPy makes by itself.

PyTorch's functions take no Python numbers, and it turns an integer tensor times 0.5 into float32. So each part gets one
of the types below, and a call of "tensor" makes it a float of the inputs' dtype wherever one is needed.
"""

from __future__ import annotations

from collections.abc import Mapping

from gradcli import dtypes
from gradcli.formula import expression as write
from gradcli.formula.expression import Expr
from gradcli.formula.printers.temporaries import Vocabulary, in_order

# The first two are Python's own. A tensor of INTEGERS may hold floats too, and one of FLOATS complex numbers.
INT, NUMBER, BOOLEANS, INTEGERS, FLOATS = range(5)
# So many of the first arguments of these are arrays. Any other function takes only arrays, strings and keywords.
_ARRAY_ARGUMENTS = {
    **dict.fromkeys(("zeros", "ones", "eye", "arange"), 0),
    **dict.fromkeys(("broadcast_to", "reshape", "transpose", "tril", "triu", "one_hot", "astype"), 1),
}
_KEEP_TYPE = ("broadcast_to", "reshape", "ravel", "transpose", "diag", "sort", "astype", "one_hot", "sum", "any", "all")
_GIVE = {
    **dict.fromkeys(("arange", "argsort", "argmax", "argmin"), INTEGERS),
    **dict.fromkeys(("isnan", "isinf", "any", "all"), BOOLEANS),
    "one_hot": FLOATS,
}
_NEED_ONE_DTYPE = ("solve", "solve_triangular", "einsum")


def with_conversions(results: Mapping[str, Expr], vocabulary: Vocabulary) -> tuple[dict[str, Expr], Vocabulary]:
    parts = in_order(list(results.values()))
    with write.fresh_table():
        converter = _Converter(parts, vocabulary, FLOATS)
        if converter.loops_take_integers:
            converter = _Converter(parts, vocabulary, INTEGERS)
        converted = {name: converter.floating(converter.new[result]) for name, result in results.items()}
    definitions = {converter.new[part]: name for part, name in vocabulary.definitions.items() if part in converter.new}
    return converted, vocabulary._replace(definitions=definitions)


def input_type(name: str, vocabulary: Vocabulary) -> int:
    if dtypes.is_bool(vocabulary.inputs[name].dtype):
        return BOOLEANS
    return INTEGERS if name in vocabulary.indices or dtypes.is_integer(vocabulary.inputs[name].dtype) else FLOATS


class _Converter:
    def __init__(self, parts: list[Expr], vocabulary: Vocabulary, in_loops: int) -> None:
        self.vocabulary, self.in_loops, self.loops_take_integers = vocabulary, in_loops, False
        self.has_complex = any(dtypes.is_complex(x.dtype) for x in vocabulary.inputs.values()) or any(
            part.value in ("1j", "fft", "ifft", "complex128") for part in parts
        )
        self.new: dict[Expr, Expr] = {}
        self.types: dict[Expr, int] = {}
        for part in parts:
            copy, own = self._converted(part, [self.new[arg] for arg in part.args])
            self.new[part], self.types[copy] = copy, own

    def floating(self, part: Expr) -> Expr:
        if part.kind in ("list", "tuple"):
            return write.make(part.kind, None, *map(self.floating, part.args))
        if self.types[part] == FLOATS or part.kind in ("string", "keyword") or part.value == "None":
            return part
        self.types[converted := write.call("tensor", part)] = FLOATS
        return converted

    def _key(self, part: Expr) -> Expr:
        return write.call("long", part) if self.types[part] == FLOATS else part

    def _converted(self, part: Expr, args: list[Expr]) -> tuple[Expr, int]:
        kind, value, types = part.kind, part.value, [self.types[arg] for arg in args]
        own = max(types, default=INT)
        if kind == "call":
            return self._call(value, args, types)
        if kind == "matrix":
            return self._call("array", args, types)
        if kind == "whole":
            return (write.call("int" if own <= NUMBER else "long", *args), INT if own <= NUMBER else INTEGERS)
        if kind == "matmul":
            args = list(map(self.floating, args))
            return write.call("matmul", *args) if self.has_complex else write.make(kind, value, *args), FLOATS
        if kind == "name":
            own = input_type(value, self.vocabulary)
        elif kind == "parameter":
            own = self.in_loops
        elif kind in ("number", "constant"):
            own = INT if value.isdigit() or value in ("True", "False", "None") else NUMBER
        elif kind in ("index", "attribute"):
            args[1:], own = map(self._key, args[1:]), INT if value == "shape" else types[0]
        elif kind == "add_at":
            args, own = [*map(self.floating, args[:2]), *map(self._key, args[2:])], FLOATS
        elif kind in ("sum", "product", "power", "operator") and value not in ("&", "|", "~"):
            divides = kind == "power" or (kind == "product" and value[0] < len(args))
            if own <= NUMBER:
                own = NUMBER if divides else own
            elif divides or not {INT, INTEGERS}.issuperset(types):
                args, own = [arg if had <= NUMBER else self.floating(arg) for arg, had in zip(args, types)], FLOATS
            if kind == "operator" and value not in ("//", "%"):
                own = BOOLEANS if own > NUMBER else INT
        return write.make(kind, value, *args), own

    def _call(self, name: str, args: list[Expr], types: list[int]) -> tuple[Expr, int]:
        own, count = FLOATS, _ARRAY_ARGUMENTS.get(name, len(args))
        if name == "array":
            return (write.call("long", *args), INTEGERS) if types[0] == INT else (write.call("tensor", *args), FLOATS)
        if name in ("scan", "iterate"):
            # A step may give numbers too, where the loop wants tensors.
            step = write.make("step", args[0].value, self._tensors(args[0].args[0]))
            last = 3 if name == "scan" else 2
            args, own = [step, *map(self._tensors, args[1:last]), *args[last:]], self.in_loops
        elif name == "where":
            condition = (
                args[0] if types[0] == BOOLEANS else write.operator("!=", self.floating(args[0]), write.plain(0))
            )
            # One branch may stay a number.
            first = args[1] if types[1] <= NUMBER < types[2] else self.floating(args[1])
            args = [condition, first, args[2] if types[2] <= NUMBER else self.floating(args[2])]
        elif name in _KEEP_TYPE and types[0] > NUMBER:
            own = INTEGERS if name == "sum" and types[0] == BOOLEANS else types[0]
        elif name == "einsum" and types[1:] == [BOOLEANS]:  # This takes the diagonal of a mask.
            return write.call(name, *args), BOOLEANS
        elif name == "polygamma":
            args[1] = self.floating(args[1])
        else:
            args = [*map(self.floating, args[:count]), *args[count:]]
        if name == "astype":
            target = args[1].value
            if target == "int64":
                return write.call("long", args[0]), INTEGERS
            floats = self.floating(args[0])
            return floats if target == "float64" else write.call("complex", floats), FLOATS
        if self.has_complex and name in _NEED_ONE_DTYPE:
            name = "promoted " + name
        return write.make("call", name, *args), _GIVE.get(name, own)

    def _tensors(self, part: Expr) -> Expr:
        """What a loop takes or a step gives. Integers stay exact."""
        if part.kind == "tuple":
            return write.make("tuple", None, *map(self._tensors, part.args))
        self.loops_take_integers |= self.types[part] == INTEGERS
        return part if self.types[part] == INTEGERS else self.floating(part)
