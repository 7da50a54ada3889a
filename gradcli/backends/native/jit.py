"""LLVM IR to machine code in this process, through the disk cache. Every call to llvmlite is here."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache as once
from threading import RLock
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from gradcli.backends import cache
from gradcli.version import VERSION

_LONG_MODULE = 1_500_000  # Past this many characters, only the quick instruction selector keeps compile time linear.
# The loader forgets its table of library calls when it reserves memory. A writable word gets it a page to put that in.
_WRITABLE = """
@spare = internal global i64 1
@llvm.used = appending global [1 x ptr] [ptr @spare], section "llvm.metadata"
"""
_lock = RLock()
_loaded: dict[str, int] = {}
if hasattr(os, "register_at_fork"):  # A fork waits for LLVM, which a child could not take up halfway.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Machine(NamedTuple):
    """What generated code may assume of a processor."""

    triple: str
    cpu: str
    features: str  # as LLVM spells them: "+avx2,-avx512f"

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or self.has("fma")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16


@once
def host_machine() -> Machine:
    with _lock:
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot tell on every system; the processor's name then implies them
            features = ""
        return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@once
def execution_obstacle() -> str | None:
    """Why this process may not run code that it has made, if it may not."""
    try:
        with _lock:
            llvm.check_jit_execution()
    except OSError:
        return "this process may not make executable memory (as under MemoryDenyWriteExecute, or SELinux)"
    return None


@once
def _source_stamp() -> str:
    """A digest of the code generator, so that editing it cannot revive stale code."""
    here = os.path.dirname(__file__)
    texts = []
    for folder in (here, os.path.join(here, os.pardir, "fusion")):
        for name in sorted(name for name in os.listdir(folder) if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb") as file:
                texts.append(file.read())
    return cache.key_of(VERSION, llvmlite.__version__, texts)


def _target(machine: Machine, effort: int = 2) -> Any:
    if machine.triple == host_machine().triple:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    # Position-independent code reaches its constants, and the C library, from anywhere in memory.
    nearby = {"reloc": "pic", "codemodel": "small"} if machine.is_x86 and "linux" in machine.triple else {}
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(cpu=machine.cpu, features=machine.features, opt=effort, jit=True, **nearby)


def object_code(text: str, machine: Machine, thorough: bool = False) -> bytes:
    """The printer hoists and shares by itself, so LLVM's own optimiser runs only if `thorough`."""
    target = _target(machine, 0 if len(text) > _LONG_MODULE else 2)
    module = llvm.parse_assembly(text + _WRITABLE)
    module.triple, module.data_layout = machine.triple, str(target.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(target, options)
    if thorough:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_aggressive_dce_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    return target.emit_object(module)


@once
def _engine() -> Any:
    """llvmlite's memory manager keeps a function within 2 GiB of its constants, which LLVM's own does not."""
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target(host_machine()), use_lmm=True)


class Function:
    """Machine code for the `entry` of the module that `write` gives. `description` must determine that text."""

    def __init__(self, description: Any, write: Callable[[], str], machine: Machine, thorough: bool = False) -> None:
        self.key = cache.key_of(_source_stamp(), machine, description)
        self.write, self.machine, self.thorough = write, machine, thorough

    @property
    def is_compiled(self) -> bool:
        return self.key in _loaded or cache.holds(self.key)

    def address(self) -> int:
        with _lock:
            if self.key not in _loaded:
                name = f"gradcli_{self.key}"
                code = cache.read(self.key)
                if code is None:
                    code = object_code(self.write().replace("@entry", f"@{name}"), self.machine, self.thorough)
                    cache.write(self.key, code)
                _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
                _engine().finalize_object()
                _loaded[self.key] = _engine().get_function_address(name)
            return _loaded[self.key]
