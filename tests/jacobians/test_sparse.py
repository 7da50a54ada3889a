"""--sparse changes storage, never values or warnings."""

import numpy as np
import pytest

from gradcli.errors import ComputeError, UsageError
from gradcli.jacobians.methods import preferring
from gradcli.results import Sparse
from tests.support.helpers import codes, results, run
from tests.support.programs import RandomProgram

RANDOM = np.random.default_rng(0)
METHODS = pytest.mark.parametrize("method", ["algebra", "basis"])


def assert_stores(sparse, expected, atol=1e-11):
    assert isinstance(sparse, Sparse) and sparse.dtype == expected.dtype
    assert (np.diff(sparse.row * sparse.shape[1] + sparse.col) > 0).all()
    np.testing.assert_allclose(sparse.dense(), expected, rtol=1e-9, atol=atol)


@pytest.mark.parametrize("seed", range(100, 125))
def test_random_programs(seed):
    program = RandomProgram(seed, steps=6)
    for words in (["jacobian"], ["hessian", "--index", "::2,::-1"]):
        with preferring("basis"):
            expected = program.derivative(*words)
        with preferring("algebra"):
            assert_stores(program.derivative(*words, "--sparse"), expected)


LARGE = [
    ["jacobian", "concatenate([x*x[0] + roll(x, 1), [sum(x*x)]])"],
    ["jacobian", "sum(x.reshape(100, 3)**2, axis=1)", "--index", "5:,::-2"],
    ["jacobian", "sum(sin(tile(x, 20)).reshape(75, 80), axis=1)"],
    ["jacobian", "f(u) = u + sin(roll(u, 7) - u); iterate(f, x, 4)"],
    ["jacobian", "solve(x.reshape(-1, 2, 5)[..., :2] + 4*eye(2), x.reshape(-1, 2, 5)[..., 2:])"],
    ["jacobian", "(exp(1j*x[1:])*x[:-1], 1j*sum(x*x))"],
    ["jacobian", "x*max(x)"],
    ["jacobian", "cumsum(x*x)"],
    ["jacobian", "floor(x)"],
    ["jacobian", "(1e20*x[0] + x) - 1e20*x[0]"],
    ["hessian", "sum(cos(x[i] - x[j]))"],
    ["hessian", "sum(sin(zeros(300).at[i].add(x[j]**2)))"],
    ["hessian", "s(u) = zeros((100, 3)).at[i//3].add(sin(u[j//3])); sum(s(s(x.reshape(100, 3)))**2)"],
    ["hessian", "u = x.reshape(20, 15); s(v) = sin(v[1:, 1:] - v[:-1, 1:]*v[1:, :-1]); sum(s(s(s(s(u)))))"],
]


@METHODS
@pytest.mark.parametrize("words", LARGE, ids=" ".join)
def test_patterns_are_found_from_the_program(words, method):
    random = np.random.default_rng(1)
    inputs = {"x": random.uniform(-1, 1, 300)}
    if "[i" in words[1]:
        inputs["i"], inputs["j"] = random.integers(0, 300, (2, 200))
    with preferring("basis"):
        expected = results(*words, "--wrt", "x", **inputs)[words[0]]
    with preferring(method):
        got = results(*words, "--wrt", "x", "--sparse", **inputs)[words[0]]
    if "1e20" in words[1]:
        expected[0, 0] = got.dense()[0, 0]  # 1e20 + 1 - 1e20, in any order
    assert_stores(got, expected)


@METHODS
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_several_variables_keep_their_dtype(method, dtype):
    x = np.linspace(0.5, 1.5, 80) + (0.5j if dtype == "complex128" else 0)
    words, inputs = ["hessian", "sum(a*x[1:]*x[:-1])"], {"x": x.astype(dtype), "a": np.array(2, dtype)}
    expected = results(*words, **inputs)["hessian"]
    with preferring(method):
        assert_stores(results(*words, "--sparse", **inputs)["hessian"], expected, atol=1e-6)


@METHODS
@pytest.mark.parametrize(
    "program", ["sqrt(x)", "where(x > 0, sqrt(x), 0)", "abs(x)", "cos(sqrt(x))", "sign(x)", "log(x - 1)[5:]"]
)
def test_warnings_and_voids_are_those_of_the_dense_run(method, program):
    x = np.arange(100.0)
    expected = run("jacobian", program, x=x)
    with preferring(method):
        got = run("jacobian", program, "--sparse", x=x)
    assert_stores(got.results["jacobian"], expected.results["jacobian"])
    assert codes(got) == codes(expected)


@METHODS
def test_what_is_not_holomorphic_is_refused(method):
    with preferring(method), pytest.raises(UsageError, match="holomorphic"):
        run("jacobian", "z*conj(z)", "--sparse", z=np.arange(100) + 1j)


def test_a_large_hessian_needs_memory_only_for_its_entries():
    x = RANDOM.normal(size=100_000)
    program = "sum(100*(x[1:] - x[:-1]**2)**2 + (1 - x[:-1])**2)"
    got = results("hessian", program, "--sparse", "--max-memory", "100M", x=x)["hessian"]
    assert len(got.data) == 3 * x.size - 2
    np.testing.assert_allclose(got.data[got.col > got.row], -400 * x[:-1])


def test_a_large_dense_matrix_is_refused_before_the_work():
    with pytest.raises(ComputeError, match="sparse result"):
        run("jacobian", "x*sum(x)", "--sparse", "--max-memory", "1G", x=np.ones(100_000))


@pytest.mark.parametrize(
    "options", [["--diagonal"], ["--batched"], ["--batched", "--diagonal"], ["--vmap", "x=0"], ["--index", "1"]]
)
def test_results_that_are_not_matrices_stay_dense_with_a_note(options):
    words = ["hessian", "sum(x**3, axis=-1)" if "--batched" in options else "sum(x**3)", "x=[[1,2],[3,4]]", *options]
    expected, outcome = results(*words)["hessian"], run(*words, "--sparse")
    if expected.ndim == 2:
        assert_stores(outcome.results["hessian"], expected)
    else:
        np.testing.assert_array_equal(outcome.results["hessian"], expected)
        assert "dense" in outcome.remarks[0]


@pytest.mark.parametrize(
    "program",
    [
        "sum(sin(embedding(E, i))@w)",
        "sum(E[i]*E[i + 1]*w) - sum(abs(E[3])**3)",
        "sum(E[i, 1]**3)*w",
        "step(h, k) = (tanh(h + E[k]*w), h); scan(step, w, i)[0]",
    ],
)
def test_a_table_that_is_looked_up_gets_only_its_touched_rows(program):
    inputs = {"E": RANDOM.normal(size=(50, 3)), "w": RANDOM.normal(size=3), "i": np.array([7, 2, 7, 40])}
    expected, got = (results("grad", program, "--order", "2", *more, **inputs) for more in ([], ["--sparse"]))
    for name in ("grad_E", "grad2_E"):
        assert_stores(got[name], expected[name])
        assert set(got[name].row) <= {2, 3, 7, 8, 40, 41}
    np.testing.assert_array_equal(got["grad_w"], expected["grad_w"])


def test_a_table_that_is_also_used_whole_gets_a_dense_gradient():
    got = results("grad", "sum(E[[1, 1]]) + sum(E*E)", "--sparse", E=np.ones((3, 2)))
    np.testing.assert_array_equal(got["grad_E"], [[2, 2], [4, 4], [2, 2]])
