"""The end of a search is a minimum, or is called something else. A true minimum raises no alarm."""

import numpy as np
import pytest
from scipy.optimize import linprog

from tests.fitting.test_minimize import minimize
from tests.support.helpers import codes

LOGISTIC = "z = X@w; sum(softplus(z) - y*z)"


def regression(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X @ rng.normal(size=columns) / columns**0.5, rng


def complaint(outcome):
    return " ".join([*outcome.failures, *(each.message for each in outcome.warnings if each.code == "unconverged")])


@pytest.mark.parametrize("method", ["lbfgs", "newton"])
@pytest.mark.parametrize(
    "program, start, least",
    [
        ("x**4", "1", 0),
        ("x**4", "0", 0),
        ("1 + (x-1)**6", "3", 1),
        ("1 - cos(x)", "1", 0),
        ("relu(x)**2", "1", 0),  # level for ever on one side, from an edge
        ("0*x + 1", "2", 1),
        ("(sigmoid(x) - 0.999999)**2", "0", 0),
        ("(x[0]*x[1] - 1)**2 + 1", "2,3", 1),  # a level valley that bends
        ("(x@x - 1)**2 + 3", "0,0", 3),
        ("(x[0] + 2*x[1])/norm(x)", "1,1", -(5**0.5)),  # a level valley that narrows
        ("(x[0]-1e6)**2 + (x[1]-2e-6)**2 + (x[0]*x[1]-2)**2", "1,1", 0),
        # Each of these starts at a false stop, or reaches one.
        ("x**3 + x**4", "0", -27 / 256),
        ("x[0]**2 - x[1]**2 + x[1]**4", "1,0", -0.25),
        ("prod(x) + sum(x**4)", "0,0,0", -1 / 256),
        ("-exp(-x**2)", "10", -1),
        ("(1 - exp(1 - x))**2", "50", 0),
    ],
)
def test_a_true_minimum_is_reached_and_not_doubted(program, start, least, method):
    outcome = minimize(program, f"x={start} --method {method}")
    assert (outcome.status, outcome.warnings) == (0, [])
    assert outcome.results["value"] == pytest.approx(least, rel=1e-12, abs=1e-15)


@pytest.mark.parametrize(
    "program, start, cause",
    [
        ("1 + 1/x**2", "1", "x increases"),
        ("1 + exp(x)", "-100", "x decreases"),
        ("(tanh(x) - 1)**2", "0", "x increases"),
        ("x**3", "0", "x decreases"),
        ("-exp(-100*(x - 651)**2)", "0", "plateau"),
        ("(x[1] - 1)**2 + exp(x[0])", "1,0", "x[0] decreases"),
        ("3 + (x[0] - x[1])**2 + 1/(1 + x[0]**2)", "1,0", "no minimum"),
        ("(x[1] - x[0]**2)*(x[1] - 2*x[0]**2)", "0,0", "x"),  # It rises along every straight line.
    ],
)
def test_a_point_that_is_no_minimum_is_doubted_by_name(program, start, cause):
    assert cause in complaint(minimize(program, f"x={start} --steps 1500"))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_classes_that_separate_have_no_best_weights(dtype):
    X, z, _ = regression(60, 4)
    data = {"X": X, "y": 1.0 * (z > 0), "w": np.zeros(4)}
    outcome = minimize(LOGISTIC, f"--wrt w --errors --dtype {dtype}", **data)
    assert "w" in complaint(outcome) and not np.isfinite(outcome.results["stderr_w"]).any()
    assert not complaint(minimize(f"{LOGISTIC} + 1e-3*w@w", f"--wrt w --dtype {dtype}", **data))


def test_one_group_that_separates_is_named():
    X, z, rng = regression(300, 5)
    X[:, 0], X[:, 1] = 1, np.arange(300) >= 4
    outcome = minimize(LOGISTIC, "--wrt w", X=X, y=X[:, 1] * (rng.random(300) < 0.5), w=np.zeros(5))
    assert codes(outcome) == ["unconverged"] and "w[1] increases, and w[0] decreases" in complaint(outcome)


@pytest.mark.parametrize("method", ["lsq", "lbfgs"])
def test_a_fit_goes_on_from_a_plateau(method):
    t, residuals = np.arange(100.0, 500, 50), "a*exp(-k*t) - 80*exp(-t/400)"
    program = residuals if method == "lsq" else f"sum(({residuals})**2)"
    outcome = minimize(program, f"a=1 k=1 --wrt a,k --method {method}", t=t)
    assert not complaint(outcome)
    assert [outcome.results["a"], outcome.results["k"]] == pytest.approx([80, 1 / 400])


def test_a_fit_comes_back_from_an_endless_valley_or_says_that_there_is_none():
    t = np.linspace(0, 4, 16)
    cooling = minimize("c + a*exp(-k*t) - y", "c=1 a=1 k=1 --wrt c,a,k --method lsq", t=t, y=1000 + 50 * np.exp(-t))
    assert not complaint(cooling) and cooling.results["k"] == pytest.approx(1)
    straight = minimize("a*t/(k + t) - y", "a=1 k=1 --wrt a,k --method lsq --bounds k=0:", t=t[1:], y=t[1:] ** 1.1)
    assert "a and k increase" in complaint(straight)


def test_a_far_peak_is_found_and_its_width_keeps_its_sign():
    t = np.arange(640.0, 663)
    program = "sum((a*exp(-(t - m)**2/(2*s**2)) - y)**2)"
    found = minimize(program, "a=1 m=1 s=1 --wrt a,m,s", t=t, y=50 * np.exp(-((t - 651) ** 2) / 18))
    assert complaint(found) or [found.results[name] for name in "ams"] == pytest.approx([50, 651, 3])
    assert minimize("(s**2 - 4)**2", "s=0.1").results["s"] == pytest.approx(2)


def test_a_saddle_of_residuals_with_a_regular_jacobian_is_left():
    assert minimize("[x, 2*(1 - x**2)]", "x=0 --method lsq").results["value"] == pytest.approx(15 / 16)


def test_least_absolute_deviations_agree_with_a_linear_program():
    X, z, rng = regression(80, 5)
    y = z + rng.standard_t(2, 80)
    outcome = minimize("sum(abs(X@w - y))", "--wrt w", X=X, y=y, w=np.zeros(5))
    assert (outcome.status, outcome.warnings) == (0, [])
    assert outcome.results["value"] == pytest.approx(-linprog(-y, A_eq=X.T, b_eq=np.zeros(5), bounds=(-1, 1)).fun)


def test_many_variables_are_judged_without_their_hessian():
    x, bowl = np.zeros(1200), "sum((x[1:] - 1)**2)"
    saddle = minimize(f"{bowl} + (x[0]**2 - 1)**2", "", x=x)
    assert not complaint(saddle) and saddle.results["value"] < 1e-20
    assert "x[0] decreases" in complaint(minimize(f"{bowl} + 1 + exp(x[0])", "", x=x))
