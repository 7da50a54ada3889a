"""The native back end against the numpy one."""

import math
import warnings

import numpy as np
import pytest

import gradcli
from gradcli.functions.registry import FUNCTIONS
from gradcli.lower.program import source_of
from tests.support.helpers import codes, run
from tests.support.numpy_reference import INPUTS
from tests.support.random_layouts import RandomProgram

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
    native, plain = (run(*words, "--no-screen", "--backend", backend, **arrays) for backend in ("native", "numpy"))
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


@pytest.mark.parametrize("seed", range(10))
def test_random_programs(seed):
    dtype, tolerance = (np.float32, 2e-4) if seed % 4 == 3 else (np.float64, 1e-11)
    program = RandomProgram(seed, dtype=dtype)
    assert_same(*(values_on(backend, program.text, program.inputs) for backend in ("native", "numpy")), tolerance)


@pytest.mark.parametrize("seed", range(100, 108))
def test_random_programs_cut_small(seed, monkeypatch):
    """Small arrays take the paths of large ones: many boxes, threads, streaming, long rows, split kernels."""
    for name, value in {
        "fusion.access._MANY_ROWS": 8,
        "fusion.grouping.LONGEST_ROW": 20 if seed % 2 else 100,
        "fusion.grouping._LARGEST_GROUP": 15 if seed % 3 else 2000,
        "native.launch.TASK_COST": 300,
        "native.tasks._SHARE_OF_COPIES": 1,
        "native.launch._COST_FOR_A_THREAD": 100,
        "native.launch._LARGER_THAN_CACHES": 0,
        "native.launch._LONG_ROW": 0,
        "native.launch.COST_BETWEEN_SIGNALS": 5000,
    }.items():
        monkeypatch.setattr(f"gradcli.backends.{name}", value)
    program = RandomProgram(seed, steps=6)
    alone, several = (values_on("native", program.text, program.inputs, threads=count) for count in (1, 5))
    assert_same(alone, values_on("numpy", program.text, program.inputs), 1e-11)
    assert_same(several, alone, 0)


@pytest.mark.parametrize("length", [1, 3, 4, 5, 15, 16, 17, 33, 64, 1001])
def test_every_length_of_the_last_vector(length):
    x = RANDOM.normal(size=(7, length))
    on_both("grad", "sum(softmax(x)*roll(x, 1, axis=1)[:, ::-1]) + max(x)*sum(pad(x, 1)[2:, 2:]*x)", x=x)


def test_slices_with_steps():
    x = RANDOM.normal(size=(21, 9, 40))
    on_both("grad", "sum(tanh(x[:-1:2, 1:, ::2]*x[1::2, :-1, ::-2])) + sum(x[3:, 7:0:-3, 5]**3)", x=x)


def test_inputs_in_any_layout():
    x = RANDOM.normal(size=(40, 50))
    for view in (x.T, x[::-2, 1:], np.broadcast_to(x[0], (9, 50)), x.astype(np.float16), x[:0]):
        on_both("grad", "sum(sin(x)*x.sum(axis=0))", x=view, tolerance=1e-2 if view.itemsize == 2 else 1e-11)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_integers_and_booleans(dtype):
    low, high = (0, 1) if dtype is np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    k = RANDOM.integers(low, high, 75, dtype, endpoint=True)
    k[:2] = low, high
    program = "j = k[::-1]; maximum(k, j), k < j, ~k | (j & k), where(k == j[-2], k, j), 0.5*k, all(k), any(k < j)"
    on_both("eval", f"{program}, pad(k, 3), k == {min(high, (1 << 63) - 1)}", k=k, tolerance=0)


def test_eager_mode_has_a_kernel_for_each_operation():
    on_both("grad", "sum(softmax(R@x)[1:]*v[1:])", "--mode", "eager", **{name: INPUTS[name] for name in "Rxv"})


@pytest.mark.parametrize(
    "program",
    [
        "f(h, x) = (tanh(h@W + x), h); sum(scan(f, X[0], X)[1]**2)",
        "f(c, x) = ((c[1], sin(c[0])*x), c[0]); sum(scan(f, (W[0], W[1]), X)[1])",
        "f(c) = (c[0] + 1, cos(c[1]*X[c[0]])); sum(iterate(f, (0, W[0]), 30)[1])",
        "g(h, w) = (sin(h + w), h); f(h, x) = (scan(g, h*x, W)[0], h); sum(scan(f, X[0], X)[0])",
        "f(h, x) = (tanh(cumsum(h)/9 + x), h); sum(scan(f, W[0], X)[0])",
        "f(h, x) = (softmax(h*x + W).reshape(3, -1).T.reshape(6, 6), max(h)); sum(scan(f, W, X)[1])",
        "f(h, x) = (h*x, h); sum(scan(f, W[0], X[:0])[0])",
    ],
)
def test_loops(program):
    on_both("grad", program, W=RANDOM.normal(size=(6, 6)) / 2, X=RANDOM.normal(size=(30, 6)))


@pytest.mark.parametrize("shape", [(30_000,), (30_000, 3)])
def test_a_long_running_sum(shape):
    on_both("grad", "sum(sin(cumsum(x, axis=0)))", x=RANDOM.normal(size=shape))
    on_both("eval", "cumsum(x, axis=0)", x=RANDOM.normal(size=shape).astype(np.float32), tolerance=0)


def test_a_loop_goes_on_across_calls(monkeypatch):
    monkeypatch.setattr("gradcli.backends.native.loops.COST_BETWEEN_SIGNALS", 5000)
    on_both("grad", "f(h, x) = (tanh(h*x + 1), h); sum(scan(f, X[0], X)[1])", X=RANDOM.normal(size=(101, 40)))


@pytest.mark.parametrize("place", [0, 50, 98])
@pytest.mark.parametrize(
    ("command", "program", "odd", "code"),
    [
        ("eval", "x/sqrt(1 + x*x)", np.float32(1e20), "overflow"),
        ("eval", "sum(log(x))", -1.0, "nonfinite"),
        ("eval", "x + 1", np.nan, "nonfinite"),
        ("eval", "max(x)", np.nan, "nonfinite"),
        ("eval", "x*x + 1", 1 << 40, "overflow"),
        ("eval", "x + x > 0", 1 << 62, "overflow"),
        ("eval", "-5 - x", (1 << 63) - 2, "overflow"),
        ("grad", "abs(x)", 0.0, "kink"),
        ("grad", "f(h, r) = (h + relu(r), h); scan(f, 0.0, x)[0]", 0.0, "kink"),
        ("grad", "where(x > 0, sqrt(x), 0)", -1.0, None),
        ("eval", "where(grad(where(x > 0, sqrt(x), 0), x) > -1, 1.0, 2.0)", -1.0, None),
    ],
)
def test_one_odd_element_is_noticed(command, program, odd, code, place):
    x = np.arange(1, 100).astype(type(odd))
    x[place] = odd
    assert codes(on_both(command, program, x=x, tolerance=1e-6)) == [code] * bool(code)


def test_an_index_out_of_range_is_an_error():
    for program in ("sum(x[i])", "grad(sum(x[i]), x)", "x.at[i].add(1.0)"):
        for index in (30, -31, 1 << 62):
            with pytest.raises(gradcli.Error, match="out of range"):
                values_on("native", program, {"x": np.ones(30), "i": np.array([1] * 20 + [index])})


def test_class_labels():
    on_both("grad", "sum(cross_entropy(Z, k))", Z=RANDOM.normal(size=(2500, 7)), k=RANDOM.integers(0, 7, 2500))
    on_both("grad", "sum(Z[k, arange(9)]**2)", Z=RANDOM.normal(size=(9, 9)), k=RANDOM.integers(-9, 9, 9))


def test_long_sums_are_accurate_and_the_same_on_any_threads():
    x = RANDOM.uniform(0, 1, (1500, 2000))
    program = "sum(x), sum(x, axis=0), sum(x, axis=1), sum(astype(x, 'float32')), x@x[0]"
    first, *others = (values_on("native", program, {"x": x}, threads=count) for count in (1, 2, 7))
    for other in others:
        assert_same(other, first, 0)
    assert first[0] == pytest.approx(math.fsum(x.ravel()), rel=1e-15)
    assert first[3] == np.float32(x.astype(np.float32).sum(dtype=float))


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_matrix_products_are_the_same_on_any_threads(backend):
    inputs = {"x": RANDOM.normal(size=(333, 777)), "T": RANDOM.normal(size=(2, 777, 70))}
    program = "x@x[:99].T, x@T, T[0].T@x.T, x.ravel()@x.ravel()"
    first, *others = (values_on(backend, program, inputs, threads=count) for count in (1, 2, 7))
    assert_same(first, values_on("numpy", program, inputs), 1e-13)
    for other in others:
        assert_same(other, first, 0)


def test_a_recycled_result_is_never_overwritten():
    compiled, x = gradcli.compile("2*x", "native"), np.ones(1 << 16)
    kept = [compiled(x=x * n)[5:] for n in range(5)]
    addresses = {compiled(x=x).ctypes.data for _ in range(5)}
    assert [set(part) for part in kept] == [{2 * n} for n in range(5)]
    assert len(addresses) == 1
