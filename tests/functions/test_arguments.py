"""Arguments, shapes and dtypes beyond the registry's examples, against NumPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gradcli.errors import Error, UsageError
from gradcli.functions.registry import FUNCTIONS
from tests.support.derivative_laws import Subject
from tests.support.helpers import results
from tests.support.numpy_reference import INPUTS, evaluate

ARRAYS = INPUTS | {"s": np.asarray(0.7), "E": np.zeros((0, 3)), "n": np.array([[3, -1, 2], [0, 5, 2]], np.int8)}
ARRAYS |= {
    "b": ARRAYS["n"] > 0,
    "L": np.sin(np.arange(300.0) ** 1.3),
    "W": np.sin(np.arange(3600.0) ** 1.1).reshape(60, 60),
}


def combinations(template, *choices):
    return [template.format(*chosen) for chosen in itertools.product(*[choice.split() for choice in choices])]


REDUCTIONS = "sum mean prod var std nansum median any all max min logsumexp"
PROGRAMS = [
    *combinations("{}({}, axis={}, keepdims={})", REDUCTIONS, "T n", "None -1 (1,0) ()", "True False"),
    *combinations("{}({})", f"{REDUCTIONS} argmax argmin cumsum cumprod ravel squeeze flip norm", "s x[:1] n"),
    *combinations("{}(b)", "sum mean prod var any max argmax cumsum cumprod sort diff tril diag trace"),
    *combinations("{}(E, axis={})", "sum prod nansum any all cumsum cumprod sort argsort diff flip norm", "0 1"),
    *combinations("{}(E, axis=1)", "mean var std median max argmin trapezoid softmax fft rfft irfft"),
    *combinations("{}({}, axis={})", "argmax argmin cumsum cumprod sort argsort", "T R[:1]", "None 0 -1"),
    *combinations("argmax(T, {}, keepdims=True)", "None -2"),
    *combinations("{}(T, axis=1, {})", "var std", "ddof=1 ddof=0.5 correction=2"),
    *combinations("cumprod(L[:{}] + 1)", "1 2 3 5 8 13"),
    *combinations("diff(R, {}, {})", "0 1 3 5", "0 -1"),
    *combinations("convolve(L[:{}], L[50:{}], '{}')", "1 4 9 200", "51 54 60 190", "full same valid"),
    *combinations("interp({}, {})", "s T", "[0.1],[2] [-0.5,0.5],x[:2] sort(L[:9]),L[9:18] [0,0.3,0.3,1],y"),
    *combinations("pad({}, {}, '{}')", "x R[:1] n", "0 1 (7,2)", "constant edge reflect symmetric wrap mean"),
    *combinations("pad(R, [[1, 2], [0, 1]], '{}')", "maximum minimum median"),
    *combinations("roll({}, {})", "s E R", "0 -7 (1,2)"),
    *combinations("roll(R, {}, {})", "1 (1,-6)", "1 (0,1) (1,1)"),
    *combinations("{}({}, {})", "tile repeat", "s x R E", "0 2"),
    *combinations("{}({}, {})", "tril triu diag", "x R R.T E", "-5 -1 0 2 5"),
    *combinations("diagonal(T, {}, {})", "-4 -1 0 3 9", "0,1 2,1 -1,0"),
    *combinations("split(R, {}, {})", "1 [] [2,1] [1,9] [-1]", "0 1"),
    *combinations("take({}, {}, {})", "T", "1 [] [[0,-1]]", "None 0 -1"),
    *combinations("{}({}, {})", "kron outer", "s x R E", "s v T"),
    *combinations("{}(R, {}, {}, {})", "fft ifft rfft irfft", "None 1 2 7", "0 -1", "None 'ortho'"),
    *combinations("norm({}, {})", "x T[0] n", "None 1 -1 2 -2 inf -inf"),
    *combinations("norm(T, {}, {}, True)", "1 -2 inf", "1 (0,2) (-1,1)"),
    *combinations("norm(x, {})", "0 1.5 4 -0.5"),
    *combinations("{}({})", "inv det slogdet pinv svdvals eigvalsh expm qr", "E.T[:0] T[:0,:,:3] A[:1,:1] n[:,:2]"),
    *combinations("{}({})", "svd qr pinv svdvals", "E E.T"),
    *combinations("{}({})", "pinv svdvals qr", "x[None] x[:,None]"),
    *combinations("solve({}, {})", "A stack([A,S])[:,None] stack([A,S])[:0]", "v A[None] A[:,:0]"),
    "solve(stack([A, S])[:, None], stack([R, R*R, -R]))",
    *combinations("solve_triangular(W/9 + eye(60), W[:, :2], {}, {})", "0 1", "True False"),
    *combinations("matrix_power({}, {})", "A n[:,:2] T[:,:,:3]", "0 1 2 3"),
    *combinations("det(W[:{0}, :{0}])", "1 2 3 4 6 17"),
    "det(outer(L[:5], L[5:10]))",
    "det(W[:6, :3]@W[:3, :6])",
    "linspace(x, y, 3, axis=1)",
    "cross(R[:, :2], x[:2])",
    "cross(T, v, axisa=1, axisc=0)",
    "tensordot(T, R, (1, 0))",
    "tensordot(s, s, 0)",
    "trapezoid(T, T*T, axis=1)",
    "trapezoid(x[:1])",
    "take_along_axis(R, i, None)",
    "take_along_axis(R[:1], i[:, None], 1)",
    *combinations("einsum('{}', A, S)", "ii,jj ij,ij->ij ij,kl->li ...i,...i ij,jk i...,j... Ab,bC ii,ij->j"),
    *combinations("einsum({})", "'...',s ',',s,s 'ij->',E 'ij,j->ij',R,x[:1] 'iji->j',T[:,:,:2] 'i,i,i',x,y,p"),
]  # fmt: skip


def assert_same(got, wanted):
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in wanted]
    for a, b in zip(got, wanted):
        assert_allclose(a, b, rtol=1e-10 if a.dtype.itemsize >= 8 else 2e-3, atol=1e-12)


@pytest.mark.parametrize("program", PROGRAMS)
def test_value_and_derivative(program):
    subject = Subject(program, ARRAYS)
    assert_same(subject.values(), evaluate(program, ARRAYS))
    if subject.function.variables:
        subject.check_orders(3 if program.startswith("det") else 1)


def random_key(generator, shape):
    parts = {
        "int": lambda n: str(generator.integers(-n, n)),
        "slice": lambda n: generator.choice([":", "1:", "::-1", ":-1", "::2", "5:", "-1:0:-2"]),
        "array": lambda n: f"array({generator.integers(-n, n, [(2,), (1,), (2, 1)][generator.integers(3)]).tolist()})",
        "mask": lambda n: f"arange({n}) < 2",
    }
    items = [parts[generator.choice(list(parts))](n) for n in shape]
    start, stop = sorted(generator.integers(0, len(items) + 1, 2))
    if generator.random() < 0.4:
        items[start:stop] = ["..."]
    if generator.random() < 0.4:
        items.insert(start, "None")
    return ", ".join(items)


@pytest.mark.parametrize("seed", range(5))
def test_indexing_and_updates(seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(2, 3, 4, 3))
    for _ in range(50):
        text = random_key(generator, x.shape)
        key = eval(f"s_[{text}]", vars(np).copy())
        values = generator.normal(size=x[key].shape)
        written, added = x.copy(), x.copy()
        written[key] = values
        np.add.at(added, key, values)
        got = results("eval", f"x[{text}], x.at[{text}].set(v), x.at[{text}].add(v)", x=x, v=values)
        assert_same(list(got.values()), [x[key], written, added])


DTYPES = ["bool", "uint8", "int8", "int32", "uint64", "int64", "float16", "float32", "float64", "complex64"]


@pytest.mark.parametrize(
    "program", ["a + b", "a*b", "a/b", "a**b", "a@b", "where(a == b, a, b)", "concatenate([a, b])", "a*2 + b*0.5"]
)
def test_promotion_of_pairs(program):
    for first, second in itertools.product(DTYPES, repeat=2):
        arrays = {"a": np.array([3, 1]).astype(first), "b": np.array([2, 3]).astype(second)}
        assert_same([results("eval", program, **arrays)["value"]], evaluate(program, arrays))


@pytest.mark.parametrize(
    "program",
    ["a + 1", "a*1.5", "a*1j", "a**3", "a**0.5", "2**a", "a/2", "where(a == 1, a, 0)", "abs(a)", "sin(a)", "sqrt(a)"]
    + ["sum(a)", "mean(a)", "prod(a)", "var(a)", "std(a)", "cumsum(a)", "norm(a)", "tril(a)", "pad(a, 1)", "fft(a)"],
)
def test_dtype_of_one_array(program):
    for dtype in DTYPES:
        arrays = {"a": np.array([3, 1]).astype(dtype)}
        assert_same([results("eval", program, **arrays)["value"]], evaluate(program, arrays))


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("sum(x, where=x > 0)", "argument where"),
        ("var(x, mean=0)", "argument mean"),
        ("interp(x, p, y, period=1)", "argument period"),
        ("svd(A, hermitian=True)", "argument hermitian"),
        ("pad(x, 1, 'linear_ramp')", "linear_ramp"),
        ("pad(x, 1, 'edge', constant_values=1)", "constant_values"),
        ("pad(x, -1)", "at least 0"),
        ("pad(x, [1, 2, 3])", "pad_width"),
        ("qr(A, 'raw')", "raw"),
        ("norm(x, 'fro')", "two axes"),
        ("norm(A, 3)", "ord"),
        ("norm(T, 2)", "vector or a matrix"),
        ("inv(R)", "square"),
        ("solve(A, x)", "does not fit"),
        ("sort(z)", "complex"),
        ("rfft(z)", "complex"),
        ("fft(x, 0)", "at least 1"),
        ("split(x, 3)", "equal parts"),
        ("squeeze(R, 0)", "size 1"),
        ("argmax(E)", "empty"),
        ("convolve(R, x)", "vectors"),
        ("polygamma(i, v)", "one real number"),
        ("matrix_power(A, 0.5)", "whole"),
    ],
)
def test_refused_by_name(program, cause):
    with pytest.raises(UsageError, match=cause):
        Subject(program, ARRAYS)


ODD_ARGUMENTS = ["s", "x", "R", "E", "z", "b", "-1", "2.5", "'a'", "None", "(0, 1)", "[]", "sin"]


@pytest.mark.parametrize("name", sorted({function.name for function in FUNCTIONS.values()}))
def test_any_call_works_or_is_refused_cleanly(name):
    generator = np.random.default_rng(0)
    calls = [[odd] for odd in ODD_ARGUMENTS] + [generator.choice(ODD_ARGUMENTS, count) for count in [2, 2, 3, 4] * 8]
    for arguments in calls:
        program = f"{name}({', '.join(arguments)})"
        try:
            subject = Subject(program, ARRAYS)
            shapes = [y.shape for y in subject.function.outputs]
            got = results("eval", program, **{name: ARRAYS[name] for name in "sxREzb"})
        except Error:
            continue
        assert [y.shape for y in got.values()] == shapes, program
