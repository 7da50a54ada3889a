"""Writing LLVM IR as text, with Python's operators. An instruction already in scope is not written twice."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

_ELEMENTS = {"f8": "double", "f4": "float", "b1": "i1", "ptr": "ptr"}
_FLOAT_TESTS = {"lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge", "eq": "oeq", "ne": "une"}
_COMMUTATIVE = frozenset(["fadd", "fmul", "add", "mul", "and", "or", "xor"])


def type_text(dtype: str, width: int = 1) -> str:
    element = _ELEMENTS.get(dtype) or f"i{8 * int(dtype[1])}"
    return element if width == 1 else f"<{width} x {element}>"


def _literal(number: Any, dtype: str) -> str:
    if dtype[0] != "f":
        return str(int(number))
    if dtype == "f4":
        number = struct.unpack("f", struct.pack("f", number))[0]
    return "0x" + struct.pack(">d", number).hex().upper()


def _arithmetic(name: str, reflected: bool = False) -> Callable[[Term, Any], Term]:
    def operator(self: Term, other: Any) -> Term:
        a, b = (self.like(other), self) if reflected else (self, self.like(other))
        op = "f" + name if self.is_float else name
        texts = sorted([a.text, b.text]) if op in _COMMUTATIVE else [a.text, b.text]
        result = self.builder.pure(f"{op} {self.type} {texts[0]}, {texts[1]}", self.dtype, self.width)
        if op == "fmul":
            self.builder.signs[result.text] = 1 if a.text == b.text else a.sign * b.sign
            if a.number or b.number:
                self.builder.multiples[result.text] = (a.number, b) if a.number else (b.number, a)
        elif op == "fadd" and a.sign == b.sign:
            self.builder.signs[result.text] = a.sign
        return result

    return operator


class Term:
    """A scalar or a vector of `width` lanes. `dtype` is NumPy's code for it, or "ptr"."""

    __slots__ = ("builder", "text", "dtype", "width", "type", "number")

    def __init__(self, builder: Builder, text: str, dtype: str, width: int = 1) -> None:
        self.builder, self.text, self.dtype, self.width = builder, text, dtype, width
        self.type = type_text(dtype, width)
        self.number: Any = None  # if it is a constant

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def is_float(self) -> bool:
        return self.dtype[0] == "f"

    @property
    def sign(self) -> int:
        """1 if it is never negative, -1 if never positive, and 0 if that is not known."""
        return (self.number > 0) - (self.number < 0) if self.number else self.builder.signs.get(self.text, 0)

    def like(self, other: Any) -> Term:
        """A number as a term of this type; a term as it is."""
        return other if isinstance(other, Term) else self.builder.constant(other, self.dtype, self.width)

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", True)
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", True)
    __mul__, __rmul__ = _arithmetic("mul"), _arithmetic("mul", True)
    __truediv__, __rtruediv__ = _arithmetic("div"), _arithmetic("div", True)
    __and__, __or__, __xor__ = _arithmetic("and"), _arithmetic("or"), _arithmetic("xor")
    __floordiv__, __mod__ = _arithmetic("sdiv"), _arithmetic("srem")  # These round toward zero.
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("lshr")

    def __neg__(self) -> Term:
        result = self.builder.pure(f"fneg {self}", self.dtype, self.width) if self.is_float else 0 - self
        self.builder.signs[result.text] = -self.sign
        return result

    def __invert__(self) -> Term:
        return self ^ (1 if self.dtype == "b1" else -1)

    def __abs__(self) -> Term:
        result = self.intrinsic("fabs")
        self.builder.signs[result.text] = 1
        return result

    def test(self, relation: str, other: Any) -> Term:
        """A comparison; unsigned if the dtype is."""
        if self.is_float:
            op = f"fcmp {_FLOAT_TESTS.get(relation, relation)}"
        else:
            op = "icmp " + ("" if relation in ("eq", "ne") else "s" if self.dtype[0] == "i" else "u") + relation
        return self.builder.pure(f"{op} {self}, {self.like(other).text}", "b1", self.width)

    def __lt__(self, other: Any) -> Term:
        return self.test("lt", other)

    def __le__(self, other: Any) -> Term:
        return self.test("le", other)

    def __gt__(self, other: Any) -> Term:
        return self.test("gt", other)

    def __ge__(self, other: Any) -> Term:
        return self.test("ge", other)

    def choose(self, a: Any, b: Any) -> Term:
        """`a` where this condition holds, else `b`."""
        model = a if isinstance(a, Term) else b
        return self.builder.pure(f"select {self}, {model.like(a)}, {model.like(b)}", model.dtype, model.width)

    def everywhere(self) -> Term:
        """Whether this condition holds in every lane."""
        if self.width == 1:
            return self
        return self.builder.call(f"llvm.vector.reduce.and.v{self.width}i1", "b1", 1, [self], pure=True)

    def at_least(self, low: Any) -> Term:
        """A NaN here stays."""
        return (self.like(low) > self).choose(low, self)

    def at_most(self, high: Any) -> Term:
        return (self.like(high) < self).choose(high, self)

    def intrinsic(self, name: str, *others: Any) -> Term:
        suffix = (f"v{self.width}" if self.width > 1 else "") + f"f{8 * int(self.dtype[1])}"
        args = [self, *map(self.like, others)]
        return self.builder.call(f"llvm.{name}.{suffix}", self.dtype, self.width, args, pure=True)

    def fma(self, factor: Any, addend: Any) -> Term:
        return self.intrinsic("fma", factor, addend)

    def convert(self, op: str, dtype: str, width: int | None = None) -> Term:
        width = width or self.width
        if type_text(dtype, width) == self.type:
            return Term(self.builder, self.text, dtype, width)
        return self.builder.pure(f"{op} {self} to {type_text(dtype, width)}", dtype, width)

    def cast(self, dtype: str) -> Term:
        """As NumPy's `astype`, but never from a float to an integer."""
        if dtype == "b1":
            return self if self.dtype == "b1" else self.test("ne", 0)
        if self.is_float:
            return self.convert("fpext" if dtype == "f8" else "fptrunc", dtype)
        if dtype[0] == "f":
            return self.convert("sitofp" if self.dtype[0] == "i" else "uitofp", dtype)
        return self.convert("trunc" if dtype[1] < self.dtype[1] else "sext" if self.dtype[0] == "i" else "zext", dtype)

    @property
    def bits(self) -> Term:
        return self.convert("bitcast", "u" + self.dtype[1])

    @property
    def as_float(self) -> Term:
        return self.convert("bitcast", "f" + self.dtype[1])

    def lane(self, lane: int) -> Term:
        return self if self.width == 1 else self.builder.pure(f"extractelement {self}, i32 {lane}", self.dtype)

    def shuffled(self, lanes: Sequence[int]) -> Term:
        if len(lanes) == 1:
            return self.lane(lanes[0])
        if list(lanes) == list(range(self.width)):
            return self
        order = self.builder.listed(lanes, "i4")
        return self.builder.pure(f"shufflevector {self}, {self.type} poison, {order}", self.dtype, len(lanes))

    def splat(self, width: int) -> Term:
        if self.width == width:
            return self
        if self.text[0] != "%":
            vector = Term(self.builder, f"splat ({self})", self.dtype, width)
            vector.number = self.number
            return vector
        first = f"insertelement {type_text(self.dtype, width)} poison, {self}, i32 0"
        return self.builder.pure(first, self.dtype, width).shuffled([0] * width)

    def padded(self, width: int) -> Term:
        """A wider vector, whose spare lanes repeat the last."""
        return self.splat(width) if self.width == 1 else self.shuffled([min(n, self.width - 1) for n in range(width)])

    def folded(self, combine: Callable[[Term, Term], Term], width: int = 1) -> Term:
        """The lanes combined pairwise, down to `width` of them."""
        term = self
        while term.width > width:
            half = term.width // 2
            term = combine(term.shuffled(range(half)), term.shuffled(range(half, term.width)))
        return term

    def element(self, dtype: str, place: Any) -> Term:
        """The address of an element of the array that this points to."""
        stored = type_text("u1" if dtype == "b1" else dtype)
        place = place if isinstance(place, Term) else f"i64 {place}"
        return self.builder.pure(f"getelementptr {stored}, {self}, {place}", "ptr")

    def load(self, dtype: str, width: int = 1) -> Term:
        if dtype == "b1":
            return self.load("u1", width).cast("b1")
        return self.builder.effect(f"load {type_text(dtype, width)}, {self}, align 1", dtype, width)

    def load_every(self, step: int, dtype: str, width: int) -> Term:
        """A vector of the elements this far apart. If they are near, all that lies between them is read too."""
        if width == 1 or step == 0:
            return self.load(dtype).splat(width)
        if abs(step) > 2:
            return self.builder.vector([self.element(dtype, lane * step).load(dtype) for lane in range(width)])
        low = min(0, step * (width - 1))
        span = self.element(dtype, low).load(dtype, abs(step) * (width - 1) + 1)
        return span.shuffled([lane * step - low for lane in range(width)])

    def invoke(self, *args: Term) -> Term:
        """Call the function that this points to, which gives an i32."""
        return self.builder.effect(f"call i32 {self.text}({', '.join(map(str, args))})", "i4")

    def load_where(self, wanted: Term, others: Term) -> Term:
        """A vector that is read only in the `wanted` lanes."""
        name = f"llvm.masked.load.v{others.width}{'f' if others.is_float else 'i'}{8 * int(others.dtype[1])}.p0"
        return self.builder.call(name, others.dtype, others.width, [self, wanted, others])

    def store(self, value: Term) -> None:
        self.builder.line(f"store {value.cast('u1') if value.dtype == 'b1' else value}, {self}, align 1")

    def prefetch(self) -> None:
        self.builder.run("llvm.prefetch.p0", self, *(self.builder.constant(n, "i4") for n in (0, 3, 1)))

    def stream(self, value: Term, alignment: int) -> None:
        """Store past the caches."""
        self.builder.line(f"store {value}, {self}, align {alignment}, !nontemporal !1")


class Variable:
    """A value that changes; LLVM turns it into a register."""

    def __init__(self, start: Term) -> None:
        self.builder, self.dtype, self.width = start.builder, start.dtype, start.width
        self.slot = self.builder.allocate(start.type)
        self.set(start)

    def get(self) -> Term:
        return self.builder.effect(f"load {type_text(self.dtype, self.width)}, {self.slot}", self.dtype, self.width)

    def set(self, value: Term) -> None:
        self.builder.line(f"store {value}, {self.slot}")


class Builder:
    """One function, `entry`, that takes pointers and gives an i32."""

    def __init__(self, *parameters: str) -> None:
        self.parameters = [Term(self, f"%{name}", "ptr") for name in parameters]
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.known: dict[str, Term] = {}
        self.multiples: dict[str, tuple[float, Term]] = {}  # products with a constant, as their factors
        self.signs: dict[str, int] = {}
        self.names = count()

    def line(self, text: str) -> None:
        self.lines.append(text)

    def effect(self, text: str, dtype: str, width: int = 1) -> Term:
        term = Term(self, f"%v{next(self.names)}", dtype, width)
        self.lines.append(f"{term.text} = {text}")
        return term

    def pure(self, text: str, dtype: str, width: int = 1) -> Term:
        term = self.known.get(text)
        if term is None:
            term = self.known[text] = self.effect(text, dtype, width)
        return term if term.dtype == dtype else Term(self, term.text, dtype, width)

    def constant(self, number: Any, dtype: str = "i8", width: int = 1) -> Term:
        scalar = Term(self, _literal(number, dtype), dtype)
        scalar.number = number
        return scalar.splat(width)

    def listed(self, numbers: Sequence[int], dtype: str) -> Term:
        element = type_text(dtype)
        return Term(self, "<" + ", ".join(f"{element} {number}" for number in numbers) + ">", dtype, len(numbers))

    def vector(self, lanes: Sequence[Term]) -> Term:
        if len(lanes) == 1:
            return lanes[0]
        whole = Term(self, "poison", lanes[0].dtype, len(lanes))
        for number, lane in enumerate(lanes):
            whole = self.pure(f"insertelement {whole}, {lane}, i32 {number}", whole.dtype, whole.width)
        return whole

    def allocate(self, type: str) -> Term:
        name = f"%v{next(self.names)}"
        self.allocations.append(f"{name} = alloca {type}")
        return Term(self, name, "ptr")

    def call(self, name: str, dtype: str, width: int, args: Sequence[Term], pure: bool = False) -> Term:
        result = type_text(dtype, width)
        self.declarations[f"declare {result} @{name}({', '.join(arg.type for arg in args)})"] = None
        text = f"call {result} @{name}({', '.join(map(str, args))})"
        return self.pure(text, dtype, width) if pure else self.effect(text, dtype, width)

    def run(self, name: str, *args: Term) -> None:
        """Call a function that gives nothing."""
        self.declarations[f"declare void @{name}({', '.join(arg.type for arg in args)})"] = None
        self.line(f"call void @{name}({', '.join(map(str, args))})")

    def copy(self, target: Term, source: Term, size: int) -> None:
        self.run("llvm.memcpy.p0.p0.i64", target, source, self.constant(size), self.constant(0, "b1"))

    @contextmanager
    def _block(self, label: str, following: str) -> Iterator[None]:
        outer = len(self.known)
        self.line(f"{label}:")
        yield
        self.line(f"br label %{following}")
        while len(self.known) > outer:
            self.known.popitem()

    def branch(
        self, condition: Term, usually: Callable[[], Any], rarely: Callable[[], Any], even: bool = False
    ) -> None:
        label = f"b{next(self.names)}"
        self.line(f"br {condition}, label %{label}.yes, label %{label}.no" + ("" if even else ", !prof !0"))
        for suffix, write in (("yes", usually), ("no", rarely)):
            with self._block(f"{label}.{suffix}", label):
                write()
        self.line(f"{label}:")

    @contextmanager
    def repeat(self, condition: Callable[[], Term]) -> Iterator[None]:
        label = f"b{next(self.names)}"
        self.line(f"br label %{label}")
        self.line(f"{label}:")
        self.line(f"br {condition()}, label %{label}.body, label %{label}.end")
        with self._block(f"{label}.body", label):
            yield
        self.line(f"{label}.end:")

    @contextmanager
    def counting(self, start: Term, stop: Any, step: int = 1) -> Iterator[Term]:
        if None not in (start.number, last := start.like(stop).number) and 0 < last - start.number <= step:
            yield start
            return
        counter = Variable(start)
        with self.repeat(lambda: counter.get() < stop):
            current = counter.get()
            yield current
            counter.set(current + step)

    def leave(self, result: Term) -> None:
        """Return from the function early."""
        self.line(f"ret {result}")
        self.line(f"b{next(self.names)}:")

    def module(self, result: Term) -> str:
        head = f"define i32 @entry({', '.join(map(str, self.parameters))}) nounwind #0 {{"
        attributes = 'attributes #0 = { "prefer-vector-width"="512" "min-legal-vector-width"="512" }'
        weights = '!0 = !{!"branch_weights", i32 200, i32 1}'
        body = [head, *self.allocations, *self.lines, f"ret {result}", "}"]
        return "\n".join([*self.declarations, *body, attributes, weights, "!1 = !{i32 1}"])
