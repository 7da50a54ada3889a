"""odeint, against closed forms; and its adjoint against its tangents."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradcli
from gradcli.errors import ComputeError, UsageError
from gradcli.functions.solvers import odeint
from tests.support.derivative_laws import Subject
from tests.support.helpers import codes, results, run


@pytest.fixture(params=["directions", "adjoint"])
def transpose(request, monkeypatch):
    monkeypatch.setattr(odeint, "_FEW_DIRECTIONS", 0 if request.param == "adjoint" else 1000)
    monkeypatch.setattr(odeint, "_SMALL_SYSTEM", 0)


@pytest.mark.parametrize(
    ("program", "closed_form", "a"),
    [
        ("odeint(lambda y, t: -a*y, a, [0, 1, 1, 2])", "a*exp(-a*[0, 1, 1, 2])", 0.7),
        ("odeint(lambda y, t: t*y, 1, [a, 0.2, -a])", "exp(([a, 0.2, -a]**2 - a*a)/2)", 0.7),
        ("odeint(lambda y, t: -y, a, [0])", "[a]", 0.7),
        ("odeint(lambda y, t: a*a, [0, 1], [0, 2])[1]", "2*a*a + [0, 1]", 0.7),
        ("odeint(lambda y, t: -1e-15*a*y, 1, [0, 1e15])[1]", "exp(-a)", 0.7),
        ("odeint(lambda y, t: -a*y, [1e-20, 1], [0, 9])[1, 0]*1e20", "exp(-9*a)", 0.3),
        ("odeint(lambda y, t: 1e-20*cos(a*t), 0, [0, 9])[1]", "1e-20*sin(9*a)/a", 0.7),
        ("odeint(lambda y, t: -y/a, 1, [0, 1e9])[1]", "exp(-1e9/a)", 1e9),
        ("odeint(lambda y, t: a - y, 1, [0, 3])[1]*1e-20", "(a + (1 - a)*exp(-3))*1e-20", 1),
        ("odeint(lambda y, t: [y[1], -a*a*y[0]], [1, 0], [0, 9])[1, 0]", "cos(9*a)", 2),
        ("odeint(lambda y, t: [1e8*(y[1] - y[0]), -a*y[1]], [0, 1], [0, 2])[1, 0]", "exp(-2*a)/(1 - a/1e8)", 0.7),
        ("odeint(lambda y, t: 1j*a*y, 1, [0, 2])[1]", "exp(2j*a)", 0.7),
        ("odeint(lambda Y, t: a*[[0, 1], [2, 0]]@Y, eye(2), [0, 1])[1]", "expm(a*[[0, 1], [2, 0]])", 0.7),
        ("vmap(lambda k: odeint(lambda y, t: -k*y, 1, [0, 1]))(a*[1, 1e6])[:, 1]", "[exp(-a), 0]", 0.7),
        ("vmap(lambda T: odeint(lambda y, t: -a*y, 1, [0, T]))([a, 2])[:, 1]", "exp(-a*[a, 2])", 0.7),
        ("odeint(lambda y, t: a*a*((t > 50) & (t < 50.001)), 0, [0, 100])[1]", "a*a*(50.001 - 50)", 30),
        ("odeint(lambda y, t: a*a*(t % 24 < 0.01), 0, [1, 100])[1]", "a*a*0.04", 3),
        ("odeint(lambda y, t: a*interp(t, [0, 7, 7.01, 7.02, 9], [0, 0, 1, 0, 0]), 0, [0, 9])[1]", "a/100", 3),
        ("odeint(lambda y, t: where(y > 0, sqrt(y), a*y), -1, [0, 1])[1]", "-exp(a)", 0.7),
        ("odeint(lambda y, t: -grad(a*y*y/2, y), 1, [0, 1])[1]", "exp(-a)", 0.7),
        ("root(lambda k: odeint(lambda y, t: -k*y, 1, [0, 1])[1] - a, 1)", "-log(a)", 0.7),
    ],
)
def test_values_and_derivatives(program, closed_form, a, transpose):
    outcome = run("grad", program, f"a={a}", "--order", "2", "--backend", "numpy")
    assert not outcome.warnings
    for name, wanted in results("grad", closed_form, f"a={a}", "--order", "2").items():
        assert_allclose(outcome.results[name], wanted, 1e-8, 0 if np.all(wanted) else 1e-10, err_msg=name)


def test_the_adjoint_obeys_the_laws(monkeypatch):
    monkeypatch.setattr(odeint, "_FEW_DIRECTIONS", 0)
    monkeypatch.setattr(odeint, "_SMALL_SYSTEM", 0)
    program = "odeint(lambda u, t: a*cos(t) - u*u[::-1], v, p, rtol=1e-13, atol=1e-14)"
    subject = Subject(program, {"a": 0.7, "v": [0.9, 0.3], "p": [0.1, 0.4, 0.6]})
    subject.check_orders(2)
    subject.check_gradient_of_gradient()
    subject.check_batching()


def test_a_thousand_parameters():
    k, t = np.linspace(0.1, 2, 1000), np.linspace(0, 2, 5)
    found = results("grad", "odeint(lambda y, t: -mean(k*k)*y, 1, t)", "--wrt", "k", k=k, t=t)["grad_k"]
    assert_allclose(found, -2 * k / 1000 * (t * np.exp(-np.mean(k * k) * t)).sum(), 1e-8)


def test_many_stiff_equations_need_no_matrix():
    k = np.geomspace(1, 1e7, 5000)
    found = results("eval", "odeint(lambda y, t: k*(cos(t) - y), 0*k, [0, 1], rtol=1e-7, atol=1e-7)[1]", k=k)["value"]
    assert_allclose(found, k * (k * (np.cos(1) - np.exp(-k)) + np.sin(1)) / (k * k + 1), 1e-6)


@pytest.mark.parametrize(
    ("program", "kind", "message"),
    [
        ("odeint(lambda y, t: y*y, a, [0, 2])", ComputeError, "without bound near t = 1"),
        ("odeint(lambda y, t: 1000*y, a, [0, 2])", ComputeError, "without bound"),
        ("odeint(lambda y, t: -sqrt(y) - 1, a, [0, 2])", ComputeError, "not finite near t = 0.61"),
        ("odeint(lambda y, t: log(y - 2), a, [0, 2])", ComputeError, "cannot start"),
        ("odeint(lambda y, t: -sign(y), a, [0, 2])", ComputeError, "near t = 1"),
        ("odeint(lambda y, t: 1/(t - 1), a, [0, 2])", ComputeError, "near t = 1"),
        ("odeint(lambda y, t: y, a, [0, 2, 1])", UsageError, "all rise or all fall"),
        ("odeint(lambda y, t: y, a, 2)", UsageError, "vector of times"),
        ("odeint(lambda y, t: [y, y], a, [0, 2])", UsageError, "but y0 has shape"),
        ("odeint(lambda y: y, a, [0, 2])", UsageError, "called with 2 arguments"),
        ("odeint(lambda y, t: y, a, [0, 2], rtol=0)", UsageError, "rtol"),
    ],
)
def test_failures_name_their_cause(program, kind, message):
    with pytest.raises(kind, match=message):
        results("eval", program, "a=1")


@pytest.mark.parametrize(
    ("rate", "first_warned"),
    [
        ("(t > a) - y", 1),
        ("where(y < 2, a, 1)", 1),
        ("maximum(t - a, 0) - y", 2),
        ("a*minimum(y, 2)", 2),
        ("a*(t > 1)", 3),
    ],
)
def test_a_moving_jump_is_warned_from_the_order_that_it_spoils(rate, first_warned, transpose):
    for order in range(1, min(first_warned, 2) + 1):
        outcome = run("grad", f"odeint(lambda y, t: {rate}, 1, [0, 3])", "a=0.7", "--order", str(order))
        assert codes(outcome) == ["kink"] * (order == first_warned)


def test_a_derivative_that_is_only_rounding_noise():
    found = results("grad", "odeint(lambda y, t: sin(a*t)**2 + cos(a*t)**2 - y, 0, [0, 2])", "a=3")
    assert abs(found["grad_a"]) < 1e-14


def test_a_nan_stays_in_its_own_case():
    outcome = run("eval", "vmap(lambda k: odeint(lambda y, t: -k*y, 1, [0, 1]))(k)", k=np.array([1, np.nan]))
    assert_allclose(outcome.results["value"], [[1, np.exp(-1)], [1, np.nan]], 1e-9)
    assert codes(outcome) == ["nonfinite"]


def test_in_python():
    k = gradcli.tensor(2.0, requires_grad=True)
    gradcli.odeint(lambda y, t: [y[1], -k * k * y[0]], [1.0, 0.0], [0.0, 1.0])[1, 0].backward()
    assert k.grad.item() == pytest.approx(-np.sin(2), rel=1e-8)


@pytest.mark.parametrize(
    ("rate", "end", "total"),
    [
        ("where(sin(t) > 0.5, 1, 0)", 32 * np.pi, 32 * np.pi / 3),
        ("maximum(0, sin(2*pi*(t - 6)/24))", 240, 240 / np.pi),
        ("where((t - 40)**2 < 0.25, 1, 0)", 100, 1),
        ("exp(-(t - 50)**2)", 100, np.sqrt(np.pi)),
        ("where(sin(t) > 0.99, 1, 0)", 100, 32 * np.arccos(0.99)),
    ],
)
def test_pulses_after_a_rest_are_not_missed(rate, end, total):
    for program in (f"odeint(lambda y, t: a*{rate}, 0, [0, {end!r}])[-1]", f"quad(lambda t: a*{rate}, 0, {end!r})"):
        assert list(results("grad", program, "a=1").values()) == pytest.approx([total, total], rel=1e-8)


def test_growth_from_a_seed_below_atol(transpose):
    found = results("grad", "odeint(lambda y, t: k*y*(1 - y), 1e-12, [0, 27])[-1]", "k=1")
    y = 1 / (1 + (1e12 - 1) * np.exp(-27))
    assert_allclose([found["value"], found["grad_k"]], [y, 27 * y * (1 - y)], 1e-7)


@pytest.mark.parametrize(("arguments", "is_noted"), [("50]", True), ("5]", False), ("50], atol=1e-40", False)])
def test_a_value_below_atol_is_noted(arguments, is_noted):
    outcome = run("grad", f"odeint(lambda y, t: -k*y, 1, [0, {arguments})[-1]", "k=1")
    assert ("atol" in [note.code for note in outcome.notes]) == is_noted


def test_leaving_the_domain_is_no_blow_up():
    with pytest.raises(ComputeError, match="not finite near t = 2"):
        results("eval", "odeint(lambda y, t: -sqrt(y), 1, [0, 3])")
