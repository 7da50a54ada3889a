"""A scan with a small body as one kernel: a single block runs every step, with the state in registers or shared memory.

A launch takes microseconds, which would be all the time of such a step.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from gradcli.backends.cuda.module import Module
from gradcli.backends.cuda.operations import can_print, stored_type
from gradcli.backends.cuda.printing import block, pointer_type
from gradcli.backends.cuda.rewrites import for_device
from gradcli.backends.cuda.stages import MOST_THREADS, WARP, Stage, Staging, power_of_two
from gradcli.backends.fusion.costs import cost_of
from gradcli.backends.fusion.ir import CODES
from gradcli.backends.fusion.scan_step import ScanStep, fuse_step
from gradcli.graph.node import Node

_MOST_WORK = 1 << 16  # A step with more iterations than this is better spread over the whole device.
_MOST_FOR_ONE_THREAD = 4
_COST_FOR_A_THREAD = 1 << 23  # A launch with more would be too long for a display's watchdog, and for Ctrl-C.
_SHARED_BYTES = 40 << 10  # Any block may have 48 KiB of shared memory, of which reductions take 4.


def compile_loop(scan: Node, module: Module) -> tuple[str, int, int] | None:
    """The name of a kernel, the threads that it needs, and how many steps one launch may take.

    None if the body is too large, or holds more than fused kernels.
    """
    body = scan.params["body"]
    if not all(node.size for node in [*scan.args, *body.outputs]) or not scan.params["length"]:
        return None
    step = fuse_step(scan, for_device(body.outputs), can_print, _MOST_WORK)
    if step is None or sum(work := [prod(kernel.extents) for kernel, _ in step.kernels]) > _MOST_WORK:
        return None
    # Atomic addition does not work on a thread's own memory.
    scatters = any(store.scattered for kernel, _ in step.kernels for store in kernel.code.stores)
    alone = max(work) <= _MOST_FOR_ONE_THREAD and not scatters
    writer = _LoopWriter(step, 1 if alone else min(max(power_of_two(max(work)), WARP), MOST_THREADS))
    if writer.bytes > _SHARED_BYTES:
        return None
    types = [pointer_type(CODES[arg.dtype], False) for arg in scan.args]
    types += [pointer_type(CODES[dtype], True) for _, dtype in scan.parts or ()]
    name = module.add_kernel([*types, "const i8*"], writer.body(module, scan, f"a{len(types)}"))
    rounds = [-(-count // writer.threads) for count in work]
    cost = sum(
        n * sum(cost_of(value.op) for value in kernel.code.values) for n, (kernel, _) in zip(rounds, step.kernels)
    )
    return name, writer.threads, max(1, _COST_FOR_A_THREAD // (cost + 20))


class _LoopWriter:
    """`pointers` says where each of the step's buffers lives, as C++. The kernel's arguments a0, a1... are:

    | constants | first carries | arrays of rows to read | last carries | arrays of rows to write | span of steps |
    """

    def __init__(self, step: ScanStep, threads: int) -> None:
        self.step, self.threads = step, threads
        self.barrier = ["__syncthreads();"] * (threads > 1)
        self.declarations: list[str] = []
        self.bytes = 0
        first_carry, first_row, first_written, first_temporary = step.ends
        self.carries = range(first_carry, first_row)
        self.pointers = [f"a{number}" for number in range(first_carry)]
        for number, (count, dtype) in enumerate(step.buffers[first_carry:], first_carry):
            if first_row <= number < first_temporary:
                self.pointers.append(f"a{number + len(self.carries) * (number >= first_written)} + step * {count}")
            else:
                self.pointers.append(self._declare(count, CODES[dtype]))
        self.calls: list[tuple[Stage, list[str]]] = []  # each stage, with the pointer for each of its buffers
        for kernel, numbers in step.kernels:
            staging = Staging(kernel, [step.buffers[number][0] for number in numbers], threads)
            pointers = [self.pointers[number] for number in numbers]
            pointers += map(self._declare, staging.scratch, staging.dtypes[len(numbers) :])
            self.calls += [(stage, pointers) for stage in staging.stages]

    def _declare(self, count: int, dtype: str) -> str:
        name = f"held{len(self.declarations)}"
        self.declarations.append(f"{'__shared__ ' * (self.threads > 1)}{stored_type(dtype)} {name}[{count}];")
        self.bytes += count * int(dtype[1:]) + 8  # with room to align it
        return name

    def _copy_carry(self, targets: Sequence[str], sources: Sequence[str]) -> list[str]:
        first = "threadIdx.x" if self.threads > 1 else "0"  # A constant lets the arrays live in registers.
        return [
            f"for (u4 i = {first}; i < {self.step.buffers[number][0]}; i += {self.threads}) {target}[i] = {source}[i];"
            for number, target, source in zip(self.carries, targets, sources)
        ] + self.barrier

    def body(self, module: Module, scan: Node, span: str) -> list[str]:
        lines, carry = [], [self.pointers[number] for number in self.carries]
        for stage, pointers in self.calls:
            name, used = module.add_stage(stage)
            call = f"flags |= {name}(number{''.join(f', {pointers[buffer]}' for buffer in used)});"
            lines += [f"for (u4 number = 0; number < {stage.layout.blocks}; number++) {call}", *self.barrier]
        lines += self._copy_carry(carry, [self.pointers[number] for number in self.step.next_carry])
        step = f"{scan.params['length'] - 1} - taken" if scan.params["reverse"] else "taken"
        return [
            "int flags = 0;",
            *self.declarations,
            *self._copy_carry(carry, [f"a{number}" for number in self.carries]),
            *block(f"for (i8 taken = {span}[0]; taken < {span}[1]; taken++)", [f"const i8 step = {step};", *lines]),
            *self._copy_carry([f"a{self.step.ends[2] + place}" for place in range(len(carry))], carry),
            "announce(report, flags);",
        ]
