"""Maps that are too large for the memory budget run in chunks."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradcli
from gradcli import limits
from gradcli.errors import ComputeError
from tests.support.helpers import codes, run

RANDOM = np.random.default_rng(0)
ARRAYS = {"X": RANDOM.normal(size=(1001, 30)), "w": RANDOM.normal(size=30)}
WIDE = "sum(tanh(outer(X, w)@outer(w, X)))"  # Each of its arrays takes 7 MB over all the cases.
EACH = f"f(X) = {WIDE}; "
BUDGET = ("--max-memory", "5M")


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "words",
    [
        ("grad", f"{WIDE}, w@w", "--vmap", "X=0", "--out-axis", "-1"),
        ("vjp", WIDE, "--vmap", "X=0", "--cotangent", "arange(1001)", "--wrt", "w"),
        ("eval", EACH + "vmap(lambda x: norm(grad(f(x), w)))(X)"),
        ("grad", EACH + "mean(vmap(f)(X))"),
    ],
    ids=lambda words: words[1],
)
def test_chunks_give_the_same_results(words, backend):
    whole, chunked = run(*words, **ARRAYS), run(*words, *BUDGET, "--backend", backend, **ARRAYS)
    assert codes(chunked) == codes(whole)
    assert not whole.notes and (backend == "native" or "chunked" in [note.code for note in chunked.notes])
    for name, wanted in whole.results.items():
        assert_allclose(chunked.results[name], wanted, 1e-9, 1e-11, strict=True)


def test_chunks_keep_to_the_budget():
    words = ("grad", WIDE, "--vmap", "X=0", "--backend", "numpy", *BUDGET)
    run(*words, **ARRAYS)  # This loads the modules.
    tracemalloc.start()
    try:
        run(*words, **ARRAYS)
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_one_bad_case_warns_and_spoils_no_other():
    X = ARRAYS["X"].copy()
    X[-1, 0] = -100
    outcome = run("grad", WIDE + " + sqrt(X[0] + 50)", "--vmap", "X=0", *BUDGET, X=X, w=ARRAYS["w"])
    assert "nonfinite" in codes(outcome)
    assert np.isnan(outcome.results["grad_X"]).any(1).nonzero()[0].tolist() == [1000]


def test_results_that_do_not_fit_are_still_refused():
    with pytest.raises(ComputeError, match="the result needs"):
        run("eval", "outer(X, w)", "--vmap", "X=0", *BUDGET, **ARRAYS)


def test_python():
    X, w = ARRAYS.values()
    wanted = run("eval", WIDE, "--vmap", "X=0", **ARRAYS).results["value"]
    with limits.memory_limited(5 << 20):
        assert_allclose(gradcli.compile(EACH + "vmap(f)(X)")(**ARRAYS), wanted)
        mapped = gradcli.vmap(lambda x: gradcli.tanh(gradcli.outer(x, w) @ gradcli.outer(w, x)).sum())
        assert_allclose(mapped(X).numpy(), wanted)
