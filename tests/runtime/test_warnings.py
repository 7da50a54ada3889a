"""Warnings name the sub-expression and the element, and only what reaches a result gives one."""

import numpy as np
import pytest

from tests.support.helpers import codes, run

BACKENDS = pytest.mark.parametrize("backend", ["numpy", "native"])
LOOP = "f(h, r) = ({}, h); scan(f, 1.0, x)[0]"


@BACKENDS
@pytest.mark.parametrize(
    ("words", "code", "underlined", "said"),
    [
        (
            ["grad", "sum(exp(x) + sqrt(x - 2))", "x=3,1"],
            "nonfinite",
            "sqrt(x - 2)",
            "value of sqrt(x - 2) is nan at element [1]",
        ),
        (["grad", "cos(sqrt(x))", "x=1,0"], "nonfinite", "sqrt(x)", "derivative of sqrt(x) is nan at element [1]"),
        (["eval", "x/sqrt(1 + x*x)", "x=1,1e20", "--dtype", "float32"], "overflow", "x*x", "float32 at element [1]"),
        (["eval", "x*x", "x=3,100", "--dtype", "int8"], "overflow", "x*x", "int8 at element [1]"),
        (["eval", "sum(x)", "x=4e18,4e18,4e18", "--dtype", "int64"], "overflow", "sum(x)", "int64"),
        (["grad", "sum(abs(x - 1))", "x=2,1"], "kink", "abs(x - 1)", "element [1]"),
        (["grad", "abs(x)", "x=0", "--order", "2", "--only", "grad2_x"], "kink", "abs(x)", "kink"),
        (["grad", "floor(x)", "x=0.5,2"], "kink", "floor(x)", "jump at element [1]"),
        (["grad", "(x > 1)*y", "x=1", "y=2"], "kink", "x > 1", "tie"),
        (["grad", "where(floor(x) > 0.5, x, 0)", "x=1"], "kink", "floor(x)", "jump"),
        (["eval", "grad(abs(x), x) > 0.5", "x=0"], "kink", "abs(x)", "kink"),
        (["hessian", "max(x)", "x=1,1"], "kink", "max(x)", "tie"),
        (["eval", "a = 0; x*grad(relu(a), a)", "x=1"], "kink", "relu(a)", "kink"),
        (["grad", LOOP.format("abs(h - r)"), "x=3,2,5"], "kink", "abs(h - r)", "in step 1"),
        (["eval", LOOP.format("log(h - r)"), "x=0,2,5"], "nonfinite", "log(h - r)", "in step 1"),
        (["grad", "abs(x)", "x=[1,0]", "--vmap", "x=0"], "kink", "abs(x)", "element [1]"),
    ],
)
def test_a_warning_names_its_origin(backend, words, code, underlined, said):
    (warning,) = [w for w in run(*words, "--backend", backend).warnings if w.code == code]
    assert warning.span.text == underlined
    assert said in warning.message


@BACKENDS
@pytest.mark.parametrize(
    ("words", "gradient"),
    [
        (["where(x > 0, log(x), 0)", "x=-1,2"], [0, 0.5]),
        (["where(x > 1, abs(x), 0)", "x=0,2"], [0, 1]),
        (["where(abs(x) < 1, x*x/2, abs(x) - 0.5)", "x=0,2"], [0, 1]),
        (["sqrt(x)[1]", "x=0,4"], [0, 0.25]),
        (["minimum(exp(x), 2)", "x=0,900"], [1, 0]),
        (["tanh(exp(x))*0 + sigmoid(x)", "x=-900,-800"], [0, 0]),
        (["abs(x[:, None] - x[None, :])", "x=1,3"], [-2, 2]),
        (["abs(y)*x", "x=1,2", "y=0,3", "--wrt", "x"], [0, 3]),
        (["abs(stop_gradient(x))*x", "x=0,3"], [0, 3]),
        (["logsumexp(x + m)", "x=1,2", "m=0,-inf", "--wrt", "x"], [1, 0]),
        (["f(h, r) = (h + where(r > 0, sqrt(r), 0), h); scan(f, 0, x)[0]", "x=-1,4"], [0, 0.25]),
        (["g = grad(where(x > 0, sqrt(x), 0), x); where(g < 9, x, 0)", "x=-1,4"], [1, 1]),
    ],
)
def test_what_reaches_no_result_is_quiet(backend, words, gradient):
    outcome = run("grad", *words, "--backend", backend)
    np.testing.assert_array_equal(outcome.results["grad_x"], gradient)
    assert codes(outcome) == []


def test_a_value_alone_has_no_kinks():
    assert codes(run("eval", "abs(x)", "x=0")) == []


def test_a_nan_in_an_input_is_blamed_on_it():
    assert "the input x is nan at element [1]" in run("eval", "sum(x)", "x=1,nan").warnings[0].message


def test_strict_fails_but_keeps_the_results():
    outcome = run("grad", "abs(x)", "x=0", "--strict")
    assert (outcome.status, outcome.results["grad_x"]) == (3, 0)


@pytest.mark.parametrize(
    ("step", "code", "underlined"),
    [("h + sqrt(70000 - r)", "nonfinite", "sqrt(70000 - r)"), ("h + abs(70001 - r)", "kink", "abs(70001 - r)")],
)
def test_a_long_loop_names_the_step(step, code, underlined):
    outcome = run("grad", LOOP.format(step), "x=arange(100000)", "--only", "grad_x" if code == "kink" else "value")
    (warning,) = outcome.warnings
    assert (warning.code, warning.span.text) == (code, underlined)
    assert "in step 70001" in warning.message


@BACKENDS
def test_reordering_a_product_does_not_make_it_overflow(backend):
    scale = {"A": np.full((40, 40), 1e-200), "B": np.full((40, 40), 1e200), "x": np.full(40, 1e200)}
    outcome = run("eval", "(A@B)@x", "--backend", backend, **scale)
    np.testing.assert_allclose(outcome.results["value"], 1600e200)
    assert codes(outcome) == []
