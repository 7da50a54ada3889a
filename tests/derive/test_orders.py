"""High orders: against mpmath's derivatives and nested gradients, at a cost that grows polynomially."""

import mpmath as mp
import numpy as np
import pytest

from gradcli import limits
from tests.support.helpers import codes, results, run


def iterated(step, state, count):
    for _ in range(count):
        state = step(state)
    return state


def nested_loops(x):
    return iterated(lambda s: mp.cos(iterated(lambda t: mp.sin(t * x) + x, s, 5)), x, 4)


# The last column bounds the operations made, derivatives and rewrites included. Doubling would pass it many times over.
CASES = [
    ("exp(sin(x))/(1 + x*x)", lambda x: mp.exp(mp.sin(x)) / (1 + x * x), 30, 12_000),
    ("sigmoid(x)*exp(-x**2/2)", lambda x: mp.exp(-(x**2) / 2) / (1 + mp.exp(-x)), 20, 12_000),
    ("x**x - log(x)*arctan(x)", lambda x: x**x - mp.log(x) * mp.atan(x), 15, 20_000),
    ("(1 + x)**-3*sqrt(2 - x)", lambda x: (1 + x) ** -3 * mp.sqrt(2 - x), 25, 12_000),
    ("exp(sin(x))/(1 + x*stop_gradient(x))", lambda x: mp.exp(mp.sin(x)) / (1 + x / 4), 25, 12_000),
    ("det([[x, 1], [2, 3*exp(x)]])", lambda x: 3 * x * mp.exp(x) - 2, 10, 20_000),
    ("solve([[2 + x, 1], [x, 3]], [1, x])[0]", lambda x: (3 - x) / (6 + 2 * x), 15, 20_000),
    ("cholesky([[2 + x, x], [x, 3]])[1, 1]", lambda x: mp.sqrt(3 - x * x / (2 + x)), 12, 20_000),
    ("eigvalsh([[x, 1], [1, -x]])[1]", lambda x: mp.sqrt(1 + x * x), 12, 20_000),
    ("f(s) = sin(s*x) + x; iterate(f, x, 10)", lambda x: iterated(lambda s: mp.sin(s * x) + x, x, 10), 12, 100_000),
    ("g(s) = sin(s*x) + x; f(s) = cos(iterate(g, s, 5)); iterate(f, x, 4)", nested_loops, 7, 100_000),
]


@pytest.mark.parametrize("program, function, order, operations", CASES, ids=[case[0] for case in CASES])
def test_high_orders_are_accurate_and_small(program, function, order, operations, monkeypatch):
    monkeypatch.setattr(limits, "GRAPH_NODES", operations)
    got = results("grad", program, "x=0.25", "--order", str(order))
    with mp.workdps(40):
        expected = [float(value) for value in mp.diffs(function, mp.mpf(1) / 4, order)]
    np.testing.assert_allclose(list(got.values()), expected, rtol=1e-8)


@pytest.mark.parametrize(
    "program",
    [
        "sigmoid(A@x)*x",
        "(x@A@x)**2 - 3*x + x*x - x*x",
        "x*stop_gradient(x[::-1])*sin(A@x)",
        "softmax(x*x)[0] + sum(2*x - x)",
        "abs(x + 1j*(A@x))*exp(1j*x)",
        "where(x > 0, x**3, -2*x)*cumsum(x)",
    ],
)
def test_each_order_is_the_gradient_of_the_last(program):
    random = np.random.default_rng(1)
    inputs = {"x": random.uniform(-1, 1, 3)} | ({"A": random.uniform(-1, 1, (3, 3))} if "A" in program else {})
    got = results("grad", program, "--order", "4", "--wrt", "x", **inputs)
    for gradient in list(got.values())[1:]:
        program = f"vjp({program}, x, ones_like({program}))"  # reverse mode over reverse mode
        np.testing.assert_allclose(gradient, results("eval", program, **inputs)["value"], rtol=1e-10, atol=1e-12)


def test_nested_gradients_cost_what_orders_do(monkeypatch):
    monkeypatch.setattr(limits, "GRAPH_NODES", 12_000)
    program = "exp(sin(x))/(1 + x*x)"
    nested = results("eval", "grad(sum(" * 20 + program + "), x)" * 20, "x=0.25,1")["value"]
    np.testing.assert_allclose(nested, results("grad", program, "x=0.25,1", "--order", "20")["grad20_x"])


def test_a_gradient_by_one_variable_is_not_taken_for_anothers():
    got = results("eval", "(grad(grad(x*x*y[::-1]**3, x), y), grad(grad(x*x*y[::-1]**3, x), x))", "x=1,2", "y=1,3")
    np.testing.assert_array_equal(list(got.values()), [[12, 54], [54, 2]])


def test_terms_that_cancel_still_carry_a_nan():
    outcome = run("grad", "x*sqrt(x) - sqrt(x)*x", "x=-1", "--order", "3", "--only", "grad3_x")
    assert np.isnan(outcome.results["grad3_x"]) and "nonfinite" in codes(outcome)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
def test_orders_keep_the_dtype(dtype):
    got = results("grad", "x*x*exp(x)", "--order", "6", x=np.zeros(2, dtype))
    assert {value.dtype.name for value in got.values()} == {dtype}
    np.testing.assert_array_equal(got["grad6_x"], [30, 30])
