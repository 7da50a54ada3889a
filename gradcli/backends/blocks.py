"""Chains of NumPy's elementwise kernels on large arrays, run a block at a time so that temporaries stay in cache.

Each element goes through the same calls as it would unblocked, so no bit changes.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from gradcli.backends.threads import default_threads, in_blocks_of
from gradcli.graph.higher_order import Body
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel, Primitive, Type, items
from gradcli.graph.walk import keeping_origin, ordered, rebuild, users_of
from gradcli.ops.elementwise import Elementwise

_BLOCK_BYTES = 1 << 18


class Blocked(Primitive):
    """`chain` maps the arguments to the results, which have one shape. Its params stand for the arguments."""

    def infer(self, *args: Node, chain: Body, threads: int | None) -> list[Type]:
        return [(output.shape, output.dtype) for output in chain.outputs]

    def kernel(self, node: Node) -> Kernel:
        chain, threads = node.params["chain"], node.params["threads"] or default_threads()
        plan, whole = Plan(*chain), chain.outputs[0].shape
        # If nothing broadcasts, the arrays are flattened. Blocks are then cut along the first axis of those in `cut`.
        flat = all(x.shape == whole or x.size == 1 for x in node.args)
        shape = (prod(whole),) if flat else whole
        cut = [x.shape == whole if flat else x.ndim == len(whole) and x.shape[0] > 1 for x in node.args]
        rows = max(1, _BLOCK_BYTES // (max(x.dtype.itemsize for x in plan.nodes) * prod(shape[1:])))

        def run(*arrays: Any) -> list[Any]:
            # NumPy lays a result out as its operands are, and the order of a later sum follows that layout.
            if not all(map(_in_row_order, arrays)) or (
                flat and not all(x.flags.c_contiguous or x.ndim < 2 for x in arrays)
            ):
                return plan(arrays)
            if flat:
                arrays = tuple(x.reshape(-1 if flag else ()) for x, flag in zip(arrays, cut))
            results = [np.empty(shape, output.dtype) for output in chain.outputs]

            def fill(block: slice) -> None:
                for result, part in zip(results, plan([x[block] if flag else x for x, flag in zip(arrays, cut)])):
                    result[block] = part

            in_blocks_of(rows, shape[0], fill, threads)
            return [result.reshape(whole) for result in results]

        return run


BLOCKED = Blocked("blocked")


def _in_row_order(array: Any) -> bool:
    strides = [abs(stride) for stride, size in zip(array.strides, array.shape) if stride and size > 1]
    return strides == sorted(strides, reverse=True)


def in_blocks(outputs: Sequence[Node], smallest: int, threads: int | None) -> list[Node]:
    """The graph with each chain of elementwise operations on at least `smallest` elements as one node."""
    nodes = ordered(outputs)
    users, chained = users_of(nodes), {node for node in nodes if node.op.elementwise and node.size >= smallest}
    # A chain is the nodes of one stage and shape. A stage ends where a value leaves a chain, so none waits on its own.
    stages: dict[Node, int] = {}
    members: dict[Any, list[Node]] = {}
    for node in nodes:
        shape = node.shape if node in chained else None
        stages[node] = max([stages[x] + (x in chained and x.shape != shape) for x in node.args], default=0)
        if shape is not None:
            members.setdefault((stages[node], shape), []).append(node)
    new: dict[Node, Node] = {}
    wanted = set(outputs)
    with keeping_origin():
        for _, group in sorted(members.items(), key=lambda item: item[0][0]):
            op = group[0].op  # A special function repays threads even alone.
            if len(group) > 1 or (isinstance(op, Elementwise) and not op.signals):
                inside = set(group)
                read = tuple(dict.fromkeys(arg for node in group for arg in node.args if arg not in inside))
                made = tuple(node for node in group if node in wanted or not inside.issuperset(users[node]))
                args = rebuild(read, None, new)
                new.update(zip(read, args))
                new.update(zip(made, items(BLOCKED(*args, chain=Body(read, made), threads=threads))))
    return rebuild(outputs, None, new)
