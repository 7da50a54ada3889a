"""--precise and --digits, against mpmath and closed forms."""

import mpmath
import numpy as np
import pytest

from gradcli.errors import ComputeError, UsageError
from gradcli.functions.registry import EXAMPLE_INPUTS, FUNCTIONS
from gradcli.lower.program import source_of
from tests.support.helpers import codes, results, run

EXAMPLES = sorted({example for each in FUNCTIONS.values() if each.family != "solvers" for example in each.examples})


@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.family == "solvers"])
def test_a_solver_is_refused_by_name(name):
    program = FUNCTIONS[name].examples[0]
    inputs = [f"{name}={EXAMPLE_INPUTS[name]}" for name in source_of(program).required]
    with pytest.raises(UsageError, match=f"--precise does not support {name}"):
        results("grad", program, *inputs, "--precise")


@pytest.mark.parametrize("program", EXAMPLES)
def test_every_function_agrees_with_floats(program):
    words = ["jvp", program, *(f"{name}={EXAMPLE_INPUTS[name]}" for name in source_of(program).required)]
    plain, precise = results(*words), results(*words, "--precise")
    for name, expected in plain.items():
        np.testing.assert_allclose(precise[name], expected, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("program", "function"),
    [
        ("gamma(x)*sin(x)**x", lambda x: mpmath.gamma(x) * mpmath.sin(x) ** x),
        ("erf(0.3*x)*log10(x) + sinc(x)", lambda x: mpmath.erf(3 * x / 10) * mpmath.log10(x) + mpmath.sincpi(x)),
        ("gelu(x) + j0(x)*i1(x)", lambda x: x * mpmath.ncdf(x) + mpmath.besselj(0, x) * mpmath.besseli(1, x)),
        ("expm([[0, x], [-x, 0]])[0, 1] + det([[x, 1], [2, x*x]])", lambda x: mpmath.sin(x) + x**3 - 2),
        ("eigvalsh([[x, 1], [1, 0]])[1]", lambda x: (x + mpmath.sqrt(x * x + 4)) / 2),
        ("fft([x*x*x*x, exp(x), 0])[1].imag", lambda x: -mpmath.exp(x) * mpmath.sqrt(3) / 2),
        ("f(s) = cos(s); iterate(f, x, 2)", lambda x: mpmath.cos(mpmath.cos(x))),
    ],
)
def test_sixty_digits(program, function):
    found = results("grad", program, "x=0.1", "--order", "3", "--digits", "60")["grad3_x"].re.item()
    with mpmath.workdps(120):
        assert abs(mpmath.mpf(found) / mpmath.diff(function, mpmath.mpf("0.1"), 3) - 1) < 1e-59


@pytest.mark.parametrize(
    ("words", "name", "expected"),
    [
        (["grad", "cos(sqrt(x))", "x=0", "--order", "2"], "grad2_x", 1 / 12),
        (["grad", "relu(x) - relu(-x)", "x=0,2"], "grad_x", [1, 1]),
        (["grad", "log(exp(x) + exp(2*x))", "x=400"], "grad_x", 2),
        (["eval", "sin(x)/x", "x=0"], "value", 1),
        (["eval", "x*log(x)", "x=0"], "value", 0),
        (["eval", "sin(x)/(x - pi)", "x=pi"], "value", -1),
        (["grad", "a*sin(x)/x", "a=2", "x=0", "--wrt", "a"], "grad_a", 1),
        (["grad", "(1 - cos(x))/x**2", "x=0", "--order", "4"], "grad4_x", 1 / 30),
        (["eval", "(1 + x) - 1", "x=1e-200"], "value", 1e-200),
        (["eval", "1 - tanh(x)", "x=300"], "value", 2 * np.exp(-600)),
        (["eval", "sin(x)**2 + cos(x)**2 - 1", "x=0.3"], "value", 0),
        (["eval", "a = 0; x*grad(cos(sqrt(a)), a)", "x=2"], "value", -1),
        (["hessian", "norm(x)**2", "x=0,0"], "hessian", 2 * np.eye(2)),
        (["hessian", "sum(eigvalsh(A)**2)", "A=eye(2)", "--diagonal"], "hessian", [2, 1, 1, 2]),
        (["grad", "w, V = eigh(A); ((V*exp(w))@V.T)[0, 1]", "A=zeros((2,2))"], "grad_A", [[0, 0.5], [0.5, 0]]),
        (["grad", "cos(sqrt(x))", "x=0,0", "--vmap", "x=0"], "grad_x", [-0.5, -0.5]),
        (["grad", "abs(z)**2", "z=0j"], "grad_z", 0j),
    ],
)
def test_limits_and_cancellation(words, name, expected):
    outcome = run(*words, "--precise")
    np.testing.assert_allclose(outcome.results[name], expected, rtol=1e-15)
    assert codes(outcome) == []


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["grad", "abs(x)", "x=0"], "grad_x is -1.0 on one side of this point and 1.0 on the other"),
        (["grad", "floor(x)", "x=2", "--only", "grad_x"], "value is 1.0 on one side of this point and 2.0"),
        (["grad", "abs(sin(x))", "x=pi"], "grad_x is -1.0 on one side"),
        (["hessian", "abs(x)", "x=0"], "the gradient by x is -1.0"),
        (["grad", "where(x == 0, 5, x)", "x=0"], "value is 5.0 at this point, but 0.0 on both sides"),
        (["eval", "x*y/(x*x + y*y)", "x=0", "y=0"], "on one side"),
        (["grad", "abs(3*x - 0.3)", "x=0.1", "--digits", "20"], "-3.0 on one side"),
    ],
)
def test_a_true_kink_or_jump_gives_both_sides(words, said):
    assert any(w.code == "kink" and said in w.message for w in run(*words, "--precise").warnings)


def test_poles_and_overflow_are_reported():
    outcome = run("grad", "sqrt(x)", "x=0", "--precise")
    assert (outcome.results["grad_x"], codes(outcome)) == (np.inf, ["nonfinite"])
    assert codes(run("eval", "exp(x)", "x=1000", "--precise")) == ["overflow"]
    assert results("eval", "exp(x)", "x=1000", "--digits", "5")["value"].re.item() == "1.9701e+434"
    assert codes(run("eval", "exp(exp(exp(x)))", "x=20", "--precise")) == ["nonfinite"]


def test_only_digits_reads_decimals_exactly():
    assert results("eval", "x + 0.2 - 0.3", "x=0.1", "--digits", "30")["value"].re.item() == "0.0"
    assert results("eval", "x + 0.2 - 0.3", "x=0.1", "--precise")["value"] == 2.0**-55


def test_refusals():
    with pytest.raises(ComputeError, match="limit"):
        run("grad", "x@x", "x=ones((300,300))", "--precise")
    with pytest.raises(UsageError, match="limit"):
        run("eval", "x", "x=1", "--digits", "100000")
    with pytest.raises(ComputeError, match="singular"):
        run("eval", "solve(A, b)", "A=[[1,2],[2,4]]", "b=1,1", "--precise")


def test_a_while_loop_is_charged_for_the_steps_that_it_takes(monkeypatch):
    program = "while_loop(lambda c: c[0] < {}, lambda c: (c[0] + 1, c[1]*x), (0, x))[1]"
    x = np.linspace(0.5, 1, 20)
    assert run("grad", program.format(2), "--precise", x=x).results["grad_x"] == pytest.approx(3 * x**2, rel=1e-15)
    monkeypatch.setattr("gradcli.limits.PRECISE_OPERATIONS", 1000)
    with pytest.raises(ComputeError, match="over 1,000 operations"):
        run("eval", program.format(100), "--precise", x=x)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("taylor (1+x)**(1/x) x=0", np.e),
        ("eval (1/x)**(1/log(x)) x=0", 1 / np.e),
        ("eval exp(-1/abs(x))**abs(2*x) x=0", np.exp(-2)),
        ("eval (1+1/x)**x x=inf", np.e),
        ("grad a*(1+1/n)**n a=2 n=inf --wrt a", 2 * np.e),
        ("eval sum(x**arange(3)) x=0", 1),
        ("eval 0**0.", 1),
        ("eval n/factorial(n)**(1/n) n=inf", np.e),
        ("eval (2**n+3**n)**(1/n) n=inf", 3),
        ("eval n/exp(exp(n)) n=inf", 0),
        ("grad a*x**k a=2 x=0 k=0 --wrt a", 2),
        ("grad x**k x=0 k=1 --wrt x --order 2", 0),
    ],
)
def test_an_indeterminate_power_is_its_limit(line, value):
    outcome = run(*line.split(), "--precise")
    assert (outcome.results["value"], outcome.warnings) == (pytest.approx(value, rel=1e-15), [])


def test_a_value_that_the_program_defines_stands_beside_an_indeterminate_power():
    outcome = run("eval", "where(x == 0, 5, (1 + x)**(1/x))", "x=0", "--precise")
    assert (outcome.results["value"], codes(outcome)) == (5, ["kink"])


@pytest.mark.parametrize(
    ("line", "value", "warned"),
    [
        ("arctan(1/x) x=0", np.pi / 2, True),
        ("1/(1+exp(x**-1)) x=0", 0, True),
        ("tanh(gamma(x)) x=0", 1, True),
        ("arctan(1/(-x**2)) x=0", -np.pi / 2, False),
        ("exp(-1/x**2) x=0", 0, False),
        ("1/log(x) x=0", 0, False),
        ("where(x!=0,1/(1+1/x),0) x=0", 0, False),
        ("arctan(1/0)+x x=0", np.pi / 2, False),
    ],
)
def test_a_value_beyond_a_pole_is_compared_with_both_sides(line, value, warned):
    outcome = run("eval", *line.split(), "--precise")
    assert (outcome.results["value"], codes(outcome)) == (pytest.approx(value), ["kink"] * bool(warned))


def test_a_limit_that_rests_on_a_number_too_large_to_work_on_is_not_trusted():
    assert "kink" in codes(run("eval", "n/log(log(exp(exp(n))))", "n=inf", "--precise"))
