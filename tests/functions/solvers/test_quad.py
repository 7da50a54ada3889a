"""quad, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradcli
from gradcli.errors import ComputeError, UsageError
from tests.support.helpers import codes, results, run


@pytest.mark.parametrize(
    ("program", "closed_form", "a"),
    [
        ("quad(lambda t: sin(a*t), 0, 1)", "(1 - cos(a))/a", 2),
        ("quad(lambda t: sin(a*t), 0, 1)", "(1 - cos(a))/a", 300),
        ("quad(exp, a*a, a)", "exp(a) - exp(a*a)", 2),
        ("quad(lambda t: exp(-t), 0, a)", "-expm1(-a)", 40),
        ("quad(lambda t: exp(t), a, 1)", "e - exp(a)", 1),
        ("quad(lambda t: exp(-t*t), -inf, a)", "sqrt(pi)/2*erfc(-a)", -5),
        ("quad(lambda t: exp(-a*t), 0, inf)", "1/a", 1e12),
        ("quad(lambda t: exp(-a*t), 0, inf)", "1/a", 1e-12),
        ("quad(lambda t: 1 + a*exp(-a*t), 0, 1)*a", "2*a", 1e9),
        ("quad(lambda t: t*t*exp(-(t - a)**2), -inf, inf)", "sqrt(pi)*(a*a + 0.5)", 30),
        ("a*quad(lambda t: exp(-(t - 5000)**2), -inf, inf)", "a*sqrt(pi)", 1),
        ("quad(lambda t: a*exp(-t*t), -1e6, inf)", "a*sqrt(pi)", 1),
        ("quad(lambda t: 1/(a + t*t), inf, -inf)", "-pi/sqrt(a)", 2),
        ("quad(lambda t: t**3/(exp(t/a) - 1), 0, inf)", "(pi*a)**4/15", 1e5),
        ("quad(lambda t: t**3/(exp(t/a) - 1), 0, inf)", "(pi*a)**4/15", 1e-20),
        ("sum(quad(lambda t: t/(exp(t/a/ones(120)) + 1), 0, inf))", "10*(pi*a)**2", 1e-20),
        ("quad(lambda t: 1/(1 + (t/a)**2), -inf, inf)*a", "pi*a*a", 1e-9),
        ("quad(lambda t: t*exp(-(t - a)**2), -inf, inf)*a", "sqrt(pi)*a*a", 100),
        ("quad(lambda t: t**a, 0, 1)", "1/(1 + a)", -0.9),
        ("a*quad(lambda t: t**-0.995, 0, 1)", "200*a", 1),
        ("quad(lambda t: t**-a, 1, inf)", "1/(a - 1)", 1.3),
        ("quad(lambda t: log(a*t), 0, 1)", "log(a) - 1", 2),
        ("quad(lambda t: a*log(1 - t), 0, 1)", "-a", 2),
        ("quad(lambda t: 1/sqrt(1 - t*t)/(a + t), -1, 1)", "pi/sqrt(a*a - 1)", 2),
        ("quad(lambda t: t**(a - 1)*(1 - t)**(a - 1), 0, 1)", "gamma(a)**2/gamma(2*a)", 0.7),
        ("quad(lambda t: sqrt(a*a - t*t), -a, a)", "pi*a*a/2", 2),
        ("quad(lambda t: t**4*exp(a*t)/(exp(a*t) - 1)**2, 0, inf)", "4*pi**4/15/a**5", 2),
        ("quad(lambda t: 1/t**5/(exp(a/t) - 1), 0, inf)", "pi**4/15/a**4", 2),
        ("quad(lambda t: { p = a*exp(-a*t); -p*log(p) }, 0, inf)", "1 - log(a)", 2),
        ("quad(lambda t: (1 - cos(t) - t*sin(t))/t**2, 0, a)", "(cos(a) - 1)/a", 2),
        ("quad(lambda t: a*a*(t > 0.5001), 0, 1)", "0.4999*a*a", 2),
        ("quad(lambda t: a*((t > 0.3) & (t < 0.30001)), 0, 1)", "(0.30001 - 0.3)*a", 2),
        ("quad(lambda t: a*(t % 24 < 0.01), 0, 2390)", "a", 2),
        ("quad(lambda t: floor(t)*exp(-a*t), 0, inf)", "1/a/expm1(a)", 2),
        ("quad(lambda t: [a*exp(t)/a, a*t], 0, 1)", "[e - 1, a/2]", 3),
        ("quad(lambda t: sin(a*t)**2 + cos(a*t)**2, 0, 1.3)", "1.3 + 0*a", 3),
        ("quad(floor, 0, a)", "3*a - 6", 3.5),
        ("quad(lambda t: a*interp(t, [0, 0.3, 0.3001, 0.3002, 1], [0, 0, 1, 0, 0]), 0, 1)", "1e-4*a", 2),
        ("quad(lambda t: where(t > 0, sqrt(a*t), 0), -1, 1)", "2/3*sqrt(a)", 2),
        ("quad(lambda t: exp(1j*a*t)*[1, 1e-20], 0, 1)", "(exp(1j*a) - 1)/(1j*a)*[1, 1e-20]", 2),
        (
            "vmap(lambda b: quad(lambda t: a/sqrt(t)*[1, t], 0, a*b))([1e-9, 1, 4])[:, 0]",
            "2*a**1.5*sqrt([1e-9, 1, 4])",
            2,
        ),
        ("vmap(lambda b: quad(lambda t: exp(-a*t), 1, b))([1, 2, inf])", "(exp(-a) - [exp(-a), exp(-2*a), 0])/a", 2),
        ("quad(lambda s: quad(lambda t: a*s*t, 0, s), 0, a)", "a**5/8", 2),
        ("quad(lambda s: root(lambda x: x*x - s, 1), 1, a)", "2/3*(a**1.5 - 1)", 2),
        ("root(lambda x: quad(lambda t: exp(t), 0, x) - a, 1)", "log1p(a)", 2),
    ],
)
def test_values_and_derivatives(program, closed_form, a):
    outcome = run("grad", program, f"a={a}", "--order", "2", "--backend", "numpy")
    assert not outcome.warnings
    for name, wanted in results("grad", closed_form, f"a={a}", "--order", "2").items():
        assert_allclose(outcome.results[name], wanted, 1e-10, 0 if np.all(wanted) else 1e-10, err_msg=name)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("quad(lambda t: a/t, 0, 1)", "diverges.* t = 0"),
        ("quad(lambda t: a/t**1.5, 0, 1)", "diverges.* t = 0"),
        ("quad(lambda t: a/(1 - t)**1.5, 0, 1)", "diverges.* t = 1"),
        ("quad(lambda t: a/(1 - t), 0, 1)", "diverges.* t = 1"),
        ("quad(lambda t: a/t, 1, inf)", "diverges.* t = inf"),
        ("quad(lambda t: a*t, -inf, inf)", "diverges"),
        ("quad(lambda t: a*t/(1 + t*t), -inf, inf)", "diverges"),
        ("quad(lambda t: exp(a*t), 0, inf)", "not finite"),
        ("quad(lambda t: (a - 1)*sqrt(t - 0.5), 0, 1)", "not finite"),
        ("quad(lambda t: sin(a*t), 0, inf)", "diverges"),
        ("quad(lambda t: a/t/log(t), 2, inf)", "t = inf"),
        ("quad(lambda t: a/t, -1, 1)", "t = 0"),
        ("quad(lambda t: a/(t - 0.3)**2, 0, 1)", "near t = 0.3"),
        ("quad(lambda t: [t, sqrt(a - t)], 0, 2)", r"element \[1\] has an integrand that is not finite"),
    ],
)
def test_what_has_no_value_is_an_error(program, message):
    with pytest.raises(ComputeError, match=message):
        results("eval", program, "a=1")


@pytest.mark.parametrize(
    ("program", "first_warned"),
    [
        ("quad(lambda t: t*(t > a), 0, 1)", 1),
        ("quad(lambda t: t > a, 0, 1)", 1),
        ("quad(lambda t: (t/a) % 1, 0, 1)", 1),
        ("quad(lambda t: iterate(lambda s: s + (t > a), 0, 2), 0, 1)", 1),
        ("quad(lambda s: quad(lambda t: t > a*s, 0, 1), 0, 1)", 1),
        ("quad(lambda t: abs(t - a), 0, 1)", 2),
        ("quad(lambda t: where(t < a, t, a), 0, 1)", 2),
        ("quad(lambda t: maximum(t - a, 0)**2, 0, 1)", 3),
        ("quad(lambda t: a*a*(t > a), 1, 2)", 4),
        ("quad(lambda t: softplus(t - a) + sinc(t - a) + logsumexp([t, a]), 0, 1)", 4),
    ],
)
def test_a_moving_jump_is_warned_from_the_order_that_it_spoils(program, first_warned):
    for order in range(1, min(first_warned, 3) + 1):
        assert codes(run("grad", program, "a=0.3", "--order", str(order))) == ["kink"] * (order == first_warned)
    assert codes(run("jvp", program, "a=0.3")) == ["kink"] * (first_warned == 1)


def test_a_singular_end_may_move():
    found = results("grad", "quad(lambda t: t/sqrt(a - t), 0, a)", "a=2")
    assert_allclose(found["grad_a"], 2 * np.sqrt(2), 1e-10)
    period = results("grad", "quad(lambda t: 1/sqrt(cos(t) - cos(a)), 0, a)", "a=1")
    wanted = results("grad", "sqrt(2)*quad(lambda u: (1 - (sin(a/2)*sin(u))**2)**-0.5, 0, pi/2)", "a=1")
    assert_allclose(list(period.values()), list(wanted.values()), 1e-10)


def test_limits_are_numbers():
    with pytest.raises(UsageError, match="one number"):
        results("eval", "quad(sin, 0, x)", "x=1,2")


def test_in_python():
    a = gradcli.tensor(2.0, requires_grad=True)
    gradcli.quad(lambda t: gradcli.exp(-a * t), 0, np.inf).backward()
    assert a.grad.item() == pytest.approx(-1 / 4, rel=1e-12)


def test_a_zero_integrand_that_overflows_at_an_end():
    assert results("eval", "quad(lambda t: (a - 1)/t**2, 0, 1)", "a=1")["value"] == 0
