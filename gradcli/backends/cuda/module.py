"""One translation unit, to which a program's kernels are added, and which is compiled when the first is launched."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from gradcli.backends import interface
from gradcli.backends.cache import key_of
from gradcli.backends.cuda import device
from gradcli.backends.cuda.printing import Printer, block, pointer_type
from gradcli.backends.cuda.stages import MOST_THREADS, Stage
from gradcli.backends.fusion.ir import BAD_INDEX

ASK_HOST = BAD_INDEX  # Kernels also report it for the few other cases that only the host can decide.
SUSPECT = 2 * BAD_INDEX  # A quick kernel met a NaN or an infinity; see `nonfinite`.
ALARM = interface.MET_NONFINITE | interface.MAY_HIDE_OVERFLOW
COST_OF_A_LAUNCH = 1 << 33  # More work is cut into several, for a display's watchdog and for Ctrl-C.
_MOST_POINTERS = 500  # A kernel's parameters may take 4,096 bytes. One with more reads their addresses from a table.


@cache
def prelude() -> str:
    constants = {"ASK_HOST": ASK_HOST, "SUSPECT": SUSPECT, "ALARM": ALARM, "MOST_THREADS": MOST_THREADS}
    constants |= {"MET_NONFINITE": interface.MET_NONFINITE, "NONFINITE_RESULT": interface.NONFINITE_RESULT}
    definitions = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    return definitions + "".join((files(__package__) / name).read_text("utf-8") for name in ("real.cuh", "complex.cuh"))


class Module:
    """`functions` holds the text of each by its name, which is made from that text."""

    def __init__(self, exact: bool) -> None:
        self.exact = exact  # Its kernels test every operation; see `nonfinite`.
        self.functions: dict[str, str] = {}
        self._loaded: Any = None
        self._kernels: dict[str, Any] = {}

    def _add(self, prefix: str, head: str, body: Sequence[str]) -> str:
        name = prefix + key_of(head, body)[:20]
        self.functions[name] = "\n".join(block(head.format(name), body)) + "\n"
        return name

    def add_stage(self, stage: Stage) -> tuple[str, dict[int, str]]:
        """The name of the stage's function, and the pointer type of each buffer that it takes."""
        code, written = stage.code, {store.buffer for store in stage.code.stores}
        used = sorted(written.union(code.values[place].attr for place in code.places("load")))
        types = {buffer: pointer_type(code.buffers[buffer], buffer in written) for buffer in used}
        pointers = "".join(f", {kind} p{buffer}" for buffer, kind in types.items())
        body = Printer(stage, self.exact).body()
        return self._add("stage_", f"INLINE int {{}}(const u4 number{pointers})", body), types

    def add_kernel(self, types: Iterable[str], body: Sequence[str]) -> str:
        """A kernel of `report`, and of pointers a0, a1... No buffer that it writes may overlap another."""
        kinds = list(types)
        pointers = "".join(f", {kind} __restrict__ a{place}" for place, kind in enumerate(kinds))
        if len(kinds) >= _MOST_POINTERS:
            pointers = ", const i8* table"
            body = [*(f"{kind} a{place} = ({kind})table[{place}];" for place, kind in enumerate(kinds)), *body]
        return self._add("kernel_", f'extern "C" __global__ void {{}}(int* report{pointers})', body)

    def launch(self, name: str, blocks: int, threads: int, arrays: tuple[Any, ...]) -> None:
        """A kernel sees only an array's address, so each must be C-contiguous."""
        if name not in self._kernels:
            self._loaded = self._loaded or device.load(prelude() + "".join(self.functions.values()))
            self._kernels[name] = self._loaded.get_function(name)
        if len(arrays) > _MOST_POINTERS:
            arrays = arrays[0], device.to_device(np.array([array.data.ptr for array in arrays[1:]], np.int64))
        self._kernels[name]((blocks,), (threads,), arrays)
