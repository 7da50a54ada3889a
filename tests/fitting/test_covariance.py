"""Standard errors against SciPy and closed forms. Those that mean nothing are never finite."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit
from scipy.special import expit

from tests.fitting.test_limits import limited
from tests.fitting.test_minimize import COUNTS, T, minimize
from tests.support.helpers import codes

SIGMA = 0.02 + T / 100


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


@pytest.mark.parametrize("absolute", [False, True])
def test_the_covariance_of_lsq_is_curve_fits(absolute):
    words = "a=1 k=1 c=0 --wrt a,k,c --method lsq --errors" + " --absolute-sigma" * absolute
    found = minimize("(a*exp(-k*t) + c - y)/s", words, t=T, y=COUNTS, s=SIGMA).results
    assert list(found)[-4:] == ["stderr_a", "stderr_k", "stderr_c", "covariance"]
    assert_allclose(found["covariance"], curve_fit(decay, T, COUNTS, [3, 1, 0], SIGMA, absolute)[1], rtol=1e-4)


@pytest.mark.parametrize("method", ["lbfgs", "newton"])
def test_a_likelihood_on_columns_of_very_different_scales(method):
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(400), rng.normal(4e5, 1e5, 400), rng.normal(0, 1e-3, 400), rng.normal(2005, 8, 400)]
    y = 1.0 * (rng.random(400) < expit(X[:, 2] * 1e3))
    outcome = minimize("z = X@b; sum(softplus(z) - y*z)", f"b=zeros(4) --wrt b --errors --method {method}", X=X, y=y)
    assert (outcome.status, outcome.warnings) == (0, [])
    p, scales = expit(X @ outcome.results["b"]), np.abs(X).max(axis=0)
    assert_allclose((p - y) @ X / scales, 0, atol=1e-9)
    information = (X / scales).T * p * (1 - p) @ (X / scales)
    assert_allclose(outcome.results["covariance"], np.linalg.inv(information) / np.outer(scales, scales), rtol=1e-7)


def test_a_variable_on_its_bound_has_no_error_and_the_others_are_as_if_it_were_fixed():
    program, data = "a*exp(-k*t) + c - y", {"t": T, "y": COUNTS}
    bounded = minimize(program, "a=1 k=1 c=1 --wrt a,k,c --method lsq --bounds c=0.6:", **data)
    fixed = minimize(program, "a=1 k=1 c=0.6 --wrt a,k --method lsq", **data).results
    assert (
        np.isnan(bounded.results["stderr_c"]) and not bounded.warnings and "c, on a bound" in bounded.notes[0].message
    )
    assert_allclose(bounded.results["stderr_k"], fixed["stderr_k"], rtol=1e-9)


def test_only_an_active_constraint_takes_errors_away():
    outcome = limited("sum((x - 1)**2)/2", "x=0,0,0 --errors", "x[0] + x[1] <= 1", "x[2] <= 5")
    assert_allclose(outcome.results["stderr_x"], [np.nan, np.nan, 1])
    assert not outcome.warnings and "active constraint" in outcome.notes[0].message


@pytest.mark.parametrize("flat", ["x[1]**4", "(x[1] - 1)**4 + 1", "abs(x[1])", "abs(x[1]) + x[1]**2", "0*x[1]"])
def test_a_curvature_that_does_not_describe_the_minimum_gives_an_infinite_error(flat):
    outcome = minimize(f"2*(x[0] - 1)**2 + {flat}", "x=3,3 --errors")
    assert_allclose(outcome.results["stderr_x"], [0.5, np.inf])
    assert (outcome.status, codes(outcome)) == (0, ["degenerate"])


def test_rounding_near_zero_is_not_taken_for_flatness():
    assert minimize("cosh(x) - 1", "x=1 --errors").results["stderr_x"] == pytest.approx(1)


def test_a_flat_direction_spares_the_variables_outside_it():
    outcome = minimize("(x[0]*x[1] - 2)**2 + (x[2] - x[0]*x[1])**2 + 5", "x=1,3,0 --errors")
    assert_allclose(outcome.results["stderr_x"], [np.inf, np.inf, 1])


def test_known_sigmas_need_no_spare_points():
    words = "a=0 b=0 --wrt a,b --method lsq"
    assert minimize("[a - 1, (b - 2)/3]", f"{words} --absolute-sigma").results["stderr_b"] == pytest.approx(3)
    assert np.isinf(minimize("[a - 1, (b - 2)/3]", words).results["stderr_b"])


def test_a_search_cut_short_has_no_errors():
    outcome = minimize("a*exp(-k*t) - y", "a=100 k=9 --wrt a,k --method lsq --steps 1", t=T, y=COUNTS)
    assert outcome.status == 1 and np.isnan(outcome.results["stderr_k"])
