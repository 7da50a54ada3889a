"""Products, small linear algebra, complex numbers and running sums as machine code, against NumPy."""

import numpy as np
import pytest

import gradcli
from tests.backends.test_native import RANDOM, assert_same, on_both, values_on
from tests.support.helpers import codes

pytest.importorskip("llvmlite")


def drawn(shape, dtype=np.float64):
    real, imaginary = RANDOM.normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


@pytest.mark.parametrize(
    ("spec", "sizes", "dtype"),
    [
        ("ij,jk->ik", (7, 5, 6), np.float64),
        ("ji,kj->ik", (37, 300, 29), np.float32),
        ("ij,jk->ki", (530, 21, 203), np.float64),
        ("ji,jk->ik", (50, 600, 41), np.float64),
        ("lij,ljk->lik", (5, 5, 5, 33), np.float64),
        ("ilj,lkj->kil", (9, 6, 13, 5), np.float32),
        ("jil,klj->ik", (6, 7, 19, 11), np.float64),
        ("ij,kjl->kil", (100, 22, 5, 12), np.float64),
    ],
)
def test_products(spec, sizes, dtype):
    size = dict(zip("ijkl", sizes, strict=False))
    a, b = (drawn([size[label] for label in labels], dtype) for labels in spec.split("->")[0].split(","))
    got = values_on("native", f"einsum('{spec}', a, b)", {"a": a, "b": b})
    assert_same([got], [np.einsum(spec, a, b)], 100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 1), np.float64),
        ((9, 2, 2), np.float64),
        ((3, 3), np.complex128),
        ((2, 3, 4, 4), np.float32),
        ((7, 5, 5), np.complex128),
        ((17, 17), np.float64),
    ],
)
def test_small_linear_algebra(shape, dtype):
    program = (
        "L = cholesky(A@conj(A.mT) + eye(A.shape[-1])); s, d = slogdet(A);"
        "solve(A, B), solve(A.mT, B), inv(A), det(A), s, d, grad(sum(real(det(A))), A), L,"
        "solve_triangular(L, B, lower=True), solve_triangular(L, B, lower=True, trans='C')"
    )
    arrays = {"A": drawn(shape, dtype), "B": drawn((*shape[:-1], 3), dtype)}
    assert on_both("eval", program, **arrays, tolerance=3000 * np.finfo(dtype).eps).meta()["fallback"] == []


def test_rows_are_exchanged_for_a_pivot():
    a = np.array([[[1e-20, 1, 0], [1, 1, 0], [0, 0, 1]], [[0, 0, 1], [0, 1, 0], [1, 0, 0]], np.eye(3)])
    solution, determinant = values_on("native", "solve(A, b), det(A)", {"A": a, "b": np.array([1.0, 2, 3])})
    assert (solution.tolist(), determinant.tolist()) == ([[1, 1, 3], [3, 2, 1], [1, 2, 3]], [-1, -1, 1])


@pytest.mark.parametrize("program", ["inv(A)", "solve(A, A)", "cholesky(A)", "solve_triangular(A - A[..., :1, :], A)"])
@pytest.mark.parametrize("corner", [4.0, 4.000000000000001])
def test_a_singular_matrix_is_the_same_error(program, corner):
    a = np.stack([np.eye(2)] * 6)
    a[4] = [[1, 2], [2, corner]]
    messages = set()
    for backend in ("native", "numpy"):
        with pytest.raises(gradcli.Error, match="singular") as raised:
            values_on(backend, program, {"A": a})
        messages.add(str(raised.value))
    assert len(messages) == 1


def test_odd_matrices_give_what_the_host_gives():
    a = np.stack([np.eye(4), np.ones((4, 4)), 1e-100 * np.eye(4), np.diag([1e200, 1e200, 1e-200, 1e-200])])
    on_both("grad", "det(A)", A=a)
    a[1, 0, 0] = np.nan
    assert codes(on_both("eval", "inv(A)", A=a)) == ["nonfinite"]


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_functions_keep_each_part_accurate_and_the_side_of_a_cut(dtype):
    edges = [complex(x, y) for x in (-4, -1, 1e-9, 1, 3) for y in (0.0, -0.0, 1e-9, -2)]
    z = np.concatenate([drawn((41,), dtype), np.array(edges, dtype)])
    program = "exp(z), log(z), sqrt(z), sin(z), cos(z), sinh(z), cosh(z), 1/z, sign(z), abs(z), angle(z), -z*1j"
    for got, wanted in zip(*(values_on(backend, program, {"z": z}) for backend in ("native", "numpy")), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=8 * np.finfo(dtype).eps)
        np.testing.assert_allclose(got.imag, wanted.imag, rtol=8 * np.finfo(dtype).eps)


def test_complex_sums_and_scatters_fuse():
    program = "sum(abs(sum(z*conj(z[::-1]), axis=0) + cumsum(z[k, 0])[:30] + z[:3].T@z[:3, 0])) + real(sum(z/(z + 9)))"
    outcome = on_both("grad", program, z=drawn((50, 30), np.complex128), k=RANDOM.integers(0, 50, 70))
    assert outcome.meta()["fallback"] == []


@pytest.mark.parametrize(("shape", "axis"), [((37,), 0), ((9, 21), 1), ((40, 3), 1), ((21, 2), 0), ((3, 9, 11), 1)])
def test_running_sums_and_products(shape, axis):
    x = drawn(shape)
    x.flat[5] = 0
    on_both("eval", f"cumsum(x, axis={axis}), cumprod(x, axis={axis})", x=x, tolerance=0)
    program = f"sum(sin(cumprod(x, axis={axis}))*cumsum(exp(x), axis={axis}))"
    assert on_both("grad", program, "--order", "2", x=x).meta()["fallback"] == []


def test_a_long_sort_is_stable():
    x = RANDOM.choice([-1.0, -0.0, 0.0, np.nan, np.inf, 2], (1500, 2))
    x[:, 1] = drawn((1500,))
    for part in (x, x[:, 1]):
        assert (values_on("numpy", "argsort(x, axis=0)", {"x": part}) == part.argsort(0, kind="stable")).all()


def test_powers_of_negative_bases():
    x, k = np.array([-2.5, -1, -0.0, 0.3, -1e-200])[:, None], np.arange(-3.0, 40, 0.5)
    on_both("eval", "x**k", x=x, k=k)
    x, k = x[[0, 1, 3]], np.arange(-30.0, 30)
    np.testing.assert_allclose(values_on("native", "x**k", {"x": x, "k": k}), x**k, rtol=5e-16)


def test_division_with_remainders():
    a = np.array([7, -7, 0, 6, -1e-20, 5.5, np.iinfo(np.int32).max])[:, None]
    b = np.array([2, -2, 3, -1, 7])
    for x, y in ((a, b), (a, b / 10), (a.astype(int), b), (a.astype(int), b - 2)):
        on_both("eval", "x // y, x % y, astype(x, 'int32')", x=x, y=y, tolerance=0)
