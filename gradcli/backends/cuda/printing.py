"""A stage as a C++ function of a block's number and its buffers, which returns the thread's report bits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod

from gradcli.backends.cuda.nonfinite import can_raise, exact_bits, source_of, values_to_test
from gradcli.backends.cuda.operations import expression, start_of, stored_type
from gradcli.backends.cuda.stages import Stage
from gradcli.backends.fusion.ir import Store, placement


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [head + " {", *("    " + line for line in lines), "}"]


def pointer_type(dtype: str, written: bool) -> str:
    return f"{'' if written else 'const '}{stored_type(dtype)}*"


class Printer:
    def __init__(self, stage: Stage, exact: bool) -> None:
        self.code, self.extents, self.layout, self.exact = *stage, exact
        self.values = self.code.values
        self.depths, self.passes = placement(self.code)
        self.outer = {place for place, depth in enumerate(self.depths) if depth <= self.code.rows}
        self.tested = set() if exact else values_to_test(self.values)
        self.count = "u4" if max(self.layout.rows, self.layout.terms) < 1 << 30 else "u8"  # u4 divides much faster

    def body(self) -> list[str]:
        code = self.code
        lines = ["int flags = 0;", *self._find_row(), *self._counters("row", range(code.rows))]
        for done in range(max(self.passes, default=0) + 1):
            for place in sorted(self.outer):
                if self.passes[place] == done and self.values[place].op != "reduce":
                    lines += self._define(place)
            lines += self._pass(done)
        stores = [line for store in code.stores if store.depth == code.rows for line in self._store(store)]
        return [*lines, *block("if (is_real && lane == 0)", stores), "return flags;"]

    def _find_row(self) -> list[str]:
        """A thread beyond the last row repeats it and stores nothing, since it must still meet every barrier."""
        rows, _, slots, lanes, parts, along = self.layout
        lane, slot = (f"% {lanes}", f"/ {lanes}") if along else (f"/ {slots}", f"% {slots}")
        return [
            f"const int lane = threadIdx.x {lane}, part = number % {parts};",
            f"const {self.count} wanted = {self.count}(number / {parts}) * {slots} + threadIdx.x {slot};",
            f"const bool is_real = wanted < {rows};",
            *(["if (!is_real) return 0;"] if lanes == 1 else []),
            f"const {self.count} row = is_real ? wanted : {rows - 1};",
        ]

    def _counters(self, flat: str, loops: range) -> list[str]:
        lines = []
        for loop in loops:
            wrap = f" % {self.extents[loop]}" if loop > loops.start else ""
            lines.append(f"const i8 n{loop} = {flat} / {prod(self.extents[loop + 1 : loops.stop])}{wrap};")
        return lines

    def _assign(self, place: int, name: str, args: Sequence[str], op: str) -> list[str]:
        value = self.values[place]._replace(op=op)
        source = source_of(value, self.values)
        lines = [f"const {value.dtype} {name} = {expression(value, args, source)};"]
        if self.exact and can_raise(value, source):
            lines.append(f"if (!is_finite({name})) flags |= {exact_bits(value, name, args, source)};")
        return lines

    def _test(self, place: int) -> list[str]:
        return [f"if (!is_finite(v{place})) flags |= SUSPECT;"] if place in self.tested else []

    def _define(self, place: int) -> list[str]:
        value = self.values[place]
        return self._assign(place, f"v{place}", [f"v{arg}" for arg in value.args], value.op) + self._test(place)

    def _store(self, store: Store) -> list[str]:
        cell, value = f"p{store.buffer}[v{store.address}]", f"v{store.value}"
        if store.scattered:
            return [f"add_at(flags, &{cell}, {value});"]
        stored = f"pack_half({value})" if self.code.buffers[store.buffer] == "f2" else value
        return [f"{cell} = {stored};", *[f"if (!is_finite({value})) flags |= NONFINITE_RESULT;"] * store.checked]

    def _pass(self, done: int) -> list[str]:
        """One loop over the row's terms, for all that needs just `done` passes before it."""
        code, values, passes, layout = self.code, self.values, self.passes, self.layout
        totals = [place for place in code.places("reduce") if passes[place] == done + 1]
        stores = [s for s in code.stores if s.depth > code.rows and max(passes[s.address], passes[s.value]) == done]
        roots = [place for place in code.places("position") if passes[place] == done]
        roots += [values[total].args[0] for total in totals] + [arg for s in stores for arg in (s.address, s.value)]
        inside = [line for place in sorted(code.needed(roots, self.outer)) for line in self._define(place)]
        before, after = [], []
        for total in totals:
            _, dtype, (term,), how = values[total]
            combining = [*self._assign(total, "both", ["a", "b"], how), "return both;"]
            before += [*block(f"auto combine{total} = [&]({dtype} a, {dtype} b)", combining)[:-1], "};"]
            before.append(f"{dtype} v{total} = {start_of(how, dtype)};")
            inside.append(f"v{total} = combine{total}(v{total}, v{term});")
            if layout.lanes > 1:
                stride = 1 if layout.along else layout.slots
                after.append(f"v{total} = across<{layout.lanes}, {stride}>(v{total}, lane, combine{total});")
            after += self._test(total)
        if stores:
            inside += block("if (is_real)", [line for store in stores for line in self._store(store)])
        if not inside:
            return []
        step = layout.lanes * layout.parts
        head = f"for ({self.count} term = part * {layout.lanes} + lane; term < {layout.terms}; term += {step})"
        return [*before, *block(head, self._counters("term", range(code.rows, code.loops)) + inside), *after]
