"""What --check passes, fails and leaves unchecked, and what it says."""

import json
from contextlib import contextmanager

import mpmath
import numpy as np
import pytest

from gradcli.check.problem import Claim, Problem, Value
from gradcli.check.verify import verify
from gradcli.commands.numeric import VjpJob
from gradcli.progress import showing_progress
from gradcli.results import Digits, Sparse
from gradcli.syntax.parser import parse
from tests.support.checking import checked, status
from tests.support.helpers import run


def judged(program, results, claim=Claim("grad"), work=8e7, **inputs):  # noqa: B008
    """The verdict on hand-made results, each of which makes this claim about the first input."""
    values = {name: Value(np.asarray(x)) for name, x in inputs.items()}
    problem = Problem(parse(program), values, dict.fromkeys(results, claim), list(inputs)[:1])
    return verify(problem, {name: np.asarray(x) for name, x in results.items()}, work)


def verdict(*args, **keywords):
    return judged(*args, **keywords).details["status"]


@pytest.mark.parametrize(
    "words",
    [
        ("eval", "(1 - cos(x))/x**2", "x=1e-9"),
        ("eval", "(1 - cos(x))/x**2", "x=1e-40"),  # where 50 digits make the same mistake
        ("eval", "(x + 1e16) - 1e16", "x=0.3"),
        ("eval", "(x + y) - y", "x=0.3", "y=1e16"),
        ("eval", "mean(x*x) - mean(x)**2", "x=1e8 + arange(4)/10"),
        ("eval", "sqrt(x*x + 1) - x", "x=3000", "--dtype", "float32"),
        ("grad", "(exp(x) - 1 - x)/x**2", "x=1e-9"),
    ],
    ids=" ".join,
)
def test_cancellation_fails(words):
    outcome = checked(*words)
    assert (outcome.extra["check"]["status"], outcome.status) == ("failed", 3)
    assert "cancellation" in outcome.failures[0]
    assert outcome.results


@pytest.mark.parametrize(
    "words",
    [
        ("grad", "log(exp(x) + exp(2*x))", "x=400"),
        ("grad", "log(exp(x) + exp(2*x))", "x=20000"),
        ("eval", "x/sqrt(1 + x*x)", "x=1e20", "--dtype", "float32"),
        ("eval", "x*x", "x=100", "--dtype", "int8"),
    ],
    ids=" ".join,
)
def test_an_overflow_on_the_way_fails(words):
    assert status(*words) == "failed"


@pytest.mark.parametrize(
    "words",
    [
        ("grad", "sin(x)**2 + cos(x)**2 + (3*x - 0.3)**2", "x=0.1"),
        ("grad", "exp(log(x)) - x", "x=0.1,3,17"),
        ("grad", "sum(softmax(x))", "x=randn(5)", "--order", "2"),
        ("grad", "sum(softmax(x))", "x=randn(5)", "--dtype", "float32"),
        ("grad", "cos(x)", "x=pi"),
        ("eval", "x*sin(pi)", "x=2"),
        ("eval", "floor(x*10), x*3 == 0.9", "x=0.3"),
        ("grad", "where(x > 0.1, x*x, x)", "x=0.1", "--dtype", "float32"),
        ("grad", "f(s) = 3.9*s*(1 - s); iterate(f, x, 200)", "x=0.3"),
        ("eval", "solve(H, ones(11))", "H=1/(arange(11) + arange(11)[:, None] + 1)"),
        ("grad", "tanh(x)", "x=300"),
        ("grad", "exp(x)", "x=800,-800,1"),
        ("grad", "sqrt(x)", "x=0,4"),
        ("grad", "log(x)", "x=-2,4"),
        ("grad", "x*y", "x=nan,1", "y=2,inf"),
        ("grad", "abs(x) + relu(x) + norm(x) + std(x) + maximum(x, 0) + max(x) + sort(x)*[1, 2]", "x=0,0"),
        ("grad", "where(x > 0, sqrt(x), 2*x)", "x=-4,9", "--order", "2"),
        ("jacobian", "sqrt(x)", "x=0,4"),
        ("grad", "sum(x**k)", "x=0", "k=0,1,2,3", "--wrt", "x", "--order", "2"),
        ("grad", "xlogy(x, y)", "x=0,0,1,2,0", "y=0,1,0,3,-1", "--order", "2"),
        ("grad", "arctan2(-x, y)", "x=0,1", "y=-1,1"),
        ("grad", "maximum(x, y) + logaddexp(x, y)", "x=nan,1,inf,1", "y=1,nan,inf,2"),
        ("grad", "jvp(log(x), x, [0, 1])", "x=-1,2"),
        ("grad", "gelu(x) + erfc(x) + softplus(x)", "x=1e300,-1e300,40,-40"),
        ("grad", "gammaln(x)", "x=0,-1,-1.5,200,1"),
        ("grad", "sqrt(z) + arcsin(z)", "z=[-4+0j, 2+0j, 2j]"),
        ("eval", "qr(A), svd(A), pinv(A)", "A=[[1,2],[2,4],[3,6]]"),
        ("grad", "eigvalsh(A)", "A=randn(2,4,4)", "--order", "2"),
        ("grad", "sinc(x)", "x=0,3e-9", "--order", "3"),
        ("hessian", "det(A)", "A=[[3,6],[1,2]]"),
        ("grad", "sum(eigvalsh(A)**2)", "A=eye(3)"),
        ("grad", "svd(A)[0]@svd(A)[2]*[[0, 1], [0, 0]]", "A=3*eye(2)"),
        ("grad", "cos(sqrt(x))", "x=0", "--precise"),
        ("grad", "relu(x) - relu(-x)", "x=0", "--precise"),
        ("grad", "gamma(x)*sin(x)**x", "x=0.1", "--order", "3", "--digits", "60"),
        ("grad", "exp(x*1j)*pi", "x=1/3", "--digits", "40"),
    ],
    ids=" ".join,
)
def test_what_is_no_fault_passes(words):
    outcome = checked(*words)
    assert (outcome.extra["check"]["status"], outcome.status) == ("passed", 0), outcome.failures
    json.dumps(outcome.meta(), allow_nan=False)


@pytest.mark.parametrize(
    "words",
    [("cos(sqrt(x))", "x=0"), ("log_ndtr(x)", "x=-1e10"), ("log(x)", "x=-1"), ("x*x", "x=zeros(0)")],
    ids=" ".join,
)
def test_no_number_is_no_pass(words):
    outcome = checked("grad", *words)
    assert (outcome.extra["check"]["status"], outcome.status) == ("unchecked", 3)


def test_the_threshold_is_the_root_of_eps_of_each_entry():
    x = np.array([1.0, 1e-12])
    assert verdict("x*x", {"g": 2 * x * [1, 1 + 1e-8]}, x=x) == "passed"
    assert verdict("x*x", {"g": 2 * x * [1, 1 + 2e-8]}, x=x) == "failed"
    narrow = x.astype(np.float32)
    assert verdict("x*x", {"g": 2 * narrow * np.float32([1, 1.0003])}, x=narrow) == "passed"
    assert verdict("x*x", {"g": 2 * narrow * np.float32([1, 1.0004])}, x=narrow) == "failed"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["eval", "[1e9, (1 - cos(x))/x**2]", "x=1e-9"], "failed"),
        (["eval", "[1e9, (1 - cos(x))/x**2]", "x=1e-4", "--dtype", "float32"], "failed"),
        (["grad", "x*(1 + erf(x/sqrt(2)))/2", "x=linspace(-9, 9, 50)"], "failed"),
        (["grad", "x*(1 + erf(x/sqrt(2)))/2", "x=linspace(-9, 9, 50)", "--dtype", "float32"], "passed"),
        (["vjp", "tanh(x@y)", "x=randn(20, 30)", "y=randn(30, 20)/5", "--dtype", "float16"], "passed"),
        (["grad", "sin(x)", "x=pi*arange(9)/2"], "passed"),
    ],
)
def test_small_entries(words, expected):
    assert status(*words) == expected


@pytest.mark.parametrize(
    ("program", "x", "shown"),
    [
        ("sin(x)**2 + cos(x)**2", 0.3, 1e-10),  # more than noise
        ("(3*x - 0.3)**2", 0.1, 1e-12),  # more than a few ulp would change
        ("abs(x)", 0.0, 1.0),  # against the convention
        ("log(x)", -2.0, -0.5),  # outside the domain
        ("x*x", 1.0, np.nan),
        ("x*x", 1.0, np.inf),
        ("sqrt(x)", 0.0, 0.0),
        ("cos(sqrt(x))", 0.0, 0.0),
        ("exp(x)", 800.0, -np.inf),
        ("abs(x)**2", 1 + 2j, 2 - 4j),
        ("x*x", [1.0, 2.0], [[2.0, 4.0]]),
    ],
)
def test_a_wrong_gradient_is_never_excused(program, x, shown):
    assert verdict(program, {"g": shown}, x=x) == "failed"


def test_a_failure_names_the_entry_and_both_numbers():
    (reason,) = judged("x*x", {"g": [2.0, 4.5, 6.0]}, x=[1.0, 2.0, 3.0]).reasons
    assert reason == "g[1] is 4.5, against 4 (1 of 3 entries checked are wrong)"


def test_every_digit_of_a_long_answer_counts():
    with mpmath.workdps(70):
        right = mpmath.nstr(mpmath.cos(mpmath.mpf(1) / 10), 60)
    problem = Problem(
        parse("sin(x)"), {"x": Value(np.array(0.1), parse("0.1"))}, {"g": Claim("grad")}, ["x"], digits=60
    )
    for text, expected in ((right, "passed"), (right[:-4] + "0000", "failed")):
        assert (
            verify(problem, {"g": Digits(np.array(float(text)), np.array(text, object))}).details["status"] == expected
        )


def test_an_entry_missing_from_a_sparse_result_is_found():
    claims, picked = {"j": Claim("jacobian")}, [range(3)] * 2
    problem = Problem(parse("x*x"), {"x": Value(np.arange(1.0, 4))}, claims, ["x"], picked=picked)
    places = np.array([0, 2])
    (reason,) = verify(problem, {"j": Sparse((3, 3), places, places, np.array([2.0, 6.0]))}).reasons
    assert reason.startswith("j[1, 1] is 0, against 4")


class TestLargeInputs:
    x, y = np.random.default_rng(0).normal(size=(2, 150, 150)) / 12
    gradient = np.cos(x @ y) @ y.T

    def test_a_sample_is_checked_and_named(self):
        details = judged("sum(sin(x@y))", {"g": self.gradient}, work=2e6, x=self.x, y=self.y).details
        assert details["status"] == "passed"
        assert 0 < details["entries"] == details["results"]["g"]["entries"] < details["results"]["g"]["of"] == 22500
        assert "sampled" in details["method"] and "at 50 digits" in details["method"]
        assert verdict("sum(sin(x@y))", {"g": self.gradient * 1.0001}, work=2e6, x=self.x, y=self.y) == "failed"

    @pytest.mark.parametrize("stray", [np.nan, 1e6])
    def test_a_stray_entry_is_in_the_sample(self, stray):
        gradient = self.gradient.copy()
        gradient[77, 3] = stray
        assert verdict("sum(sin(x@y))", {"g": gradient}, work=2e6, x=self.x, y=self.y) == "failed"

    def test_what_50_digits_cannot_afford_is_checked_in_floats(self):
        value, claim = np.sin(self.x @ self.y).sum(), Claim("value")
        details = judged("sum(sin(x@y))", {"v": value}, claim, 1e6, x=self.x, y=self.y).details
        assert details["status"] == "passed" and "double precision" in details["method"]
        assert verdict("sum(sin(x@y))", {"v": value * 1.0001}, claim, 1e6, x=self.x, y=self.y) == "failed"

    @pytest.mark.parametrize(("work", "method"), [(1e5, "double precision"), (5e5, "at 50 digits")])
    def test_a_nan_that_the_check_finds_too_is_undefined_without_room_for_limits(self, work, method):
        x = self.x[:60, :60]
        results = {"v": [np.nan, np.linalg.norm(x @ x)]}
        details = judged("sqrt([-1, 1]*sum((x@x)**2))", results, Claim("value"), work, x=x).details
        assert (details["status"], details["excused"]) == ("passed", {"undefined": 1}) and method in details["method"]

    def test_floats_do_not_vouch_for_a_nan_from_their_own_overflow(self):
        program = "[sum(exp(1e4*x@y))/sum(exp(1e4*y@x)), 1]"
        assert verdict(program, {"v": [np.nan, 1]}, Claim("value"), 1e6, x=self.x, y=self.y) == "unchecked"

    def test_floats_do_not_vouch_for_their_own_cancellation(self):
        value = (1 - np.cos(1e-9 * self.x @ self.y)).sum()
        assert verdict("sum(1 - cos(1e-9*x@y))", {"v": value}, Claim("value"), 1e6, x=self.x, y=self.y) == "unchecked"

    def test_lines_of_a_large_matrix_are_sampled(self):
        outcome = checked("hessian", "sum(x[1:]**2*x[:-1])", "x=randn(3000)", "--sparse", "--only", "hessian")
        assert outcome.extra["check"]["status"] == "passed"
        assert 3000 <= outcome.extra["check"]["entries"] < 3000**2


def test_past_the_budget_is_unchecked():
    details, _, (reason,) = judged("f(s) = sin(s); iterate(f, x, 10000000)", {"g": 0.0}, x=1.0)
    assert (details["status"], details["entries"]) == ("unchecked", 0)
    assert "budget of 80,000,000" in reason


def test_progress_is_reported():
    seen = []

    @contextmanager
    def display(description, total):
        yield lambda done, remark: seen.append((description, done / total))

    with showing_progress(display):
        assert verdict("f(s) = s + 0*sin(s); iterate(f, x, 1000)", {"g": 1.0}, x=1.0) == "passed"
    assert len(seen) > 1 and all(what == "checking" and 0 <= share <= 1 for what, share in seen)


@pytest.mark.parametrize(("program", "factor"), [("eigh(x)[1]", np.linalg.eigh), ("qr(x)[0]", np.linalg.qr)])
def test_a_decomposition_may_have_other_signs(program, factor):
    for size, verdict_if_flipped in ((3, "passed"), (8, "unchecked")):
        x = np.cos(np.outer(*[np.arange(1.0, size + 1)] * 2))
        vectors = factor(x)[program.startswith("eigh")]
        flipped = vectors * (-1) ** np.arange(size)
        assert verdict(program, {"v": flipped}, Claim("value"), x=x) == verdict_if_flipped
        assert verdict(program, {"v": flipped.T}, Claim("value"), x=x) != "passed"


@pytest.mark.parametrize("program", ["log(x@y)", "log((1*x)@y)"])
def test_a_large_product_keeps_its_tiny_and_infinite_entries(program):
    x, y = np.random.default_rng(0).uniform(1, 2, (60, 60)), np.eye(60)
    x[:, 1] *= 1e-200
    x[5], y[:, 7] = np.inf, 1
    with np.errstate(invalid="ignore"):
        assert verdict(program, {"v": np.log(x @ y)}, Claim("value"), x=x, y=y) == "passed"


def test_a_result_of_an_unknown_form_is_unchecked_and_not_taken_for_a_gradient(monkeypatch):
    monkeypatch.setattr(VjpJob, "per_variable", lambda self, form: {"vjp_x": ("novel", 0, 1)})
    assert run("vjp", "x*x", "x=3", "--check").extra["check"]["status"] == "unchecked"
