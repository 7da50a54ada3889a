"""--bounds and --constraint, against closed forms and SciPy's special-purpose solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls

import gradcli
from gradcli.errors import UsageError
from tests.support.helpers import run


def limited(program, words, *constraints, **arrays):
    return run("minimize", program, *words.split(), *(f"--constraint={text}" for text in constraints), **arrays)


@pytest.mark.parametrize(
    "program, words, constraints, best",
    [
        ("x@(x*[1, 2, 4])", "x=ones(3)/3 --bounds x=0:0.5", ["sum(x) == 1"], [1 / 2, 1 / 3, 1 / 6]),
        ("sum(x)", "x=0,0", ["x@x == 2"], [-1, -1]),  # The constraint has no gradient at the start.
        ("sum(x)", "x=1,1", ["x@x == 2"], [-1, -1]),  # It starts at the maximum.
        ("1e12*x@x", "x=3,1", ["1e-9*sum(x) == 1e-9", "2*sum(x) == 2"], [0.5, 0.5]),
        ("-prod(x)", "x=10,10,10 --bounds x=0:42", ["0 <= x@[1, 2, 2] <= 72"], [24, 12, 12]),
        ("-prod(x)", "x=0,0,0 --bounds x=0:42", ["x@[1, 2, 2] <= 72"], [24, 12, 12]),  # It is level along each edge.
        ("sum(x*log(x))", "x=1,0,0 --bounds x=0:1", ["sum(x) == 1"], [1 / 3] * 3),
        ("sum((x - [3, 1, 0.2])**2)", "x=0,0,0", ["max(x) <= 0.5"], [0.5, 0.5, 0.2]),
        ("gap = x - [3, 4]; gap", "x=5,5 r=1 --wrt x --method lsq", ["norm(gap + [3, 4]) <= r"], [0.6, 0.8]),
        ("-x*x", "x=0 --bounds x=0:1", [], 1),
        ("sqrt(x)", "x=5 --bounds x=0:", [], 0),
        ("(x - 1e-9)**2", "x=1 --bounds x=0:", [], 1e-9),
        ("x - [1, 2]", "x=7,7 --bounds x=[3,-inf]:[3,9] --method lsq", [], [3, 2]),
        ("x@x", "x=7,7 lo=1,2,3 --wrt x --bounds x=lo[1:3]:", [], [2, 3]),
    ],
)
def test_known_minima(program, words, constraints, best):
    outcome = limited(program, words, *constraints)
    assert (outcome.status, outcome.warnings) == (0, [])
    assert_allclose(outcome.results["x"], best, rtol=1e-7)


@pytest.mark.parametrize("method", ["lbfgs", "newton", "lsq"])
def test_nonnegative_least_squares_on_unscaled_columns(method):
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(30, 8)) * np.logspace(-2, 3, 8), rng.normal(size=30)
    program = "A@x - b" if method == "lsq" else "sum((A@x - b)**2)"
    outcome = limited(program, f"x=ones(8) --wrt x --bounds x=0: --method {method}", A=A, b=b)
    assert (outcome.status, outcome.warnings) == (0, [])
    assert_allclose(outcome.results["x"], nnls(A, b)[0], rtol=1e-9)  # Its zeros are exact.


def test_an_infeasible_problem_names_the_constraints_at_fault():
    outcome = limited("x@x", "x=0,0", "x[0] >= 2", "x[1] <= 5", "x[0] <= 1")
    assert outcome.status == 1 and "x[0] >= 2 and x[0] <= 1" in outcome.failures[0]


def test_limits_do_not_hide_that_there_is_no_minimum():
    assert limited("x", "x=5 --bounds x=:2").status == limited("log(x)", "x=1 --bounds x=0:").status == 1
    assert limited("1/x[0] + x[1]**2", "x=1,1", "x[1] >= 1").warnings[0].code == "unconverged"


def test_limits_come_from_files_and_from_python(tmp_path):
    (table := tmp_path / "t.csv").write_text("lo,hi,share\n1,2,1\n-5,-3,0\n")
    words = f"x=0,0 --bounds x={table}:lo:{table}:hi"
    assert limited("x@x", words).results["x"].tolist() == [1, -3]
    assert_allclose(limited("x@x", f"x=0,0 {table} --wrt x", "x@share >= 2").results["x"], [2, 0], atol=1e-12)
    found = gradcli.run("minimize", "x@x", {"x": [5, 5]}, bounds={"x": (np.array([1.0, 2.0]), None)})
    assert found["x"].tolist() == [1, 2]


@pytest.mark.parametrize(
    "words, constraints, cause",
    [
        ("--bounds x=1", [], "LOW:HIGH"),
        ("--bounds x=2:1", [], "above its upper"),
        ("--bounds y=0:", [], "not a variable"),
        ("--bounds x=[0,0,0]:", [], "shape"),
        ("--bounds x=nan:", [], "real number"),
        ("--bounds x=0: --bounds x=1:", [], "two lower"),
        ("--bounds x=0: --method adam", [], "does not apply"),
        ("--absolute-sigma", [], "lsq"),
        ("", ["sum(x) = 1"], "=="),
        ("", ["sum(x)"], "comparison"),
        ("", ["x[0] > 1"], ">="),
        ("", ["sum(x) == budget"], "budget"),
    ],
)
def test_refusals(words, constraints, cause):
    with pytest.raises(UsageError, match=cause):
        limited("x@x", f"x=1,2 {words}", *constraints)


BINOMIAL = "-sum(k*log(p) + (n - k)*log(1 - p))"


@pytest.mark.parametrize("method", ["lbfgs", "newton"])
@pytest.mark.parametrize(
    "k, n", [([1], [1e9]), ([3], [1e12]), ([0], [10]), ([10], [10]), ([0, 3, 10, 1], [10, 10, 10, 1e9])]
)
def test_binomial_rates_near_and_on_bounds_where_the_likelihood_is_not_finite(k, n, method):
    k, n = np.array(k, float), np.array(n, float)
    outcome = limited(BINOMIAL, f"p=0.5*ones({k.size}) --wrt p --bounds p=0:1 --errors --method {method}", k=k, n=n)
    assert (outcome.status, outcome.warnings) == (0, [])
    p, is_on_bound = k / n, k % n == 0
    assert_allclose(outcome.results["p"], p, rtol=1e-7, atol=1e-40)
    assert_allclose(outcome.results["stderr_p"], np.where(is_on_bound, np.nan, (p * (1 - p) / n) ** 0.5), rtol=1e-6)
    assert any("xlogy" in note.message for note in outcome.notes) == is_on_bound.any()


def test_empty_cells_of_a_multinomial_get_no_weight():
    outcome = limited("-sum([5, 0, 2, 0]*log(w))", "w=ones(4)/4 --bounds w=0:1", "sum(w) == 1")
    assert (outcome.status, outcome.warnings) == (0, [])
    assert_allclose(outcome.results["w"], [5 / 7, 0, 2 / 7, 0], atol=1e-40)


@pytest.mark.parametrize("program", ["log(s) + 0/s", "log(1 - s) + 0*log(1 - s)", "-log(-log(s/2)) + 0/s"])
def test_a_likelihood_with_no_limit_on_its_bound_has_no_minimum(program):
    outcome = limited(program, "s=0.5 --bounds s=0:1")
    assert outcome.status == 1 or outcome.warnings[0].code == "unconverged"


def test_tiny_rates_are_verified_from_any_start():
    rng = np.random.default_rng(0)
    for k, n, p in zip(rng.integers(1, 30, 25), 10 ** rng.uniform(10, 13, 25), rng.uniform(size=25)):
        found = gradcli.run("minimize", BINOMIAL, {"p": p, "k": k, "n": n}, wrt="p", bounds={"p": (0, 1)}, errors=True)
        assert_allclose([found["p"], found["stderr_p"]], [k / n, k**0.5 / n], rtol=1e-9)


def test_a_bound_near_which_a_probability_rounds_to_zero():
    outcome = limited("q = 1 - (1 - p)**10; -(0*log(q) + 50*log(1 - q))", "p=0.1 --bounds p=0:1")
    assert (outcome.status, outcome.warnings) == (0, []) and outcome.results["p"] < 1e-12


def test_a_dispersion_that_falls_into_rounding_is_warned_of_or_right():
    k = np.random.default_rng(0).binomial(10, 0.4, 200)
    program = "r = 1/a; -sum(gammaln(k + r) - gammaln(r) + r*log(r/(r + m)) + k*log(m/(r + m)))"
    outcome = limited(program, "a=1 m=1 --wrt a,m --bounds a=0: --bounds m=0:", k=k)
    poisson = k.sum() * (1 - np.log(k.mean()))
    assert outcome.warnings or abs(outcome.results["value"] - poisson) < 1e-3
