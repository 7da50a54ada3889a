"""The principal square root and logarithm of a matrix."""

from __future__ import annotations

import warnings
from math import sqrt
from typing import Any

import numpy as np

from gradcli.errors import ComputeError
from gradcli.functions.arguments import widened
from gradcli.functions.linalg import degeneracy
from gradcli.functions.linalg.eigenvalues import EIG
from gradcli.functions.linalg.expm import BlockDerivative
from gradcli.functions.linalg.stacks import OnMatrices, as_matrices, which_matrix
from gradcli.functions.linalg.sylvester import SYLVESTER
from gradcli.functions.registry import function
from gradcli.graph.node import Node
from gradcli.graph.primitive import Type, items
from gradcli.ops.arithmetic import absolute, imag, real
from gradcli.ops.markers import KinkKind, kink, met_kink
from gradcli.ops.reductions import ANY
from gradcli.ops.shapes import filled


def not_real(name: str, subject: str = "the matrix") -> ComputeError:
    hint = f"for a complex result write {name}(astype(A, 'complex128'))"
    return ComputeError(f"{subject} has a negative eigenvalue, so its {name} is not real", hint=hint)


class Principal(OnMatrices):
    """SciPy computes it, and we verify that it is one: SciPy only warns, and may change the dtype."""

    def infer(self, a: Node) -> Type:
        return a.shape, a.dtype

    def exists(self, a: Any, result: Any, eps: float) -> bool:
        raise NotImplementedError(self.name)

    def compute(self, *arrays: Any, **params: Any) -> Any:
        import scipy.linalg

        (a,), eps = arrays, params["eps"]
        results, here = np.empty_like(a), np.zeros(a.shape[:-2], bool)
        for place in np.ndindex(here.shape):
            with warnings.catch_warnings(action="ignore"):
                result = getattr(scipy.linalg, self.name)(a[place]) if a[place].any() else a[place]
            here[...], here[place] = False, True
            if not (np.isfinite(result).all() and self.exists(a[place], result, eps)):
                raise ComputeError(f"{which_matrix(here)} is singular, and has no {self.name}")
            # An eigenvalue that only rounding made negative leaves an imaginary part of about the root of eps.
            if np.isrealobj(a) and abs(result.imag).max() > 4 * sqrt(len(result) * eps) * abs(result).max():
                raise not_real(self.name, which_matrix(here))
            results[place] = result.real if np.isrealobj(a) else result
        return results


class SquareRoot(Principal):
    def exists(self, a: Any, result: Any, eps: float) -> bool:
        return bool(abs(result @ result - a).max() <= sqrt(eps) * abs(a).max())

    def jvp(self, node: Node, tangents: Any) -> Node:
        # At an eigenvalue of 0 the slope is infinite. Rounding may have made that eigenvalue anything below eps.
        roots = items(EIG(node))[0]
        vanishing = absolute(roots * roots) <= degeneracy.rounding(real(roots)) * degeneracy.largest(roots * roots)
        one = filled(1, node.shape, node.dtype)
        one = met_kink(one, ANY(vanishing, axes=(roots.ndim - 1,)), degeneracy.degenerate("has an eigenvalue of 0"))
        return SYLVESTER(node, node, tangents[0] * one, strict=False)


class Logarithm(Principal):
    def exists(self, a: Any, result: Any, eps: float) -> bool:
        return bool(np.linalg.slogdet(a).sign)  # SciPy would put a tiny number in the place of an eigenvalue of 0.

    def jvp(self, node: Node, tangents: Any) -> Node | None:
        return LOGM_DERIVATIVE.along(node.args[0], tangents)


SQRTM, LOGM = SquareRoot("sqrtm"), Logarithm("logm")
LOGM_DERIVATIVE = BlockDerivative(LOGM)


def _principal(op: Principal, a: Any) -> Node:
    x = as_matrices(a, op.name)
    if not (x.is_complex and x.size):
        return op(x) if x.size else x
    values = items(EIG(x))[0]
    on_cut = (real(values) < 0) & (absolute(imag(values)) <= degeneracy.rounding(real(values)) * absolute(values))
    return kink(op(x), ANY(on_cut, axes=(values.ndim - 1,)), KinkKind("has an eigenvalue on its branch cut"))


@function("linear algebra", "sqrtm(A)", "sqrtm(stack([S, A@A.T]))")
@widened
def sqrtm(A: Any) -> Node:
    """The principal square root of a matrix. A real matrix with a negative eigenvalue is an error."""
    return _principal(SQRTM, A)


@function("linear algebra", "logm(A[:2, :2])")
@widened
def logm(A: Any) -> Node:
    """The principal logarithm of a matrix. A real matrix with a negative eigenvalue is an error."""
    return _principal(LOGM, A)
