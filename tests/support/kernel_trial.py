"""The trial of --expect: PyTorch's own backward passes, which must match, and planted bugs, which must fail.

Each kernel is a program, random inputs and several PyTorch functions. Autograd gives the backward pass of each function
in the dtype on trial, so a bug is a forward pass with a `.detach()` or a slip in it. More bugs spoil a right gradient.
"""

import math
import re
import warnings
from typing import NamedTuple

import torch
import torch.nn.functional as F

import gradcli

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
PLACE = "differences are all in"


class Kernel(NamedTuple):
    """`bugs` maps a name to a function and a pattern that its cause must fit; after a `?` there may also be none."""

    program: str
    inputs: object  # a function of the size of a row
    wrt: str
    sound: dict
    bugs: dict = {}


class Case(NamedTuple):
    name: str
    is_sound: bool
    matched: bool
    cause: str | None
    pattern: str
    message: str
    size: float  # the error of the kernel, as a multiple of that of the least accurate sound one

    @property
    def is_right(self):
        return self.matched == self.is_sound

    @property
    def is_excused(self):
        """Whether it is a bug that passed, but is no larger than rounding or a bias of 2 eps."""
        return self.matched and not self.is_sound and self.size <= 2 / 1.5

    @property
    def cause_is_true(self):
        return self.cause is None or bool(re.search(self.pattern.lstrip("?") or "$^", self.cause))

    @property
    def cause_is_missing(self):
        return not self.matched and self.cause is None and bool(self.pattern) and self.pattern[0] != "?"


def fused(f):
    """`f` as a kernel that works in float32, and rounds once."""
    return lambda **xs: f(**{name: x.float() if x.is_floating_point() else x for name, x in xs.items()})


def same(x):
    return x


def held(x):
    return x.detach()


def rms(x, w, scale=same, eps=1e-6):
    return x * scale(torch.rsqrt((x * x).mean(-1, keepdim=True) + eps)) * w


def layer_norm(x, w, b, mean=same, scale=same):
    centred = x - mean(x.mean(-1, keepdim=True))
    return centred * scale(torch.rsqrt((centred * centred).mean(-1, keepdim=True) + 1e-5)) * w + b


def cross_entropy(z, y, total=same):
    return total(torch.logsumexp(z, -1)) - z.gather(-1, y[:, None])[:, 0]


def attention(q, k, v, diagonal=0, total=None, scale=None):
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    scores = scores.masked_fill(torch.ones(scores.shape[-2:]).tril(diagonal) == 0, -math.inf)
    return ((scores - total(scores.logsumexp(-1, True))).exp() if total else scores.softmax(-1)) @ v


def network(x, u, w, b, skip=same):
    return ((x @ u + b).relu() @ w + b).relu() + skip(x)


def rotated(x, sign=1):
    half = x.shape[-1] // 2
    angles = torch.arange(len(x))[:, None] * 1e4 ** (-torch.arange(half) / half)
    cos, sin, a, b = angles.cos().to(x.dtype), sign * angles.sin().to(x.dtype), x[:, :half], x[:, half:]
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def randn(*shape):
    return torch.randn(shape)


def norm_inputs(n):
    return {"x": randn(64, n), "w": 1 + 0.3 * randn(n)}


def attention_inputs(n):
    return {name: randn(2, 2, n // 16, 64) for name in "qkv"}


def logits(spread):
    return lambda n: {"z": spread * randn(64, n * 125 // 32), "y": torch.randint(n, (64,))}


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def sigmoid_gelu(x):
    return x * torch.sigmoid(1.702 * x)


def erf_gelu(x):
    return 0.5 * x * (1 + torch.erf(x / math.sqrt(2)))


RMS = {"own": lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), "eager": rms, "fused": fused(rms)}
NORM = {"own": lambda x, w, b: F.layer_norm(x, w.shape, w, b), "eager": layer_norm, "fused": fused(layer_norm)}
LOSS = {"own": lambda z, y: F.cross_entropy(z, y, reduction="none"), "fused": fused(cross_entropy)}
ATTENTION = {"own": causal, "eager": attention, "fused": fused(attention)}
GELU = {"own": lambda x: F.gelu(x), "eager": erf_gelu, "fused": fused(erf_gelu)}
SWIGLU = {"own": lambda a, b: F.silu(a) * b, "eager": lambda a, b: a * torch.sigmoid(a) * b}
SDPA = "scaled_dot_product_attention(q, k, v, is_causal=True)"
OFF_BY_ONE = (lambda q, k, v: attention(q, k, v, diagonal=1), "?" + PLACE)
NO_PROJECTION = fused(lambda x, w: rms(x, w, held))
NO_SOFTMAX = fused(lambda z, y: cross_entropy(z, y, held))

# fmt: off
KERNELS = {
    "rms_norm": Kernel("rms_norm(x, w.shape, w, 1e-6)", norm_inputs, "x", RMS,
                       {"no projection": (NO_PROJECTION, "sqrt.* held constant")}),
    "rms_norm, written out": Kernel("x * rsqrt(mean(x*x, axis=-1, keepdims=True) + 1e-6) * w", norm_inputs, "x", RMS,
                                    {"no projection": (NO_PROJECTION, r"`rsqrt\(mean.* held constant")}),
    "rms_norm by w": Kernel("rms_norm(x, w.shape, w, 1e-6)", norm_inputs, "w", RMS,
                            {"a row left out": (lambda x, w: torch.cat([rms(x[:-1], w), rms(x[-1:], held(w))]), "")}),
    "layer_norm": Kernel("layer_norm(x, w.shape, w, b)", lambda n: norm_inputs(n) | {"b": randn(n)}, "x", NORM,
                         {"no mean": (fused(lambda **xs: layer_norm(**xs, mean=held)), "the mean .* held constant"),
                          "no projection": (fused(lambda **xs: layer_norm(**xs, scale=held)), "sqrt.* held constant")}),
    "layer_norm, offset": Kernel(
        "m = mean(x, axis=-1, keepdims=True); (x - m)/sqrt(var(x, axis=-1, keepdims=True) + 1e-5)*w + b",
        lambda n: {"x": 5 + 2 * randn(64, n), "w": randn(n), "b": randn(n)}, "x", NORM,
        {"no mean": (fused(lambda **xs: layer_norm(**xs, mean=held)), r"`mean\(x.* held constant")}),
    "layer_norm by w": Kernel("layer_norm(x, w.shape, w, b)", lambda n: norm_inputs(n) | {"b": randn(n)}, "w", NORM),
    "cross_entropy": Kernel("cross_entropy(z, y)", logits(1), "z", LOSS,
                            {"no softmax": (NO_SOFTMAX, "softmax.* held constant")}),
    "cross_entropy, peaked": Kernel("mean(cross_entropy(z, y))", logits(4), "z",
                                    {"own": lambda z, y: F.cross_entropy(z, y)},
                                    {"no softmax": (lambda z, y: NO_SOFTMAX(z=z, y=y).mean(), "softmax.* held")}),
    "cross_entropy, written out": Kernel("logsumexp(z, axis=-1) - z[arange(64), y]", logits(2), "z",
                                         LOSS | {"eager": cross_entropy},
                                         {"no softmax": (NO_SOFTMAX, "`logsumexp.* held constant")}),
    "attention by q": Kernel(SDPA, attention_inputs, "q", ATTENTION,
                             {"mask off by one": OFF_BY_ONE,
                              "no row sum": (fused(lambda **xs: attention(**xs, total=held)), "softmax.* held"),
                              "scale of 63": (fused(lambda **xs: attention(**xs, scale=63**-0.5)), "?factor")}),
    "attention by k": Kernel(SDPA, attention_inputs, "k", ATTENTION, {"mask off by one": OFF_BY_ONE}),
    "attention by v": Kernel(SDPA, attention_inputs, "v", ATTENTION, {"mask off by one": OFF_BY_ONE}),
    "swiglu": Kernel("silu(a)*b", lambda n: {"a": 2 * randn(64, n), "b": randn(64, n)}, "a", SWIGLU,
                     {"gate held": (lambda a, b: a * held(torch.sigmoid(a)) * b, "sigmoid.* held constant")}),
    "gelu": Kernel("gelu(x)", lambda n: {"x": 2 * randn(64, n)}, "x", GELU,
                   {"sigmoid form": (fused(sigmoid_gelu), ""),
                    "tanh form": (lambda x: F.gelu(x, approximate="tanh"), "")}),
    "gelu, in order": Kernel("gelu(x)", lambda n: {"x": torch.linspace(-9, 9, 64 * n).reshape(64, n)}, "x", GELU),
    "gelu by tanh": Kernel("gelu(x, approximate='tanh')", lambda n: {"x": 3 * randn(64, n)}, "x",
                           {"own": lambda x: F.gelu(x, approximate="tanh")},
                           {"sigmoid form": (fused(sigmoid_gelu), "")}),
    "softmax": Kernel("softmax(x)", lambda n: {"x": 3 * randn(64, n)}, "x", {"own": lambda x: x.softmax(-1)},
                      {"no row sum": (fused(lambda x: (x - held(x.logsumexp(-1, True))).exp()), "softmax.* held")}),
    "relu network": Kernel("relu(relu(x@u + b)@w + b) + x",
                           lambda n: {"x": randn(64, 128), "u": randn(128, 128) / 11, "w": randn(128, 128) / 11,
                                      "b": randn(128)}, "x",
                           {"eager": network},
                           {"no skip": (lambda **xs: network(**xs, skip=held), "`x`.*held")}),
    "rotary": Kernel("h = x.shape[1]//2; t = arange(64)[:, None]*1e4**(-arange(h)/h); a = x[:, :h]; b = x[:, h:];"
                     "concatenate([a*cos(t) - b*sin(t), a*sin(t) + b*cos(t)], axis=1).astype(x.dtype)",
                     lambda n: {"x": randn(64, n)}, "x", {"eager": lambda x: rotated(x)},
                     {"turned back": (lambda x: rotated(x, -1), "?" + PLACE)}),
    "linear by w": Kernel("tanh(linear(x, w))", lambda n: {"x": randn(n, 96), "w": randn(64, 96) / 8}, "w",
                          {"own": lambda x, w: F.linear(x, w).tanh()}),
    "convolution": Kernel("conv2d(x, w, padding=1)", lambda n: {"x": randn(2, 8, 32, 48), "w": randn(8, 8, 3, 3)}, "x",
                          {"own": lambda x, w: F.conv2d(x, w, padding=1)},
                          {"not flipped": (lambda x, w: F.conv2d(x, w.flip(2, 3), padding=1), "")}),
}
# fmt: on


def spoilt(gradient):
    """Bugs of any kernel, as copies of a right gradient, each with the pattern of its cause."""

    def scaled(key, factor):
        copy = gradient.float().clone()
        copy[key] *= factor
        return copy.to(gradient.dtype)

    width, eps = gradient.shape[-1], torch.finfo(gradient.dtype).eps
    tail = (width - 1) // 32 * 32
    yield (
        "last block",
        scaled((..., slice(tail, None)), 0),
        rf"\b{tail}:.*never written",
    )
    yield "biased", scaled(..., 1 + max(8 * eps, 1e-4)), "?constant factor of 1.0"
    if gradient.ndim > 1:
        front = (0,) * (gradient.ndim - 2)
        yield "row", scaled((*front, 37 % gradient.shape[-2]), 1.1), rf"?{PLACE} .*\b{37 % gradient.shape[-2]}\b"
        yield "tile", scaled((*front, slice(16, 32), slice(32, 48)), 1.1), r"?tile \[.*(16|2.):32, 32:48\]"


def backward(f, inputs, wrt, cotangent=None):
    x = inputs[wrt].clone().requires_grad_()
    y = f(**inputs | {wrt: x})
    cotangent = torch.randn(y.shape).to(x.dtype) if cotangent is None else cotangent
    return torch.autograd.grad(y, x, cotangent.to(y.dtype))[0], cotangent


def trial(name, dtype, width=2048, seed=0):
    """A `Case` for each sound version and each bug of one kernel."""
    kernel = KERNELS[name]
    torch.manual_seed(seed)
    inputs = {key: x.to(DTYPES[dtype]) if x.is_floating_point() else x for key, x in kernel.inputs(width).items()}
    own = next(iter(kernel.sound.values()))
    right, dy = backward(own, inputs, kernel.wrt)
    exact = backward(own, {k: x.double() if x.is_floating_point() else x for k, x in inputs.items()}, kernel.wrt, dy)[0]
    sound = [(key, backward(f, inputs, kernel.wrt, dy)[0], "") for key, f in kernel.sound.items()]
    eps = torch.finfo(right.dtype).eps
    sound.append(("biased by 1.5 eps", (exact * (1 + 1.5 * eps)).to(right.dtype), ""))
    bugs = [(key, backward(f, inputs, kernel.wrt, dy)[0], cause) for key, (f, cause) in kernel.bugs.items()]
    rounding = torch.stack([(mine.double() - exact).abs() for _, mine, _ in sound]).amax(0)
    for place, (key, mine, pattern) in enumerate([*sound, *bugs, *spoilt(right)]):
        changed = (mine != right) if place >= len(sound) + len(bugs) else torch.ones_like(mine, dtype=bool)
        if not changed.any():
            continue
        size = float((mine.double() - exact)[changed].norm() / rounding[changed].norm())
        result, message = f"vjp_{kernel.wrt}", ""
        options = {"wrt": kernel.wrt, "only": result, "cotangent": dy, "expect": {result: mine}}
        try:
            with warnings.catch_warnings(action="ignore", category=gradcli.NumericalWarning):
                report = gradcli.run("vjp", kernel.program, inputs, **options).meta["expect"][result]
        except gradcli.CheckError as error:
            report, message = error.results.meta["expect"][result], error.message
        matched = report["status"] == "passed"
        yield Case(f"{name}: {key}", place < len(sound), matched, report.get("cause"), pattern, message, size)
