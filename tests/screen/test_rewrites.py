"""Our own rewrites keep the digits that the program has as it is written."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.helpers import run

random = np.random.default_rng(0)


def hessian(program, *words, **arrays):
    outcome = run("hessian", program, "--wrt", "w", *words, **arrays)
    assert not outcome.warnings
    matrix = outcome.results["hessian"]
    return matrix.dense() if "--sparse" in words else matrix


def test_a_product_keeps_its_order():
    x = np.ones(200)
    x[0] = 1e18
    arrays = {"D": np.eye(200) - np.eye(200, k=-1), "L": np.tril(np.ones((200, 200))), "x": x}
    assert (run("eval", "(D@L)@x", "--backend", "native", "--no-screen", **arrays).results["value"] == x).all()


def test_an_outer_difference_is_taken_before_it_is_squared():
    X = 1e8 + random.normal(size=(200, 5))
    differences = (X[:, None] - X).reshape(-1, 5)
    found = hessian("s = X@w; sum((s[:, None] - s)**2)", "--no-screen", X=X, w=np.zeros(5))
    assert_allclose(found, 2 * differences.T @ differences, atol=0.05)


@pytest.mark.parametrize("words", [[], ["--sparse"]])
def test_a_matrix_that_the_algebra_spoils_is_found_again_as_written(words):
    X = 1e6 + random.normal(size=(50, 40))
    E = np.eye(50)[random.integers(0, 50, 2000)] - np.eye(50)[random.integers(0, 50, 2000)]
    found = hessian("sum((E@(X@w))**2)", *words, E=E, X=X, w=np.zeros(40))
    assert_allclose(found, 2 * (E @ X).T @ (E @ X), atol=1e-4)
