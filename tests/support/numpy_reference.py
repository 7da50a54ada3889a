"""Programs evaluated by Python itself, with NumPy's and SciPy's functions, as an independent reference for values."""

import re
import warnings
from collections import namedtuple

import mpmath
import numpy as np
import scipy.linalg
import scipy.special as special

from gradcli.check.basics import array_of
from gradcli.check.evaluation import Budget, Evaluation
from gradcli.check.lazy_plan import floats_of
from gradcli.check.library.control import tree_map
from gradcli.check.library.definitions import LIBRARY
from gradcli.functions.registry import EXAMPLE_INPUTS, FUNCTIONS


def _hermitian(function):
    return lambda a, **options: function((a + np.conj(np.swapaxes(a, -1, -2))) / 2, **options)


def _eig(a):
    found = np.linalg.eig(a)
    values, vectors = (part.astype(complex) for part in found)
    order = np.argsort(values)
    return type(found)(np.take_along_axis(values, order, -1), np.take_along_axis(vectors, order[..., None, :], -1))


def _cross(a, b, **axes):
    """NumPy 2.5 no longer takes vectors in the plane."""
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0] if np.shape(a)[-1:] == (2,) else np.cross(a, b, **axes)


def _gelu(x, approximate="none"):
    if approximate == "tanh":
        return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
    return x * special.ndtr(x)


def _cross_entropy(logits, labels, ignore_index=None):
    classes = np.arange(logits.shape[-1])
    weights = labels if labels.shape == logits.shape else np.diag(classes != ignore_index)[labels]
    return -(weights * special.log_softmax(logits, axis=-1)).sum(-1)


def _vmap(f, in_axes=0, out_axes=0):
    def mapped(*args):
        axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
        count = next(x.shape[axis] for x, axis in zip(args, axes) if axis is not None)
        rows = [f(*[x if axis is None else x.take(i, axis) for x, axis in zip(args, axes)]) for i in range(count)]
        return np.stack(rows, out_axes)

    return mapped


def _scan(f, carry, xs):
    ys = []
    for row in xs:
        carry, y = f(carry, row)
        ys.append(y)
    return carry, np.stack(ys)


def _iterate(f, state, n):
    for _ in range(n):
        state = f(state)
    return state


def _while_loop(cond, body, state):
    while cond(state):
        state = body(state)
    return state


def _by_the_check(name):
    """A function as --check defines it, on NumPy's arrays."""

    def function(*args, **keywords):
        with Evaluation(Budget(np.inf), 30).running():
            result = LIBRARY[name](*args, **keywords)
            return getattr(result, "_make", lambda plain: plain)(tree_map(lambda x: floats_of(array_of(x)), result))

    return function


def _namespace():
    """Each function is found by its name in NumPy or SciPy, or else in the check's library."""
    generator = np.random.default_rng(0)
    names = {"pi": np.pi, "inf": np.inf, "nan": np.nan} | {name: _by_the_check(name) for name in FUNCTIONS}
    for module in (scipy.linalg, special, np.linalg, np.fft, np):  # a later module wins
        names |= {name: vars(module)[name] for name in FUNCTIONS if callable(vars(module).get(name))}
    return names | {
        "len": len,
        "rsqrt": lambda x: x**-0.5,
        "i0": special.i0,
        "cross": _cross,
        "eig": _eig,
        "eigvals": lambda a: _eig(a).eigenvalues,
        "lstsq": lambda a, b: namedtuple("Fit", "solution residuals rank s")(*np.linalg.lstsq(a, b)),
        "sqrtm": np.vectorize(scipy.linalg.sqrtm, signature="(n,n)->(n,n)"),
        "lambertw": lambda x: special.lambertw(x, tol=1e-14).real,
        "log": lambda x, base=np.e: np.log(x) / np.log(base),
        "factorial": lambda n: special.gamma(n + 1),
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "log_sigmoid": special.log_expit,
        "logaddexp": lambda a, b: np.log(np.exp(a) + np.exp(b)),
        "softplus": lambda x: np.logaddexp(0, x),
        "relu": lambda x: np.maximum(x, 0),
        "leaky_relu": lambda x, negative_slope=0.01: np.where(x > 0, x, negative_slope * x),
        "elu": lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x)),
        "gelu": _gelu,
        "silu": lambda x: x / (1 + np.exp(-x)),
        "softmax": lambda x, axis=-1: special.softmax(x, axis),
        "log_softmax": lambda x, axis=-1: special.log_softmax(x, axis),
        "one_hot": lambda ids, n: np.eye(n)[ids],
        "embedding": lambda table, ids: table[ids],
        "cross_entropy": _cross_entropy,
        "inv_grad": lambda y, dy: -dy * y * y,
        "polygamma": np.vectorize(lambda n, x: type(x)(mpmath.polygamma(n, x))),
        **{name: _hermitian(getattr(np.linalg, name)) for name in ("cholesky", "eigh", "eigvalsh")},
        "rand": lambda *shape: generator.random(shape),
        "randn": lambda *shape: generator.standard_normal(shape),
        "vmap": _vmap,
        "scan": _scan,
        "iterate": _iterate,
        "while_loop": _while_loop,
        "stop_gradient": lambda x: x,
    }


def _flattened(value):
    return [x for item in value for x in _flattened(item)] if isinstance(value, tuple | list) else [np.asarray(value)]


def evaluate(program, inputs):
    """The program's outputs, as a list. Statements are separated by "; "."""
    names = _namespace() | inputs
    *statements, output = program.split("; ")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for statement in statements:
            exec(re.sub(r"^(\w+)\((.*?)\) = ", r"\1 = lambda \2: ", statement), names)
        return _flattened(eval(output, names))


INPUTS = {name: np.asarray(eval(text, _namespace())) for name, text in EXAMPLE_INPUTS.items()}
