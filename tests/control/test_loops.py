"""Loops under every transform, against the same programs written out step by step."""

import tracemalloc

import numpy as np
import pytest

from tests.support.helpers import codes, results, run

RANDOM = np.random.default_rng(0)
INPUTS = {
    "x": RANDOM.uniform(0.2, 1, 3),
    "W": RANDOM.uniform(-1, 1, (3, 3)),
    "R": RANDOM.uniform(-1, 1, (4, 3)),
}


def repeated(name, start, count):
    return f"{name}(" * count + start + ")" * count


def scanned(order):
    """`scan(step, x, R)` written out, as `last` and `ys`."""
    lines = ["h = x"] + [f"h, y{row} = step(h, R[{row}])" for row in order]
    return "; ".join([*lines, "last = h", f"ys = stack([{', '.join(f'y{row}' for row in sorted(order))}])"])


RECURRENT = "step(h, r) = (tanh(W@h + r*x), h*r + sum(W*W)); "
NESTED = "inner(s) = sin(W@s)*x + s; "
LOOKUP = "step(h, r) = (sin(h + W[argmax(r)]*r), W[:, 0]@h); "
PAIRS = {
    "recurrent": (
        RECURRENT + "last, ys = scan(step, x, R); last*sum(ys, axis=0)",
        RECURRENT + scanned(range(4)) + "; last*sum(ys, axis=0)",
    ),
    "reversed": (
        RECURRENT + "last, ys = scan(step, x, R, reverse=True); last*ys[1]",
        RECURRENT + scanned([3, 2, 1, 0]) + "; last*ys[1]",
    ),
    "lookups": (
        LOOKUP + "last, ys = scan(step, x, R); last*(ys@ys)",
        LOOKUP + scanned(range(4)) + "; last*(ys@ys)",
    ),
    "nested": (
        NESTED + "step(h, r) = (cos(iterate(inner, h*r, 4)), h); scan(step, x, R)[0]",
        NESTED + f"step(h, r) = (cos({repeated('inner', 'h*r', 4)}), h); {scanned(range(4))}; last",
    ),
    "derivative inside": (
        "f(s) = s - 0.1*grad(sum(tanh(W@s + R[0])**2), s); iterate(f, x, 4)",
        "f(s) = s - 0.1*grad(sum(tanh(W@s + R[0])**2), s); " + repeated("f", "x", 4),
    ),
    "swapped carries": (
        "f(c) = (c[1], sin(c[0])*x + W[1], c[2]); a, b, c = iterate(f, (R[0], x, x), 5); a*b*c",
        "f(c) = (c[1], sin(c[0])*x + W[1], c[2]); a, b, c = " + repeated("f", "(R[0], x, x)", 5) + "; a*b*c",
    ),
    "rows passed through": (
        "step(h, r) = (h*r[0] + W[0], r[1]); last, ys = scan(step, x, (R, R)); last*sum(ys*ys, axis=0)",
        "step(h, r) = (h*r + W[0], r); " + scanned(range(4)) + "; last*sum(ys*ys, axis=0)",
    ),
    "solve": (
        "f(s) = solve(W + 4*eye(3) + outer(s, s), R[1] + s); iterate(f, x, 4)",
        "f(s) = solve(W + 4*eye(3) + outer(s, s), R[1] + s); " + repeated("f", "x", 4),
    ),
}
TRANSFORMS = [
    ("{}", "grad", "--order", "3"),
    ("{}", "jvp"),
    ("{}", "hvp"),
    ("{}", "jacobian"),
    ("{}", "jacobian", "--wrt", "x", "--order", "2"),
    ("sum(grad(out**2, W)**2)", "grad"),
    ("sum(out**2)", "hessian", "--diagonal"),
    ("{}", "grad", "--mode", "eager"),
]


def finished(program, last):
    definitions, _, output = program.rpartition("; ")
    return program if last == "{}" else f"{definitions}; out = {output}; {last}"


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("transform", TRANSFORMS, ids=" ".join)
def test_a_loop_has_the_derivatives_of_its_steps_written_out(name, transform):
    last, command, *options = transform
    looped, written = (results(command, finished(text, last), *options, **INPUTS) for text in PAIRS[name])
    for key, expected in written.items():
        np.testing.assert_allclose(looped[key], expected, rtol=1e-9, atol=1e-11 * abs(expected).max(), err_msg=key)


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("mapped", INPUTS)
def test_mapped_gradients_of_a_loop(name, mapped):
    inputs = INPUTS | {mapped: np.stack([INPUTS[mapped], INPUTS[mapped] / 2], -1)}
    looped, written = (results("grad", text, "--vmap", f"{mapped}=-1", **inputs) for text in PAIRS[name])
    for key, expected in written.items():
        np.testing.assert_allclose(looped[key], expected, rtol=1e-9, atol=1e-12, err_msg=key)


@pytest.mark.parametrize("name", PAIRS)
def test_eager_and_graph_agree_bit_for_bit(name):
    eager, graph = (
        results("grad", PAIRS[name][0], "--backend", "numpy", "--mode", m, **INPUTS) for m in ("eager", "graph")
    )
    assert all(np.array_equal(eager[key], graph[key]) for key in graph)


@pytest.mark.parametrize("steps", [0, 1])
def test_very_short_loops(steps):
    got = results("grad", f"f(s) = tanh(W@s); iterate(f, x, {steps})", "--order", "2", x=INPUTS["x"], W=INPUTS["W"])
    written = f"f(s) = tanh(W@s); {repeated('f', 'x', steps)} + 0*sum(W)"
    for key, expected in results("grad", written, "--order", "2", x=INPUTS["x"], W=INPUTS["W"]).items():
        np.testing.assert_allclose(got[key], expected, atol=1e-14)


@pytest.mark.parametrize(
    "program, expected",
    [
        ("f(s) = sqrt(s); iterate(f, x, 4)[1]", [0, 1 / 16]),
        ("f(s) = where(s > 0, sqrt(s), 0); sum(iterate(f, x, 4))", [0, 1 / 16]),
        ("g(s) = sqrt(s); f(s) = iterate(g, s, 2); iterate(f, x, 2)[1]", [0, 1 / 16]),
        ("step(c, r) = (c + r, sqrt(r)); scan(step, 0, x)[1][1]", [0, 0.5]),
        ("step(c, r) = (c + r, sqrt(r)); scan(step, 0, x)[0]", [1, 1]),
        ("f(s) = sqrt(outer(x, x)@s); iterate(f, ones(2), 1)[1]", [0.5, 1.5 - 0.5]),
    ],
)
def test_what_a_loop_discards_stays_out_of_its_gradient(program, expected):
    outcome = run("grad", program, x=np.array([0.0, 1.0]))
    np.testing.assert_allclose(outcome.results["grad_x"], expected)
    assert "nonfinite" not in codes(outcome)


def test_a_jacobian_through_a_loop_keeps_its_zeros():
    outcome = run("jacobian", "f(s) = sqrt(s); iterate(f, x, 4)", x=np.array([0.0, 1.0]))
    np.testing.assert_array_equal(outcome.results["jacobian"], [[np.inf, 0], [0, 1 / 16]])
    assert codes(outcome) == ["nonfinite"]


def test_a_computed_zero_times_infinity_in_a_loop_is_reported():
    assert "nonfinite" in codes(run("grad", "f(s) = cos(sqrt(s)); iterate(f, x, 5)", "x=0"))


@pytest.mark.parametrize(
    "program", ["f(s) = abs(s) - 1; iterate(f, x, 6)", "g(s) = abs(s) - 1; f(s) = iterate(g, s, 2); iterate(f, x, 4)"]
)
@pytest.mark.parametrize("command", ["grad", "jvp", "hessian"])
def test_a_kink_met_in_a_later_step_is_reported(program, command):
    assert codes(run(command, program, "x=3")) == ["kink"]
    assert codes(run(command, program, "x=3.25")) == []
    assert codes(run("eval", program, "x=3")) == []


def test_a_kink_that_no_variable_reaches_is_not_reported():
    assert codes(run("grad", "step(c, r) = (c*x + abs(r), c); scan(step, 0, arange(5.0))[0]", "x=2")) == []


def peak_memory(*words, **arrays):
    tracemalloc.start()
    try:
        run(*words, "--backend", "numpy", "--no-screen", **arrays)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_grows_with_the_steps_and_the_carry_alone():
    inputs = {"x": np.ones(50), "W": np.eye(50) / 2}
    program = "f(s) = tanh(W@s + x); iterate(f, x, {})"
    peak_memory("grad", program.format(5), **inputs)
    assert peak_memory("grad", program.format(1000), **inputs) < 8 * (1000 * 50 * 8)


def test_a_loop_that_is_only_evaluated_keeps_no_history():
    peak_memory("eval", "f(s) = sin(s); iterate(f, x, 5)", x=np.ones(1000))
    assert peak_memory("eval", "f(s) = sin(s); iterate(f, x, 1000)", x=np.ones(1000)) < 100 * 8000


@pytest.mark.parametrize("program", ["f(x)", "iterate(f, x, 2)"])
def test_a_kink_under_stop_gradient_is_not_reported(program):
    stable = "f(s) = s + sum(exp(s - stop_gradient(max(s)))); "
    assert codes(run("grad", stable + program, "x=1,1")) == []
    assert codes(run("grad", stable.replace("stop_gradient", "") + program, "x=1,1")) == ["kink"]
