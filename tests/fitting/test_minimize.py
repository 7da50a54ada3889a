"""`gradcli minimize`, against closed forms, SciPy and hand-written loops."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import curve_fit

from gradcli.errors import UsageError
from gradcli.progress import showing_progress
from tests.support.helpers import codes, results, run

ROSENBROCK = "(1-x)**2 + 100*(y-x**2)**2"
TIED = (Path(__file__).parents[2] / "samples" / "tied_embedding.grad").read_text()
T = np.linspace(0, 4, 25)
COUNTS = 3 * np.exp(-0.7 * T) + 0.5 + 0.02 * np.random.default_rng(0).standard_normal(25)


def minimize(program, words, **arrays):
    return run("minimize", program, *words.split(), **arrays)


def test_lbfgs_gives_the_variables_the_value_and_a_falling_history():
    outcome = minimize(ROSENBROCK, "x=-1.2 y=1 --wrt x,y")
    found = outcome.results
    assert (outcome.status, list(found), outcome.warnings) == (0, ["x", "y", "value", "history"], [])
    assert_allclose([found["x"], found["y"]], 1, rtol=1e-9)
    assert found["history"][0] == pytest.approx(24.2)
    assert (np.diff([*found["history"], found["value"]]) <= 0).all()


@pytest.mark.parametrize(
    "program, start, best",
    [
        ("1e-14*(x-2)**2", "0", 2),
        ("1e14*(x-2)**2 + 5", "0", 2),
        ("(x-1e9)**2", "0", 1e9),
        ("(x-1e20)**2", "0", 1e20),  # a step of 1 does not change the value
        ("x - 2*log(cholesky([[x]])[0, 0])", "50", 1),  # the line search meets an error
        ("x - log(x)", "50", 1),  # the line search leaves the domain
        ("x*log(x)", "5", 1 / np.e),
        ("(x**2-1)**2", "0", 1),  # starts on a summit
        ("sum(abs(x-[1,2,3.3]))", "0,0,0", [1, 2, 3.3]),
        ("(x[0]*1e9 - 2)**2 + (x[1]/1e3 - x[0]*1e9)**2", "1e-9,1", [2e-9, 2e3]),
        ("(x-1)**8 + (x-1)**2", "3", 1),
        ("abs(x-(1+2j))**2", "1j", 1 + 2j),
        ("sum((x[x>0]-1)**2) + sum((x-1)**2)", "-1,2,3", [1, 1, 1]),  # a mask changes on the way
    ],
)
def test_lbfgs_reaches_awkward_minima(program, start, best):
    outcome = minimize(program, f"x={start}")
    assert (outcome.status, outcome.warnings) == (0, [])
    assert_allclose(outcome.results["x"], best, rtol=1e-6)


@pytest.mark.parametrize("program", ["x", "-x**2", "x**3", "log(x)", "-log(x)"])
def test_a_program_without_a_minimum_ends_with_status_1_and_the_best_point(program):
    outcome = minimize(program, "x=1")
    assert outcome.status == 1 and "did not converge" in outcome.failures[0]
    assert -np.inf < outcome.results["value"] < outcome.results["history"][0]


@pytest.mark.parametrize("method, program", [("lbfgs", ROSENBROCK), ("lsq", "[1-x, 10*(y-x**2), 0.1]")])
def test_too_few_steps_end_with_status_1(method, program):
    outcome = minimize(program, f"x=-1.2 y=1 --wrt x,y --steps 3 --method {method}")
    assert (outcome.status, len(outcome.results["history"])) == (1, 3)
    assert outcome.results["value"] < outcome.results["history"][-1]


@pytest.mark.parametrize("method", ["lbfgs", "lsq"])
def test_a_start_outside_the_domain_is_named(method):
    outcome = minimize("log(x)**2", f"x=-1 --method {method}")
    assert outcome.status == 1 and "log(x)" in outcome.warnings[0].message


def test_lsq_agrees_with_curve_fit():
    def model(t, a, k, c):
        return a * np.exp(-k * t) + c

    best, covariance = curve_fit(model, T, COUNTS, [1, 1, 0], ftol=1e-14, xtol=1e-14)
    found = minimize("a*exp(-k[0]*t) + k[1] - y", "a=1 k=1,0 --wrt a,k --method lsq", t=T, y=COUNTS).results
    assert list(found) == ["a", "k", "value", "history", "stderr_a", "stderr_k"]
    assert_allclose([found["a"], *found["k"]], best, rtol=1e-6)
    assert_allclose([found["stderr_a"], *found["stderr_k"]], np.sqrt(np.diag(covariance)), rtol=1e-5)
    assert found["value"] == pytest.approx(np.sum((model(T, *best) - COUNTS) ** 2))


@pytest.mark.parametrize("unit, start", [(1e-20, 1), (1e20, 1), (1, 1e-30)])
def test_lsq_does_not_depend_on_units(unit, start):
    outcome = minimize("a*t - y", f"a={start} --wrt a --method lsq", t=T, y=COUNTS * unit)
    assert outcome.status == 0
    assert_allclose(outcome.results["a"], unit * T @ COUNTS / (T @ T), rtol=1e-12)


def test_lsq_joins_several_outputs_and_both_parts_of_complex_ones():
    found = minimize("(a*(1+1j) - (1+2j), [a - 6])", "a=0 --method lsq").results
    assert_allclose([found["a"], found["value"], found["stderr_a"]], [3, 14, (14 / 2 / 3) ** 0.5])


def test_parameters_that_the_data_leave_open_get_infinite_errors():
    outcome = minimize("a*b*t + c - y", "a=1 b=1 c=0 --wrt a,b,c --method lsq", t=T, y=COUNTS)
    assert [np.isinf(outcome.results[f"stderr_{name}"]) for name in "abc"] == [True, True, False]
    assert (outcome.status, codes(outcome)) == (0, ["degenerate"])
    assert_allclose([outcome.results["a"] * outcome.results["b"], outcome.results["c"]], np.polyfit(T, COUNTS, 1))
    assert codes(minimize("x**2 - 2", "x=1 --method lsq")) == ["nonfinite"]
    assert codes(minimize("x**2 - 2", "x=1 --method lsq --only x")) == []


@pytest.mark.parametrize("method", ["lbfgs", "lsq", "sgd --lr 0.1", "adam --lr 0.1"])
def test_float32_stays_float32(method):
    gap = "w - arange(1, 4, dtype='float32')"
    program = f"({gap}, 0*w)" if method == "lsq" else f"sum(({gap})**2)"
    outcome = minimize(program, f"--method {method}", w=np.zeros(3, np.float32))
    assert outcome.status == 0 and {array.dtype.name for array in outcome.results.values()} == {"float32"}
    assert_allclose(outcome.results["w"], [1, 2, 3], rtol=1e-3)


def test_sgd_and_adam_take_exactly_their_steps():
    x = adam = np.array([3.0, -1.0])
    values, mean, square = [], 0, 0
    for step in range(1, 8):
        values.append(np.sum(x**4))
        x = x - 0.01 * 4 * x**3
        mean, square = 0.9 * mean + 0.1 * 4 * adam**3, 0.999 * square + 0.001 * (4 * adam**3) ** 2
        adam = adam - 0.01 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    found = minimize("sum(x**4)", "x=3,-1 --method sgd --steps 7 --lr 0.01").results
    assert_allclose([*found["x"], found["value"], *found["history"]], [*x, np.sum(x**4), *values])
    assert_allclose(minimize("sum(x**4)", "x=3,-1 --method adam --steps 7 --lr 0.01").results["x"], adam)
    still = minimize("x**2", "x=3 --method sgd --steps 0").results
    assert (still["x"], still["value"], still["history"].shape) == (3, 9, (0,))


def test_divergence_is_a_warning_that_names_the_step():
    outcome = minimize("x**4", "x=3 --method sgd --steps 30 --lr 1")
    assert (outcome.status, codes(outcome)) == (0, ["nonfinite"])
    assert outcome.warnings[0].message.startswith("after 5 steps")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_tied_embedding_trains_bit_for_bit_alike_in_every_mode(dtype):
    common = f"W=0.1*randn(1000,10) b=zeros(1000) --wrt W,b --method sgd --steps 200 --lr 1e-3 --dtype {dtype}"
    first, *others = (
        minimize(TIED, f"{common} --backend numpy --mode {mode} {storage}").results
        for mode in ("graph", "eager")
        for storage in ("", "--sparse")
    )
    assert first["value"] < first["history"][0] and first["W"].dtype == dtype
    for other in others:
        assert [array.tobytes() for array in other.values()] == [array.tobytes() for array in first.values()]


@pytest.mark.parametrize("phase", [1, 1 + 0.1j])
def test_sparse_steps_equal_dense_ones_and_leave_the_input_alone(phase):
    table = phase * np.random.default_rng(1).standard_normal((50, 3))
    words, before = "i=4,9,4,30 --wrt W --method sgd --steps 20 --lr 0.1", table.copy()
    sparse = minimize("sum(abs(sin(embedding(W, i)))**2)", f"{words} --sparse", W=table)
    assert sparse.remarks == []
    assert_array_equal(sparse.results["W"], minimize("sum(abs(sin(embedding(W, i)))**2)", words, W=table).results["W"])
    assert_array_equal(table, before)


@pytest.mark.parametrize("method", ["lbfgs", "lsq", "sgd --lr 0.3", "sgd --lr 0.3 --sparse", "adam --lr 0.7"])
def test_ctrl_c_gives_the_best_point_so_far(method):
    remarks = []

    @contextmanager
    def display(description, total):
        def report(done, remark):
            remarks.append(remark)
            if done == 4:
                raise KeyboardInterrupt

        yield report

    residuals = "exp(embedding(W, [0, 2]) - 1) - [[1], [3]]"
    program = residuals if method == "lsq" else f"sum(({residuals})**2)"
    with showing_progress(display):
        outcome = minimize(program, f"--method {method}", W=np.zeros((3, 1)))
    found = outcome.results
    assert (outcome.status, len(found["history"])) == (130, 4)
    assert found["value"] <= found["history"].min()
    assert results("eval", f"sum(({residuals})**2)", W=found["W"])["value"] == pytest.approx(found["value"])
    assert remarks[0] == f"loss {found['history'][0]:.6g}"


def test_a_column_that_meets_a_vector_is_a_warning():
    data = {"X": np.ones((5, 2)), "y": np.ones(5)}
    assert codes(minimize("mean((X@w - y)**2)", "--wrt w", w=np.zeros((2, 1)), **data)) == ["broadcast"]
    assert codes(minimize("mean((X@w - y)**2)", "--wrt w", w=np.zeros(2), **data)) == []
    assert codes(minimize("sum((outer(w, w) - eye(2))**2)", "w=1,2")) == []


@pytest.mark.parametrize(
    "program, words, cause",
    [
        ("(x-y)**2", "x=1 y=2", "--wrt"),
        ("x**2", "x=1,2", "one number"),
        ("(x**2, x)", "x=1", "one number"),
        ("x**2", "x=1j", "complex"),
        ("x-1", "x=1j --method lsq", "complex"),
        ("x > 1", "x=1", "boolean"),
        ("value**2", "value=1", "name of one of the results"),
        ("history**2", "history=1", "name of one of the results"),
        ("a + stderr_a", "a=1 stderr_a=2 --wrt a,stderr_a --method lsq", "name of one of the results"),
        ("x**2", "x=1 --lr 0.1", "--lr"),
        ("x**2", "x=1 --method lsq --sparse", "--sparse"),
    ],
)
def test_refusals(program, words, cause):
    with pytest.raises(UsageError, match=cause):
        minimize(program, words)


def test_lsq_fits_a_peak_whose_parameters_have_very_different_sizes():
    t = np.linspace(400, 700, 120)
    counts = 3e4 * np.exp(-((t - 532) ** 2) / 288) + 200 + 100 * np.random.default_rng(0).normal(size=t.size)
    words = ["a*exp(-(t - m)**2/2/s**2) + b - y", "a=1e4", "m=520", "s=20", "b=0", "--wrt", "a,m,s,b"]
    outcome = run("minimize", *words, "--method", "lsq", t=t, y=counts)
    assert outcome.status == 0
    np.testing.assert_allclose([outcome.results[name] for name in "ams"], [3e4, 532, 12], rtol=1e-2)


@pytest.mark.parametrize(
    "words",
    [
        ["(a*b + 1)**2", "a=0", "b=0"],
        ["sum((a@b + 1)**2)", "a=zeros((3,1))", "b=zeros((1,3))"],
        ["a*(1 - exp(-b*[1, 2, 3])) + [1, 1.5, 1.75]", "a=0", "b=0", "--method", "lsq"],
    ],
)
def test_a_saddle_is_not_taken_for_a_minimum(words):
    assert run("minimize", *words, "--wrt", "a,b").results["value"] < 0.25  # each starts at 1 or more
