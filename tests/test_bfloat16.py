"""bfloat16, the one dtype that is not NumPy's, from the command line to Python."""

import json
import subprocess
import sys

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import gradcli
from gradcli import dtypes
from tests.support.helpers import codes, results, run
from tests.support.shell import gradcli as shell

X = np.array([0.1, -1.5, 3.0], bfloat16)
PROMOTIONS = {
    **dict.fromkeys(["bool", "uint8", "int8", "int64", "uint64", "bfloat16"], "bfloat16"),
    **{"float16": "float32", "float32": "float32", "float64": "float64"},
    **{"complex64": "complex64", "complex128": "complex128"},
}


@pytest.mark.parametrize(("other", "wanted"), PROMOTIONS.items())
def test_promotion_is_pytorchs(other, wanted):
    got = results("eval", "x*y, y + x, where(x > 0, x, y), concatenate([y, x])", x=X, y=np.ones(3, dtypes.named(other)))
    assert {x.dtype.name for x in got.values()} == {wanted}


def test_numbers_do_not_widen_it():
    got = results("eval", "2.5*x + a, x*1j", "a=0.1", x=X)
    assert [x.dtype.name for x in got.values()] == ["bfloat16", "complex64"]


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_long_sums_and_products_round_once(backend):
    """Added up in bfloat16, ones would stop at 256."""
    program = (
        "sum(x), mean(x), x@x, cumsum(x)[-1], sum(x*x[:2, None], 1)[0], grad(sum(a[i]), a)[0], prod(g), norm(x)**2"
    )
    arrays = {"x": np.ones(4096, bfloat16), "a": X, "i": np.zeros(4096, int), "g": np.full(700, 1 + 2**-7, bfloat16)}
    got = list(results("eval", program, "--backend", backend, **arrays).values())
    assert {x.dtype.name for x in got} == {"bfloat16"}
    assert_allclose(np.array(got, float), [4096, 1, 4096, 4096, 4096, 4096, (1 + 2**-7) ** 700, 4096], 2**-8)


@pytest.mark.parametrize(
    "words",
    [
        ("grad", "sum(tanh(x)**2)", "--order", "3", "--check"),
        ("jacobian", "softmax(x)", "--check"),
        ("jacobian", "x[1:]*x[:-1]", "--sparse"),
        ("hessian", "logsumexp(x)", "--backend", "native"),
        ("jvp", "gelu(x)", "--tangent", "x=1,2,3"),
        ("grad", "f(c, t) = (c*t + 1, c); scan(f, x[0], x)[0]", "--backend", "native"),
        ("grad", "sin(x)", "--vmap", "x"),
        ("grad", "sum(exp(x))", "--precise"),
        ("grad", "where(x > 0, sqrt(x), 0)"),
    ],
    ids=" ".join,
)
def test_commands_agree_with_float64(words):
    narrow, wide = run(*words, x=X), run(*words, x=X.astype(float))
    assert (narrow.status, codes(narrow)) == (0, [])
    for got, wanted in zip(narrow.results.values(), wide.results.values(), strict=True):
        assert got.dtype == bfloat16
        got, wanted = (x.dense() if hasattr(x, "dense") else x for x in (got, wanted))
        assert_allclose(got.astype(float), wanted, 0.04, 0.04 * abs(wanted).max())


def test_overflow_warns():
    assert "overflow" in codes(run("eval", "1/exp(40*x)", x=X))


@pytest.mark.parametrize("ending", ["txt", "json", "safetensors", "csv", "npy", "npz"])
def test_every_number_survives_a_file(ending, tmp_path):
    from safetensors.numpy import save_file

    every = np.arange(1 << 16, dtype=np.uint16).view(bfloat16)
    save_file({"x": every}, tmp_path / "in.safetensors")
    done = shell("eval", "x", tmp_path / "in.safetensors", "-o", path := tmp_path / f"out.{ending}")
    assert done.returncode == 0
    assert ("as float32" in done.err) == (ending in ("npy", "npz"))
    back = results("eval", "x", f"x={path}")["value"]
    assert back.dtype.name == {"csv": "float64", "npy": "float32", "npz": "float32"}.get(ending, "bfloat16")
    with np.errstate(invalid="ignore"):
        assert_array_equal(back.astype(bfloat16).astype(np.float32), every.astype(np.float32))


def test_json_names_the_dtype():
    document = json.loads(shell("grad", "x*x*x", "x=1.5,3", "--dtype", "bfloat16", "--json").out)
    assert (document["grad_x"], document["_meta"]["arrays"]["grad_x"]["dtype"]) == ([6.75, 27], "bfloat16")


def test_python():
    x = gradcli.tensor([1.5, 3], dtype="bfloat16", requires_grad=True)
    (x * x * x).sum().backward()
    compiled = gradcli.compile("grad(x**3, x)")
    for got in (x.grad, compiled(x=x.numpy())):
        assert (got.dtype, got.tolist()) == (bfloat16, [6.75, 27])
    assert "bfloat16" in repr(x)


def test_other_jobs_do_not_import_its_package():
    script = """if True:
        import sys
        from tests.support.helpers import run
        run("grad", "sum(x*x)", "x=1,2", "--dtype", "float16")
        assert "ml_dtypes" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)
