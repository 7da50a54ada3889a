"""Verdicts and causes for kernels below float64: some written in NumPy, and a part of the trial against PyTorch."""

import re

import numpy as np
import pytest

import gradcli
from gradcli import dtypes

pytestmark = pytest.mark.filterwarnings("ignore::gradcli.NumericalWarning")
DTYPES = ["float32", "float16", "bfloat16"]
LAYER_NORM = "layer_norm(x, (200,))"


def layer_norm_backward(x, dy, rounded, mean=1, projection=1):
    def average(array):
        return rounded(array.mean(-1, keepdims=True))

    centred = rounded(x - average(x))
    scale = rounded((average(rounded(centred * centred)) + 1e-5) ** -0.5)
    unit = rounded(centred * scale)
    along = rounded(unit * average(rounded(unit * dy)))
    return rounded(scale * rounded(rounded(dy - mean * average(dy)) - projection * along))


def softmax_backward(x, dy, rounded, total=1):
    logs = rounded(x - np.log(np.exp(x).sum(-1, keepdims=True)))
    return rounded(dy - total * rounded(np.exp(logs)) * dy.sum(-1, keepdims=True))


def cause(program, backward, dtype, change=lambda gradient: gradient, **slips):
    """The cause that is found, "" if none is, and None for a match."""

    def rounded(array):
        return array.astype(dtypes.named(dtype)).astype(float)

    x, dy = rounded(np.random.default_rng(0).normal(size=(2, 48, 200)))
    dy = np.eye(48, 200) if backward is softmax_backward else dy
    x, dy, yours = (a.astype(dtypes.named(dtype)) for a in (x, dy, change(backward(x, dy, rounded, **slips))))
    try:
        gradcli.run("vjp", program, {"x": x}, cotangent=dy, expect={"vjp_x": yours})
    except gradcli.CheckError as error:
        return error.results.meta["expect"]["vjp_x"]["cause"] or ""
    return None


def scaled(key, factor):
    def change(gradient):
        gradient[key] *= factor
        return gradient

    return change


@pytest.mark.parametrize("dtype", DTYPES)
def test_sound_kernels_match_and_dropped_terms_are_named(dtype):
    assert cause(LAYER_NORM, layer_norm_backward, dtype) is None
    assert cause(LAYER_NORM, layer_norm_backward, dtype, scaled(..., 1 + 1.5 * dtypes.eps(dtypes.named(dtype)))) is None
    assert cause("log_softmax(x)", softmax_backward, dtype) is None
    assert "the mean inside" in cause(LAYER_NORM, layer_norm_backward, dtype, mean=0)
    assert "the sqrt of" in cause(LAYER_NORM, layer_norm_backward, dtype, projection=0)
    assert "softmax's denominator" in cause("log_softmax(x)", softmax_backward, dtype, total=0)
    assert cause(LAYER_NORM, layer_norm_backward, dtype, projection=0.5) == ""


@pytest.mark.parametrize(
    ("key", "factor", "pattern"),
    [
        (np.s_[16:32, 32:48], 1.1, r"the tile \[16:32, 32:48\], where yours is 1.1"),
        (np.s_[5], 0.9, "row 5, where yours is 0.9"),
        (np.s_[[3, 17, 40]], -1, "rows 3, 17, 40, where the sign is flipped"),
        (np.s_[:, 15::16], 0, r"\[:, 15:192:16\]"),
        (np.s_[32:], 0, r"rows 32 to 47 .* the last block of 16, where yours is 0"),
        (np.s_[:, 196:], np.nan, "the tail that blocks of .* leave|columns 196, 197, 198, 199, where yours is NaN"),
        (np.unravel_index(range(9216, 9600), (48, 200)), 0, "last 384 elements .* blocks of 512 or 1024 leave"),
        (..., 1.04, "constant factor of 1.04"),
    ],
)
def test_where_the_errors_lie(key, factor, pattern):
    assert re.search(pattern, cause(LAYER_NORM, layer_norm_backward, "bfloat16", scaled(key, factor)))


def test_a_tile_is_found_though_each_of_its_entries_is_within_rounding():
    assert "tile [16:32, 64:80]" in cause(
        "log_softmax(x)", softmax_backward, "bfloat16", scaled(np.s_[16:32, 64:80], 1.07)
    )


@pytest.mark.parametrize(
    ("program", "yours", "words"),
    [
        ("x*sin(x)", "sin(x)", "with `sin(x)` held constant"),
        ("x + tanh(2*x)", "2/cosh(2*x)**2", "with `x`, where `x + tanh(2*x)` uses it, held constant"),
        ("s = sum(x); x[0]/s + s*x[1]", "[1/sum(x), sum(x)]", "with `sum(x)` held constant"),
    ],
)
def test_the_part_that_is_held_constant(program, yours, words):
    with pytest.raises(gradcli.CheckError, match=re.escape(words)):
        gradcli.run("grad", program, {"x": [0.3, 0.8]}, expect={"grad_x": yours})


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["rms_norm", "layer_norm", "cross_entropy", "attention by q", "swiglu", "gelu"])
def test_the_trial_against_pytorch(name, dtype):
    pytest.importorskip("torch")
    from tests.support.kernel_trial import trial

    for case in trial(name, dtype, width=512):
        assert (case.is_right or case.is_excused) and case.cause_is_true and not case.cause_is_missing, case


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).cumsum(-1)[:, -1:])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("program", "forward", "classes"),
    [
        ("F.log_softmax(x, -1)", log_softmax, 50),
        ("F.cross_entropy(x, arange(16))", lambda x: -log_softmax(x).diagonal().mean(), 50),
        ("F.cross_entropy(x, arange(16), reduction='none')", lambda x: -log_softmax(x).diagonal(), 8000),
        ("softplus(-x)", lambda x: np.logaddexp(0, x) - x, 50),
        ("log_sigmoid(x)", lambda x: -np.log(1 + np.exp(-x)), 50),
        ("logaddexp(0, -x)", lambda x: np.log(1 + np.exp(-x)), 50),
    ],
)
def test_forward_passes_match_in_their_textbook_form_where_a_class_is_confident(program, forward, classes, dtype):
    x = np.random.default_rng(0).normal(size=(16, classes)) + np.eye(16, classes) * np.linspace(8, 22, 16)[:, None]
    x = x.astype(dtypes.named(dtype))
    gradcli.run("eval", program, {"x": x}, expect={"value": forward(x.astype(np.float32)).astype(x.dtype)})
    with pytest.raises(gradcli.CheckError):
        gradcli.run("eval", program, {"x": x}, expect={"value": forward(x.astype(np.float32) / 2).astype(x.dtype)})


def test_softmax_weights_may_be_saved_in_float16_where_they_underflow():
    x = (8 * np.random.default_rng(0).normal(size=(16, 50))).astype(np.float16)
    dy, saved = 4 * (x - x.max(-1, keepdims=True)), np.exp(log_softmax(x.astype(float))).astype(np.float16)
    yours = saved * (dy - (saved.astype(float) * dy).sum(-1, keepdims=True))
    gradcli.run("vjp", "softmax(x)", {"x": x}, cotangent=dy, expect={"vjp_x": yours.astype(np.float16)})


def test_a_small_error_in_one_number_is_not_called_a_factor():
    with pytest.raises(gradcli.CheckError) as caught:
        gradcli.run("eval", "exp(x)", {"x": 0.0}, expect={"value": 1.00005})
    assert "factor" not in str(caught.value)
