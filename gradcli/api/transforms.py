"""Functions of Python functions: `vjp`, `jvp`, `value_and_grad` and `jit`. Each traces its function into one graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from types import CodeType
from typing import Any

import numpy as np

from gradcli.api.backward import as_derivatives
from gradcli.api.capture import Captured, capture, require_function
from gradcli.api.compiled import settings_for
from gradcli.api.eager import apply, as_tensor, known_data
from gradcli.api.operation import remember
from gradcli.api.signatures import Static, rebuilt, static
from gradcli.api.tape import current_mode, refuse_in_trace
from gradcli.api.tensor import Tensor
from gradcli.api.trees import flatten, is_written_array, unflatten
from gradcli.derive.transforms import Differentiable, as_seed, ones_like
from gradcli.dtypes import is_bool, is_inexact
from gradcli.errors import UsageError
from gradcli.graph.node import Node


def _variable(value: Any) -> Tensor:
    x = as_tensor(value, "each of xs")
    if is_bool(x.dtype):
        raise UsageError("a derivative cannot be taken with respect to a boolean")
    return x if is_inexact(x.dtype) else x.astype("float64")


def at_point(name: str, f: Any, xs: Any) -> tuple[Captured, list[Tensor], Any]:
    """`f(*xs)` or `f(xs)` as an operation, the variables, and their treedef."""
    require_function(f, name)
    treedef, leaves = flatten(xs)
    if not leaves:
        raise UsageError(f"{name} needs at least one input")
    variables = list(map(_variable, leaves))

    def run(params: list[Tensor]) -> Any:
        args = unflatten(treedef, params)
        args = args if isinstance(xs, tuple | list) else [args]
        try:
            return f(*args)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # It arose inside f, not in calling it.
                raise
            raise UsageError(f"{name} passes each of xs as one argument, but {error}") from None

    captured = capture(name, run, [(known_data(x), x._spec) for x in variables])
    if not captured.traced.leaves or any(isinstance(leaf, Static) for leaf in captured.traced.leaves):
        raise UsageError(f"the function given to {name} must return one or more tensors")
    return captured, variables, treedef


def _seeds(v: Any, count: int, what: str) -> list[Tensor | None]:
    if v is None:
        return [None] * count
    given = [v] if count == 1 and is_written_array(v) else flatten(v)[1]
    if len(given) != count:
        raise UsageError(f"v must hold {count} {what}{'s' * (count > 1)}, not {len(given)}")
    return [None if seed is None else as_tensor(seed, f"a {what}") for seed in given]


def _with_product(name: str, f: Any, xs: Any, v: Any) -> tuple[Any, Any]:
    captured, variables, treedef = at_point(name, f, xs)
    op, reverse = captured.traced.op, name != "jvp"
    what = "cotangent" if reverse else "tangent"
    seeds = _seeds(v, len(op.outputs if reverse else variables), what)
    given = [seed for seed in seeds if seed is not None]

    def build(params: list[Node], outputs: list[Node], extra: list[Node]) -> list[Node]:
        function, remaining = Differentiable(outputs, params[: len(variables)]), iter(extra)
        owners = function.outputs if reverse else function.variables
        nodes = [ones_like(x) if seed is None else as_seed(next(remaining), x, what) for seed, x in zip(seeds, owners)]
        return function.outputs + (function.vjp(nodes) if reverse else function.jvp(nodes))

    key = (name, len(variables), *[seed is None for seed in seeds])
    inputs = variables + captured.closure + given
    results = apply(op.derived(key, [seed._spec for seed in given], build), inputs)
    values, products = results[: len(op.outputs)], as_derivatives(results[len(op.outputs) :], inputs)
    arrange = captured.traced.arranged
    return arrange(values), unflatten(treedef, products) if reverse else arrange(products)


def vjp(f: Callable[..., Any], xs: Any, v: Any = None) -> tuple[Any, Any]:
    """The outputs of `f` at `xs`, and their cotangents `v` (ones by default) pulled back, arranged like `xs`."""
    return _with_product("vjp", f, xs, v)


def jvp(f: Callable[..., Any], xs: Any, v: Any = None) -> tuple[Any, Any]:
    """The outputs of `f` at `xs`, and their derivatives as `xs` move along `v` (ones by default)."""
    return _with_product("jvp", f, xs, v)


def value_and_grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., tuple[Any, Any]]:
    """A function that gives the one number which `f` returns, and its gradient by those arguments, as NumPy values.

    So `scipy.optimize.minimize(value_and_grad(f), x0, jac=True)` works. Several `argnums` give a tuple of gradients.
    """
    require_function(f, "value_and_grad")
    numbers = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not numbers or not all(isinstance(number, int | np.integer) for number in numbers):
        raise UsageError(f"argnums must be a whole number or a tuple of them, not {argnums!r}")

    @wraps(f)
    def evaluated(*args: Any, **keywords: Any) -> tuple[Any, Any]:
        refuse_in_trace("value_and_grad", "it gives NumPy values, which have no derivative; use vjp or grad")
        places = [number % len(args) for number in numbers if -len(args) <= number < len(args)]
        if len(set(places)) < len(numbers):
            raise UsageError(f"argnums {argnums} must name different ones of the {len(args)} positional arguments")
        treedefs, parts = zip(*[flatten(args[place], whole_arrays=True) for place in places])

        def objective(*variables: Tensor) -> Tensor:
            remaining = iter(variables)
            moved = {place: unflatten(treedef, remaining) for place, treedef in zip(places, treedefs)}
            y = f(*[moved.get(place, arg) for place, arg in enumerate(args)], **keywords)
            if isinstance(y, tuple | list | dict) or (y := as_tensor(y, "the function's result")).size != 1:
                raise UsageError(
                    "the function given to value_and_grad must return one number", hint="sum it, or use vjp"
                )
            return y.reshape(())

        value, by_leaf = _with_product(
            "value_and_grad", objective, [_variable(x) for part in parts for x in part], None
        )
        arrays = iter([gradient.numpy() for gradient in by_leaf])
        gradients = tuple(unflatten(treedef, arrays) for treedef in treedefs)
        return value.numpy()[()], gradients if isinstance(argnums, Sequence) else gradients[0]

    return evaluated


def _is_data(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray | np.generic | float | complex)


def _outer_data(f: Any) -> list[Any]:
    """The arrays and numbers that a function's own code names outside it. Binding one anew calls for a new trace."""
    codes = [f.__code__] if hasattr(f, "__code__") else []
    values: list[Any] = []
    for code in codes:
        values += map(f.__globals__.get, code.co_names)
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    for cell in getattr(f, "__closure__", None) or ():
        with suppress(ValueError):  # The cell is not bound yet.
            values.append(cell.cell_contents)
    return [value for value in values if _is_data(value) or isinstance(value, int)]


def _same_objects(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(a is b for a, b in zip(these, those))


def jit(
    f: Callable[..., Any], backend: str = "auto", *, threads: int | None = None, screen: bool = False
) -> Callable[..., Any]:
    """`f` as one compiled graph, traced again for new shapes, dtypes, or arguments that are not arrays or floats.

    With `screen`, a call warns of digits that its results lost to rounding.
    """
    settings = settings_for(backend, threads, screen)
    require_function(f, "jit")
    cache: dict[Any, list[tuple[Captured, list[Any]]]] = {}

    @wraps(f)
    def jitted(*args: Any, **keywords: Any) -> Any:
        treedef, leaves = flatten((args, keywords))
        leaves = [as_tensor(leaf, "an argument") if _is_data(leaf) else leaf for leaf in leaves]
        inputs = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        signature = tuple(leaf._spec if isinstance(leaf, Tensor) else static(leaf) for leaf in leaves)

        def run(params: list[Tensor]) -> Any:
            args, keywords = rebuilt(treedef, signature, params)
            return f(*args, **keywords)

        if current_mode().trace:
            return run(inputs)
        try:
            variants = cache.get((treedef, signature), ())
        except TypeError as error:
            raise UsageError(f"an argument of a jitted function must be an array or hashable: {error}") from None
        outer = _outer_data(f)
        for captured, named in variants:
            if _same_objects(named, outer) and captured.traced.op.fits([x._data for x in inputs + captured.closure]):
                break
        else:
            captured = capture("jit", run, [(x._data, x._spec) for x in inputs], settings)
            remember(cache, (treedef, signature), (captured, _outer_data(f)))
        captured.require_local_derivatives(inputs, "jit")
        return captured.traced.arranged(apply(captured.traced.op, inputs + captured.closure))

    return jitted
