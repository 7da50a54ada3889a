"""The processor's long double as an arithmetic: some digits more than float64, at the speed of arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from gradcli import dtypes
from gradcli.functions.linalg.determinants import DET, SLOGDET
from gradcli.functions.linalg.stacks import OnMatrices
from gradcli.functions.linalg.systems import CHOLESKY, SOLVE, SOLVE_TRIANGULAR
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import Kernel, Primitive
from gradcli.ops.elementwise import CAST
from gradcli.screen.noise import Floats, Noise, pattern
from gradcli.screen.seconds import Rates, seconds

_EPS = float(np.finfo(np.longdouble).eps)
IS_AVAILABLE = dtypes.eps(dtypes.FLOAT) / 1000 > _EPS  # On some platforms it is just float64.


def _long(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.longdouble) if dtypes.is_inexact(dtype) else dtype


def _short(array: Any) -> Any:
    return array.astype({"f": dtypes.FLOAT, "c": dtypes.COMPLEX}.get(dtypes.kind(array.dtype), array.dtype))


class Extended(Floats):
    """A kernel that knows only float64 runs in it. It is then disturbed by float64's eps, so the doubt shows."""

    rates = Rates(call=2e-6, element=3e-8, product=3e-9)

    def __init__(self) -> None:
        super().__init__()
        self.coarse: set[Node] = set()

    def seconds(self, outputs: Sequence[Node]) -> float:
        return seconds(outputs, self.rates, _terms)

    def lifted(self, array: Any) -> Any:
        return array.astype(_long(array.dtype), copy=False)

    def empty(self, shape: Shape, dtype: np.dtype) -> np.ndarray:
        return np.empty(shape, _long(dtype))

    def kernel(self, node: Node) -> Kernel:
        if node.op is CAST and node.is_inexact:
            return lambda x: (x if node.is_complex else x.real).astype(_long(node.dtype))
        if (own := _KERNELS.get(node.op)) is not None:
            return lambda *arrays: own(*arrays, **node.params)
        run = node.op.kernel(node)
        if not node.op.rounds or not node.is_differentiable:
            return run

        def extended(*arrays: Any) -> Any:
            if node not in self.coarse and not isinstance(node.op, OnMatrices):
                try:
                    result = run(*arrays)
                    if node.parts is None and result.dtype == _long(node.dtype):
                        return result
                except TypeError:  # SciPy refuses the type.
                    pass
            self.coarse.update((node, *([] if node.op.elementwise else node.args)))
            result = run(*map(_short, arrays))
            return self.lifted(result) if node.parts is None else list(map(self.lifted, result))

        return extended

    def disturbance(self, mark: Node, noise: Noise) -> Kernel:
        sizes = noise.gain * pattern(mark.shape, mark.params["key"], noise.draw)
        is_coarse = mark.args[0] in self.coarse or mark in self.coarse  # An undisturbed run has found that out.
        if is_coarse:  # What underflowed in float64 may have been anything below its range.
            least = self.lifted(abs(sizes)) * self.limits.smallest_subnormal
            return lambda x: x + x * (sizes * self.limits.eps) + least
        return lambda x: x + x * (sizes * _EPS)


def _terms(node: Node) -> float:
    first, last = node.args[0], node.args[-1]
    return first.shape[-1] * (first.size + last.size) if node.op in _KERNELS else 0


def _eliminated(a: Any, b: Any) -> tuple[Any, Any]:
    """For a stack of systems, the pivots, signed so that their product is the determinant, and the solutions."""
    n, stack = a.shape[-1], a.shape[:-2]
    rows = np.concatenate([a, b], -1).reshape(prod(stack), n, n + b.shape[-1])
    each, pivots = np.arange(len(rows)), np.empty((len(rows), n), rows.dtype)
    for k in range(n):
        best = k + abs(rows[:, k:, k]).argmax(1)
        rows[each, k], rows[each, best] = rows[each, best], rows[each, k]
        pivots[:, k] = np.where(best == k, rows[:, k, k], -rows[:, k, k])
        rows[:, k, k:] /= np.where(rows[:, k, k] == 0, 1, rows[:, k, k])[:, None]
        rows[:, k + 1 :, k + 1 :] -= rows[:, k + 1 :, k, None] * rows[:, k, None, k + 1 :]
    for k in reversed(range(n)):
        rows[:, :k, n:] -= rows[:, :k, k, None] * rows[:, k, None, n:]
    solutions = np.where((pivots == 0).any(1)[:, None, None], np.nan, rows[..., n:])
    return pivots.reshape(*stack, n), solutions.reshape(b.shape)


def _slogdet(a: Any) -> list[Any]:
    pivots = _eliminated(a, a[..., :0])[0]
    return [np.sign(pivots).prod(-1), np.log(abs(pivots)).sum(-1)]


def _cholesky(a: Any) -> Any:
    factor = np.zeros_like(a)
    for k in range(a.shape[-1]):
        column = a[..., k:, k] - (factor[..., k:, :k] @ factor[..., k, :k, None].conj())[..., 0]
        factor[..., k:, k] = column / np.sqrt(column[..., :1].real)
    return factor


_KERNELS: dict[Primitive, Callable[..., Any]] = {
    **dict.fromkeys((SOLVE, SOLVE_TRIANGULAR), lambda a, b, **_: _eliminated(a, b)[1]),
    DET: lambda a: _eliminated(a, a[..., :0])[0].prod(-1),
    SLOGDET: _slogdet,
    CHOLESKY: _cholesky,
}
