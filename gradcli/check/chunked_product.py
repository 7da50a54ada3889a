"""Large matrix products at high precision, by BLAS (the Ozaki scheme).

Each row of a factor is scaled, and cut into chunks of 16 bits. Products and sums of those are exact in float64.
"""

from __future__ import annotations

from decimal import Decimal
from math import ceil, log2

import numpy as np

_BITS = 16
_LOST_BITS = 48
LONGEST_SUM = 1 << 18  # A sum of this many 32-bit products is still exact, as is a sum of a few such sums.

Chunks = tuple[list[np.ndarray], np.ndarray]  # The chunks, largest first, and each row's decimal scale.


def _of_floats(rows: np.ndarray, count: int) -> Chunks | None:
    tops = abs(rows).max(axis=1)
    if not np.isfinite(tops).all():
        return None
    exponents = np.frexp(tops)[1]
    rest = np.ldexp(rows, -exponents[:, None])
    chunks: list[np.ndarray] = []
    while len(chunks) < count and (not chunks or rest.any()):
        rest *= 1 << _BITS
        chunks.append(np.trunc(rest))
        rest -= chunks[-1]
    return chunks, np.array([Decimal(2) ** int(exponent) for exponent in exponents], object)


def _of_decimals(rows: np.ndarray, count: int) -> Chunks | None:
    if not all(map(Decimal.is_finite, rows.flat)):
        return None
    scales = np.array([Decimal(1).scaleb(top.adjusted() + 1) for top in abs(rows).max(axis=1)], object)
    whole = (rows * (Decimal(1 << _BITS * count) / scales)[:, None]).reshape(-1).tolist()
    packed = b"".join([int(x).to_bytes(2 * count + 2, "big", signed=True) for x in whole])
    digits = np.frombuffer(packed, ">u2").reshape(*rows.shape, count + 1)
    chunks = [digits[..., place].astype(float) for place in range(1, count + 1)]
    chunks[0] -= (digits[..., 0] != 0) * float(1 << _BITS)  # The bytes are in two's complement.
    return chunks, scales


def product(rows: np.ndarray, columns: np.ndarray, digits: int) -> tuple[np.ndarray, np.ndarray]:
    """`rows @ columns.T` for floats or decimals, and which entries of it cannot be relied on.

    Chunks reach `digits` below each line's largest element, so an entry far smaller than that is lost.
    """
    count, shape = ceil(digits * log2(10) / _BITS) + 1, (len(rows), len(columns))
    left, right = ((_of_decimals if x.dtype == object else _of_floats)(x, count) for x in (rows, columns))
    if left is None or right is None:
        return np.empty(shape, object), np.ones(shape, bool)
    levels, stacked = len(left[0]) + len(right[0]) - 1, np.concatenate(left[0])
    sums = np.zeros((levels, *shape), np.int64)
    for place, chunk in enumerate(right[0]):
        sums[place : place + len(left[0])] += (stacked @ chunk.T).astype(np.int64).reshape(-1, *shape)
    total = sums[0].astype(object)
    for level in sums[1:]:
        total = (total << _BITS) + level.astype(object)
    one = 1 << _BITS * (levels + 1)
    lost = abs(total) <= one >> _LOST_BITS
    if lost.any():  # An entry is not lost, but exactly 0, if its row and column share no non-zero term.
        lost &= (rows != 0).astype(np.float32) @ (columns != 0).astype(np.float32).T > 0
    return total * (left[1] / one)[:, None] * right[1], lost
