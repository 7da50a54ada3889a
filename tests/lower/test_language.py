"""The language: its syntax against Python's own, its names, and its errors."""

import random

import numpy as np
import pytest

from gradcli import limits
from gradcli.errors import ComputeError, Error, UsageError
from tests.support.helpers import codes, results, run

X = np.array([0.5, -1.5, 2.0])
A = np.arange(1.0, 25.0).reshape(2, 3, 4) / 7


def value(program, *inputs, **arrays):
    return results("eval", program, *inputs, **arrays)["value"]


def test_precedence_is_pythons():
    rng = random.Random(0)

    def expression(depth):
        if depth == 0:
            return rng.choice(["a", "b", "2", "1.5", "3"])
        if rng.random() < 0.2:
            return rng.choice(["-{}", "({})", "+{}", "{}**2", "2**-({})"]).format(expression(depth - 1))
        return expression(depth - 1) + rng.choice(["+", "-", "*", "/", "//", "%"]) + expression(depth - 1)

    for _ in range(200):
        text = f"a*0 + b*0 + {expression(3)}"
        try:
            expected = eval(text, {"a": 1.37, "b": 0.61})
        except ZeroDivisionError:
            continue
        assert value(text, "a=1.37", "b=0.61") == pytest.approx(expected, rel=1e-12), text


KEYS = """0 | -1 | 1,2 | 1,2,3 | : | ::-1 | ...,1 | None | :,None,1: | ...,::-2 | 5: | [1,0,1] | :,[0,2] | [0,1],:,[1,3]
    | :,[0,1],[1,3] | 0,:,[1,2] | :,0,[1,2] | [[0],[1]],[0,2] | A>1 | :,A[0]>1 | A[:,:,0]>1,1:
    | ...,[True,False,True,False] | 1,...,None
    | [0,1],None,[0,1] | [0,1],...,[0,1] | True | False | () | [-1,-2] | 1:0 | :,-9:9:2 | [0],...,0,0"""


@pytest.mark.parametrize("key", [key.strip() for key in KEYS.split("|")])
def test_indexing_and_updates_are_numpys(key):
    index = eval(f"np.s_[{key}]", {"np": np, "A": A})
    np.testing.assert_array_equal(value(f"A[{key}]", A=A), A[index], strict=True)
    new = np.arange(A[index].size, dtype=float).reshape(A[index].shape)
    written, added, counts = A.copy(), A.copy(), np.zeros_like(A)
    written[index] = new
    np.add.at(added, index, new)
    np.add.at(counts, index, 1)
    np.testing.assert_array_equal(value(f"A.at[{key}].set(v)", A=A, v=new), written)
    np.testing.assert_allclose(value(f"A.at[{key}].add(v)", A=A, v=new), added)
    np.testing.assert_array_equal(results("grad", f"A[{key}]", A=A)["grad_A"], counts)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("-x^2 + 2^-1", -(X**2) + 0.5),
        ("2·x − π×x", 2 * X - np.pi * X),
        ("np.linalg.norm(np.sin(x))", np.linalg.norm(np.sin(X))),
        ("0 < x <= 2", (X > 0) & (X <= 2)),
        ("~(x > 0) | (x == 2)", ~(X > 0) | (X == 2)),
        ("a, (b, c) = 1, (x, 2); a + b*c", 1 + 2 * X),
        ("a, b, c = x; a*b - c", X[0] * X[1] - X[2]),
        ("f(a, b) = a - b; f(b=1, a=x)", X - 1),
        ("k = 2; f(a) = k*a; k = 3; f(x)", 2 * X),
        ("twice(f, a) = f(f(a)); twice(sin, x)", np.sin(np.sin(X))),
        ("sin(a) = a + 1; sin(x) + np.sin(x)", X + 1 + np.sin(X)),
        ("sum = 2; sum*sum(x)", 2 * X.sum()),
        ("y = (x +  # a comment\n 1)\n\ny*2;", (X + 1) * 2),
        ("y = x*2", X * 2),
        ("[x[0], 1, x.sum()]", [X[0], 1, X.sum()]),
        ("x.reshape(1, -1).T.shape[0] + len(x) + x.ndim + x.size", 10),
        ("zeros(x.shape + (2,)).size + x.max(0)", 8),
        ("(x + 2j).imag*x.real", 2 * X),
        ("x[0]*2**100 + 10**-2", 2.0**99),
        ("x[x.size//2:]*1_000", X[1:] * 1000),
    ],
)
def test_programs(program, expected):
    np.testing.assert_allclose(value(program, x=X), expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("program", "words", "underlined"),
    [
        ("sin(x", "never closed", "("),
        ("2x", "2*x", "x"),
        ("2(x + 1)", "2*(...)", "("),
        ("x(x + 1)", "not a function", "x"),
        ("sigmod(x)", "did you mean sigmoid", "sigmod"),
        ("x²", "x**2", "²"),
        ("x if x else 0", "where(", "if"),
        ("x > 0 & x < 1", "(x > 0) &", "0 & x"),
        ("x·x", "ambiguous", "x·x"),
        ("x; x", "never used", "x"),
        ("x[0] = 1; x", ".at[i].set", "x[0]"),
        ("1 + max(x, 0)", "maximum", "max(x, 0)"),
        ("sum(x, axes=0)", "did you mean axis", "sum(x, axes=0)"),
        ("x.sum(out=x)", "does not support the argument out", "x.sum(out=x)"),
        ("x.__class__", "no attribute", "x.__class__"),
        ("1 + x[7]", "index 7 is out of range", "x[7]"),
        ("x[x]", "whole number", "x[x]"),
        ("grad(x*x, x[0])", "name of an input", "x[0]"),
        ("f(a) = f(a); f(x)", "unknown function f", "f"),
        ("f(a) = a; f(x, x)", "2 arguments", "f(x, x)"),
        ("x + ones(2)", "(3,) and (2,)", "x + ones(2)"),
        ("f(a) = a + rand(); vmap(f)(x)", "cannot be used inside", "rand()"),
        ("f(a) = x[x > a]; vmap(f)(x)", "cannot depend on a value that changes", "x[x > a]"),
        ("f(a) = grad(a*x, x); vmap(f)(2*x)", "outside the loop or map", "grad(a*x, x)"),
    ],
)
def test_errors_name_the_cause_and_the_place(program, words, underlined):
    with pytest.raises(UsageError) as caught:
        value(program, x=X)
    assert words in str(caught.value)
    assert caught.value.span.text == underlined


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("y = x; grad(y, x)", 1),
        ("y = x; grad(x, y)", 0),
        ("a = x*x; b = x*x; grad(a*b, a)", 9),
        ("h = x*x; grad(h*x, (x, h))[0]", 27),
        ("f(a, b) = grad(a*b, a); f(x, x)", 3),
        ("d(y) = grad(x + y, y); grad(x*d(x), x)", 1),
        ("n = 4; grad(n*n*x, n)", 24),
        ("v = 0*x; grad(vjp(x*x, x, v), v)", 6),
        ("f(w) = w - 0.25*grad(w*w, w); grad(iterate(f, x, 3), x)", 0.125),
    ],
)
def test_each_name_is_a_variable_of_its_own(program, expected):
    assert value(program, "x=3") == expected


def test_default_variables_leave_out_booleans_indices_and_sizes():
    program = "f(s) = s*k; sum(where(m, x, 0)[i + 1])*iterate(f, 1, n) + sum(x[y > 0])"
    outcome = run("grad", program, "i=0,1", "n=2", "k=3", x=np.array([1, 2, 3]), m=X > 0, y=X)
    assert outcome.wrt == ["x", "y", "k"]
    np.testing.assert_array_equal(outcome.results["grad_x"], [1.0, 0.0, 10.0], strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
def test_typed_scalars_do_not_widen(dtype):
    found = results("grad", "exp(a*x)/2 + sqrt(a)*pi", "a=2", x=X.astype(dtype))
    assert [found[name].dtype for name in ("value", "grad_x", "grad_a")] == [dtype, dtype, "float64"]


def test_dtype_spares_indices_and_reports_overflow():
    outcome = run("eval", "x[i]", "x=arange(3000)*100", "i=2049", "--dtype", "float16")
    assert outcome.inputs["i"] == 2049
    assert "overflow" in codes(outcome)


def test_random_numbers_come_from_one_generator():
    rng = np.random.default_rng(5)
    expected = rng.standard_normal(2) + rng.random(2) * rng.standard_normal(2)
    np.testing.assert_array_equal(value("x + rand(2)*randn(2)", "x=randn(2)", "--seed", "5"), expected)


def test_long_programs_need_no_recursion():
    program = "+".join(f"{k}*x" for k in range(5000))
    assert results("grad", program, "x=1")["grad_x"] == sum(range(5000))
    depth = limits.NESTING - 5
    assert results("grad", "(" * depth + "x" + "+x)" * depth, "x=1")["grad_x"] == depth + 1


def test_programs_past_a_limit_are_refused():
    with pytest.raises(UsageError, match="nests deeper"):
        value("-" * 5000 + "x", "x=1")
    doubling = "f0(a) = sin(a)\n" + "".join(f"f{n + 1}(a) = f{n}(f{n}(a))\n" for n in range(40))
    with pytest.raises(ComputeError, match="expand past"):
        value(doubling + "f40(x)", "x=1")
    with pytest.raises(Error, match="nest deeper"):
        value("f(g, a) = g(g, a); f(f, x)", "x=1")


@pytest.mark.parametrize(
    ("command", "program", "shapes"),
    [
        ("grad", "x*sin(x)", {"x": ()}),
        ("grad", "sigmoid(x@y+z)", {"x": (3, 3), "y": (3, 3), "z": (3, 3)}),
        ("grad", "sum((A@x - b)**2)", {"A": (3, 3), "x": (3,), "b": (3,)}),
        ("hessian", "x@x", {"x": (3,)}),
        ("grad", "log(x - 1) + arcsin(y)", {"x": (), "y": ()}),
        ("grad", "sum(x[i]**2)", {"x": (3,), "i": (3,)}),
        ("grad", "x[4]*gamma", {"x": (5,), "gamma": (5,)}),
        ("grad", "sum(log(diag(cholesky(K))))", {"K": (3, 3)}),
    ],
)
def test_example_inputs_fit_and_lie_in_the_domain(command, program, shapes):
    outcome = run(command, program)
    assert {name: outcome.results[f"input_{name}"].shape for name in shapes} == shapes
    assert not outcome.warnings
    assert "example" in outcome.remarks[0]
