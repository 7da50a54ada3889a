"""`gradcli.compile`."""

import pickle
import weakref
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradcli


def test_one_function_serves_any_shapes_and_dtypes_that_fit():
    f = pickle.loads(pickle.dumps(gradcli.compile("grad(sum(sigmoid(x@y + z)), x)")))
    for n, dtype in [(2, "float64"), (5, "float32"), (2, ">f8"), (0, "float64")]:
        x, y = np.linspace(-1, 1, 3 * n).reshape(n, 3).astype(dtype), np.eye(3, 2, dtype=dtype)
        s = 1 / (1 + np.exp(-(x @ y + 0.5)))
        found = f(z=0.5, y=y, x=x)
        assert type(found) is np.ndarray and found.dtype.name == np.dtype(dtype).name
        assert_allclose(found, s * (1 - s) @ y.T, rtol=1e-5)


def test_sizes_and_masks_may_change_between_calls():
    f = gradcli.compile("(x[x > 0], arange(n))")
    for x, n in [([1.0, -1], 2), ([1.0, 1], 2), ([1.0, -1], 3), ([-1.0, 5], 2)]:
        assert [y.tolist() for y in f(x=x, n=n)] == [[value for value in x if value > 0], list(range(n))]


@pytest.mark.parametrize("backend", ["numpy", "auto"])
@pytest.mark.parametrize("size", [3, 200_000])
def test_results_are_writable_and_share_memory_with_nothing(size, backend):
    f = gradcli.compile("u = sin(x); (x, x[1:], u, u, u[::-1], [1.0, 2], zeros(3), sum(x), u*x + 1)", backend)
    x = np.linspace(0, 1, size)
    arrays = [y for _ in range(3) for y in f(x=x)]
    expected = [y.copy() for y in arrays[:9]]
    assert not any(np.may_share_memory(*pair) for pair in combinations([x, *arrays], 2))
    for y in arrays:
        y[...] = -7
    for found, want in zip(f(x=x), expected):
        assert_array_equal(found, want)


def test_inputs_are_not_kept():
    f, x = gradcli.compile("x[x > 0]*2"), np.ones(3)
    watch = weakref.ref(x)
    f(x=x)
    del x
    assert watch() is None


def test_warnings_point_at_the_program_and_the_caller():
    with pytest.warns(gradcli.NumericalWarning, match=r"abs\(x\)") as caught:
        assert gradcli.compile("grad(abs(x), x)")(x=0) == 0
    assert (caught[0].message.code, caught[0].filename) == ("kink", __file__)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda: gradcli.compile("x +"),
        lambda: gradcli.compile(None),
        lambda: gradcli.compile("x", backend="tpu"),
        lambda: gradcli.compile("x", threads=0),
        lambda: gradcli.compile("x")(1),
        lambda: gradcli.compile("x")(),
        lambda: gradcli.compile("x")(x=1, y=2),
        lambda: gradcli.compile("x")(x="1"),
        lambda: gradcli.compile("x@x")(x=np.ones((2, 3))),
        lambda: gradcli.compile("x[i]")(x=[1, 2], i=5),
    ],
)
def test_wrong_calls_raise_at_once(wrong):
    with pytest.raises(gradcli.Error):
        wrong()
