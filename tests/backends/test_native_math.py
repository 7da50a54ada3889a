"""The native back end's own mathematical functions, against mpmath, over the whole range of each dtype."""

import mpmath
import numpy as np
import pytest

from gradcli.backends.interface import MET_NONFINITE, Settings
from gradcli.backends.native.vector_math import INLINE
from gradcli.backends.numpy_backend import NumpyRunner
from gradcli.functions.registry import load_all
from gradcli.graph.node import PRIMITIVES, Workspace
from gradcli.graph.primitive import leaf

NativeRunner = pytest.importorskip("gradcli.backends.native.runner").NativeRunner

load_all()
mp = mpmath.mp.clone()
mp.prec = 130
BINARY = {"pow", "arctan2", "hypot"}
ULPS = {"erfc": 5, "ndtr": 5, "log_ndtr": 6, "log_ndtr_derivative": 6, "gammaln": 6, "digamma": 5, "polygamma": 8}
ULPS |= {"i0": 7, "i1": 7, "tan": 4, "erfinv": 4, "gamma": 7}
# Past these sizes mpmath is slow, and the result has long since saturated or is tested beside NumPy's.
REACH = {"pow": 1e30, "erfinv": 1, "erf": 1e6, "erfc": 1e6, "ndtr": 1e6, "log_ndtr": 1e6, "log_ndtr_derivative": 1e3}
REACH |= dict.fromkeys(["exp", "exp2", "expm1", "sinh", "cosh", "tanh", "i0", "i1", "gamma"], 1e4)
LEFT_REACH = {
    "gamma": 0,
    "gammaln": 0,
    "digamma": 0,
    "polygamma": 0,
}  # beside their zeros only absolute accuracy is possible
each_function = pytest.mark.parametrize("name", INLINE)
each_dtype = pytest.mark.parametrize("dtype", [np.float64, np.float32])


def primitive(name):
    stem, _, number = name.rpartition("_")
    if not number.isdigit():
        return PRIMITIVES[name], {}
    return PRIMITIVES[stem], {"n" if stem == "polygamma" else "order": int(number)}


def computed(name, arrays, native=True):
    op, params = primitive(name)
    with Workspace():
        inputs = [leaf(place, array.shape, array.dtype) for place, array in enumerate(arrays)]
        outputs = [op(*inputs, **params)]
        runner = NativeRunner(inputs, outputs, Settings("native")) if native else NumpyRunner(inputs, outputs)
    (result,), report = runner(arrays)
    return result.astype(arrays[0].dtype), report


def exact(name, *numbers):
    op, params = primitive(name)
    function = getattr(mp, op.precise) if isinstance(op.precise, str) else lambda *x, **p: op.precise(mp, *x, **p)
    return function(*map(mp.mpf, numbers), **params)


def samples(dtype, seed, count=60):
    """Every magnitude, subnormals included, and closely around the places where functions change their form."""
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    parts = [
        2 ** random.uniform(info.minexp - info.nmant, info.maxexp - 0.001, count),
        2 ** random.uniform(-30, 32, count),
        random.uniform(0, 1, count),
        random.uniform(0, 12, 2 * count),
        random.uniform(0, 40, count),
        np.log(float(info.max)) * random.uniform(0.97, 1.06, count // 2),
        random.choice([1, 2, 1.4616321449683622, np.pi / 2, 7 * np.pi], count) + 10 ** random.uniform(-15, -1, count),
        1 - 10 ** random.uniform(-15, -1, count // 2),
    ]
    sizes = random.permutation(np.concatenate(parts))
    return (sizes * random.choice([-1, 1], sizes.size)).astype(dtype)


def worst_error(name, dtype, count=60):
    stem, info = primitive(name)[0].name, np.finfo(dtype)
    arrays = [samples(dtype, seed, count) for seed in range(1 + (name in BINARY))]
    kept = (abs(arrays[-1]) < REACH.get(stem, np.inf)) & (arrays[0] > LEFT_REACH.get(stem, -np.inf))
    arrays = [array[kept] for array in arrays]
    errors = []
    for result, *numbers in zip(computed(name, arrays)[0].tolist(), *[array.tolist() for array in arrays]):
        wanted = exact(name, *numbers)
        if isinstance(wanted, mp.mpc) or abs(wanted) > float(info.max):
            assert np.isnan(result) if isinstance(wanted, mp.mpc) else result == np.inf * mp.sign(wanted), numbers
        else:
            errors.append((float(abs(result - wanted) / float(np.spacing(dtype(float(abs(wanted)))))), numbers))
    assert np.isfinite([error for error, _ in errors]).all()
    return max(errors)


@each_function
@each_dtype
def test_is_within_a_few_ulp(name, dtype):
    error, where = worst_error(name, dtype)
    assert error <= ULPS.get(primitive(name)[0].name, 3), where


@each_dtype
@pytest.mark.parametrize("name", ["exp", "exp2", "expm1"])
def test_an_argument_known_to_be_negative_gives_the_same_bits(name, dtype):
    x = np.append(samples(dtype, 0, 300), [np.inf, np.nan]).astype(dtype)
    with Workspace():
        given = leaf("x", x.shape, dtype)
        runner = NativeRunner([given], [PRIMITIVES[name](-PRIMITIVES["abs"](given))], Settings("native"))
    np.testing.assert_array_equal(runner([x])[0][0], computed(name, [-abs(x)])[0])


@each_dtype
def test_whole_results_are_exact(dtype):
    n = np.arange(1, 11, dtype=dtype)
    cases = [("log10", [10**n], n), ("log2", [2**n], n), ("exp2", [n], 2**n), ("cbrt", [n**3], n)]
    cases += [("pow", [n, 0 * n + 3], n * n * n), ("gamma", [n + 1], n.cumprod()), ("cos", [0 * n], n / n)]
    for name, arrays, wanted in cases:
        np.testing.assert_array_equal(computed(name, arrays)[0], wanted, name)


@each_function
@each_dtype
def test_special_values_are_numpys_and_a_new_infinity_is_reported(name, dtype):
    info = np.finfo(dtype)
    sizes = np.array(
        [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 2.3, 1e4, 1e30, info.max, np.inf, np.nan], dtype
    )
    values = np.concatenate([sizes, -sizes])
    arrays = [grid.ravel() for grid in np.meshgrid(values, values)] if name in BINARY else [values]
    got, wanted = computed(name, arrays)[0], computed(name, arrays, native=False)[0]
    if name.startswith(("gammaln", "log_ndtr_", "polygamma")):  # the host's forms overflow a little early
        wanted = np.where(np.isin(abs(values), [info.smallest_subnormal, info.max, np.inf]), got, wanted)
    np.testing.assert_allclose(got, wanted, rtol=200 * info.eps, atol=4 * info.smallest_subnormal)
    if primitive(name)[0].signals:
        np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))
    for place in np.flatnonzero(np.isfinite(arrays).all(0) & ~np.isfinite(wanted)):
        assert computed(name, [np.full(len(values), array[place]) for array in arrays])[1] & MET_NONFINITE


@each_function
@each_dtype
def test_ordinary_values_report_nothing_and_have_the_same_bits_in_any_lane(name, dtype):
    arrays = [samples(dtype, seed, 300) for seed in range(1 + (name in BINARY))]
    whole = computed(name, arrays)[0]
    kept = np.flatnonzero(np.isfinite(whole) & (np.abs(arrays) < 1e18).all(0))[::-1]
    part, report = computed(name, [array[kept] for array in arrays])
    assert report == 0
    np.testing.assert_array_equal(part, whole[kept])
