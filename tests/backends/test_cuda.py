"""The cuda back end gives the numpy back end's numbers, errors and warnings: on the stand-in, and on a real device."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradcli
from gradcli.backends.cuda.device import is_on_device, to_device, to_host
from gradcli.errors import Error, UsageError
from tests.functions.test_registry import COMPLEX_INPUTS, EXAMPLES
from tests.support.cuda_cases import Case, compiled_together, gpu  # noqa: F401
from tests.support.helpers import run
from tests.support.numpy_reference import INPUTS
from tests.support.random_layouts import RandomProgram

# ruff: noqa: F811


def normal(*shape, dtype="f8", seed=0):
    draw = np.random.default_rng([seed, *shape]).standard_normal
    return (draw(shape) + 1j * draw(shape) if dtype[0] == "c" else draw(shape)).astype(dtype)


def narrowed(dtype):
    return {name: x.astype({"f": dtype, "c": "c8"}.get(x.dtype.kind, x.dtype)) for name, x in INPUTS.items()}


def check_all(gpu, cases):
    assert cases
    for case in compiled_together(gpu, cases):
        case.check()


@pytest.mark.parametrize("part", range(4))
def test_registry_with_derivatives(gpu, part):
    check_all(gpu, [Case(example, INPUTS, 2) for example in EXAMPLES[part::4]])


@pytest.mark.parametrize(("start", "variant"), list(enumerate(["complex", "f4", "f2", "eager"])))
def test_registry_in_other_dtypes_and_eagerly(gpu, start, variant):
    """The stand-in takes a sample, to save compiling; a device takes every example."""
    inputs = {"complex": COMPLEX_INPUTS, "eager": INPUTS}.get(variant) or narrowed(variant)
    cases = []
    for example in EXAMPLES[start::12] if gpu else EXAMPLES:
        try:
            cases.append(Case(example, inputs, 1, "eager" if variant == "eager" else "graph"))
        except UsageError:
            assert variant == "complex"
    check_all(gpu, cases)


def test_random_programs(gpu):
    programs = map(RandomProgram, range(6 if gpu else 200))
    check_all(gpu, [Case(program.text, program.inputs) for program in programs])


LARGE = {
    "x": normal(70_001),
    "h": normal(70_001, dtype="f2"),
    "z": normal(20_003, dtype="c8"),
    "M": normal(3001, 37),
    "W": normal(37, 1500, dtype="f4"),
    "T": normal(33, 41, 29),
    "b": normal(37),
    "P": normal(900, 3),
    "S": normal(2100, 10),
    "k": np.random.default_rng(0).integers(-900, 900, 5000),
}
LAYOUTS = [
    "sum(sin(x)), max(x), any(x > 9), all(x < 9), argmin(x)",
    "sum(h), sum(z*z)",
    "sum(M**2, axis=0), sum(M**2, axis=1), sum(M**2), M**2",
    "max(W, axis=0), min(W, axis=1), argmax(W, axis=1)",
    "sum(T**2, axis=(0, 2)), sum(T**3, axis=1), sum(T.T**2, axis=0)",
    "softmax(W), logsumexp(M*b, axis=1)",
    "c = M - mean(M, axis=1, keepdims=True); c/sqrt(mean(c*c, axis=1, keepdims=True))*b",
    "sum(exp(-sum((P[:300, None] - P[None, :200])**2, axis=2)))",
    "log_softmax(S)",
    "sum((P[k] - P[k[::-1]])**2), z[k]*z[:5000], h[k]",
    "sum(k*k), max(k), cumsum(k), sum(k > 0), zeros(900, 'int8').at[k].add(1)",
    "tanh(M@b), M.T@M, astype(M[:40], 'float16').T@astype(M[:40], 'float16'), k[:64].reshape(8, 8)@k[:8]",
    "sort(M[:50], axis=0), cumsum(M, axis=1), cumprod(1 + M/9, axis=1), fft(z[:100]), x[::3]",
    f"concatenate([{', '.join(f'M[{j}]**2' for j in range(10))}])",
    "sum(M[:0], axis=0), M[:0].T@M[:0], exp(x[:0])",
]


def test_layouts_of_large_arrays(gpu):
    check_all(gpu, [Case(program, LARGE, 1) for program in LAYOUTS])


def test_a_long_sum_is_accurate_and_repeats(gpu):
    x = np.abs(normal(300_000, dtype="f4"))
    total = gradcli.compile("sum(x)", "cuda")
    assert total(x=x) == total(x=x) == np.float32(x.sum(dtype="f8"))


LOOPS = {  # and whether a loop in it is one kernel
    "f(c, t) = (sin(c*a + t), c*t); scan(f, a, x[:200])": True,
    "f(c, t) = ((c[1], tanh(c[0] + t)), c[0]); scan(f, (b, b*b), M[:20])": True,
    "f(c, t) = (tanh(c@M[:37]/9 + t), sum(c*c)); scan(f, b, M[:20])": True,
    "f(c) = softmax(c + c[::-1]*M[:37]); iterate(f, M[:37], 3)": True,
    "f(c, j) = (c.at[j % 37].add(c[j % 5]/9), c[0]); scan(f, b, k[:30])": True,
    "f(c, t) = (c*t/abs(t), astype(abs(c), 'float16')); scan(f, z[0], z[:30])": True,
    "f(c) = c + sin(c)/9; iterate(f, x, 3)": False,
    "f(c) = sin(cumsum(c)); iterate(f, b, 3)": False,
    "g(c) = cos(c*a); f(c, t) = (iterate(g, c + t, 3), c); scan(f, a, x[:5])": True,
}


def test_loops(gpu):
    inputs = {**LARGE, "a": np.array(0.7)}
    check_all(gpu, [Case(program, inputs, 1) for program in LOOPS])
    cases = [Case(program, inputs) for program in LOOPS]
    for case, compiled in zip(cases, LOOPS.values()):
        assert ("for (i8 taken" in case.source()) == compiled, case.name


def matrices(dtype):
    a = normal(2, 48, 48, dtype=dtype)
    return {"A": a / 9 + np.eye(48), "B": normal(2, 60, 48, dtype=dtype), "v": normal(48, dtype=dtype)}


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_large_matrices_go_to_the_solver(gpu, dtype):
    """Only a factor's sign is free: a complex one has LAPACK's phase, so its square is the host's."""
    programs = [
        "solve(A, v), det(A), slogdet(A), inv(A[0])",
        "solve_triangular(A, v, lower=True), cholesky(A@conj(A.mT))",
        "w, V = eigh(A); w, V**2",
        "U, s, Vh = svd(B, full_matrices=False); U**2, s, Vh**2, U@Vh",
        "U, s, Vh = svd(B.mT, full_matrices=False); U**2, Vh**2",
        "qr(B)",
    ]
    for case in compiled_together(gpu, [Case(program, matrices(dtype), 1) for program in programs]):
        arrays = list(map(to_device, case.arrays))
        before = gpu.events.copy() if gpu else None
        case.cuda(arrays)
        if gpu:
            assert gpu.events["solver"] > before["solver"] and gpu.events["download"] == before["download"], case.name
        assert case.compare(case.arrays, 1e-8) == (0, 0)


def outcome_on(backend, words, arrays):
    try:
        outcome = run(*words, "--backend", backend, **arrays)
    except Error as error:
        return (type(error), str(error)), {}
    assert outcome.backend == backend
    return (outcome.status, [(w.code, w.message) for w in outcome.warnings]), outcome.results


COMMANDS = [
    ("grad", "log(x)", "x=1,0,-1"),
    ("grad", "where(x > 0, sqrt(x), 0)", "x=4,-1"),
    ("grad", "abs(x)", "x=1,0"),
    ("eval", "x/sqrt(1 + x*x)", "x=1e20,1", "--dtype", "float32"),
    ("eval", "x*x", "x=1e-20,1e-22", "--dtype", "float32"),
    ("eval", "1/(x@x.T)", "x=full((9,9), 1e200)"),
    ("eval", "x*x*x", "x=10000000,1", "--dtype", "int64"),
    ("eval", "cumsum(x), x**-x", "x=2,1", "--dtype", "int64"),
    ("eval", "cumprod(x), prod(x)", "x=1e300,1e-200,1e-200,0"),
    ("grad", "softmax(x)*y", "x=1,-inf,2", "y=1,2,3"),
    ("eval", "argsort(x), argmax(x), max(x)", "x=0,-0.0,nan,-1,-nan"),
    ("grad", "x[i]", "x=1,2,3", "i=0,3"),
    ("eval", "x[i]", "x=1,2,3", "i=0,1.5"),
    ("eval", "inv(diag(x[i]))", "x=1,2,0", "i=0,7"),
    ("grad", "log(z)", "z=0j,1j"),
    ("grad", "solve(A, v)", "A=arange(1,10).reshape(3,3)/10", "v=1,2,3"),
    ("grad", "solve(A, v)", "A=ones((2,2))", "v=1,2"),
    ("grad", "solve(A, v)", "A=[[1,nan],[0,1]]", "v=1,2"),
    ("grad", "det(A)", "A=ones((4,4))"),
    ("eval", "cholesky(A)", "A=[[1,2],[2,1]]"),
    ("eval", "solve_triangular(A, v)", "A=[[1,2],[0,0]]", "v=0,0"),
    ("eval", "eigh(A), svd(A)", "A=randn(4,4)"),
    ("eval", "eigh(A)", "A=eye(70)"),
    ("grad", "sum(x[x > 0]**2)", "x=1,-2,3"),
    ("hessian", "sum((x[1:] - x[:-1]**2)**2)", "x=1,2,3,4", "--check"),
    ("jacobian", "x[1:]*x[:-1]", "--vmap", "x=0", "x=[[1,2,3],[4,5,6]]"),
    ("minimize", "sum((x - c)**2)", "x=0,0", "c=1,2", "--wrt", "x"),
    ("minimize", "x - c", "x=0,0", "c=1,2", "--wrt", "x", "--method", "lsq"),
    ("minimize", "sum(abs(x - c)**2)", "x=0,1j", "c=1,2", "--wrt", "x", "--method", "adam", "--steps", "5"),
    ("minimize", "sum(x[i]**2)", "x=1,2,3", "i=0,2,0", "--wrt", "x", "--method", "sgd", "--steps", "5", "--sparse"),
    ("minimize", "sum(log(x))", "x=1,2", "--method", "sgd", "--steps", "3", "--lr", "1"),
]


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_commands_errors_and_warnings(gpu, words):
    (verdict, got), (wanted_verdict, wanted) = (outcome_on(backend, words, {}) for backend in ("cuda", "numpy"))
    assert verdict == wanted_verdict
    assert list(got) == list(wanted)
    for name, x in wanted.items():
        assert (type(got[name]), got[name].dtype) == (np.ndarray, x.dtype)
        assert_allclose(got[name], x, rtol=1e-9, atol=1e-13 if x.dtype == np.float64 else 0)


def test_compile_gives_back_the_kind_of_array_that_it_is_given(gpu):
    f = gradcli.compile("grad(sum(sin(x)*y*a), x), x.T, ones(2)", "cuda")
    x, y = normal(5, 7), normal(7, 5)
    given = to_device(x)
    on_device, on_host = f(x=given, y=to_device(y).transpose(), a=2.0), f(x=x, y=y.T, a=2.0)
    assert all(map(is_on_device, on_device)) and all(type(result) is np.ndarray for result in on_host)
    for results in (on_device, on_host):
        assert_allclose(to_host(results[0]), 2 * np.cos(x) * y.T)
        assert_array_equal(to_host(results[1]), x.T)
    for result in on_device:
        result.fill(0)
    assert_array_equal(to_host(given), x)
    assert_array_equal(to_host(f(x=given, y=y.T, a=2.0)[2]), [1, 1])


def test_compile_warns_and_masks_on_device_arrays(gpu):
    with pytest.warns(gradcli.NumericalWarning, match=r"log\(x\[x < 2\]\) is -inf at element \[1\]"):
        result = gradcli.compile("log(x[x < 2])", "cuda")(x=to_device(np.array([1.0, 5.0, 0.0])))
    assert_array_equal(to_host(result), [0, -np.inf])
