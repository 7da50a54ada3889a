"""Jacobians and Hessians: lazy matrices of a function, and whole arrays from the tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gradcli.api.arrays import require_flags
from gradcli.api.backward import as_derivatives, from_tape
from gradcli.api.capture import as_recorded
from gradcli.api.eager import apply, as_tensor, known_data, record
from gradcli.api.tensor import Tensor
from gradcli.api.transforms import at_point
from gradcli.derive.transforms import Differentiable
from gradcli.dtypes import is_bool, is_integer
from gradcli.errors import UsageError
from gradcli.functions.indexing import index
from gradcli.graph.node import Node
from gradcli.jacobians import dense
from gradcli.jacobians.checks import require_batch_axis, require_holomorphic, require_independent_rows, require_scalar
from gradcli.ops.elementwise import cast, promoted
from gradcli.ops.shapes import joined

Tensors: TypeAlias = Tensor | Sequence[Tensor]
_ALL = slice(None)


class Jacobian:
    """The Jacobian of `f` at `xs`: outputs flattened and joined, by inputs flattened and joined.

    Its shape is (M, N), or (B, M, N) if axis 0 of every input and output is a batch of independent rows.
    Indexing gives a differentiable tensor, computes only the rows asked for, and keeps them.
    """

    def __init__(self, f: Callable[..., Any], xs: Any, is_batched: bool = False) -> None:
        require_flags(is_batched=is_batched)
        captured, variables, _ = at_point(type(self).__name__, f, xs)
        self._op, self._count, self._batched = captured.traced.op, len(variables), bool(is_batched)
        self._point = [(x, known_data(x)) for x in variables + captured.closure]
        self._blocks: dict[Any, Any] = {}
        outputs, params = self._op.outputs, self._op.params[: self._count]
        front = (require_batch_axis(outputs, params),) if is_batched else ()
        self.shape: tuple[int, ...] = (*front, self._height(outputs, params), dense.width(params, self._batched))
        self.dtype: np.dtype = dense.matrix_dtype(outputs, params)

    def _height(self, outputs: list[Node], variables: list[Node]) -> int:
        return dense.width(outputs, self._batched)

    def _differentiated(self, function: Differentiable) -> list[Node]:
        return function.outputs

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype})"

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return iter(self[:])

    def numpy(self) -> np.ndarray:
        """The whole matrix, as a new array."""
        return self[:].numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self[:].__array__(dtype, copy)

    def __getitem__(self, key: Any) -> Tensor:
        *front, down, across = self._parts(key)
        height, width = self.shape[-2:]
        rows = np.arange(height)[down]
        # A few columns of many rows are cheaper by forward mode; otherwise whole rows cost no more than parts.
        columns = range(width)[across] if isinstance(across, slice) else range(width)
        if isinstance(across, int):
            columns = columns[across:][:1]
        if len(columns) >= rows.size:
            columns = range(width)
        if (None, range(width)) in self._blocks or (columns == range(width) and rows.size >= height):
            return self._block(None, range(width))[(*front, down, across)]
        if columns != range(width):
            across = 0 if isinstance(across, int) else _ALL
        if isinstance(down, slice):
            return self._block(None if down == _ALL else rows, columns)[(*front, _ALL, across)]
        distinct, places = np.unique(rows, return_inverse=True)
        return self._block(distinct, columns)[(*front, places.reshape(rows.shape) if rows.ndim else 0, across)]

    def _parts(self, key: Any) -> list[Any]:
        """An index as an integer, a slice or an array of integers for each axis, all in range."""
        parts = list(key) if isinstance(key, tuple) else [key]
        dots = [place for place, part in enumerate(parts) if part is ...]
        if len(dots) > 1 or len(parts) - len(dots) > len(self.shape):
            raise UsageError(f"too many indices for a matrix of shape {self.shape}")
        place = dots[0] if dots else len(parts)
        parts[place : place + 1] = [_ALL] * (len(self.shape) - len(parts) + len(dots))
        return [_checked(part, size) for part, size in zip(parts, self.shape)]

    def _block(self, rows: np.ndarray | None, columns: range) -> Tensor:
        """The picked rows (None is all) and columns. Only their values are kept: the history is new each time."""
        picks = [] if rows is None else [as_tensor(rows, "the rows")]
        batched = self._batched

        def build(params: list[Node], outputs: list[Node], extra: list[Node]) -> list[Node]:
            function = Differentiable(outputs, params[: self._count])
            ys, variables = self._differentiated(function), function.variables
            if extra:
                ys = [index(joined(promoted(*ys), batched), (..., extra[0]))]
            matrix = cast(dense.jacobian(ys, variables, None, columns, batched), self.dtype)
            if batched:
                matrix = require_independent_rows(matrix, function.outputs, variables)
            return [function.finish(require_holomorphic(matrix, function.outputs, variables))]

        op = self._op.derived((type(self), self._count, batched, columns), [x._spec for x in picks], build)
        inputs = [as_recorded(x, array) for x, array in self._point] + picks
        key = (None if rows is None else rows.tobytes(), columns)
        if key in self._blocks:
            results = record(op, inputs, list(map(known_data, inputs)), [self._blocks[key]])
        else:
            results = apply(op, inputs)
            self._blocks[key] = known_data(results[0])
        return as_derivatives(results, inputs)[0]


def _checked(part: Any, size: int) -> Any:
    try:
        if isinstance(part, slice):
            part.indices(size)
            return part
        positions = np.asarray(part)
    except (TypeError, ValueError) as error:
        raise UsageError(f"a wrong index: {error}") from None
    if is_bool(positions.dtype) and positions.shape == (size,):
        return np.flatnonzero(positions)
    if not is_integer(positions.dtype) and positions.size:
        raise UsageError(f"a matrix is indexed by integers, slices, index arrays and masks, not by {part!r}")
    if positions.size and not -size <= positions.min() <= positions.max() < size:
        raise UsageError(f"index {part} is out of range for an axis of size {size}")
    return positions.astype(np.int64) if positions.ndim else int(positions)


class Hessian(Jacobian):
    """The Hessian of a scalar `f` at `xs`: (N, N), or (B, N, N) for one scalar in each row. Lazy, like `Jacobian`."""

    def _height(self, outputs: list[Node], variables: list[Node]) -> int:
        require_scalar(outputs, self._batched, "sum it first")
        return dense.width(variables, self._batched)

    def _differentiated(self, function: Differentiable) -> list[Node]:
        return dense.gradient_parts(function.outputs[0], function.variables, self._batched)


def jacobian(y: Tensors, x: Tensors) -> Tensor:
    """The derivative of `y` by a tensor that it was computed from, of shape `y.shape + x.shape`.

    If either is a sequence of tensors, both are flattened and joined into a matrix.
    """
    return from_tape("jacobian", y, x)[0]


def hessian(y: Tensor, x: Tensors) -> Tensor:
    """The second derivative of a `y` with one element, of shape `x.shape + x.shape`, or joined for several `x`."""
    return from_tape("hessian", y, x)[0]


def laplacian(y: Tensor, x: Tensors) -> Tensor:
    """The trace of `hessian(y, x)`."""
    return from_tape("laplacian", y, x)[0]


def divergence(v: Tensors, x: Tensors) -> Tensor:
    """The trace of `jacobian(v, x)`."""
    return from_tape("divergence", v, x)[0]
