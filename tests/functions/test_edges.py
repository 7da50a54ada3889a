"""Matrix functions, statistics and special functions at their kinks and degeneracies, and the names they share."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

from gradcli.errors import ComputeError, UsageError
from gradcli.lower.program import source_of
from tests.support.checking import assert_exactly_right
from tests.support.helpers import codes, results, run

DAMPING = "max(real(eigvals([[0, 1], [-k, -c]])))"
SPRINGS = "eigvals([[0, 0, 1, 0], [0, 0, 0, 1], [-2*k, k, 0, 0], [k, -3, 0, 0]])"


@pytest.mark.parametrize(
    ("words", "name", "expected"),
    [
        (["grad", DAMPING, "k=4", "c=0.4"], "grad_c", -0.5),
        (["grad", DAMPING, "k=4", "c=0.4", "--precise"], "grad_c", -0.5),
        (["grad", "real(sum(eigvals(A)**2))", "A=eye(2)"], "grad_A", 2 * np.eye(2)),
        (["grad", f"sign(imag({SPRINGS}))", "k=1"], "value", [-1, -1, 1, 1]),
        (["grad", "trace(sqrtm(A))", "A=4*eye(2)"], "grad_A", np.eye(2) / 4),
        (["grad", "trace(logm(A))", "A=[[1,1],[0,1]]"], "grad_A", [[1, 0], [-1, 1]]),
        (["eval", "sqrtm(A)", "A=[[1,1],[1,1]]"], "value", np.full((2, 2), 0.5**0.5)),
        (["grad", "gammainc(2, x)", "x=0", "--order", "4"], "grad4_x", 3),
        (["grad", "betainc(2, 3, x)", "x=0,1", "--order", "3"], "grad3_x", [-48, 24]),
        (["grad", "gammainc(a, x)", "a=2", "x=0,inf"], "grad_a", 0),
        (["grad", "jv(2, x)", "x=0", "--order", "4"], "grad4_x", -0.25),
        (["grad", "i1e(x)", "x=0"], "grad_x", 0.5),
        (["grad", "sech(x) + csch(x)", "x=800"], "grad_x", 0),
        (["grad", "heaviside(0, h)", "h=0.3"], "grad_h", 1),
        (["grad", "quantile(x, q)", "x=1,5,3,9,7", "q=0,1"], "grad_q", [8, 8]),
        (["grad", "quantile(x, 0.5)", "x=1,3,3,9"], "grad_x", [0, 0.5, 0.5, 0]),
        (["eval", "quantile(x, 0.5)", "x=1,2,inf"], "value", 2),
        (["eval", "searchsorted(x, v)", "x=1,2,2,nan", "v=2,nan,5,0"], "value", [1, 4, 3, 0]),
        (["grad", "nanmean(x)", "x=1,nan,3"], "grad_x", [0.5, 0, 0.5]),
        (["eval", "log(1000, 10) - 3"], "value", 0),
        (["grad", "beta(beta, 1)", "beta=2"], "grad_beta", -0.25),
        (["eval", "(1 + 1/x)**x", "x=inf", "--precise"], "value", np.e),
        (["grad", "(1 + a/x)**x", "x=-inf", "a=2", "--wrt", "a", "--precise"], "grad_a", np.exp(2)),
        (["eval", "sqrt(x*x + x) - x", "x=inf", "--precise"], "value", 0.5),
        (["eval", "where(isinf(x), 0, x)", "x=inf,1", "--precise"], "value", [0, 1]),
    ],
)
def test_right_without_a_warning(words, name, expected):
    outcome = run(*words)
    assert_allclose(outcome.results[name], expected, rtol=1e-13, atol=1e-300)
    assert codes(outcome) == []


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["grad", "real(eigvals(A)[0])", "A=eye(2)"], "degenerate"),
        (["grad", "real(sum(eigvals(A)**2))", "A=[[1,1],[0,1]]"], "degenerate"),
        (["grad", DAMPING, "k=1", "c=2.000000000001"], "degenerate"),
        (["grad", "imag(eigvals(A)[0])", "A=[[1j,0],[0,2j]]"], "kink"),
        (["grad", "trace(sqrtm(A))", "A=[[1,1],[1,1]]"], "degenerate"),
        (["grad", "imag(trace(logm(A)))", "A=[[-1+0j,0],[0,2]]"], "kink"),
        (["grad", "i0e(x)", "x=0"], "kink"),
        (["grad", "i1e(x)", "x=0", "--order", "2"], "kink"),
        (["grad", "heaviside(x)", "x=0"], "kink"),
        (["grad", "quantile(x, q)", "x=1,5,3,9,7", "q=0.5"], "kink"),
        (["grad", "quantile(x, 0.4)", "x=1,3,3,9"], "kink"),
        (["grad", "searchsorted(x, v)*v", "x=1,2,3", "v=2"], "kink"),
        (["grad", "gammainc(2, x)", "x=-1", "--only", "grad_x"], "nonfinite"),
        (["eval", "pinv(A)", "A=[[1,0],[0,1e-20]]"], "inaccurate"),
        (["eval", "x - y", "x=inf", "y=inf", "--precise"], "kink"),
        (["eval", "sin(x)", "x=inf", "--precise"], "kink"),
    ],
)
def test_warned(words, code):
    assert code in codes(run(*words))


@pytest.mark.parametrize(
    ("words", "error", "said"),
    [
        (["grad", "jv(n, x)", "n=2", "x=1"], UsageError, "jv by its order"),
        (["eval", "quantile(x, 50)", "x=1,2"], UsageError, "from 0 to 1"),
        (["eval", "searchsorted(x, 1)", "x=2,1"], UsageError, "must not decrease"),
        (["eval", "block([[x], x])", "x=2,1"], UsageError, "nest equally"),
        (["eval", "sqrtm(A)", "A=[[1,0],[0,-1]]"], ComputeError, "not real"),
        (["eval", "sqrtm(A)", "A=[[0,1],[0,0]]"], ComputeError, "no sqrtm"),
        (["eval", "logm(A)", "A=[[1,1],[1,1]]"], ComputeError, "no logm"),
        (["eval", "solve_continuous_lyapunov(A, eye(2))", "A=[[0,1],[-1,0]]"], ComputeError, "no unique solution"),
    ],
)
def test_refused(words, error, said):
    with pytest.raises(error, match=said):
        run(*words)


@pytest.mark.parametrize("program", ["pinv(A)@y", "lstsq(A, y)[0]", "y@pinv(A.T)"])
def test_columns_of_different_scale_keep_their_rank(program):
    minutes, y = np.arange(4.0), np.array([20, 19.7, 19.1, 18.8])
    slope, start = np.polyfit(minutes, y, 1)
    outcome = run("eval", program, A=np.column_stack([1.7e9 + 60 * minutes, np.ones(4)]), y=y)
    assert_allclose(outcome.results["value"], [slope / 60, start - slope / 60 * 1.7e9], rtol=1e-7)


def test_the_gradient_of_a_tall_fit_needs_no_square_of_its_height():
    generator = np.random.default_rng(0)
    a, b = generator.normal(size=(200_000, 2)), generator.normal(size=200_000)
    found = results("grad", "lstsq(A, b)[0][0]", "--backend", "numpy", "--no-screen", A=a, b=b)
    assert_allclose(found["grad_b"], scipy.linalg.pinv(a)[0], atol=1e-15)


def test_a_shape_that_is_also_the_point():
    assert_exactly_right("grad", "gammainc(x, x) + betainc(x, x, 1/x)", "x=3", "--order", "3")


@pytest.mark.parametrize(
    ("program", "inputs"),
    [
        ("beta*cov + block", ["beta", "cov", "block"]),
        ("f(a, b) = a*b; vmap(f)(x, beta)", ["x", "beta"]),
        ("twice(f, t) = f(f(t)); twice(sin, cov)", ["cov"]),
        ("twice(f, t) = f(f(t)); use(f, g, t) = f(g, t); use(twice, sec, x)", ["x"]),
        ("h(a) = sin; use(f, t) = f(t)(t); use(h, y)", ["y"]),
    ],
)
def test_a_functions_name_may_be_an_inputs(program, inputs):
    assert source_of(program).required == inputs


def test_a_functions_name_does_not_shape_the_example_inputs():
    assert results("grad", "block(a) = 2*a; block(cov)")["grad_cov"].shape == ()
