"""The layers over their whole range of arguments: against the independent check, and PyTorch where it is installed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradcli
from gradcli import dtypes
from gradcli.errors import UsageError
from tests.support.checking import assert_exactly_right
from tests.support.helpers import codes, results, run


def draw_convolution(random, normal):
    axes, groups = random.integers(1, 3), int(random.integers(1, 4))
    taps, dilation, stride = (random.integers(1, 4, axes) for _ in range(3))
    padding = random.choice([None, "same", "valid"]) or tuple(random.integers(0, 4, axes).tolist())
    batch, (inputs, outputs) = (2,) * random.integers(2), random.integers(1, 3, 2)
    x = normal(*batch, groups * inputs, *(dilation * (taps - 1) + random.integers(1, 4, axes)))
    steps = 1 if padding == "same" else tuple(stride.tolist())
    program = f"conv{axes}d(x, w, b, {steps}, {padding!r}, {tuple(dilation.tolist())}, {groups})"
    return program, {"x": x, "w": normal(groups * outputs, inputs, *taps), "b": normal(groups * outputs)}


def draw_pool(random, normal):
    taps, dilation, stride = (random.integers(1, 4, 2) for _ in range(3))
    x = normal(*(2,) * random.integers(1, 3), *(dilation * (taps - 1) + random.integers(1, 5, 2)))
    common = [tuple(each.tolist()) for each in (taps, stride, random.integers(0, taps // 2 + 1))]
    ceil, whole = (random.random(2) < 0.5).tolist()
    if random.integers(2):
        return f"max_pool2d{('x', *common, tuple(dilation.tolist()), ceil, True)}".replace("'", ""), {"x": x}
    return f"avg_pool2d{('x', *common, ceil, whole, random.choice([None, None, 3]))}".replace("'", ""), {"x": x}


def draw_attention(random, normal):
    heads, (length, keys) = int(random.integers(1, 3)), random.integers(1, 5, 2)
    arrays = {"q": normal(2, 4, length, 3), "k": normal(2, heads, keys, 3), "v": normal(2, heads, keys, 2)}
    allowed, form = random.random((2, 1, length, keys)) < 0.5, random.integers(4)
    if form > 1:
        arrays["m"] = allowed if form == 2 else np.where(allowed, normal(*allowed.shape), -np.inf)
    options = f"{['is_causal=False', 'is_causal=True', 'm', 'm'][form]}, scale={random.choice([None, 0.3])}"
    return f"scaled_dot_product_attention(q, k, v, {options}, enable_gqa=True)", arrays


def drawn(seed):
    random = np.random.default_rng(seed)
    return (draw_convolution, draw_pool, draw_attention)[seed % 3](random, lambda *shape: random.normal(size=shape))


@pytest.mark.parametrize("seed", range(45))
def test_the_check_agrees(seed):
    program, arrays = drawn(seed)
    assert_exactly_right("grad", f"sin({program}{'[0]' * program.startswith('max')})", **arrays)


def against_pytorch(program, arrays, tolerance=1e-12):
    torch = pytest.importorskip("torch")
    tensors = {name: torch.tensor(x, requires_grad=x.dtype.kind == "f") for name, x in arrays.items()}
    wanted = eval(program, {**vars(torch.nn.functional), **tensors})
    wanted = wanted if isinstance(wanted, tuple) else (wanted,)
    for got, value in zip(results("eval", program, **arrays).values(), wanted, strict=True):
        assert_allclose(got, value.detach().numpy(), tolerance, tolerance, strict=True)
    wanted[0].sin().sum().backward()
    got = results("grad", f"sin({program}{'[0]' * (len(wanted) > 1)})", **arrays)
    for name, x in tensors.items():
        if x.grad is not None:
            assert_allclose(got[f"grad_{name}"], x.grad.numpy(), tolerance, tolerance)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(150))
def test_pytorch_agrees(seed):
    against_pytorch(*drawn(seed))


@pytest.mark.parametrize("name", ["float64", "float32", "float16", "bfloat16"])
def test_the_default_eps_of_rms_norm(name):
    x = np.full(2, 1e-8 if name == "float64" else 2**-12, dtypes.named(name))
    outcome, size = run("grad", "rms_norm(x, 2)", "--check", x=x), float(x[0])
    assert (outcome.status, outcome.results["value"].dtype) == (0, x.dtype)
    wanted = size / np.sqrt(size**2 + (2**-52 if name == "float64" else 2**-23))
    assert_allclose(outcome.results["value"].astype(float), wanted, 2 * dtypes.eps(x.dtype))


def test_half_precision_keeps_its_dtype_beside_float32_parameters():
    x, w = np.arange(4).reshape(2, 2).astype(dtypes.named("bfloat16")), np.ones(2, np.float32)
    got = results("eval", "layer_norm(x, 2, w), rms_norm(x, 2, w), scaled_dot_product_attention(x, x, x, w)", x=x, w=w)
    assert {y.dtype for y in got.values()} == {x.dtype}


@pytest.mark.parametrize(
    ("program", "gradient"),
    [("max_pool2d(x.reshape(1, 2, 2), 2)", [0, 1, 0, 0]), ("topk(x, 2).values", [0, 1, 1, 0])],
)
def test_at_a_tie_the_first_wins_with_a_warning(program, gradient):
    outcome = run("grad", program, "x=1,3,3,3")
    assert (outcome.results["grad_x"].tolist(), codes(outcome)) == (gradient, ["kink"])


def test_ties_among_dead_units_do_not_warn():
    outcome = run("grad", "max_pool2d(relu(x), 2)", "x=-1 - rand(1, 4, 4)")
    assert (codes(outcome), outcome.results["grad_x"].any()) == ([], False)


def test_nan_is_the_largest():
    got = results("eval", "topk(x, 2).indices, topk(x, 2, largest=False).indices", "x=[1, nan, 3, 2]")
    assert [x.tolist() for x in got.values()] == [[1, 2], [0, 3]]


@pytest.mark.parametrize("mask", ["m", "where(m, 0, -inf)"])
def test_a_query_that_may_look_nowhere_gives_zeros(mask):
    program, m = f"scaled_dot_product_attention(q, q, q, {mask})[0]", np.array([[False, False], [True, True]])
    outcome = run("grad", program, "q=randn(2, 3)", "--order", "2", m=m)
    assert codes(outcome) == [] and not any(x.any() for x in outcome.results.values())


def test_an_ignored_row_has_no_loss_whatever_it_holds():
    outcome = run("grad", "cross_entropy(x, y, ignore_index=-100)", "x=[[0, 0], [nan, inf]]", "y=1,-100")
    assert codes(outcome) == []
    assert_allclose(outcome.results["value"], [np.log(2), 0])
    assert_array_equal(outcome.results["grad_x"], [[0.5, -0.5], [0, 0]])


def test_a_nan_outside_the_windows_that_count_does_no_harm():
    outcome = run("grad", "conv1d(x[None], w[None, None])[0, 0]", "x=[1, 2, nan]", "w=3,4")
    assert [outcome.results[name].tolist() for name in ("grad_x", "grad_w")] == [[3, 4, 0], [1, 2]]


@pytest.mark.parametrize("shape", [(40, 8, 9, 9), (3, 64, 45, 31)])
def test_blocks_and_threads_do_not_change_a_convolution(shape):
    """Integers take the expansion, and floats the kernel."""
    random = np.random.default_rng(0)
    x, w = (random.integers(-3, 4, size).astype(float) for size in (shape, (4, shape[1] // 2, 3, 5)))
    program = "conv2d(x, w, stride=(2, 1), padding=2, groups=2)"
    y = results("eval", program, x=x.astype(int), w=w.astype(int))["value"]
    for options in ((), ("--threads", "1"), ("--backend", "native", "--threads", "3")):
        got = results("grad", f"{program}**2/2", *options, x=x, w=w)
        assert_array_equal(got["value"], y**2 / 2)
        assert np.vdot(got["grad_x"], x) == np.vdot(got["grad_w"], w) == np.vdot(y, y)


def test_precise_and_python():
    program = "max_pool2d(conv2d(x, x[None], padding=1)**2, 2)"
    x = np.random.default_rng(0).normal(size=(1, 2, 2))
    tensor = gradcli.tensor(x, requires_grad=True)
    gradcli.max_pool2d(gradcli.conv2d(tensor, tensor[None], padding=1) ** 2, 2).sum().backward()
    assert_allclose(np.asarray(tensor.grad), results("grad", program, "--precise", x=x)["grad_x"], 1e-13)
    assert gradcli.topk(tensor, 1).values.shape == (1, 2, 1)


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("linear(ones((2, 3)), ones((3, 2)))", "does not fit"),
        ("conv2d(ones((1, 3, 4, 4)), ones((2, 2, 1, 1)))", "groups=1"),
        ("conv2d(ones((1, 4, 4)), ones((1, 1, 3, 3)), dilation=2)", "covers"),
        ("conv1d(ones((1, 4)), ones((1, 1, 3)), stride=2, padding='same')", "stride of 1"),
        ("conv1d(ones((1, 4)), ones((2, 1, 3)), ones(1))", "bias"),
        ("conv2d(ones((1, 4, 4)), ones((1, 1, 3, 3)), stride=(1, 1, 1))", "one number or 2"),
        ("max_pool2d(ones((4, 4)), 2)", "channels"),
        ("avg_pool2d(ones((1, 4, 4)), 2, padding=2)", "half"),
        ("layer_norm(ones((2, 3)), 2)", "does not end in"),
        ("rms_norm(ones((2, 3)), 3, ones((2, 3)))", "weight"),
        ("q = ones((2, 3)); scaled_dot_product_attention(q, q, q, dropout_p=0.1)", "dropout"),
        ("k = ones((2, 1, 3)); scaled_dot_product_attention(ones((4, 1, 3)), k, k)", "heads"),
        ("topk(ones(2), 3)", "3 of 2"),
        ("cross_entropy(ones(2), ones(2)/2, ignore_index=0)", "class numbers"),
    ],
)
def test_what_does_not_fit_is_refused(program, words):
    with pytest.raises(UsageError, match=words):
        run("eval", program)
