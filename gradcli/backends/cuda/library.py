"""The operations that CuPy does, other than those on `matrices`.

Each takes the node and its arguments' arrays. Where CuPy's answer might differ from the host's by more than rounding it
raises `Doubtful`, and the host computes that node, with its own errors and warnings.
"""

from __future__ import annotations

from collections.abc import Callable
from math import factorial
from typing import Any

import numpy as np

from gradcli.backends.cuda.device import cupy
from gradcli.graph.node import Node
from gradcli.ops.contraction import matmul_kernel

_SAFE_PRODUCT = 1e150

# Their NumPy kernels only move data, by calls that NumPy hands on to CuPy.
PORTABLE = frozenset(["item", "reshape", "transpose", "broadcast", "slice", "embed", "concatenate", "require"])
UNWATCHED = frozenset(["contract", "live_contract", "cumsum", "fft", "digamma", "polygamma"])  # need inspecting


class Doubtful(Exception):
    pass


def insist(holds: Any) -> None:
    """Waits for the device. Write each test so that NaN fails it."""
    if not holds.all():
        raise Doubtful


def _contract(node: Node, a: Any, b: Any, *masks: Any) -> Any:
    if masks:  # they matter only beside a NaN or an infinity
        insist(cupy().isfinite(a).all() & cupy().isfinite(b).all())
    return matmul_kernel(a.shape, b.shape, node.params["labels"])(a, b)


def _cumsum(node: Node, x: Any) -> Any:
    if not node.is_inexact:
        insist(abs(x.astype(np.float64)).sum() < 2.0 ** (8 * x.itemsize - 2))
    return cupy().cumsum(x, node.params["axis"], node.dtype)


def _cumprod(node: Node, x: Any) -> Any:
    """A parallel scan forms ratios of the running products, which must stay in range."""
    products = cupy().cumprod(x, node.params["axis"])
    sizes = abs(products)
    insist((sizes > 1 / _SAFE_PRODUCT) & (sizes < _SAFE_PRODUCT))
    return products


def _fft(node: Node, x: Any) -> Any:
    if node.params["inverse"]:
        return cupy().fft.ifft(x, axis=node.params["axis"], norm="forward")
    return cupy().fft.fft(x, axis=node.params["axis"])


def _digamma(node: Node, x: Any) -> Any:
    from cupyx.scipy.special import digamma

    return digamma(x)


def _polygamma(node: Node, x: Any) -> Any:
    from cupyx.scipy.special import zeta

    n = node.params["n"]
    insist((x > 0) & (x < 1e8 if n < 30 else x < 10))  # beyond, zeta takes a shortcut or underflows
    return zeta(n + 1.0, x) * float((-1) ** (n + 1) * factorial(n))


# For each: the kinds of its first argument's dtype that it serves. CuPy multiplies stacks of integers as floats.
LIBRARY: dict[str, tuple[str, Callable[..., Any]]] = {
    "contract": ("fc", _contract),
    "live_contract": ("fc", _contract),
    "cumsum": ("iufc", _cumsum),
    "cumprod": ("fc", _cumprod),
    "argsort": ("biuf", lambda node, x: cupy().argsort(x, node.params["axis"])),
    "fft": ("c", _fft),
    "digamma": ("f", _digamma),
    "polygamma": ("f", _polygamma),
}
