"""The inverse and the eigenvectors of one matrix of high-precision numbers."""

from __future__ import annotations

from decimal import Decimal
from itertools import combinations

import numpy as np

from gradcli.check.evaluation import Evaluation, Unsupported

_SWEEPS = 30


def inverse(evaluation: Evaluation, matrix: np.ndarray) -> np.ndarray:
    """Gauss-Jordan elimination, with partial pivoting."""
    if evaluation.in_floats:
        return np.linalg.inv(evaluation.disturbed(matrix, "f"))
    n = len(matrix)
    rows = np.concatenate([evaluation.disturbed(matrix, "f"), evaluation.convert(np.eye(n, dtype=bool))], axis=1)
    for k in range(n):
        best = k + int(np.argmax(abs(rows[k:, k])))
        rows[[k, best]] = rows[[best, k]]
        pivot_row = rows[k, k:] / rows[k, k : k + 1]
        rows[:, k:] -= rows[:, k, None] * pivot_row
        rows[k, k:] = pivot_row
    return rows[:, n:]


def eigenvectors(evaluation: Evaluation, matrix: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Jacobi's method for a Hermitian matrix. From a start that is nearly right, it keeps the start's signs."""
    if evaluation.in_floats:
        return start
    n, vectors = len(matrix), start
    for _ in range((evaluation.digits // 14).bit_length()):  # each step doubles the digits of orthogonality
        vectors = (3 * vectors - vectors @ (vectors.conj().T @ vectors)) / 2
    rotated = vectors.conj().T @ matrix @ vectors
    rotated = (rotated + rotated.conj().T) / 2  # a disturbed matrix is only nearly Hermitian
    negligible = abs(rotated).max() * Decimal(10) ** (3 - evaluation.digits)
    for _ in range(_SWEEPS):
        turned = False
        for p, q in combinations(range(n), 2):
            if abs(rotated[p, q]) > negligible:
                rotation, pair, turned = _rotation(rotated, p, q), [p, q], True
                vectors[:, pair] = vectors[:, pair] @ rotation
                rotated[:, pair] = rotated[:, pair] @ rotation
                rotated[pair] = rotation.conj().T @ rotated[pair]
        if not turned:
            return vectors[:, np.argsort(evaluation.snapped(evaluation.real(rotated.diagonal())), kind="stable")]
    raise Unsupported("an eigenvalue problem that does not converge")


def _rotation(matrix: np.ndarray, p: int, q: int) -> np.ndarray:
    """The smaller rotation that clears element (p, q)."""
    off, half_gap = matrix[p, q], (matrix[q, q] - matrix[p, p]).real / 2
    tangent = off / (half_gap + (half_gap**2 + abs(off) ** 2).sqrt().copy_sign(half_gap))
    cosine = 1 / (1 + abs(tangent) ** 2).sqrt()
    return np.array([[cosine, tangent * cosine], [-tangent.conjugate() * cosine, cosine]], object)
