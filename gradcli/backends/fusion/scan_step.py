"""One step of a scan as kernels on numbered buffers, from which a back end compiles the whole loop."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gradcli.backends.fusion.access import COPY
from gradcli.backends.fusion.fuse import FUSED, Accepts, fuse
from gradcli.backends.fusion.ir import Kernel
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM, LEAF
from gradcli.graph.walk import ordered
from gradcli.ops.shapes import RESHAPE


class ScanStep(NamedTuple):
    """The buffers are numbered in this order, and `ends` says where each of the first four sections ends:

    | constants | carries | rows read | rows written | temporaries, among them the next carries |
    """

    ends: tuple[int, int, int, int]
    buffers: tuple[tuple[int, np.dtype], ...]  # the number of elements of each, and its dtype
    kernels: tuple[tuple[Kernel, tuple[int, ...]], ...]  # each with the numbers of its buffers
    next_carry: tuple[int, ...]


def fuse_step(scan: Node, outputs: Sequence[Node], accepts: Accepts, small_product: int) -> ScanStep | None:
    """For a scan whose body gives these outputs. None if they need something that no kernel can hold."""
    params, (constants, carries) = scan.params["body"].params, scan.params["sizes"]
    copies = [COPY(output, number=number) for number, output in enumerate(outputs)]  # Each needs a buffer of its own.
    outputs = fuse(copies, accepts, check=False, small_product=small_product).outputs
    nodes, rows = ordered(outputs), outputs[carries:]
    if any(node.op not in (LEAF, FUSED, ITEM, RESHAPE) for node in nodes):
        return None
    # A buffer is known by its node, or by a kernel's node and the index of that result.
    given = [*params, *[(row.args[0], row.params["index"]) for row in rows]]
    numbers: dict[Any, int] = {buffer: number for number, buffer in enumerate(given)}
    buffers, kernels = [(node.size, node.dtype) for node in [*params, *rows]], []
    for node in nodes:
        if node.op is FUSED:
            for index, (shape, dtype) in enumerate(node.params["types"]):
                if (node, index) not in numbers:
                    numbers[node, index] = len(buffers)
                    buffers.append((prod(shape), dtype))
            written = [numbers[node, index] for index in range(len(node.params["types"]))]
            kernels.append((node.params["kernel"], (*(numbers[arg] for arg in node.args), *written)))
        elif node.op is not LEAF:
            numbers[node] = numbers[node.args[0], node.params["index"]] if node.op is ITEM else numbers[node.args[0]]
    ends = (constants, constants + carries, len(params), len(given))
    return ScanStep(ends, tuple(buffers), tuple(kernels), tuple(numbers[output] for output in outputs[:carries]))
