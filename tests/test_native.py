"""The native back end against the numpy one."""

import warnings

import numpy as np
import pytest

import gradcli
from gradcli.functions.registry import FUNCTIONS
from gradcli.lower.program import source_of
from tests.helpers import codes, run
from tests.numpy_reference import INPUTS
from tests.random_layouts import RandomProgram

pytest.importorskip("llvmlite")

EXAMPLES = list(dict.fromkeys(example for function in FUNCTIONS.values() for example in function.examples))
RANDOM = np.random.default_rng(0)


def assert_same(got, wanted, tolerance):
    for a, b in zip(got, wanted, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        scale = np.abs(b[np.isfinite(b)].astype(complex)).max(initial=1)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale)


def on_both(*words, tolerance=1e-11, **arrays):
    """The native outcome, which must be that of numpy, warnings included."""
    native, plain = (run(*words, "--backend", backend, **arrays) for backend in ("native", "numpy"))
    assert native.backend == "native"
    assert_same(native.results.values(), plain.results.values(), tolerance)
    assert codes(native) == codes(plain)
    return native


def values_on(backend, text, inputs, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return gradcli.compile(text, backend, **options)(**inputs)


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_example_and_its_derivatives(example):
    inputs = {name: x for name, x in INPUTS.items() if name in source_of(example).required}
    outputs = run("eval", example, **inputs).results.values()
    differentiable = any(x.dtype.kind != "i" for x in inputs.values())
    command = ["grad", "--order", "2"] if differentiable and all(x.dtype.kind in "fc" for x in outputs) else ["eval"]
    on_both(command[0], example, *command[1:], **inputs)


@pytest.mark.parametrize("seed", range(int(__import__("os").environ.get("N", 40))))
def test_random_programs(seed):
    dtype, tolerance = (np.float32, 2e-4) if seed % 4 == 3 else (np.float64, 1e-11)
    program = RandomProgram(seed, dtype=dtype)
    assert_same(*(values_on(backend, program.text, program.inputs) for backend in ("native", "numpy")), tolerance)
