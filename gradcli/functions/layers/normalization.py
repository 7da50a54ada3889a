"""Layer norm and RMS norm."""

from __future__ import annotations

from typing import Any

from gradcli import dtypes
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, as_inexact, as_ints, as_real
from gradcli.functions.moments import CENTRED
from gradcli.functions.reduce import count_of
from gradcli.functions.registry import function
from gradcli.functions.transcendental import sqrt
from gradcli.graph.node import Node
from gradcli.ops.elementwise import cast
from gradcli.ops.reductions import SUM, reduce_keeping


def _normalized(name: str, x: Node, shape: Any, weight: Any, bias: Any, eps: Any, centred: bool) -> Node:
    shape = as_ints(shape, "normalized_shape", least=0)
    if not shape or x.shape[-len(shape) :] != shape:
        hint = f"give the sizes of the last axes, as in {name}(x, x.shape[-1:])"
        raise UsageError(f"{name}: an input of shape {x.shape} does not end in normalized_shape {shape}", hint=hint)

    def parameter(value: Any, what: str) -> Node:
        if (array := as_array(value)).shape != shape:
            raise UsageError(f"{name}: the {what} must have normalized_shape {shape}, not the shape {array.shape}")
        return array if array.is_inexact else cast(array, x.dtype)

    if (eps := as_real(eps, f"the eps of {name}")).shape:
        raise UsageError(f"{name}: eps must be one number, not an array of shape {eps.shape}")
    axes, y = tuple(range(x.ndim - len(shape), x.ndim)), cast(x, dtypes.at_least_single(x.dtype))
    y = CENTRED(y, axes=axes) if centred else y
    y = y / sqrt(reduce_keeping(SUM, y * y, axes) / max(1, count_of(x, axes)) + cast(eps, y.dtype))
    y = y if weight is None else y * parameter(weight, "weight")
    y = y if bias is None else y + parameter(bias, "bias")
    return cast(y, x.dtype) if y.dtype == dtypes.SINGLE else y  # Half precision may have float32 parameters.


@function("layers", "layer_norm(R, (4,), x, y)", "layer_norm(T, (3, 4), eps=a)")
def layer_norm(input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Node:
    """(input - mean)/sqrt(var + eps)*weight + bias, over the last axes, whose sizes are normalized_shape."""
    x = as_real(as_inexact(input), "layer_norm")
    return _normalized("layer_norm", x, normalized_shape, weight, bias, eps, centred=True)


@function("layers", "rms_norm(R, (4,), x)", "rms_norm(T, (3, 4), eps=a)")
def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Node:
    """input/sqrt(mean(input**2) + eps)*weight, over the last axes. The default eps is the spacing at 1 of the input's
    dtype, or of float32 for half precision."""
    x = as_inexact(input)
    eps = dtypes.eps(dtypes.at_least_single(x.dtype)) if eps is None else eps
    return _normalized("rms_norm", x, normalized_shape, weight, None, eps, centred=False)
