"""Matrix products whose bits do not depend on --threads.

BLAS orders its sums by the number of its threads. So when that number is given, a product is cut into strips by its
shape alone, and our own threads each hand BLAS one strip at a time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gradcli.backends.threads import blas_limited, default_threads, in_blocks_of
from gradcli.dtypes import FLOAT, SINGLE, real_dtype
from gradcli.graph.interpreter import host_kernel
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel
from gradcli.ops.contraction import CONTRACT, matmul_kernel, term_count

_UNTHREADED = 4096  # No BLAS starts threads for a product of this few terms.
_TERMS_IN_A_STRIP = 1 << 22
_NARROWEST_STRIP = 128
_MOST_STRIPS = 32


def kernel_in_strips(node: Node, threads: int) -> Kernel:
    """A node's host kernel, with large products done in strips."""
    if node.op is not CONTRACT or real_dtype(node.dtype) not in (SINGLE, FLOAT) or term_count(node) <= _UNTHREADED:
        return host_kernel(node)
    labels, terms = node.params["labels"], term_count(node)
    longest = max(node.shape, default=1)
    label = labels[2][node.shape.index(longest)] if node.shape else None
    strips = max(1, min(_MOST_STRIPS, longest // _NARROWEST_STRIP, terms // _TERMS_IN_A_STRIP))

    def run(a: Any, b: Any) -> Any:
        result = np.empty(node.shape, node.dtype)

        def multiply(strip: slice) -> None:
            keys = [tuple(strip if own == label else slice(None) for own in group) for group in labels]
            x, y = a[keys[0]], b[keys[1]]
            result[keys[2]] = matmul_kernel(x.shape, y.shape, labels)(x, y)

        with blas_limited(1):
            in_blocks_of(-(-longest // strips), longest, multiply, threads)
        return result

    return run


def kernel_in_tasks(node: Any, threads: int | None) -> Kernel:
    """The kernel of a composite that cuts its products into tasks itself. A lone task may have BLAS's threads."""

    def run_tasks(do: Callable[[int], None], count: int) -> None:
        with blas_limited(1 if threads or count > 1 else None):
            in_blocks_of(1, count, lambda block: do(block.start or 0), threads or default_threads())

    return node.op.kernel(node, run_tasks)
