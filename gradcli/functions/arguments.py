"""Turning what a caller passed into arrays, indices, axes, sizes and dtypes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import wraps
from typing import Any

import numpy as np

from gradcli import limits
from gradcli.dtypes import FLOAT, NAMES, SINGLE, inexact_dtype, is_half, named, promote, python_dtype
from gradcli.errors import UsageError
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node, Shape, workspace
from gradcli.graph.primitive import LEAF
from gradcli.graph.walk import ordered
from gradcli.ops.constants import constant, scalar
from gradcli.ops.elementwise import cast, promoted, strong
from gradcli.ops.indexing import POSITIONS
from gradcli.ops.shapes import concatenate, reshape, slice_axis

NUMBERS = (bool, int, float, complex)
_ALIASES = {"float": "float64", "complex": "complex128", "int": "int64", "uint": "uint64"}
DTYPE_NAMES = (*NAMES, *_ALIASES)


def describe_value(value: Any) -> str:
    if isinstance(value, Node):
        return f"an array of shape {value.shape}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return "a function" if callable(value) else repr(value)


def as_operand(value: Any) -> Any:
    """A node, or a Python number left as it is so that it takes its partner's dtype."""
    return value if isinstance(value, NUMBERS) else as_array(value)


def as_array(value: Any) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, NUMBERS):
        return scalar(value)
    if not isinstance(value, list | tuple):
        raise UsageError(f"expected a number or an array, not {describe_value(value)}")
    if (typed := _typed_out(value)) is not None:
        shape, numbers = typed
        dtype = promote(*set(map(python_dtype, numbers))) if numbers else FLOAT
        return constant(np.array(numbers, dtype).reshape(shape), numbers)
    rows = promoted(*map(as_operand, value))
    if len({row.shape for row in rows}) > 1:
        other = next(row for row in rows if row.shape != rows[0].shape)
        raise UsageError(f"the items of a list must have one shape, but here are {rows[0].shape} and {other.shape}")
    return concatenate([reshape(row, (1, *row.shape)) for row in rows], 0)


def _typed_out(value: Any) -> tuple[Shape, list[Any]] | None:
    """The shape and elements of a regular nest of plain numbers."""
    shape: Shape = ()
    level = [value]
    while level and all(isinstance(item, list | tuple) and len(item) == len(level[0]) for item in level):
        shape, level = (*shape, len(level[0])), [inner for item in level for inner in item]
    if len(shape) > limits.AXES:
        raise UsageError(f"an array may have at most {limits.AXES} axes")
    return (shape, level) if all(isinstance(item, NUMBERS) for item in level) else None


def as_inexact(value: Any) -> Node:
    """An array of floats or complex numbers; integers become float64, as in NumPy's `mean` and `linalg`."""
    x = as_array(value)
    return x if x.is_inexact else cast(x, FLOAT)


def as_real(value: Any, name: str) -> Node:
    x = as_array(value)
    if x.is_complex:
        raise UsageError(f"{name} is not defined for complex values")
    return x


def as_real_float(value: Any, name: str) -> Node:
    x = as_real(value, name)
    return cast(x, inexact_dtype(x.dtype))


def as_arrays(values: Any) -> list[Node]:
    """A sequence of arrays, in one dtype."""
    if isinstance(values, Node) and values.ndim:
        values = [reshape(slice_axis(values, 0, row, row + 1), values.shape[1:]) for row in range(values.shape[0])]
    if not isinstance(values, list | tuple) or not values:
        raise UsageError(f"expected a list of arrays, such as [a, b], not {describe_value(values)}")
    return promoted(*map(as_operand, values))


def known_value(value: Any, what: str) -> Any:
    """The value that something has now, as Python numbers. The graph then holds only while it keeps that value."""
    if isinstance(value, list | tuple):
        return [known_value(item, what) for item in value]
    if not isinstance(value, Node):
        return value
    workspace().index_uses.append(value)
    return evaluate_now(value, what).tolist()


def evaluate_now(node: Node, what: str) -> np.ndarray:
    space = workspace()
    leaves = [under for under in ordered([node]) if under.op is LEAF]
    if any(leaf not in space.values for leaf in leaves):
        raise UsageError(
            f"{what} cannot depend on a value that changes inside a loop, a solver or vmap",
            hint="keep shapes fixed: use where(mask, x, 0) for a mask, and x[start + arange(n)] for a moving slice",
        )
    plan = Plan(leaves, [node])
    limits.require_memory(plan.peak_bytes, what)
    with np.errstate(all="ignore"):
        value = np.array(plan([space.values[leaf] for leaf in leaves])[0])
    if leaves:
        space.guards[node] = value
    return value


def as_number(value: Any, what: str) -> float:
    number = known_value(value, what)
    if not isinstance(number, bool | int | float):
        raise UsageError(f"{what} must be one real number, not {describe_value(value)}")
    return number


def as_int(value: Any, what: str, least: int | None = None) -> int:
    number = as_number(value, what)
    if number % 1 != 0 or abs(number) >= 1 << 63:
        raise UsageError(f"{what} must be a whole number{' below 2**63' * (number % 1 == 0)}, not {number}")
    if least is not None and number < least:
        raise UsageError(f"{what} must be at least {least}, not {int(number)}")
    return int(number)


def as_ints(value: Any, what: str, least: int | None = None) -> Shape:
    numbers = known_value(value, what)
    return tuple(as_int(item, what, least) for item in (numbers if isinstance(numbers, list) else [numbers]))


def as_flag(value: Any, what: str) -> bool:
    return bool(as_number(value, what))


def as_choice(value: Any, what: str, choices: Collection[Any]) -> Any:
    if isinstance(value, Node | list) or value not in choices:
        raise UsageError(f"{what} must be one of {', '.join(map(repr, choices))}, not {describe_value(value)}")
    return value


def as_shape(value: Any) -> Shape:
    return as_ints(value, "a size", least=0)


def as_axis(value: Any, ndim: int) -> int:
    axis = as_int(value, "an axis")
    if not -ndim <= axis < ndim:
        raise UsageError(f"axis {axis} is out of range for an array with {ndim} {'axis' if ndim == 1 else 'axes'}")
    return axis % ndim


def as_axis_list(value: Any, ndim: int) -> Shape:
    """Distinct axes, in the order given."""
    axes = tuple(as_axis(axis, ndim) for axis in as_ints(value, "an axis"))
    if len(set(axes)) < len(axes):
        raise UsageError("an axis is repeated")
    return axes


def as_axes(value: Any, ndim: int) -> Shape:
    """The sorted axes of a reduction. None means all; a scalar also takes axis 0 or -1."""
    if value is None or (ndim == 0 and as_ints(value, "an axis") in ((0,), (-1,))):
        return tuple(range(ndim))
    return tuple(sorted(as_axis_list(value, ndim)))


def as_dtype(value: Any) -> np.dtype:
    name = value.name if isinstance(value, np.dtype) else value
    if not isinstance(name, str) or name not in DTYPE_NAMES:
        raise UsageError(f"{describe_value(value)} is not a supported dtype", hint=f"use one of {', '.join(NAMES)}")
    return named(_ALIASES.get(name, name))


def with_dtype(x: Node, dtype: Any) -> Node:
    """`x` as a `dtype=` argument asks, if it was given."""
    return x if dtype is None else strong(x, as_dtype(dtype))


def as_positions(value: Any, size: int, negative: bool = True) -> Node:
    """Whole numbers as positions in range, checked when the graph runs."""
    index = as_real(value, "an index")
    workspace().index_uses.append(index)
    return POSITIONS(index, size=size, negative=negative)


def widened(build: Callable[..., Any]) -> Callable[..., Any]:
    """Compute a function of half-precision arrays in float32, so that it rounds once and no step overflows early."""

    def single(arg: Any) -> Any:
        return cast(arg, SINGLE) if isinstance(arg, Node) and is_half(arg.dtype) else arg

    @wraps(build)
    def wide(*args: Any, **keywords: Any) -> Any:
        kinds = {x.dtype for x in (*args, *keywords.values()) if isinstance(x, Node) and x.is_inexact and not x.weak}
        if not any(map(is_half, kinds)) or keywords.get("dtype") is not None:
            return build(*args, **keywords)
        result = build(*map(single, args), **{name: single(arg) for name, arg in keywords.items()})
        return result if len(kinds) > 1 else map_tree(lambda y: cast(y, *kinds) if y.dtype == SINGLE else y, result)

    return wide


def leaves_of(tree: Any) -> list[Any]:
    """The items of nested tuples."""
    return [leaf for item in tree for leaf in leaves_of(item)] if isinstance(tree, tuple) else [tree]


def map_tree(convert: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, tuple):
        return convert(tree)
    return getattr(tree, "_make", tuple)(map_tree(convert, item) for item in tree)


def shaped_like(tree: Any, leaves: Sequence[Any]) -> Any:
    remaining = iter(leaves)
    return map_tree(lambda _: next(remaining), tree)
