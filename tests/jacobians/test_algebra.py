"""Jacobians and Hessians by algebra: against basis vectors, differences and closed forms."""

import re

import numpy as np
import pytest

from gradcli.errors import UsageError
from gradcli.functions.registry import FUNCTIONS
from gradcli.jacobians.methods import preferring
from gradcli.lower.program import source_of
from tests.support.helpers import codes, results, run
from tests.support.numpy_reference import INPUTS
from tests.support.programs import RandomProgram

RANDOM = np.random.default_rng(0)


def by_both_methods(compute):
    with preferring("algebra"):
        first = compute()
    with preferring("basis"):
        return first, compute()


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_agree_with_basis_vectors(seed):
    program = RandomProgram(seed)
    for words in (["jacobian"], ["hessian"], ["hessian", "--diagonal"], ["hessian", "--index", "1::2,-2::-1"]):
        got, expected = by_both_methods(lambda words=words: program.derivative(*words))
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-11, err_msg=program.text)


@pytest.mark.parametrize("seed", range(40, 60))
def test_random_hessians_agree_with_differences_of_the_gradient(seed):
    program = RandomProgram(seed)
    x = program.inputs["x"]
    step = 1e-6 * np.random.default_rng(seed).normal(size=x.shape)
    change = program.derivative("grad", x=x + step) - program.derivative("grad", x=x - step)
    with preferring("algebra"):
        predicted = program.derivative("hessian") @ step.ravel()
    np.testing.assert_allclose(predicted, change.ravel() / 2, atol=1e-11 + 1e-6 * abs(change).max())


@pytest.mark.parametrize(
    "words",
    [
        ["hessian", "sum(where(A > 0, (A - x@y.T)**2, 0))"],
        ["hessian", "slogdet(A + 4*eye(3) + x@y.T)[1]"],
        ["hessian", "sum(solve(A + 4*eye(3), x*y)**3)", "--diagonal"],
        ["hessian", "sum(cholesky(x@x.T + A@A.T + eye(3))@y)"],
        ["hessian", "sum(cumsum(x*y, axis=1)**2*max(A))"],
        ["hessian", "sum(astype(x, 'float32')**3*y) + sum(abs(x + 1j*(A@y)))"],
        ["hessian", "sum(sin(x*y)[arange(2), [1, 0]]*A[0, :2])"],
        ["hessian", "sum(sort(x*y, axis=0)*(A@y))"],
        ["hessian", "sum(exp(x*y), axis=1)*sum(A*A, axis=1)", "--batched"],
        ["hessian", "sum(exp(x*y), axis=1)*sum(A*A, axis=1)", "--batched", "--diagonal", "--index", "::-2,1:"],
        ["jacobian", "(exp(1j*x)*y, A@x)"],
        ["jacobian", "(sum(sin(A@x)*y), trace(A))"],
        ["jacobian", "softmax(x*y)*A[:, :2]", "--batched", "--order", "2", "--index", "1,:,1:"],
        ["jacobian", "sum(tanh(A@x)*y, axis=0)", "--order", "3"],
        ["jacobian", "sin(x*y)*sum(A)", "--vmap", "x=0,y=0"],
        ["grad", "sum(hessian(sum(tanh(A@x)*y), x)**2)"],
    ],
    ids=" ".join,
)
def test_several_variables_and_options_agree_with_basis_vectors(words):
    inputs = {"A": RANDOM.uniform(-1, 1, (3, 3)), "x": RANDOM.uniform(-1, 1, (3, 2)), "y": RANDOM.uniform(1, 2, (3, 2))}
    got, expected = by_both_methods(lambda: results(*words, **inputs))
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], atol=1e-5 if "float32" in words[1] else 1e-11)


@pytest.mark.parametrize("name", sorted({function.name for function in FUNCTIONS.values()}))
def test_every_function_agrees_with_basis_vectors(name):
    example = FUNCTIONS[name].examples[0]
    inputs = {key: x.real for key, x in INPUTS.items() if key in source_of(example).required}
    options = "--order", "2", "--no-screen"  # The screen would replace a wrong matrix with that from basis vectors.
    got, expected = by_both_methods(lambda: results("jacobian", example, *options, **inputs)["jacobian"])
    np.testing.assert_allclose(got, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("seed", range(60, 80))
def test_random_programs_keep_infinity_where_basis_vectors_do(seed):
    program = RandomProgram(seed, steps=4)
    program.text = "root = sqrt(x)\n" + re.sub(r"\bx\b", "root", program.text)
    x = abs(program.inputs["x"])
    x.flat[seed % x.size] = 0
    got, expected = by_both_methods(lambda: program.derivative("jacobian", x=x))
    np.testing.assert_allclose(*(np.where(np.isfinite(y), y, np.nan) for y in (got, expected)), atol=1e-11)


def test_a_complex_variable_gets_the_complex_derivative():
    A, z = RANDOM.normal(size=(2, 3, 3)).T @ [1, 1j], RANDOM.normal(size=(3, 2)) @ [1, 1j]
    with preferring("algebra"):
        np.testing.assert_allclose(results("hessian", "z@A@z", "--wrt", "z", A=A, z=z)["hessian"], A + A.T)
        np.testing.assert_allclose(results("jacobian", "A[:2]@z**2", "--wrt", "z", A=A, z=z)["jacobian"], 2 * A[:2] * z)


@pytest.mark.parametrize(
    "program, expected",
    [
        ("sqrt(x)", [[np.inf, 0], [0, 0.25]]),
        ("where(x > 0, sqrt(x), 0)", [[0, 0], [0, 0.25]]),
        ("sqrt(x)[[1, 1]]*sum(sqrt(x)[1:])", [[0, 1], [0, 1]]),
        ("[[1, 2], [3, 4]]@sqrt(x)", [[np.inf, 0.5], [np.inf, 1]]),
        ("cos(sqrt(x))*[1, 0]", [[np.nan, 0], [0, 0]]),
    ],
)
def test_discarded_elements_stay_zero(program, expected):
    for outcome in by_both_methods(lambda: run("jacobian", program, "x=0,4")):
        np.testing.assert_array_equal(outcome.results["jacobian"], expected)
        assert ("nonfinite" in codes(outcome)) == (not np.isfinite(expected).all())


@pytest.mark.parametrize(
    "gaps",
    [
        "p[:, None] - p[None]",
        "p[arange(25)//5] - p[arange(25)%5]",
        "p[:, None] + -p",
        "sin(p[:, None])/3 - sin(p)/3",
        "p[:, None]/p - 1",
    ],
)
def test_a_points_distance_to_itself_costs_no_digits(gaps):
    p = RANDOM.normal(size=(5, 2))
    got, expected = by_both_methods(lambda: results("hessian", f"sum(rsqrt(sum(({gaps})**2, axis=-1) + 1e-14))", p=p))
    np.testing.assert_allclose(got["hessian"], expected["hessian"], rtol=1e-10, atol=1e-12)


def test_closed_forms_need_little_more_memory_than_the_result():
    X, w, U = RANDOM.normal(size=(2000, 100)), RANDOM.normal(size=100) / 10, RANDOM.normal(size=(100, 3))
    weights = 1 / (2 + 2 * np.cosh(X @ w))
    got = results("hessian", "sum(softplus(X@w))", "--wrt", "w", X=X, w=w)["hessian"]
    np.testing.assert_allclose(got, X.T @ (weights[:, None] * X), atol=1e-9)
    got = results("hessian", "sum((T - U@V.T)**2)", "--wrt", "U", T=X[:100], U=U, V=U + 1)["hessian"]
    np.testing.assert_allclose(got, np.kron(np.eye(100), 2 * (U + 1).T @ (U + 1)))


@pytest.mark.parametrize(
    "program, diagonal",
    [
        ("sum((x[1:] - x[:-1])**2) + sum(x)**2", lambda x: np.r_[4, np.full(x.size - 2, 6), 4]),
        ("logsumexp(x)", lambda x: (p := np.exp(x) / np.exp(x).sum()) * (1 - p)),
        ("f(s) = roll(s, 1)*2; sum(iterate(f, x, 2)**3)", lambda x: 384 * x),
        ("f(s) = s*x; sum(iterate(f, x, 2))", lambda x: 6 * x),
    ],
)
def test_a_long_diagonal_takes_no_pass_for_each_entry(program, diagonal):
    x = RANDOM.normal(size=50_000)
    np.testing.assert_allclose(results("hessian", program, "--diagonal", x=x)["hessian"], diagonal(x))


def test_an_index_on_the_batch_axis_never_forms_the_other_rows():
    x = RANDOM.normal(size=(5000, 100))
    got = results(
        "jacobian", "x*sum(x, axis=1, keepdims=True)", "--batched", "--index", "-2", "--max-memory", "40M", x=x
    )
    np.testing.assert_allclose(got["jacobian"], x[-2, :, None] + np.eye(100) * x[-2].sum())


@pytest.mark.parametrize(
    "program",
    [
        "x - mean(x, axis=0)",
        "x[::-1]",
        "x.T",
        "x@x",
        "cumsum(x, axis=0)",
        "x[[0, 1, 3, 2]]",
        "x[[1, 0, 2, 3], arange(4)]",
        "x.at[0, 0].add(x[3, 1])",
        "take_along_axis(x, argsort(x, axis=0), axis=0)",
        "solve(eye(4) + 1, x)",
        "f(s) = roll(s, 1, axis=0); iterate(f, x, 1)",
        "f(c, r) = (c + r, c); scan(f, x[0], x)[1]",
        "f(c) = (c[1], c[0].T); iterate(f, (x, x), 2)[0]",
        "x.reshape(2, 8).T.reshape(4, 4)",
    ],
)
def test_coupled_rows_are_refused(program):
    with pytest.raises(UsageError, match="coupled"):
        run("jacobian", program, "--batched", x=np.random.default_rng(3).normal(size=(4, 4)))


@pytest.mark.parametrize("program", ["sqrt(x)", "sqrt(x.ravel()).reshape(3, 2)", "sqrt(x[::-1])[::-1]"])
def test_independent_rows_are_accepted_with_or_without_a_proof(program):
    got = results("jacobian", program, "--batched", "x=[[0, 4], [1, 1], [4, 1]]")["jacobian"]
    np.testing.assert_array_equal(got, [np.diag(row) for row in ([np.inf, 0.25], [0.5, 0.5], [0.25, 0.5])])


@pytest.mark.parametrize("key", ["[0,2],:", ":,[0,2]", "[0,1],[1,2]", "[[0,2]]"])
def test_an_index_list_is_refused_by_name(key):
    with pytest.raises(UsageError, match="no lists"):
        run("hessian", "sum(x**3)", "x=1,2,3", "--index", key)
