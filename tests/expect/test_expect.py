"""--expect: the verdict, the worst element and the likely cause."""

import json

import numpy as np
import pytest

from gradcli.errors import UsageError
from gradcli.expect.verdict import compare
from tests.support.helpers import run

SQUARE, WIDE = np.random.default_rng(0).normal(size=(6, 6)), np.random.default_rng(1).normal(size=(4, 7))
COMPLEX, STACK = SQUARE + 1j * SQUARE[::-1], np.random.default_rng(2).normal(size=(2, 3, 4))
SYMMETRIC = SQUARE + SQUARE.T


def changed(array, key, value):
    copy = array.copy()
    copy[key] = value
    return copy


@pytest.mark.parametrize(
    ("result", "yours", "cause"),
    [
        (SQUARE, SQUARE.T, "is transposed"),
        (WIDE, WIDE.T, "is transposed"),
        (WIDE, WIDE.T + 1, "transposed shape"),
        (STACK, STACK.transpose(0, 2, 1), "axis order (0, 2, 1)"),
        (WIDE, WIDE.T.reshape(4, 7), "column-major"),
        (WIDE, WIDE.ravel(), "reshaping"),
        (COMPLEX, COMPLEX.conj(), "is conjugated"),
        (COMPLEX, COMPLEX.conj().T, "conjugated and transposed"),
        (COMPLEX, COMPLEX.conj() / 2, "conjugated and off by a constant factor of 0.5"),
        (WIDE, -WIDE, "sign is flipped"),
        (WIDE, 2 * WIDE, "constant factor of 2"),
        (WIDE, WIDE / 7, "a mean taken for a sum"),
        (WIDE, 1.001 * WIDE, "constant factor of 1.001"),
        (SQUARE, 3 * SQUARE.T, "transposed and off by a constant factor of 3"),
        (np.array(3.0), np.array(6.0), "factor of 2, though one element"),
        (WIDE, WIDE + 0.25, "offset of 0.25"),
        (WIDE, 0 * WIDE, "all zeros"),
        (WIDE, changed(WIDE, 3, 0), "in row 3, where yours is 0; check the loop's bounds"),
        (WIDE, changed(WIDE, np.s_[:, 1], 5), "in column 1"),
        (WIDE, changed(WIDE, (1, 2), np.nan), "NaN or infinite in 1 place"),
        (changed(WIDE, (1, 2), np.nan), changed(WIDE, (1, 2), np.nan), "both hold NaN"),
        (changed(WIDE, (1, 2), np.nan), WIDE, "itself holds NaN"),
        (WIDE, WIDE[::-1], "reversed along axis 0"),
        (WIDE, np.roll(WIDE, 1, 1), "shifted by one along axis 1"),
        (SYMMETRIC, 2 * SQUARE, "symmetrising"),
        (SQUARE, SQUARE + np.diag(np.diag(SQUARE)), "only the diagonal"),
        (SQUARE, np.tril(SQUARE), "upper triangle"),
        (SQUARE, abs(SQUARE), "sign is flipped in those"),
        (WIDE, WIDE.astype(np.float16).astype(float), "through float16"),
        (WIDE.sum(0), WIDE, "summing over its axis 0"),
        (WIDE, WIDE.sum(1), "summed over axis 1"),
        (np.ones(3), np.array(1.0), "never broadcasts"),
    ],
)
def test_the_likely_cause(result, yours, cause):
    matches, message, details, _ = compare("g", result, yours, None, None)
    assert not matches
    assert cause in details["cause"] and details["cause"] in message
    json.dumps(details, allow_nan=False)


def test_no_cause_is_made_up():
    assert compare("g", WIDE, np.cos(9 * WIDE), None, None).details["cause"] is None


def test_the_worst_element_and_the_count():
    outcome = run("grad", "x*x", "x=1,2,3", "--expect", "grad_x=2.5,4,9")
    assert outcome.status == 3 and outcome.results["grad_x"].tolist() == [2, 4, 6]
    assert "2 of 3 elements" in outcome.failures[0] and "grad_x[2] is 6.0, but yours is 9.0" in outcome.failures[0]
    assert outcome.extra["expect"]["grad_x"].items() >= {"worst": [2], "differing": 2, "max_error": 3}.items()


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["grad_x=2*x"], 0),
        (["grad_x=[[2*x]]"], 0),
        (["grad_x=2*x + 1e-8"], 0),
        (["grad_x=2*x + 1e-6"], 3),
        (["grad_x=(2*x*(1 + 1e-6)).astype('float32')"], 0),
        (["grad_x=2*x*(1 + 1e-6)", "--dtype", "float32"], 0),
        (["grad_x=2*x + 1e-4", "--dtype", "float32"], 3),
        (["grad_x=2*x + 1e-4", "--dtype", "float32", "--rtol", "3.5e-4"], 0),
        (["grad_x=2*x + 1e-4", "--rtol", "1e-4"], 0),
        (["grad_x=2*x + 1e-4", "--atol", "2e-4"], 0),
        (["grad_x=2*x + 1e-12", "--atol", "0", "--rtol", "0"], 3),
        (["grad_x=2*x + 1j"], 3),
        (["grad_x=3*x", "--expect", "grad_x=2*x"], 3),
        (["grad_x=2*x", "--expect", "value=x"], 3),
        (["grad_x=2*x", "--digits", "30"], 0),
    ],
)
def test_tolerances(words, status):
    outcome = run("grad", "x*x", "x=0,2,3", "--expect", *words)
    assert outcome.status == status
    assert any(report["status"] == "failed" for report in outcome.extra["expect"].values()) == bool(status)
    assert status or "matches yours" in outcome.remarks[-1]


def test_infinities_match_only_themselves():
    assert run("grad", "sqrt(x)", "x=0,4", "--expect", "grad_x=inf,0.25").status == 0
    assert run("grad", "sqrt(x)", "x=0,4", "--expect", "grad_x=1e300,0.25").status == 3
    assert run("grad", "sqrt(x)", "x=0,4", "--expect", "grad_x=inf,9").status == 3


def test_integers_are_compared_exactly():
    large = np.array([2**60, 1])
    assert compare("v", large, large, None, None).matches
    assert not compare("v", large, large + [1, 0], None, None).matches


def test_sparse_results():
    words = "jacobian", "x*x", "x=1,2,3", "--sparse", "--expect"
    assert run(*words, "jacobian=diag(2*x)").status == 0
    assert "jacobian[0, 1]" in run(*words, "jacobian=diag(2*x).at[0, 1].set(1)").failures[0]


@pytest.mark.parametrize(
    ("words", "message"),
    [(["2*x"], "NAME=VALUE"), (["gradx=2*x"], "did you mean grad_x"), (["value=1", "--only", "grad_x"], "--only")],
)
def test_wrong_calls(words, message):
    with pytest.raises(UsageError, match=message):
        run("grad", "x*x", "x=1", "--expect", *words)
