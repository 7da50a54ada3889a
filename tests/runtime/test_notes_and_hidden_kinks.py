"""Kinks that are easy to miss, ties that are no kinks, and notes about what is right but surprising."""

import pytest

from gradcli.commands.command_line import parse_words
from gradcli.commands.execute import execute
from gradcli.commands.job_cache import JobCache
from tests.support.helpers import codes, run

SINGLE = ("--dtype", "float32")


@pytest.mark.parametrize(
    "words",
    [
        ("max([x, x, y])", "x=0", "y=0"),
        ("min([x, x, y])", "x=0", "y=0"),
        ("median([x, x, y])", "x=1", "y=1"),
        ("sort([x, x, y])[0]", "x=1", "y=1"),
        ("sort([x, x, y])[2]", "x=1", "y=1"),
        ("max(x[[0, 0, 1, 1]])", "x=2,2"),
        ("min(pad(x, 1))", "x=0,1"),
        ("x[argmin([x[0], x[0], x[1]])]", "x=1,1"),
        ("sum(x[x > 0])", "x=0,-1"),
        ("sum(exp(x[x > 0]))*y + y", "x=0,-1", "y=2"),
        ("sum(A[x > 0]@x)", "x=0,-1", "A=eye(2)"),
        ("sum(x.at[x > 0].set(1))", "x=0,-1"),
        ("where(x, sin(x)/x, 1)", "x=0", "--order", "2"),
        ("any(x)*y", "x=0,0", "y=1"),
        ("all(x)*y", "x=0,1", "y=1"),
        ("astype(x, bool) + x", "x=0"),
        ("relu(x + c - d)", "x=1", "c=1e5", "d=1e5+1", "--wrt", "x", *SINGLE),
        ("abs(x + c - c)", "x=0", "c=1e6", "--wrt", "x", *SINGLE),
        ("relu(x + c - d)", "x=1", "c=1e15", "d=1e15+1", "--wrt", "x"),
        ("maximum(x + 1e5, y + 1e5)", "x=1", "y=1", *SINGLE),
        ("f(s) = abs(s + 1e15 - (1e15 + 1)); iterate(f, x, 1)", "x=1"),
    ],
)
def test_a_hidden_kink_warns(words):
    assert "kink" in codes(run("grad", *words))


@pytest.mark.parametrize(
    "words",
    [
        ("max([x, x, y])", "x=1", "y=0"),
        ("median([x, x, x, y])", "x=1", "y=0"),
        ("sum(sort([x, x, y])*[1, 2, 3])", "x=1", "y=3"),
        ("max(pad(x, 1))", "x=-1,-2"),
        ("sum(x[x > 0]) + sum(x)", "x=-2,-1"),
        ("any(x)*y", "x=0,1", "y=1"),
        ("where(m, x, 0)", "x=1,2", "m=0,1", "--wrt", "x"),
        ("p = x + 1e5; sum(abs(p[:, None] - p))", "x=1,2,4", *SINGLE),
        ("abs(relu(x) + 1e5 - 1e5) + x", "x=-1", *SINGLE),
        ("minimum(sigmoid(x), 1) + x", "x=50"),
    ],
)
def test_a_lasting_tie_does_not(words):
    assert "kink" not in codes(run("grad", *words))


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("stepwise", ("grad", "mean(S*z > 1)", "S=3", "z=0.1,2", "--wrt", "S")),
        ("stepwise", ("jacobian", "floor(x)*y + sign(x)", "x=1.5", "y=2")),
        ("stepwise", ("grad", "f(s) = s + (x > 1); iterate(f, y, 3)", "x=2", "y=2")),
        ("stepwise", ("eval", "grad(round(x), x)", "x=1.2")),
        ("independent", ("eval", "y = x**2; x = 3; grad(y, x)", "x=1")),
        ("not-hermitian", ("eval", "eigvalsh(A)", "A=[[0,1],[-4,-0.4]]")),
        ("not-hermitian", ("grad", "f(S) = cholesky(S)*2; iterate(f, A, 2)", "A=[[4,1],[1,4]]")),
        ("not-hermitian", ("eval", "cholesky(A)", "A=[[[4,1],[0,4]]]", "--vmap", "A")),
        ("discarded", ("grad", "where(x > 0, sqrt(x), 0)", "x=-1")),
        (None, ("grad", "where(x > 0, sqrt(x), 0)", "x=1")),
        (None, ("grad", "floor(x)*x + stop_gradient(y)", "x=1.5", "y=1")),
        (None, ("grad", "x", "x=1", "y=1", "--wrt", "x,y")),
        (None, ("grad", "sum(cholesky(A@A.T))", "A=randn(4,4)", *SINGLE)),
        (None, ("grad", "xlogy(x, y) + x**2.5", "x=0", "y=1")),
        (None, ("grad", "sum(softmax(where(x > 0, x, -inf))**2)", "x=1,-1,2")),
    ],
)
def test_notes(code, words):
    outcome = run(*words, "--strict")
    assert [note["code"] for note in outcome.meta()["notes"]] == [code] * bool(code)
    assert outcome.status == 0


def test_a_reused_job_gives_the_notes_of_its_own_inputs():
    jobs, program = JobCache(), "where(x > 0, sqrt(x), 0)"
    outcomes = [execute(parse_words(["grad", program, f"x={x}"]), None, jobs) for x in (1, -1, 1, -1)]
    assert [len(outcome.notes) for outcome in outcomes] == [0, 1, 0, 1]


def test_explaining_a_while_loop_does_not_run_it_forever():
    assert codes(
        run("eval", "while_loop(lambda c: c[0] < 1, lambda c: (c[0], c[1] + 1), (log(x), 0.0))[1]", "x=-1")
    ) == ["nonfinite"]
    outcome = run("grad", "while_loop(lambda c: c*c != a, lambda c: (c + a/c)/2, 1.0)", "a=4")
    assert list(outcome.results.values()) == pytest.approx([2, 0.25])


def test_a_nan_that_decides_warns_beside_a_solver_too():
    assert codes(run("eval", "where(log(a) > 0, 1, 2) + root(lambda y: y - 1, 0)", "a=-1")) == ["nonfinite"]
