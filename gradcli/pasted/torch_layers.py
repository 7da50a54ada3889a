"""`torch.nn.functional`."""

from __future__ import annotations

from typing import Any

from gradcli.errors import UsageError
from gradcli.pasted.host import Host, Table, Translation, as_is, refuse, unary
from gradcli.pasted.torch_math import TORCH, vector_norm
from gradcli.pasted.torch_shapes import chunk

FUNCTIONAL = Table()
TORCH["nn"] = Table(functional=FUNCTIONAL)

FUNCTIONAL.same("linear conv1d conv2d max_pool2d avg_pool2d layer_norm rms_norm scaled_dot_product_attention", as_is)
TORCH.same("conv1d conv2d layer_norm rms_norm", as_is)
FUNCTIONAL.same("sigmoid tanh logsigmoid=log_sigmoid", unary)
FUNCTIONAL["gelu"] = lambda g, input, approximate="none": g.gelu(input, approximate)
FUNCTIONAL["relu"] = lambda g, input, inplace=False: g.relu(_not_in_place(g, input, inplace))
FUNCTIONAL["silu"] = lambda g, input, inplace=False: g.silu(_not_in_place(g, input, inplace))
FUNCTIONAL["elu"] = lambda g, input, alpha=1, inplace=False: g.elu(_not_in_place(g, input, inplace), alpha)
FUNCTIONAL["embedding"] = lambda g, input, weight: g.embedding(weight, input)


def _not_in_place(g: Host, x: Any, inplace: Any) -> Any:
    """In PyTorch, later uses of the input would see the result."""
    return refuse("inplace=True", "it without, and give the result a name") if g.known(inplace) else x


@FUNCTIONAL.enter
def leaky_relu(g: Host, input: Any, negative_slope: Any = 0.01, inplace: Any = False) -> Any:
    return g.leaky_relu(_not_in_place(g, input, inplace), negative_slope)


@FUNCTIONAL.enter
def softplus(g: Host, input: Any, beta: Any = 1, threshold: Any = 20) -> Any:
    scaled = g.operand(input) * beta
    return g.where(scaled > threshold, input, g.softplus(scaled) / beta)


@FUNCTIONAL.enter
def glu(g: Host, input: Any, dim: Any = -1) -> Any:
    if (g.operand(input).shape or (1,))[g.axis(input, dim)] % 2:
        raise UsageError("glu needs an axis of even length")
    value, gate = chunk(g, input, 2, dim)
    return value * g.sigmoid(gate)


def _softmax(name: str) -> Translation:
    def softmax(g: Host, input: Any, dim: Any = None, *, dtype: Any = None) -> Any:
        implicit = int(g.operand(input).ndim not in (0, 1, 3))
        return TORCH[name](g, input, implicit if dim is None else dim, dtype)

    return softmax


FUNCTIONAL.same("softmax log_softmax", _softmax)


@FUNCTIONAL.enter
def normalize(g: Host, input: Any, p: Any = 2, dim: Any = 1, eps: Any = 1e-12) -> Any:
    return g.operand(input) / g.maximum(vector_norm(g, input, p, dim, True), eps)


@FUNCTIONAL.enter
def dropout(g: Host, input: Any, p: Any = 0.5, training: Any = True) -> Any:
    return refuse("random dropout", "x*mask/(1 - p), with your own mask") if g.known(p) and g.known(training) else input


@FUNCTIONAL.enter
def one_hot(g: Host, tensor: Any, num_classes: Any = -1) -> Any:
    count = g.max(tensor) + 1 if g.whole(num_classes, "num_classes") == -1 else num_classes
    return g.astype(g.one_hot(tensor, count), "int64")


@FUNCTIONAL.enter
def pad(g: Host, input: Any, pad: Any, mode: Any = "constant", value: Any = None) -> Any:
    """The widths start at the last axis, and a negative one cuts."""
    x, widths = g.operand(input), g.wholes(pad, "pad")
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    if len(widths) % 2 or len(widths) > 2 * x.ndim or not isinstance(mode, str) or mode not in modes:
        raise UsageError(f"pad takes two widths for each of the last axes, and a mode from {', '.join(modes)}")
    if mode == "circular" and min(widths, default=0) < 0:
        refuse("a negative circular width", "a slice, and then pad(x, widths, 'wrap')")
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[::2], widths[1::2]))[::-1]
    fill = {"constant_values": value} if mode == "constant" and value is not None else {}
    x = g.pad(x, [[max(0, width) for width in pair] for pair in pairs], modes[mode], **fill) if pairs else x
    return g.index(x, tuple(slice(max(0, -before), min(0, after) or None) for before, after in pairs))


def _reduced(g: Host, losses: Any, reduction: Any, total: Any = None) -> Any:
    """`total` is what a mean divides by, if that is not the number of losses."""
    if reduction not in ("none", "sum", "mean"):
        raise UsageError("reduction must be 'none', 'sum' or 'mean'")
    if reduction == "mean" and total is not None:  # The dtype of a count must not widen the result.
        return g.mean(losses) / g.astype(total / max(1, losses.size), g.dtype(losses))
    return losses if reduction == "none" else g.functions[reduction](losses)


FUNCTIONAL["mse_loss"] = lambda g, input, target, *, reduction="mean": _reduced(
    g, g.square(g.operand(input) - target), reduction
)
FUNCTIONAL["l1_loss"] = lambda g, input, target, *, reduction="mean": _reduced(
    g, g.abs(g.operand(input) - target), reduction
)


@FUNCTIONAL.enter
def binary_cross_entropy_with_logits(
    g: Host, input: Any, target: Any, weight: Any = None, *, reduction: Any = "mean", pos_weight: Any = None
) -> Any:
    x, p = g.operand(input), g.operand(target)
    losses = (p if pos_weight is None else p * pos_weight) * g.softplus(-x) + (1 - p) * g.softplus(x)
    return _reduced(g, losses if weight is None else losses * weight, reduction)


def _classes_last(g: Host, x: Any) -> Any:
    return g.moveaxis(x, 1, -1) if g.operand(x).ndim > 2 else g.operand(x)


def _picked(g: Host, logs: Any, target: Any, weight: Any, ignore_index: Any) -> tuple[Any, Any, Any]:
    """Which rows count, their weighted losses, and the sum of their weights. The classes are on the last axis."""
    labels = g.operand(target)
    if not logs.ndim or labels.shape != logs.shape[:-1]:
        raise UsageError(f"a target of shape {labels.shape} does not fit: the input has its classes on axis 1")
    counts = g.binary("!=", labels, ignore_index)
    classes = g.where(counts, labels, 0)
    classes = g.where(classes < 0, logs.shape[-1], classes)  # A negative class is out of range, and not the last.
    losses = -g.squeeze(g.take_along_axis(logs, g.expand_dims(classes, -1), -1), -1)
    if weight is None:
        return counts, g.where(counts, losses, 0), g.sum(counts)
    weights = g.where(counts, g.take(weight, classes), 0)
    return counts, g.where(counts, losses * weights, 0), g.sum(weights)


@FUNCTIONAL.enter
def nll_loss(
    g: Host, input: Any, target: Any, weight: Any = None, *, ignore_index: Any = -100, reduction: Any = "mean"
) -> Any:
    _, losses, total = _picked(g, _classes_last(g, input), target, weight, ignore_index)
    return _reduced(g, losses, reduction, total)


@FUNCTIONAL.enter
def cross_entropy(
    g: Host,
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: Any = -100,
    reduction: Any = "mean",
    label_smoothing: Any = 0,
) -> Any:
    """Unlike ours, it has the classes on axis 1, and takes the mean."""
    logs = g.log_softmax(_classes_last(g, input))
    weighted = logs if weight is None else logs * weight
    if g.operand(target).shape == g.operand(input).shape:
        counts, losses, total = True, -g.sum(weighted * _classes_last(g, target), -1), None
    else:
        counts, losses, total = _picked(g, logs, target, weight, ignore_index)
    if label_smoothing != 0:
        uniform = -g.where(counts, g.mean(weighted, -1), 0)
        losses = losses * g.binary("-", 1, label_smoothing) + uniform * label_smoothing
    return _reduced(g, losses, reduction, total)
