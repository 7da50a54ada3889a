"""What the screen says about formulas whose loss, or soundness, is known from the textbooks."""

import shlex
import warnings

import numpy as np
import pytest

import gradcli
from gradcli.errors import Code
from gradcli.functions.solvers.root_finding import RootFinder
from gradcli.screen import extended
from tests.support.cancelling import random_job, verdicts
from tests.support.cuda_standin import standing_in
from tests.support.helpers import codes, run


def screened(line, *words):
    return run(*shlex.split(line), *words)


def inaccurate(outcome):
    return [warning for warning in outcome.warnings if warning.code == Code.INACCURATE]


@pytest.mark.parametrize(
    "line, blamed, words",
    [
        ("grad (1-cos(x))/x**2 x=1e-6 --only grad_x", "1-cos(x)", "no correct digit (it is about -8.3e-08)"),
        ("eval log(1+x) x=1e-12", "log(1+x)", "only 4 correct digits (it is about 1e-12)"),
        ("eval log(1+exp(-x)) x=300", "log(1+exp(-x))", "about 5.1e-131"),
        ("eval (1-cos(x))/x/x x=1e-200", "1-cos(x)", "about 0.5"),
        ("eval 1-cos(1e-9)", "1-cos(1e-9)", "about 5e-19"),
        ("eval sqrt(x*x+y) x=1e-170 y=0.", "x*x", "underflows"),
        ("eval erfc(x)*1e300 x=28", "erfc(x)", "underflows"),
        ("eval sum([c,x,-c]) c=1e20 x=1.", "sum([c,x,-c])", "cancels"),
        ("eval diff(cos(x)) x=1e-9,2e-9", "diff(cos(x))", "value[0] has no correct digit (it is about -1.5e-18)"),
        ("eval relu(1-cos(x)) x=1e-9", "1-cos(x)", "cancels"),
        ("eval relu(cosh(x)-1) x=1e-9", "cosh(x)-1", "cancels"),
        ("grad sqrt(x+1)-sqrt(x) x=1e13 --only grad_x", "sqrt(x+1)-sqrt(x)", "the derivative of this cancels"),
        ("eval real(exp(1j*x)-1) x=1e-8", "exp(1j*x)-1", "about -5e-17"),
        ("eval exp(z)-1 z=1e-6+1e-7j --dtype complex64", "exp(z)-1", "cancels"),
        ("eval exp(x)-1 x=1e-6 --dtype float32", "exp(x)-1", "only 1 correct digit"),
        ("eval exp(x)-1 x=7e-4 --dtype float16", "exp(x)-1", "no correct digit"),
        ("eval x*x/x x=1e-25 --dtype float32", "x*x", "underflows"),
        ("eval 'n=arange(11); sum(solve(1/(n[:,None]+n+1),x))' x=ones(11)", "solve(1/(n[:,None]+n+1),x)", "121"),
        ("eval 'iterate(lambda s: s+(1-cos(x)), 0*x, 5)' x=1e-9", "1-cos(x)", "about 2.5e-18"),
        (
            "eval 'while_loop(lambda s: s<4.5, lambda s: s+1.+x, 0.)-5.' x=1e-18",
            "while_loop(lambda s: s<4.5, lambda s: s+1.+x, 0.)-5.",
            "about 5e-18",
        ),
        ("hessian sum((1-cos(x))/x**2) x=1,1e-4 --only hessian", "1-cos(x)", "hessian[1, 1]"),
        ("hessian sum((1-cos(x))/x**2) x=logspace(-5,0,200) --sparse --only hessian", "1-cos(x)", "an entry of"),
        ("jacobian (1-cos(x))/x**2 x=1,1e-6 --only jacobian", "1-cos(x)", "jacobian[1, 1]"),
        ("jvp (1-cos(x))/x**2 x=1,1e-6 --vmap x=0", "1-cos(x)", "jvp[1]"),
        ("eval mean(x**2)-mean(x)**2 x=1e12+randn(200000)", "mean(x**2)-mean(x)**2", "no correct digit"),
    ],
)
def test_a_loss_is_counted_and_blamed(line, blamed, words):
    (warning,) = screened(line).warnings
    assert (warning.code, warning.span.text) == (Code.INACCURATE, blamed)
    assert words in warning.message


SOUND = [
    "grad 100*(y-x**2)**2+(1-x)**2 x=1 y=1",
    "eval 0.1+0.2-0.3",
    "eval sin(linspace(0,2*pi,11))",
    "grad sin(x)**2+cos(x)**2 x=0.3 --order 4",
    "grad sum(softmax(x)) x=randn(5)",
    "grad sum(softmax(x)) x=randn(50000)",
    "eval inv(A)@A A=randn(5,5)",
    "eval 'V=eigh(A+A.T)[1]; V.T@V' A=randn(60,60)",
    "eval eigh([[2,1,1],[1,2,1],[1,1,2.]])",
    "eval pinv([[1,2,3],[4,5,6],[7,8,9.]])",
    "eval 'iterate(lambda x: r*x*(1-x), x0, 200)' r=3.9 x0=0.3",
    "eval sum(floor(arange(400000)/4))",
    "eval floor(x*10) x=0.1,0.3,0.7",
    "eval a[n/2] a=1.,2,3 n=4.",
    "eval exp(-x) x=740",
    "eval x-y x=1.0000001 y=1.0000002",
    "eval sum(x*0.3)-y x=ones(3000) y=900.000001",  # Only a move of every input in one direction explains it.
    """eval "x-astype(astype(x,'float16'),'float64')" x=randn(5)""",
    "grad sum(tanh(X@W)*c) X=randn(100,50) W=randn(50,50)/7 c=randn(100,50) --dtype float32",
]


@pytest.mark.parametrize("line", SOUND)
def test_what_is_sound_or_excused_gets_no_word(line):
    outcome = screened(line)
    assert (outcome.warnings, outcome.notes) == ([], [])
    assert outcome.screened != "none"


def test_it_does_without_a_long_double(monkeypatch):
    monkeypatch.setattr(extended, "IS_AVAILABLE", False)
    assert inaccurate(screened("eval mean(x**2)-mean(x)**2 x=1e7+randn(200000)"))
    assert inaccurate(screened("eval 1-cos(x) x=1e-6"))
    assert not any(screened(line).warnings for line in SOUND[:7])


def test_a_long_loop_is_screened_on_its_back_end():
    line = "eval 'iterate(lambda s: s+x, 0*x, 1000000)' x=0.1 --backend native"
    assert inaccurate(screened(line, "--dtype", "float32"))
    assert not screened(line).warnings


def test_a_job_on_the_gpu_is_screened(tmp_path_factory):
    with standing_in(tmp_path_factory):
        outcome = screened("eval exp(x)-1 x=1,1e-12 --backend cuda")
    assert (outcome.backend, outcome.screened) == ("cuda", "all")
    assert inaccurate(outcome)[0].message.startswith("value[1] has only 4 correct digits")


def test_a_large_job_is_sampled_where_its_inputs_are_extreme():
    x = 1 + np.random.default_rng(0).random(2_000_000)
    x[1_234_567] = 1e-7
    outcome = run("grad", "(1 - cos(x))/x**2", "--only", "grad_x", "--backend", "numpy", x=x)
    assert outcome.meta()["screened"] == "sample"
    assert inaccurate(outcome)[0].message.startswith("grad_x[1234567] has no correct digit")


def test_no_screen_gives_the_same_numbers_and_no_warning():
    on, off = (screened("grad (1-cos(x))/x**2 x=1e-6", *words) for words in ([], ["--no-screen"]))
    assert (on.screened, off.screened, off.warnings) == ("all", "none", [])
    assert on.results == off.results


def test_a_solver_is_named_as_what_kept_a_job_from_being_screened():
    outcome = screened("eval 'root(lambda t: t**3 - x, 1.)' x=8.")
    assert (outcome.screened, outcome.warnings) == ("none", [])
    assert [(note.code, "root" in note.message) for note in outcome.notes] == [("unscreened", True)]
    assert outcome.results["value"] == pytest.approx(2)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "line, blamed",
    [
        ("eval '(1-cos(x))/x**2+root(lambda y: y-1, 0)' x=1e-7", "1-cos(x)"),
        ("jvp 'r=quad(lambda t: x*t, 0, 1); (1-cos(r))/r**2' x=1e-6 --only jvp", "1-cos(r)"),
        ("eval 'exp(odeint(lambda y, t: -y, x, [0, 1]))-1' x=1e-11", "exp(odeint(lambda y, t: -y, x, [0, 1]))-1"),
        ("eval 'r=iterate(lambda s: root(lambda y: 2*y-s, 1), x, 3); log(1+r)' x=1e-12", "log(1+r)"),
        ("grad 'root(lambda y: y*y-x, 1)**2-x' x=2 --order 3", None),
        ("grad 'sum(odeint(lambda y, t: k*(y[::-1]-y), [1, 0], [0, 1, 2]))' k=0.7 --order 2", None),
        ("grad 'quad(lambda t: where(t<a, 1, t), 0, 1)*b' a=0.3 b=2 --wrt b --dtype float32", None),
    ],
)
def test_what_surrounds_a_solver_is_screened(line, blamed, backend):
    outcome = screened(line, "--backend", backend)
    assert [(w.code, w.span.text) for w in outcome.warnings] == [(Code.INACCURATE, blamed)] * bool(blamed)
    assert not any("--precise" in warning.hint for warning in outcome.warnings)
    assert (outcome.screened, [note.code for note in outcome.notes]) == ("none", ["unscreened"])


def test_the_screen_solves_nothing_again(monkeypatch):
    calls, solve = [], RootFinder.__call__
    monkeypatch.setattr(RootFinder, "__call__", lambda *args: calls.append(1) or solve(*args))
    assert inaccurate(screened("eval '1-cos(root(lambda y: y*y-x, x))' x=1e-14"))
    assert len(calls) == 1


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "line, warns",
    [
        ("grad where(log(y)>0,a,2*a) a=1 y=-1 --wrt a", True),
        ("eval sum(sqrt(y)<2) y=1.,-1", True),
        ("eval 'iterate(lambda s: where(sqrt(s)>1,s-5,s+1), y, 3)' y=2.", True),
        ("eval where(log(y)>0,1,2) y=nan", False),
        ("eval where(log(y)>0,1,2) y=nan,-1,-1", True),
        ("eval where(isnan(log(y)),1,2) y=-1.", False),
        ("eval 'v=log(y); where(v!=v,0,v)' y=-1.", False),
        ("eval (y>0)&(log(y)>0) y=-1.,2", False),
        ("grad sum(where(y>0,where(log(y)>1,y,2*y),0)) y=-1,2", False),
        ("grad nansum(relu(log(y))) y=-1,2", False),
    ],
)
def test_a_nan_counts_where_the_program_made_it_and_it_decided_a_result(line, warns, backend):
    assert codes(screened(line, "--backend", backend)) == [Code.NONFINITE] * warns


@pytest.mark.parametrize("screen", [False, True])
def test_python_screens_on_request(screen):
    compiled = gradcli.compile("exp(x) - 1", screen=screen)
    jitted = gradcli.jit(lambda x: gradcli.exp(x) - 1, screen=screen)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for x in (1.0, 1e-12):
            compiled(x=x), jitted(x)
    assert ["only 4 correct digits" in str(warning.message) for warning in caught] == [True, True] * screen


def test_random_programs_are_warned_just_where_they_lose_their_digits():
    found = [pair for seed in range(40) for pair in (verdicts(random_job(seed)) or {}).values()]
    assert sum(lost for lost, _ in found) > 10
    assert sum(lost != warned for lost, warned in found) <= 1


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("eval argmax(log(x)) x=-1,2", 1),
        ("eval argmin(log(x)) x=2,-1", 1),
        ("eval argmax(log(x)) x=-1,-2", 1),
        ("eval argsort(log(x),0) x=[[-1,2],[-3,1]]", 1),
        ("eval sort(log(x))[1] x=-1,2,3", 1),
        ("grad sort(log(x))[0] x=-1,2,2.5", 1),
        ("eval topk(log(x),1,largest=False).values x=-1,2", 1),
        ("eval topk(log(x),1).indices x=-1,2", 1),
        ("eval iterate(lambda\tc:c+argmax(log(x+c)),0,2) x=3,-5", 1),
        ("eval argmax(log(x)) x=nan,2", 0),
        ("eval argmax(log(x),1)[1] x=[[-1,2],[3,4]]", 0),
        ("eval nansum(sort(log(x))) x=-1,2,3", 0),
        ("eval argmax(where(x>0,log(x),-inf)) x=-1,2", 0),
        ("eval sort(log(x)) x=-1,2", 0),
        ("grad median(log(x)) x=-1,2,3", 0),
    ],
)
def test_a_nan_that_the_program_made_and_that_decided_a_ranking_is_reported(line, count):
    warnings = run(*line.split(" ")).warnings
    assert [w.code for w in warnings if "ranking" in w.message] == [Code.NONFINITE] * count


def test_a_long_graph_of_scalars_is_not_compiled_for_the_screen(monkeypatch):
    monkeypatch.setattr("gradcli.screen.shadow._SECONDS_TO_COMPILE", 0)
    monkeypatch.setattr("gradcli.screen.on_backend.compiled", lambda *_: pytest.fail("the shadow was compiled"))
    program = "+".join(f"sin({k}*x)" for k in range(20))
    assert screened(f"grad {program} x=0.5 --backend native").screened == "all"
