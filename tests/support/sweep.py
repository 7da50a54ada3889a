"""Every elementwise function of the registry over its whole range, against the check's definitions on mpmath."""

import inspect
from functools import cache
from itertools import product

import mpmath
import numpy as np

from gradcli.backends.interface import Settings
from gradcli.check import decimals
from gradcli.check.calculus import ForwardMode
from gradcli.check.evaluation import Budget, Evaluation
from gradcli.check.lazy import Identity, Leaf
from gradcli.check.lazy_plan import values_of
from gradcli.check.library.definitions import LIBRARY
from gradcli.derive.transforms import Differentiable
from gradcli.errors import UsageError
from gradcli.functions.registry import FUNCTIONS
from gradcli.graph.node import Workspace
from gradcli.graph.primitive import leaf
from gradcli.ops.shapes import filled
from gradcli.runtime.executable import Executable

TINY, HUGE = np.finfo(float).tiny, np.finfo(float).max


def arity(name):
    parameters = inspect.signature(FUNCTIONS[name].build).parameters.values()
    return sum(each.default is each.empty for each in parameters)


@cache
def compiled(name, dtypes, size, backend):
    """The value, and the derivative by each operand that has one. Gives those operands' places too."""
    with Workspace():
        leaves = [leaf(place, (size,), dtype) for place, dtype in enumerate(dtypes)]
        value = FUNCTIONS[name](*leaves)
        outputs, places = {"value": value}, []
        for place, x in enumerate(leaves):
            try:
                [outputs[f"slope {place}"]] = Differentiable([value], [x]).jvp([filled(1, x.shape, x.dtype)])
                places.append(place)
            except UsageError:
                continue
        return Executable(leaves, outputs, Settings(backend)), places


def elementwise_names():
    """The functions that give one float for each element of their arguments, which are all arrays."""
    names = []
    for name in sorted({function.name for function in FUNCTIONS.values()}):
        if FUNCTIONS[name].family in ("elementwise", "special", "neural") and name not in ("where", "polyval"):
            try:
                run, _ = compiled(name, (np.dtype(float),) * arity(name), 2, "numpy")
                run([np.array([0.3, 0.4])] * arity(name))
            except (UsageError, TypeError):
                continue
            value = run.outputs["value"]
            names += [name] if value.shape == (2,) and value.is_inexact and "softmax" not in name else []
    return names


@cache
def exact(name, point, places):
    """The value and slopes at one point, with enough digits for the plainest definition. None if mpmath has none."""
    sizes = [abs(np.log10(abs(part))) for x in point for part in (x.real, x.imag) if part]
    tail = min(max(map(abs, point)), 800)  # The derivative of 1/(1 + exp(-x)) cancels this many digits, at most.
    with Evaluation(Budget(np.inf), int(40 + 2 * max(sizes, default=0) + tail * (arity(name) == 1))).running():
        variables = [Identity(Leaf(np.array(x))) for x in point]
        value = LIBRARY[name](*variables)
        arrays = [value, *(ForwardMode([(variables[k], Leaf(np.array(1.0)))]).derivative(value) for k in places)]
        numbers = [decimals.to_mpmath(values_of(x).reshape(-1)[0] + 0, x.kind == "c") for x in arrays]
        return [complex(x) if mpmath.isfinite(x) and abs(x) < HUGE else None for x in numbers]


def silent_errors(name, points, backend, tolerance):
    """(point, which result, found, exact), wherever a finite result has lost digits and no warning says so."""
    columns = [np.array(column) for column in zip(*points)]
    dtypes = tuple(column.dtype for column in columns)
    try:
        run, places = compiled(name, dtypes, len(points), backend)
    except UsageError:
        return []
    found, failures = run(columns, explain=False)[0], []
    for row, point in enumerate(points):
        for label, ours, true in zip(run.outputs, found, exact(name, point, tuple(places))):
            if true is not None and abs(ours[row] - true) > tolerance * abs(true) + TINY:
                alone = compiled(name, dtypes, 1, backend)[0]([column[row : row + 1] for column in columns])
                failures += [] if alone[1] else [(point, label, ours[row].item(), true)]
    return failures


def grid(name, sizes, is_complex=False):
    """Points of these sizes, on both sides of 0 or in several directions of the plane."""
    line = [sign * size for size in sizes for sign in (1, -1)]
    if is_complex:
        line = [x * turn for x in line for turn in (0.6 + 0.8j, 1 - 1e-9j, 1e-9 + 1j)]
    # A Bessel function's order is real.
    first = [x.real for x in line] if name[1:] == "v" else line
    return list(product(first, *[line] * (arity(name) - 1)))
