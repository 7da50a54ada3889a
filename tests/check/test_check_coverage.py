"""--check follows every function and command, and raises no false alarm."""

import inspect

import numpy as np
import pytest

from gradcli.check.library.definitions import LIBRARY
from gradcli.errors import UsageError
from gradcli.functions.registry import FUNCTIONS
from tests.functions.test_registry import ANY_PHASE_IF_COMPLEX, COMPLEX_INPUTS, EXAMPLES, INPUTS
from tests.support.checking import assert_exactly_right, checked
from tests.support.random_programs import random_inputs, random_program

COMMANDS = [
    ("s", "grad", "--order", "2"),
    ("v", "jvp"),
    ("s", "hessian", "--wrt", "x"),
    ("v", "jacobian", "--wrt", "x"),
    ("s", "hvp"),
    ("m", "vjp", "--cotangent", "sin(arange(9).reshape(3, 3))"),
    ("s", "grad", "--dtype", "float32"),
]


def test_the_check_has_each_function_of_its_own():
    assert {*LIBRARY, "rand", "randn"} == set(FUNCTIONS)


@pytest.mark.parametrize("name", LIBRARY)
def test_the_check_takes_each_argument(name):
    own = inspect.signature(LIBRARY[name]).parameters
    theirs = inspect.signature(FUNCTIONS[name].build).parameters.values()
    assert "keywords" in own or {each.name for each in theirs if each.kind != each.VAR_POSITIONAL} <= set(own)


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_example(example):
    assert_exactly_right("grad", example, "--order", "2", "--no-screen", **INPUTS)
    try:
        assert_exactly_right("jvp", example, **(INPUTS if example in ANY_PHASE_IF_COMPLEX else COMPLEX_INPUTS))
    except UsageError as error:
        assert "complex" in error.message or "real" in error.message


@pytest.mark.parametrize("seed", range(210))
def test_no_false_alarm(seed):
    result, command, *words = COMMANDS[seed % len(COMMANDS)]
    assert_exactly_right(command, random_program(seed, result=result, depth=3), *words, **random_inputs(seed))


@pytest.mark.parametrize(
    "words",
    [
        ("jacobian", "sin(A@v), v[:2]**3", "--order", "3"),
        ("jacobian", "sum(sin(A@v))", "--order", "2", "--index", "0,3:9:2,::-1"),
        ("jacobian", "A@sin(v)", "--index", "1,4"),
        ("jacobian", "A@sin(v)", "--index", ":,-1"),
        ("jacobian", "sin(A*S), R[:, 0]**2", "--batched"),
        ("jacobian", "sin(A*S)", "--batched", "--order", "2", "--index", "1:,0"),
        ("jacobian", "x[1:]*x[:-1]", "--sparse"),
        ("jacobian", "exp(z)*z[::-1]"),
        ("jacobian", "sum(exp(1j*x)*z)"),
        ("hessian", "sum(exp(1j*x)*x[0])"),
        ("hessian", "sum(sin(z))**2"),
        ("hessian", "logsumexp(A@v)", "--diagonal"),
        ("hessian", "logsumexp(A@v)", "--diagonal", "--index", "2:"),
        ("hessian", "logsumexp(A*S, axis=1)", "--batched"),
        ("hessian", "logsumexp(A*S, axis=1)", "--batched", "--diagonal"),
        ("hessian", "sum(x[1:]**2*x[:-1])", "--sparse"),
        ("grad", "sum(embedding(R, i)**3)", "--sparse"),
        ("grad", "x*stop_gradient(x*x)*x[0]", "--order", "3"),
        ("grad", "sin(R@v)", "--vmap", "R=1", "--out-axis", "-1", "--order", "2"),
        ("grad", "sin(R@v)", "--vmap", "R=1", "--only", "grad_R"),
        ("grad", "x*randn(4) + a*rand(4)", "a=rand()", "--seed", "3"),
        ("jacobian", "sin(T@x)", "--vmap", "T=1", "--out-axis", "1"),
        ("jvp", "sin(R*v), v@v", "--vmap", "R=1", "--tangent", "R=cos(R)", "--tangent", "v=1,0,2"),
        ("vjp", "sin(R*v)", "--vmap", "R=1", "--out-axis", "1", "--cotangent", "cos(R)"),
        ("vjp", "z*conj(z)*x, abs(z)", "--cotangent", "1j*z", "--cotangent", "x"),
        ("hvp", "sum(abs(z)**3*x)", "--tangent", "z=1j*z"),
        ("grad", "tanh(A@A)", "--dtype", "float16"),
        ("grad", "exp(sin(a))/(1 + a*a)", "--order", "25"),
        ("eval", "i*i - 1, i > 0, ~(i > 0) | (i == 2), i // 2, i % 2, -i**2, sum(i > 0), 7//2, 2**-1"),
        ("eval", "x.astype('float32') - x, x.astype('int8')"),
    ],
    ids=" ".join,
)
def test_every_command_and_option(words):
    assert_exactly_right(*words, **INPUTS)


@pytest.mark.parametrize(
    "program",
    [
        "h = x*x; k = h; grad(h**3 + k, h) + grad(h, k)",
        "f(s, t) = grad(s*t*s, s); f(x, x)",
        "d(t) = grad(a + t, t); a*d(a)",
        "h = sin(x); u, w = grad(h*x*y, (h, x)); u*w",
        "h = sin(x); jvp(h*x, (h, x), (y, p))",
        "u, w = vjp((A@v, v@v), (A, v), (v*v, a)); vjp((u, w), v, (S, v))",
        "jacobian(jacobian(sin(R@x), x), R)[1]",
        "hessian(sum(hessian(logsumexp(A@v), v)**2), v)",
        "f(t) = grad(sin(t*a), t); vmap(f)(x)",
        "f(t, w) = (t*w, w); vmap(f, in_axes=(0, None), out_axes=(1, None))(R, x)",
        "step(s, r) = ((s[0] + r*s[1], s[1]*a), sum(s[0])); scan(step, (0, 1), R, reverse=True)",
        "step(s) = s - (s*s - a)/grad(s*s - a, s); iterate(step, 1, 4)",
        "step(s, r) = (s*a, s); scan(step, 1, None, length=3)",
        "twice(f, t) = f(f(t)); twice(sin, x)",
        "b = a; f(t) = b*t; b = 2; f(x)*b",
        "sum = a; e = 2; sum*np.sum(x)*e*np.e",
        "T[..., None, [2, 0], ::-2][1]*T[T > 0.5].sum()*T[i[:2] // 2, :, i[1:]].mean()",
        "R.at[i, 1:].set(A*A).at[R < 0].add(a)",
        "R.T.reshape(2, -1).max(0)*R.mT.flatten()[:6]*len(R)*R.shape[1]*R.size",
        "(0 < x < 0.4)*x + [a, 1, a*a, 2]*x",
        "u, w, t = A; u*w@t",
    ],
)
def test_the_language(program):
    assert_exactly_right("grad", program, "--order", "2", **INPUTS)


@pytest.mark.parametrize(
    "words",
    [
        ("formula", "sum((A@v - v)**2)"),
        ("formula", "v@A@v", "--hessian", "--wrt", "v", "--as", "latex"),
        ("minimize", "sum(exp(x) - p*x)", "--wrt", "x"),
        ("minimize", "sum(exp(x) - p*x)", "--wrt", "x", "--only", "value"),
        ("minimize", "sum((x - y)**4)", "--wrt", "x", "--method", "adam", "--steps", "3"),
        ("minimize", "exp(a*x) - p", "--wrt", "a", "--method", "lsq"),
    ],
    ids=" ".join,
)
def test_formulas_and_fits(words):
    details = checked(*words, **INPUTS).extra["check"]
    assert details["status"] == "passed"
    assert ("formulas" if words[0] == "formula" else "point found") in details["method"]


@pytest.mark.parametrize(
    "program",
    ["det(M)", "slogdet(M)[1]", "cholesky(M@M.T)", "eigh(M)[1][:, -1]**2", "svdvals(M)**3", "fft(ravel(M))**2"],
)
def test_larger_matrices(program):
    assert_exactly_right("grad", program, M=np.random.default_rng(0).normal(size=(11, 11)))
