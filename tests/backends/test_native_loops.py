"""Nests of loops as machine code, against the numpy back end."""

import signal

import numpy as np
import pytest

import gradcli
from tests.backends.test_native import RANDOM, assert_same, on_both, values_on
from tests.support.helpers import codes, run
from tests.support.random_loops import RandomLoops

pytest.importorskip("llvmlite")


@pytest.mark.parametrize("seed", range(6))
def test_random_nests_agree_between_back_ends_and_with_differences(seed):
    program = RandomLoops(seed)
    text, inputs = f"{program.text}\n(out, grad(out, (v0, M0, T0, X)))", program.inputs
    value, *gradients = values_on("native", text, inputs)
    growth = max(1, *(abs(gradient).max() for gradient in gradients))  # Some of these programs are chaotic.
    assert_same([value, *gradients], values_on("numpy", text, inputs), 1e-10 * growth)
    steps = {name: 1e-6 / growth * program.random.normal(size=inputs[name].shape) for name in ("v0", "M0", "T0", "X")}
    ahead, behind = (
        values_on("numpy", f"{program.text}\nout", inputs | {name: inputs[name] + way * steps[name] for name in steps})
        for way in (1, -1)
    )
    slope = sum((gradient * step).sum() for gradient, step in zip(gradients, steps.values(), strict=True))
    assert np.isclose(slope, (ahead - behind) / 2, rtol=1e-4, atol=1e-12 * growth)


@pytest.mark.parametrize(
    "step",
    [
        "h.at[i].set(sin(h[i - 1])*x[i]).at[3].add(h[i])",
        "h.at[stack([i, 2*i % 30, i])].set(x[:3]*h[i])",
        "h*cos(x[argmax(h)] + x[argsort(h[:5])[1]] + prod(h[:3]) + sum(h > 0) + sum(cumsum(h > 0)))",
        "h*cos(x[(-i)//7] + x[abs(i - 9) % 4] + sign(i - 9) + x[astype(9*abs(h[0]), 'int32') % 5] + mod(h, 0.3))",
        "abs(exp(1j*h)/(2 + x*1j) + sqrt(h + 3j))/3",
        "while_loop(lambda y: sum(y*y) > 1, lambda y: y*0.7, h + x)",
    ],
)
def test_a_step_needs_no_host(step):
    program = f"sum(sin(scan(lambda h, i: ({step}, i), x, arange(1, 20))[0]))"
    assert on_both("grad", program, x=RANDOM.normal(size=40)).meta()["fallback"] == []


def test_the_host_is_called_for_one_operation_and_its_errors_come_through():
    program = "sum(scan(lambda h, r: (sin(real(fft(h)))*r, cholesky(diag(r))), X[0], X)[0])"
    assert on_both("grad", program, X=RANDOM.uniform(1, 2, (9, 6))).meta()["fallback"] == ["fft"]
    compiled = gradcli.compile("scan(lambda h, r: (solve(diag(r), h), h), X[0], X)[0]", "native")
    for _ in range(2):
        with pytest.raises(gradcli.Error, match="singular"):
            compiled(X=np.array([[1.0, 2.0], [0.0, 1.0]]))
        assert compiled(X=np.array([[1.0, 2.0], [4.0, 1.0]])).tolist() == [0.25, 1]


def test_an_overflow_before_a_call_to_the_host_is_not_lost():
    program = "sum(scan(lambda h, r: (real(fft(h + 1/(r*r))), 0), 0*X[0], X)[0])"
    assert codes(on_both("eval", program, X=np.array([[1.0, 1e200], [1.0, 1.0]]))) == ["overflow"]


def test_a_long_table_keeps_no_history():
    """Its history would take 80 GB."""
    program = "grad(sum(scan(lambda u, i: (u.at[i].set(0.5*u[i - 1] + u[i]), i), x, arange(1, len(x)))[0]), x)"
    gradient = values_on("native", program, {"x": np.ones(100_000)})
    np.testing.assert_allclose(gradient[[0, -3, -2, -1]], [2, 1.75, 1.5, 1])


def test_a_discarded_nan_in_a_long_table():
    step = "lambda u, i: (u.at[i].set(where(u[i] > 0, sqrt(u[i]), 0) + u[i - 1]/2), i)"
    program = f"grad(sum(scan({step}, x, arange(1, len(x)))[0]), x)"
    x = np.tile([4.0, -1.0], 50_000)
    np.testing.assert_allclose(values_on("native", program, {"x": x})[[0, 1, 2, -2, -1]], [2, 0, 0.5, 0.375, 0])
    np.testing.assert_allclose(values_on("numpy", program, {"x": x[:100]})[[0, 1, 2, -2, -1]], [2, 0, 0.5, 0.375, 0])


def test_a_table_filled_by_nested_loops():
    cell = "lambda D, j: (D.at[i, j].set(C[i, j] + logaddexp(D[i - 1, j], D[i, j - 1])/3), j)"
    program = f"scan(lambda D, i: (scan({cell}, D, arange(1, 30))[0], i), 0*C, arange(1, 20))[0][-1, -1]"
    outcome = on_both("grad", program, "--order", "2", C=RANDOM.normal(size=(20, 30)))
    assert outcome.meta()["fallback"] == []


def test_threads_share_a_step_and_change_no_bit(monkeypatch):
    monkeypatch.setattr("gradcli.backends.native.procedure._SHARED_TASK", 500)
    monkeypatch.setattr("gradcli.backends.native.launch._COST_FOR_A_THREAD", 100)
    program = "grad(sum(iterate(lambda h: tanh(h@W + sum(h, axis=0)/99 + mean(h*h)), X, 20)), (W, X))"
    inputs = {"W": RANDOM.normal(size=(40, 40)) / 9, "X": RANDOM.normal(size=(99, 40))}
    alone, several = (values_on("native", program, inputs, threads=count) for count in (1, 3))
    assert_same(alone, values_on("numpy", program, inputs), 1e-11)
    assert_same(several, alone, 0)


def test_too_many_steps_are_an_error():
    compiled = gradcli.compile("while_loop(lambda k: k < n, lambda k: k + 1, 0, max_steps=50)", "native")
    assert compiled(n=50) == 50
    with pytest.raises(gradcli.Error, match="has not stopped after 50 steps"):
        compiled(n=51)


def test_auto_compiles_a_while_loop_once_it_proves_long():
    program = "while_loop(lambda y: y < n, lambda y: y + 1 + 0*sin(y), 0.0)"
    for steps, backend in ((10, "numpy"), (500_000, "native")):
        outcome = run("eval", program, "--no-screen", n=np.array(steps))
        assert (outcome.results["value"], outcome.backend) == (steps, backend)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
def test_an_endless_inner_loop_can_be_interrupted():
    endless = "while_loop(lambda y: y < n, lambda y: y + cos(y)**2*(n < 2), h, max_steps=10**9)"
    compiled = gradcli.compile(f"iterate(lambda h: {endless}, 0.0, 3)", "native")
    compiled(n=1.0)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            compiled(n=5.0)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert compiled(n=1.0) == 1
