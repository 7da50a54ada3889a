"""Matrix products on our own threads, each of which hands BLAS one strip at a time.

BLAS's own threads spin while they wait, so jobs side by side fight over the cores. They also order its sums by their
number. So when --threads is given, a product is cut into strips by its shape alone, and its bits are always the same.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from gradcli.backends.buffers import recycled
from gradcli.backends.threads import default_threads, in_blocks_of, loaded_blas_limited
from gradcli.dtypes import FLOAT, SINGLE, real_dtype
from gradcli.graph.interpreter import host_kernel
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel
from gradcli.ops.contraction import matmul_kernel, term_count

_UNTHREADED = 4096  # No BLAS starts threads for a product of this few terms.
_TERMS_IN_A_STRIP = 1 << 21
_NARROWEST_STRIP = 128
_MOST_STRIPS = 32


def kernel_in_strips(node: Node, threads: int | None) -> Kernel:
    """A contraction's host kernel, with a large product done in strips."""
    labels, terms = node.params["labels"], term_count(node)
    if real_dtype(node.dtype) not in (SINGLE, FLOAT) or terms <= _UNTHREADED:
        return host_kernel(node)
    longest, workers = max(node.shape, default=1), threads or default_threads()
    label = labels[2][node.shape.index(longest)] if node.shape else None
    most = min(_MOST_STRIPS, longest // _NARROWEST_STRIP) if threads else min(workers, 4 * longest // _NARROWEST_STRIP)
    strips = max(1, min(most, terms // _TERMS_IN_A_STRIP))
    kernel_for = cache(partial(matmul_kernel, labels=labels))

    def run(a: Any, b: Any) -> Any:
        def multiply(strip: slice) -> None:
            keys = [tuple(strip if own == label else slice(None) for own in group) for group in labels]
            x, y = a[keys[0]], b[keys[1]]
            kernel_for(x.shape, y.shape)(x, y, result[keys[2]])

        with loaded_blas_limited(1):
            if strips == 1:
                return kernel_for(a.shape, b.shape)(a, b)
            result = recycled(node.shape, node.dtype)
            in_blocks_of(-(-longest // strips), longest, multiply, workers)
            return result

    return run


def kernel_in_tasks(node: Any, threads: int | None) -> Kernel:
    """The kernel of a composite that cuts its products into tasks itself."""

    def run_tasks(do: Callable[[int], None], count: int) -> None:
        with loaded_blas_limited(1):
            in_blocks_of(1, count, lambda block: do(block.start or 0), threads or default_threads())

    return node.op.kernel(node, run_tasks)
