"""No elementwise function loses digits in silence, from the smallest floats to the largest.

GRADCLI_ALL_SAMPLES=1 takes many more points, and the native back end too.
"""

import os

import numpy as np
import pytest

from tests.support.helpers import results
from tests.support.sweep import arity, elementwise_names, grid, silent_errors

THOROUGH = bool(os.environ.get("GRADCLI_ALL_SAMPLES"))
SIZES = {1: [1e-17, 1 - 1e-12, 26.3, 1e15 + 0.25], 2: [1e-9, 7.7], 3: [0.3]}
if THOROUGH:
    SIZES[1] += [1e-300, 1e-160, 1e-9, 1e-3, 0.3, 1 + 1e-12, 2.2, 7.7, 37.2, 100.3, 171.3, 705.2, 712.3, 1e9 + 0.3]
    SIZES[2] += [0.3, 100.3]
TOLERANCE = 1e-10
# Their rules add 1 to the order, which rounds a tiny one.
NO_TINY_ORDER = ("jv", "yv", "iv", "kv")


@pytest.mark.parametrize("is_complex", [False, True], ids=["real", "complex"])
@pytest.mark.parametrize("name", elementwise_names())
def test_values_and_slopes(name, is_complex):
    sizes = SIZES[arity(name)]
    if is_complex:  # A huge imaginary part is a phase, which its own rounding blurs.
        sizes = [size for size in sizes if size < 1e3 and (THOROUGH or size < 1)] if arity(name) == 1 else sizes[:1]
    points = grid(name, [0.3] if name in NO_TINY_ORDER else sizes, is_complex)
    for backend in ["numpy", "native"][: 1 + THOROUGH]:
        assert silent_errors(name, points if THOROUGH else points[:: 1 + len(points) // 17], backend, TOLERANCE) == []


@pytest.mark.parametrize(
    ("program", "point"),
    [
        ("gammainc(a, x)", {"a": 1e6, "x": 995000.0}),
        ("gammaincc(a, x)", {"a": 2e4, "x": 21000.0}),
        ("betainc(a, b, x)", {"a": 2.5, "b": 1e9, "x": 3e-9}),
        ("betainc(a, b, x)", {"a": 1e-10, "b": 2.5, "x": 0.1}),
        ("betainc(a, b, x)", {"a": 1e3, "b": 2e3, "x": 0.34}),
        ("stdtr(a, x)", {"a": 1.0, "x": 1e-9}),
        ("stdtr(a, x)", {"a": 4.5, "x": -1e30}),
    ],
)
def test_distributions_at_extreme_shapes(program, point):
    inputs = {name: np.array(x) for name, x in point.items()}
    plain, precise = (results("hessian", program, *flags, **inputs) for flags in ([], ["--precise"]))
    for name, wanted in precise.items():
        np.testing.assert_allclose(plain[name], wanted, rtol=1e-9)
