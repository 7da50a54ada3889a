"""Standard errors through `eval`, against closed forms and the independent check."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gradcli.errors import UsageError
from tests.support.helpers import codes, results, run


def test_errors_add_in_quadrature_and_shares_sum_to_one():
    found = results("eval", "4*pi**2*L/T**2", "L=1.2±0.005", "T=2.2 +/- 1/100")
    parts = np.array([0.005 / 1.2, 2 * 0.01 / 2.2]) ** 2
    assert list(found) == ["value", "stderr_value", "share_L", "share_T"]
    assert_allclose(found["stderr_value"], found["value"] * np.sqrt(parts.sum()))
    assert_allclose([found["share_L"], found["share_T"]], parts / parts.sum())


@pytest.mark.parametrize(
    "words",
    [
        ("a*sin(x), sum(x*x), k", "x=1,2,3±0.01,0.02,0", "a=2±0.01", "k=1"),
        ("A@v", "A=[[1,2],[3,4],[5,6]]±0.1,0.2", "v=1,-2±0.1", "--precise"),
        ("sum(x)*a", "x=[[1,2],[3,4]]±0.1,0.2", "a=2±0.1", "--vmap", "x=1"),
        ("a*exp(t/8)", "a=2±0.1", "t=arange(5)", "--dtype", "float32"),
        ("b[0]*exp(-k*t) + b[1]", "b=1,2", "k=1", "t=0,1", "--wrt", "k,b", "--covariance", "(eye(3) + 1)/1e4"),
        ("a**2", "a=3", "--wrt", "a", "--covariance", "0.01"),
    ],
)
def test_the_independent_check_agrees(words):
    outcome = run("eval", *words, "--check", "--strict")
    assert outcome.status == 0, (outcome.failures, outcome.warnings)
    assert outcome.extra["check"]["status"] == "passed"


def test_long_arrays():
    assert_allclose(results("eval", "3*x", "x=ones(200000)±0.1")["stderr_value"], 0.3)
    assert_allclose(results("eval", "diff(x)", "x=ones(1500)±0.1")["stderr_value"], np.sqrt(0.02))
    assert_allclose(results("eval", "mean(x)", "x=ones(40000)±1")["stderr_value"], 1 / 200)
    assert_allclose(results("eval", "x*1e-25", "x=1±0.1", "--dtype", "float32")["stderr_value"], 1e-26, 1e-6)


@pytest.mark.parametrize(
    ("misleads", "words"),
    [
        (True, ("x**2", "x=0±1")),
        (True, ("x**3", "x=0±1")),
        (True, ("x*y", "x=0±1", "y=0±1")),
        (True, ("sin(x)", "x=pi/2±0.1")),
        (True, ("sin(x)", "x=0±3")),
        (True, ("sqrt(x)", "x=0.1±1")),
        (True, ("1/x", "x=0.5±1")),
        (True, ("exp(x)", "x=0±2")),
        (True, ("x**2", "x=5,0.1±0.5")),
        (True, ("x > 1", "x=1.1±1")),
        (True, ("a*b", "a=0", "b=0", "--wrt", "a,b", "--covariance", "eye(2)")),
        (False, ("x**2", "x=3±0.3")),
        (False, ("1/x", "x=2±0.2")),
        (False, ("log(x)", "x=1±0.2")),
        (False, ("sum(x**2)", "x=ones(1000)±0.1")),
        (False, ("x - x + 1", "x=1±1")),
        (False, ("sin(x)**2 + cos(x)**2", "x=1±0.5")),
        (False, ("x**2", "x=1e10±1e-7")),
        (False, ("sqrt(x) + y", "x=0±0", "y=1±1")),
    ],
)
def test_a_warning_where_first_order_misleads(misleads, words):
    assert ("nonlinear" in codes(run("eval", *words))) == misleads


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("only eval", ("grad", "x", "x=1±1")),
        ("would be lost", ("eval", "y", "x=1±1", "y=2*x")),
        ("would be lost", ("eval", "x[i]", "x=1,2±1", "i=1±0.5")),
        ("0 or more", ("eval", "x", "x=1±-1")),
        ("do not broadcast", ("eval", "x", "x=1,2±1,2,3")),
        ("complex", ("eval", "x*1j", "x=1±1")),
        ("only together", ("eval", "x", "x=1", "--wrt", "x")),
        ("cannot go with", ("eval", "x", "x=1±1", "--wrt", "x", "--covariance", "1")),
        (r"shape \(2, 2\)", ("eval", "x", "x=1,2", "--wrt", "x", "--covariance", "1,2")),
        ("not symmetric", ("eval", "x", "x=1,2", "--wrt", "x", "--covariance", "[[1,0.5],[0,1]]")),
        ("semidefinite", ("eval", "x", "x=1,2", "--wrt", "x", "--covariance", "[[1e-20,2e-10],[2e-10,1]]")),
    ],
)
def test_refusals(message, words):
    with pytest.raises(UsageError, match=message):
        run(*words)


def test_values_and_errors_from_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a±b.csv").write_text("v,dv (±)\n1,0.5\n2,\n3,0.25\n")
    assert results("eval", "x", "x=a±b.csv:v")["value"].tolist() == [1, 2, 3]
    (tmp_path / "a±b.csv").rename("t.csv")
    found = results("eval", "2*x", "x=t.csv:v±t.csv:dv (±)", "--missing", "drop")
    assert found["stderr_value"].tolist() == [1, 0.5]
