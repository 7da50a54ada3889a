"""--expect judges each entry by its own size and its own rounding error."""

import numpy as np
import pytest

from tests.support.helpers import run


def status(program, *words, command="grad", **arrays):
    return run(command, program, *words, **arrays).status


@pytest.mark.parametrize("large", ["1e9", "1e15", "1234567890123.456"])
@pytest.mark.parametrize(("small", "expected"), [(6, 0), (6.00000001, 0), (-6, 3), (0, 3), (6.001, 3)])
def test_a_small_entry_cannot_hide(large, small, expected):
    assert status(f"{large}*x[0] + x[1]**2", "x=1,3", "--expect", f"grad_x=[{float(large):.9g}, {small}]") == expected


def test_given_tolerances_hold_for_all_entries_alike():
    for option in ("--rtol", "1.5e-8"), ("--atol", "13"):
        assert status("1e9*x[0] + x[1]**2", "x=1,3", "--expect", "grad_x=[1e9, -6]", *option) == 0


@pytest.mark.parametrize("step", [1e-5, 1e-6])
@pytest.mark.parametrize(
    ("program", "f", "x"),
    [
        ("sum(tanh(x))", lambda x: np.tanh(x).sum(), np.linspace(-20, 20, 21)),
        ("log(sum(exp(x)))", lambda x: np.log(np.exp(x).sum()), np.array([1.0, 2, -30])),
        ("x[0] + x[1]**3", lambda x: x[0] + x[1] ** 3, np.zeros(2)),
        ("sum(cos(x)*x)", lambda x: (np.cos(x) * x).sum(), np.array([0.3, 0.8603335890193798])),
    ],
)
def test_central_differences_match(program, f, x, step):
    differences = [float(f(x + move) - f(x - move)) / (2 * step) for move in step * np.eye(len(x))]
    assert status(program, "--expect", f"grad_x={differences}", x=x) == 0


@pytest.mark.parametrize(
    ("program", "words", "expected"),
    [
        ("sum(softmax(x))", ["x=randn(5)", "--expect", "grad_x=0*x"], 0),
        ("sin(x)", ["x=pi/2,0", "--expect", "grad_x=0,1"], 0),
        ("sin(x)**2 + cos(x)**2", ["x=0.3", "--expect", "grad_x=0", "--precise"], 0),
        ("(1 - cos(x))/x**2", ["x=1e-6", "--expect", "grad_x=-x/12"], 0),
        ("(1 - cos(x))/x**2", ["x=1e-6", "--expect", "grad_x=-88.90058250771835"], 3),
        ("(1 - cos(x))/x**2", ["x=1e-6", "--expect", "grad_x=50", "--no-screen"], 3),
        ("tanh(x)", ["x=0,15", "--expect", "grad_x=1,0"], 3),
        ("tanh(x)", ["x=0,15", "--expect", "grad_x=1,0", "--dtype", "float32"], 0),
        ("sin(x**2)", ["x=1,2", "--expect", "grad_x=1.0806,-2.6146", "--dtype", "float32"], 0),
        ("sin(x**2)", ["x=1,2", "--expect", "grad_x=1.0809,-2.6146", "--dtype", "float32"], 3),
        ("sin(x**2)", ["x=9*randn(99)", "--expect", "grad_x=2*x*cos(x**2)", "--dtype", "float16"], 0),
        ("max(x)", ["x=1.3,1.3", "--expect", "grad_x=1,0", "--dtype", "float32"], 3),
        ("x*x", ["x=1,40000", "--expect", "grad_x=2,inf", "--dtype", "float16"], 0),
        ("abs(z)**2*z", ["z=randn(20) + 1j", "--expect", "value=z*z*conj(z)", "--dtype", "float32"], 0),
        (
            "f(s) = s*0.999; iterate(f, x, 9000)",
            ["x=1,2", "--expect", "grad_x=x/x*0.999**9000", "--dtype", "float32"],
            0,
        ),
        ("f(s) = s*0.9; iterate(f, x, 20)", ["x=1,2", "--expect", "grad_x=x/x*0.9**19", "--dtype", "float16"], 3),
    ],
)
def test_rounding_is_allowed_and_no_more(program, words, expected):
    assert status(program, *words) == expected


def test_a_fit_is_as_good_as_its_solver():
    words = "sum((x - [1e9, 0, 3])**2)", "x=9e8,1,1", "--expect"
    assert status(*words, "x=[1e9, 0, 3]", command="minimize") == 0
    assert status(*words, "x=[1e9, 0, -3]", command="minimize") == 3


def test_a_match_that_means_nothing_gets_a_note():
    outcome = run("grad", "(x + 300)**2 - 600*x", "x=rand(20)", "--dtype", "bfloat16", "--expect", "grad_x=3*x")
    assert not outcome.status and "inconclusive" in [note.code for note in outcome.notes]


def test_a_coarse_tolerance_gets_a_note():
    x = np.linspace(0, 1, 200_000).astype(np.float16)
    outcome = run("grad", "sin(x)", "--only", "grad_x", "--expect", "grad_x=cos(x)", "--max-memory", "1500K", x=x)
    assert not outcome.status and "could not be measured" in outcome.notes[-1].message
