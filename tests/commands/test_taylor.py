"""The taylor command against mpmath's series, and the derivative forms against the commands."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradcli
from gradcli.errors import UsageError
from tests.support.helpers import codes, results, run


@pytest.mark.parametrize(
    ("program", "function", "point"),
    [
        ("exp(sin(x))", lambda x: mpmath.exp(mpmath.sin(x)), 0.3),
        ("gamma(x)/(1 + x*x)", lambda x: mpmath.gamma(x) / (1 + x * x), 1.5),
        ("log(x)*x", lambda x: mpmath.log(x) * x, 1 + 2j),
        ("root(lambda w: w*exp(w) - x, 0)", mpmath.lambertw, 0.5),
        ("x*x + 1", lambda x: x * x + 1, 2),
    ],
)
def test_coefficients_are_mpmaths(program, function, point):
    outcome = run("taylor", program, f"x={point}", "--check")
    with mpmath.workdps(40):
        assert_allclose(outcome.results["coefficients"], np.array(mpmath.taylor(function, point, 6), complex), 1e-11)
    assert outcome.extra["check"]["status"] == "passed"


def test_a_high_order():
    found = results("taylor", "1/(1 - x - x*x)", "x=0", "--order", "60")["coefficients"]
    assert_allclose(found[2:], found[1:-1] + found[:-2], 1e-13)


@pytest.mark.parametrize(
    ("dtype", "point", "order"), [("float16", 0, 10), ("bfloat16", 0, 36), ("float32", 0, 36), ("float64", 0.99, 100)]
)
def test_no_factorial_overflows(dtype, point, order):
    outcome = run("taylor", "1/(1 - x), exp(x)", f"x={point}", "--order", str(order), "--dtype", dtype)
    rational, exponential = outcome.results["coefficients_0"], outcome.results["coefficients_1"]
    assert (rational.dtype.name, outcome.warnings) == (dtype, [])
    assert_allclose(rational.astype(float), (1 - point) ** -np.arange(1.0, order + 2), 1e-13)
    wanted = [float(mpmath.exp(point) / mpmath.factorial(power)) for power in range(order + 1)]
    assert_allclose(exponential.astype(float), np.array(wanted).astype(rational.dtype).astype(float), 1e-14)


def test_a_coefficient_that_overflows_is_not_blamed_on_the_value():
    warning = run("taylor", "1/(1 - 10*x)", "x=0", "--dtype", "float16").warnings[0]
    assert warning.message.startswith("the derivative of 1/(1 - 10*x) overflows float16")


def test_arrays_and_several_outputs():
    found = results("taylor", "exp(a*x), x > 1, x", "x=0", "a=1,2", "--wrt", "x", "--order", "2")
    assert list(found) == ["value_0", "value_1", "value_2", "coefficients_0", "coefficients_1", "coefficients_2"]
    assert [found[f"coefficients_{n}"].tolist() for n in range(3)] == [[[1, 1], [1, 2], [0.5, 2]], [0] * 3, [0, 1, 0]]


def test_precise_takes_limits():
    outcome = run("taylor", "x/expm1(x)", "x=0", "--order", "4", "--precise")
    assert outcome.results["coefficients"].tolist() == [1, -1 / 2, 1 / 12, 0, -1 / 720]
    assert not outcome.warnings
    assert codes(run("taylor", "x/expm1(x)", "x=0"))[0] == "nonfinite"
    assert codes(run("taylor", "abs(x)", "x=0")) == ["kink"]


@pytest.mark.parametrize(
    ("program", "point", "text"),
    [
        ("exp(sin(x))", "0", "1 + x + x**2/2 - x**4/8 + O(x**5)"),
        ("-log(x)*3", "1", "-3*(x - 1) + 3*(x - 1)**2/2 - (x - 1)**3 + 3*(x - 1)**4/4 + O((x - 1)**5)"),
        ("pi*x", "-2", "-6.28319 + 3.14159*(x + 2) + O((x + 2)**5)"),
        ("x**9", "0", "O(x**5)"),
    ],
)
def test_the_polynomial_as_text(program, point, text):
    assert run("taylor", program, f"x={point}", "--order", "4").headline == text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["taylor", "x*y", "x=1", "y=2"], "one variable"),
        (["taylor", "x", "x=1,2"], "in a scalar"),
        (["taylor", "conj(x)", "x=1j"], "holomorphic"),
        (["eval", "grad(x, x, order=0)", "x=1"], "at least 1"),
        (["eval", "grad(x, x, order=101)", "x=1"], "limit"),
        (["eval", "laplacian(x*x, x)", "x=1,2"], "needs a scalar"),
        (["eval", "divergence(x[:1], x)", "x=1,2"], "not 1 for 2"),
    ],
)
def test_refusals(words, message):
    with pytest.raises(UsageError, match=message):
        results(*words)


def test_the_forms_give_what_the_commands_do():
    inputs, y, v = ["a=0.7", "x=1,2"], "sin(a*x[0])*x[1]**3", "(a*x[1], exp(a*x)*x[0])"
    hessian = results("hessian", y, *inputs)["hessian"]
    jacobian = results("jacobian", v, *inputs)["jacobian"]
    third = results("grad", y, *inputs, "--order", "3")
    forms = f"hessian({y}, (a, x)), laplacian({y}, (a, x)), jacobian({v}, (a, x)), divergence({v}, (a, x))"
    outcome = run("eval", f"{forms}, grad({y}, (a, x), order=3)", *inputs, "--check")
    wanted = [hessian, np.trace(hessian), jacobian, np.trace(jacobian), third["grad3_a"], third["grad3_x"]]
    assert outcome.extra["check"]["status"] == "passed"
    a, x = gradcli.tensor(0.7, requires_grad=True), gradcli.tensor([1.0, 2.0], requires_grad=True)
    y, v = gradcli.sin(a * x[0]) * x[1] ** 3, (a * x[1], gradcli.exp(a * x) * x[0])
    tensors = [gradcli.hessian(y, (a, x)), gradcli.laplacian(y, [a, x]), gradcli.jacobian(v, (a, x))]
    tensors += [gradcli.divergence(v, (a, x)), *gradcli.grad(y, [a, x], order=3)]
    for found, tensor, right in zip(outcome.results.values(), tensors, wanted, strict=True):
        assert_allclose(found, right, 1e-14, strict=True)
        assert_allclose(tensor.numpy(), right, 1e-14, strict=True)


def test_a_large_laplacian_needs_no_hessian():
    x = np.linspace(0, 1, 100_000)
    assert_allclose(results("eval", "laplacian(sum(x**4), x)", x=x)["value"], 12 * (x * x).sum())
    assert_allclose(results("eval", "divergence(x**4, x)", x=x)["value"], 4 * (x**3).sum())
