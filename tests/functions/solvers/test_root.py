"""root, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import lambertw, ndtr

import gradcli
from gradcli.errors import ComputeError, UsageError
from gradcli.functions.solvers.root_finding import RootFinder
from tests.support.helpers import codes, results, run


@pytest.mark.parametrize(
    ("program", "closed_form", "a"),
    [
        ("root(lambda x: x*x - a, 1)", "sqrt(a)", 2),
        ("root(lambda x: x*x - a, -1)", "-sqrt(a)", 1e-40),
        ("root(lambda x: x*x - a, 1)", "sqrt(a)", 1e60),
        ("root(lambda x: x - a, 1)", "a", 1e20),
        ("root(lambda x: cos(x) - a, 0.05)", "arccos(a)", 0.1),
        ("root(lambda x: arctan(x) - a, 30)", "tan(a)", 0.1),
        ("root(lambda x: log(x) - a, 50)", "exp(a)", -20),
        ("root(lambda x: exp(x) - 1 - a, 3)", "log1p(a)", 0),
        ("root(lambda x: x**3 - a, 0)", "cbrt(a)", -8),
        ("root(lambda x: 1e-30*(x**3 - a), bracket=(0, 5))", "cbrt(a)", 8),
        ("root(lambda x: log(x) - a, bracket=(10, 0))", "exp(a)", 1),
        ("root(lambda x: x - a, bracket=(a, 2*a))", "a", 3),
        ("root(lambda x: x*x - a*[1, 4, 9], bracket=(0, [[9], [8]]))", "sqrt(a)*[[1, 2, 3], [1, 2, 3]]", 2),
        ("root(lambda p: [p[0]*p[1] - a, 1e9*(p[0] - 4*p[1])], [1, 1])", "sqrt(a)*[2, 0.5]", 3),
        ("root(lambda p: [p[0] + p[1] - a, sin(p[0] - a) + p[1]*p[0]], [2.5, 0.3])", "[a, 0]", 3),
        ("root(lambda p: [p[0]**2 - a, p[1]**3 - p[0]], [1, 0])", "[a**(1/2), a**(1/6)]", 3),
        ("root(lambda X: X@X - a*[[5, 4], [4, 5]], eye(2))", "sqrt(a)*[[2, 1], [1, 2]]", 3),
        ("root(lambda z: z*z + a, 1 + 1j)", "1j*sqrt(a)", 3),
        ("vmap(lambda k: root(lambda p: [p[0] - k*p[1], p[1]**2 - a], [1, 1]))([2, 3])", "sqrt(a)*[[2, 1], [3, 1]]", 2),
        ("root(lambda x: root(lambda y: y*y - x, 1) - a, 1)", "a*a", 1.5),
        ("root(lambda x: grad(exp(x) - a*x, x), 0)", "log(a)", 3),
        ("root(lambda x: iterate(lambda s: s*x, 1, 3) - a, bracket=(0, 4))", "cbrt(a)", 3),
        ("iterate(lambda s: root(lambda x: x*x - s, s), a, 2)", "a**0.25", 3),
        ("root(lambda x: where(x > 0, sqrt(x), x) - a, -3)", "a*a", 1.5),
    ],
)
def test_values_and_derivatives(program, closed_form, a):
    outcome = run("grad", program, f"a={a}", "--order", "3", "--backend", "numpy")
    assert not outcome.warnings
    for name, wanted in results("grad", closed_form, f"a={a}", "--order", "3").items():
        assert_allclose(outcome.results[name], wanted, 1e-12, 0 if np.all(wanted) else 1e-13, err_msg=name)


def test_many_roots_need_no_matrix():
    x = np.linspace(0.1, 50, 50_000)
    found = results("grad", "root(lambda w: w*exp(w) - x, log1p(x))", "--max-memory", "100M", x=x)
    w = lambertw(x).real
    assert_allclose([found["value"], found["grad_x"]], [w, w / x / (1 + w)], 1e-14)


def test_ill_conditioned_roots_are_accepted():
    strikes = np.linspace(45, 300, 2000)
    d = np.log(100 / strikes) / 0.2 + 0.1
    prices = 100 * ndtr(d) - strikes * ndtr(d - 0.2)
    program = "root(lambda s: { d = log(100/K)/s + s/2; 100*ndtr(d) - K*ndtr(d - s) - P }, bracket=(0.01, 2))"
    outcome = run("eval", program, K=strikes, P=prices)
    assert not outcome.warnings
    assert_allclose(outcome.results["value"], 0.2, 1e-10)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("root(lambda x: x*x + a, 1)", "no root was found"),
        ("root(lambda x: x*x + 1e-20*a, 1)", "no root was found"),
        ("root(lambda x: a*exp(x), 0)", "no root was found"),
        ("root(lambda x: tanh(x) - a, 0)", "levels off"),
        ("root(lambda x: a/x, 1)", "no root was found"),
        ("root(lambda x: a/(x - 0.3), 0.2999)", "no root was found"),
        ("root(lambda x: sqrt(x) + a, -1)", "NaN at x0"),
        ("root(lambda x: x*x + [-a, a], [1, 1])", r"element \[1\]"),
        ("root(lambda p: [p@p + a, p[0] - p[1]], [1, 2])", "no root was found"),
        ("root(lambda x: a*tan(x), bracket=(1, 2))", "pole"),
        ("root(lambda x: a/x, bracket=(-1, 2))", "pole"),
        ("root(lambda x: floor(x) - a/2, bracket=(0, 3))", "jump"),
        ("root(lambda x: x - a + 1e-9*sign(x - a + 1e-15) + 1e-10, bracket=(0, 3))", "jump"),
        ("root(lambda x: x - [a, 2, 7], bracket=(0, 3))", r"bracket at element \[2\]: it is -7 at 0 and -4 at 3"),
    ],
)
def test_what_is_no_root_is_an_error(program, message):
    with pytest.raises(ComputeError, match=message):
        results("eval", program, "a=1")


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("root(lambda x: x - a)", "either x0 or a bracket"),
        ("root(lambda x: x - a, (0, 2))", "not a tuple"),
        ("root(lambda x: x == a, 0)", "gives bool"),
        ("root(lambda x: x - [a, 2], 0)", "for each unknown"),
        ("root(lambda x: x - a, bracket=(0, inf))", "finite"),
        ("root(lambda x: x - a, bracket=3)", "pair"),
        ("root(lambda x: x + x[::-1]/3 - [a, 2], bracket=([-9, -9], 9))", "only its own"),
    ],
)
def test_wrong_calls_are_refused(program, message):
    with pytest.raises(UsageError, match=message):
        results("eval", program, "a=1")


@pytest.mark.parametrize(
    ("command", "program", "a", "warned"),
    [
        ("eval", "root(lambda x: x*x - a, 1)", 0, []),
        ("grad", "root(lambda x: x*x - a, 1)", 0, ["degenerate"]),
        ("grad", "root(lambda x: 2*x + abs(x) - a, 1)", 0, ["kink", "degenerate"]),
        ("eval", "root(lambda x: tanh(x) - a, bracket=(0, 40))", 1, ["degenerate"]),
        ("eval", "root(lambda x: x - [a, nan], [0, 0])", 1, ["nonfinite"]),
    ],
)
def test_doubtful_roots_are_warned(command, program, a, warned):
    assert codes(run(command, program, f"a={a}")) == warned


def test_in_python():
    a = gradcli.tensor([4.0, 9.0], requires_grad=True)
    gradcli.root(lambda x: x * x - a, bracket=(0, 10)).sum().backward()
    assert_allclose(a.grad.numpy(), [1 / 4, 1 / 6])


def test_a_loop_keeps_its_roots_for_the_derivatives(monkeypatch):
    calls, solve = [], RootFinder.__call__
    monkeypatch.setattr(RootFinder, "__call__", lambda *args: calls.append(1) or solve(*args))
    results("grad", "iterate(lambda s: sin(root(lambda y: y**3 + y - s*a, 1)), 1., 10)", "a=2", "--order", "2")
    assert len(calls) == 10
