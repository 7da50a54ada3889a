"""Each scalar operation that the cuda back end prints, on awkward numbers: its results and its report bits."""

from itertools import product

import numpy as np
import pytest

from gradcli.backends.availability import host_primitives
from gradcli.backends.cuda.operations import FORMS, SPECIAL
from gradcli.backends.fusion.ir import BASIC
from gradcli.backends.interface import MAY_HIDE_OVERFLOW, MET_NONFINITE, NONFINITE_RESULT
from gradcli.errors import UsageError
from gradcli.functions.registry import load_all
from gradcli.graph.node import PRIMITIVES, Workspace
from gradcli.graph.primitive import leaf
from gradcli.ops.elementwise import cast
from tests.support.cuda_cases import Pair, compiled_together, gpu  # noqa: F401

BINARY = "add sub mul div less less_equal equal maximum minimum and or pow hypot arctan2 floor_divide mod"
ULPS = {"e": 2, "f": 16, "d": 64}


def awkward(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([0, 1, 2, 7, high // 3, high, *[-1, -5, low] * (low < 0)], dtype)
    info = np.finfo(dtype)
    if dtype.kind == "f":
        ordinary = [0.0, -0.0, 1, -1, 0.3, -0.8, 2, -2.5, 9.25, -30.5, 800]
        return np.array([*ordinary, info.max, -info.max, info.tiny / 4, np.inf, -np.inf, np.nan], dtype)
    cuts = [complex(*parts) for x in (2, -2) for zero in (0.0, -0.0) for parts in ((x, zero), (zero, x))]
    ordinary = [0, 1, -1, 1j, 0.3 - 0.4j, -0.6 + 0.8j, 1e-9 + 2e-9j, -3 + 7j, 30 + 1j, 800 - 2j]
    return np.array([*cuts, *ordinary, complex(info.max, info.max), np.inf, complex(np.nan, 1)], dtype)


def host_is_no_reference(name, dtype, values):
    """NumPy and SciPy themselves overflow on the way here, lose digits, or raise a needless alarm."""
    size = max(max(abs(complex(x).real), abs(complex(x).imag)) for x in values)
    if dtype.kind == "c":
        huge = (20 if (name, dtype.name) == ("pow", "complex64") else 1e30) < size < np.inf
        return (name == "log1p" and 0 < size < 1e-3) or (huge and name in ("mul", "log1p", "sign", "lorentzian", "pow"))
    if name == "gammaln":
        return 0 < size < 1e-307 or values[0] == -np.inf
    return (name, dtype.name) == ("lorentzian", "float16") and size > 255 or (name, size) == ("mod", 2.0**63)


def ieee_report(name, operands, result):
    """The report that IEEE 754's exceptions give for one operation on floats, judged by its values alone.

    NumPy's own flags are no reference, since they depend on the processor: its AVX-512 `pow` raises needless ones at
    0**-inf and at max**inf.
    """
    if np.isfinite(result):
        return 0
    if name in SPECIAL:  # These have no flags on the host either, so any such result counts as an overflow.
        return NONFINITE_RESULT | MET_NONFINITE | MAY_HIDE_OVERFLOW
    if np.isnan(operands).any() or (np.isinf(result) and np.isinf(operands).any()):  # It was only passed on.
        return NONFINITE_RESULT
    at_pole = 0 in operands or (len(operands) == 1 and operands[0] in (1, -1, 1j, -1j))
    return NONFINITE_RESULT | MET_NONFINITE | (0 if np.isnan(result) or at_pole else MAY_HIDE_OVERFLOW)


def disagreements(pair, dtype):
    """Where the results differ, or a bit is missing, or one is set needlessly for real numbers."""
    found = []
    for values in product(awkward(dtype), repeat=len(pair.leaves)):
        arrays = [np.array([value]) for value in values]
        if host_is_no_reference(pair.name, np.dtype(dtype), values):
            continue
        try:
            (result,), _ = pair.numpy(arrays)
        except UsageError as error:
            with pytest.raises(UsageError, match=error.message):
                pair.cuda(arrays)
            continue
        code = pair.cuda.outputs[0].dtype.char.lower()
        tolerance = (
            ULPS[code] * (8 if pair.name == "pow" and dtype[0] == "c" else 1) * float(np.finfo(code).eps)
            if code in ULPS
            else None
        )
        try:
            report, wanted = pair.compare(arrays, tolerance, elementwise=True)
        except AssertionError:
            found.append((pair.name, values, pair.cuda(arrays), pair.numpy(arrays)))
            continue
        if dtype[0] in "fc" and result.dtype.kind in "fcb":
            wanted = ieee_report(pair.name, values, result[0])
        if report != wanted and not ("c" in (dtype[0], pair.cuda.outputs[0].dtype.kind) and report & wanted == wanted):
            found.append((pair.name, values, report, wanted))
    return found


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "c16", "c8", "i8", "i1", "u8", "u2", "b1"])
def test_operations_match_numpys(gpu, dtype):  # noqa: F811
    pairs = []
    load_all()
    for name in FORMS[dtype[0]]:
        with Workspace():
            leaves = [leaf(place, (1,), dtype) for place in range(1 + (name in BINARY.split()))]
            pairs.append(Pair(name, leaves, [PRIMITIVES[name].make(*leaves)], "eager"))
    assert [found for pair in compiled_together(gpu, pairs, exact=True) for found in disagreements(pair, dtype)] == []


@pytest.mark.parametrize("source", ["f8", "f2", "c16", "i8", "u8", "b1"])
def test_casts_match_numpys(gpu, source):  # noqa: F811
    pairs = []
    for target in {"f8", "f4", "f2", "c16", "c8", "i8", "i1", "u8", "u2", "b1"} - {source}:
        with Workspace():
            x = leaf("x", (1,), source)
            pairs.append(Pair(target, [x], [cast(x, np.dtype(target))], "eager"))
    assert [found for pair in compiled_together(gpu, pairs, exact=True) for found in disagreements(pair, source)] == []


def test_info_lists_what_runs_on_the_host():
    printed, on_host = {name for forms in FORMS.values() for name in forms}, set(host_primitives())
    assert printed >= BASIC
    assert on_host >= {"expm", "j0", "nonzero", "sinc", "complex erf", "complex digamma", "integer contract"}
    assert on_host.isdisjoint({*printed, "scan", "solve", "fft", "prod", "softmax", "variable", "fused", "complex exp"})
