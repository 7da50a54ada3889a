"""A scan with a small body as one kernel: a single block runs every step, with the state in registers or shared memory.

A launch takes microseconds, which would be all the time of such a step.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from gradcli.backends.cuda.module import Module
from gradcli.backends.cuda.operations import can_print, stored_type
from gradcli.backends.cuda.printing import block, pointer_type, print_stage
from gradcli.backends.cuda.rewrites import for_device
from gradcli.backends.cuda.stages import MOST_THREADS, WARP, Stage, Staging, power_of_two
from gradcli.backends.fusion.fuse import FUSED, fuse_whole
from gradcli.backends.fusion.ir import CODES
from gradcli.control.scan import sections
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM, LEAF
from gradcli.graph.walk import ordered

_MOST_WORK = 1 << 16  # iterations in a step; more are better spread over the whole device
_MOST_FOR_ONE_THREAD = 4
_SHARED_BYTES = 40 << 10  # of the 48 KiB that any block may have; reductions take 4


class Loop(NamedTuple):
    """A kernel of the scan's arguments and then its results."""

    name: str
    threads: int


def staging_of(node: Node, threads: int | None = None) -> Staging:
    return Staging(node.params["kernel"], [prod(shape) for shape, _ in node.parts or ()], threads)


def compile_loop(scan: Node, module: Module, exact: bool) -> Loop | None:
    """None if the body is too large, or holds more than fused kernels."""
    body = scan.params["body"]
    if not all(node.size for node in [*scan.args, *body.outputs]) or not scan.params["length"]:
        return None
    outputs = fuse_whole(for_device(body.outputs), can_print, _MOST_WORK)
    if outputs is None:
        return None
    nodes = ordered(outputs)
    kernels = [node.params["kernel"] for node in nodes if node.op is FUSED]
    work = [prod(kernel.extents) for kernel in kernels]
    if sum(work) > _MOST_WORK:
        return None
    # Atomic addition does not work on a thread's own memory.
    alone = max(work) <= _MOST_FOR_ONE_THREAD and not any(s.scattered for k in kernels for s in k.code.stores)
    writer = _LoopWriter(scan, 1 if alone else min(max(power_of_two(max(work)), WARP), MOST_THREADS))
    calls = writer.stages(nodes, outputs)
    if writer.bytes > _SHARED_BYTES:
        return None
    step = []
    for stage, pointers in calls:
        printed = print_stage(stage, exact)
        args = "".join(f", {pointers[buffer]}" for buffer in printed.buffers)
        call = f"flags |= {module.add_stage(printed)}(number{args});"
        step += [f"for (u4 number = 0; number < {stage.layout.blocks}; number++) {call}", *writer.barrier]
    types = [pointer_type(CODES[arg.dtype], False) for arg in scan.args]
    types += [pointer_type(CODES[dtype], True) for _, dtype in scan.parts or ()]
    return Loop(module.add_kernel(types, writer.around(step, outputs)), writer.threads)


class _LoopWriter:
    """`pointers` says where each node of the body lives, as C++. The kernel's arguments a0, a1... are:

    | constants | first carry | arrays of rows to read | last carry | arrays of rows to write |
    """

    def __init__(self, scan: Node, threads: int) -> None:
        self.scan, self.threads = scan, threads
        self.barrier = ["__syncthreads();"] * (threads > 1)
        self.declarations: list[str] = []
        self.bytes = 0
        params = scan.params["body"].params
        constants, self.carry, rows = sections(scan, params)
        self.given = {param: f"a{place}" for place, param in enumerate(params)}
        self.pointers = {param: self.given[param] for param in constants}
        self.pointers |= {param: self._declare(param.size, CODES[param.dtype]) for param in self.carry}
        self.pointers |= {param: f"{self.given[param]} + step * {param.size}" for param in rows}

    def _declare(self, count: int, dtype: str) -> str:
        name = f"held{len(self.declarations)}"
        self.declarations.append(f"{'__shared__ ' * (self.threads > 1)}{stored_type(dtype)} {name}[{count}];")
        self.bytes += count * int(dtype[1:]) + 8  # with room to align it
        return name

    def _result(self, place: int) -> str:
        return f"a{len(self.scan.args) + place}"

    def stages(self, nodes: Sequence[Node], outputs: Sequence[Node]) -> list[tuple[Stage, list[str]]]:
        """Each stage of a step, with the pointer for each of its buffers."""
        stacked = {
            (node.args[0], node.params["index"]): f"{self._result(place)} + step * {node.size}"
            for place, node in enumerate(outputs)
            if place >= len(self.carry)
        }
        parts: dict[Node, list[str]] = {}
        calls = []
        for node in nodes:
            if node.op is FUSED:
                staging = staging_of(node, self.threads)
                counts = [prod(shape) for shape, _ in node.parts or ()] + staging.scratch
                written = enumerate(zip(counts, staging.dtypes[len(node.args) :]))
                parts[node] = [stacked.get((node, index)) or self._declare(*buffer) for index, buffer in written]
                calls += [(stage, [self.pointers[arg] for arg in node.args] + parts[node]) for stage in staging.stages]
            elif node.op is not LEAF:
                source = node.args[0]
                self.pointers[node] = parts[source][node.params["index"]] if node.op is ITEM else self.pointers[source]
        return calls

    def _copy_carry(self, targets: Sequence[str], sources: Sequence[str]) -> list[str]:
        first = "threadIdx.x" if self.threads > 1 else "0"  # a constant lets the arrays live in registers
        return [
            f"for (u4 i = {first}; i < {param.size}; i += {self.threads}) {target}[i] = {source}[i];"
            for param, target, source in zip(self.carry, targets, sources)
        ] + self.barrier

    def around(self, step: Sequence[str], outputs: Sequence[Node]) -> list[str]:
        """The kernel's body, given that of one step."""
        length, carry = self.scan.params["length"], [self.pointers[param] for param in self.carry]
        steps = (
            f"step = {length - 1}; step >= 0; step--"
            if self.scan.params["reverse"]
            else f"step = 0; step < {length}; step++"
        )
        return [
            "int flags = 0;",
            *self.declarations,
            *self._copy_carry(carry, [self.given[param] for param in self.carry]),
            *block(f"for (i8 {steps})", [*step, *self._copy_carry(carry, [self.pointers[node] for node in outputs])]),
            *self._copy_carry([self._result(place) for place in range(len(carry))], carry),
            "announce(report, flags);",
        ]
