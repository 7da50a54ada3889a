"""Eager tensors: every function against the command line, and the tape against calculus done by hand."""

import copy
import gc
import subprocess
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradcli
from gradcli import Error, grad, tensor
from gradcli.functions.registry import EXAMPLE_INPUTS, FUNCTIONS

pytestmark = pytest.mark.filterwarnings("error")
INPUTS = {name: gradcli.compile(text, "numpy")() for name, text in EXAMPLE_INPUTS.items()}
EXPRESSIONS = [
    example
    for name, function in FUNCTIONS.items()
    if name == function.name and function.family not in ("control", "derivatives")
    for example in function.examples
    if "rand" not in example
]
OPERATORS = """x+y; x-2; 3-x; x*y; x/y; 2/x; x//y; x%y; p**y; 2**x; x**2; R@x; -x; +x; abs(x); x*(x>y);
    x*((x<=0)|(y>=0.7)); x*~(x==y); x*((x!=y)&(0<x));
    R.T; T.mT; z.real*z.imag; R.sum(axis=0); R.reshape(2,-1); R.max(1); T.transpose(2,0,1);
    R[1]; R[::-1,1:3]; T[...,None,2]; R[i]; R[i,[0,1,3]]; x[x>0]; R.at[i].add(x); x.at[1:3].set(a); x.astype('float32');
    x*len(R)*R.shape[1]*R.ndim*R.size""".split(";")  # noqa: SIM905


def leaf(values, dtype=None):
    return tensor(values, dtype=dtype, requires_grad=True)


def random(shape, dtype, seed):
    real, imaginary = np.random.default_rng(seed).uniform(-1, 1, (2, *shape))
    return np.asarray(real + 1j * imaginary if "complex" in dtype else real, dtype)


@pytest.mark.parametrize("example", EXPRESSIONS + [text.strip() for text in OPERATORS])
def test_values_and_two_derivatives_equal_those_of_the_compiled_program(example):
    *statements, last = [part.strip() for part in example.split(";")]
    used = {name: INPUTS[name] for name in gradcli.compile(example)._source.required}
    tensors = {name: tensor(array, requires_grad=name != "i") for name, array in used.items()}
    scope = {name: getattr(gradcli, name) for name in dir(gradcli)} | tensors
    exec("\n".join([*statements, f"result = {last}"]), scope)
    outputs = list(scope["result"]) if isinstance(scope["result"], tuple | list) else [scope["result"]]
    want = gradcli.compile(example, "numpy")(**used)
    for y, array in zip(outputs, want if isinstance(want, tuple) else [want], strict=True):
        assert y.dtype == array.dtype
        assert_allclose(y.numpy(), array, rtol=1e-11, atol=1e-14)
    for name in [name for name in used if name != "i"][:1]:
        prefix = "".join(f"{statement}; " for statement in statements)
        program = f"{prefix}g_ = grad(({last}), {name}); (g_, grad(g_, {name}))"
        with warnings.catch_warnings(action="ignore", category=gradcli.NumericalWarning):
            first, second = gradcli.compile(program, "numpy")(**used)
        x = tensors[name]
        assert_allclose(grad(outputs, x, retain_graph=True)[0].numpy(), first, rtol=1e-9, atol=1e-12)
        assert_allclose(grad(grad(outputs, x, create_graph=True), x)[0].numpy(), second, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("squash", ["", "sigmoid"])
@pytest.mark.parametrize("shapes", [((3, 3), (3, 3)), ((3,), (3,)), ((3, 1), (1,)), ((2, 1, 2, 3), (4, 3, 2))])
def test_third_derivatives_with_cotangents_that_are_themselves_differentiated(shapes, squash, dtype):
    out = np.matmul(*map(np.zeros, shapes)).shape
    arrays = dict(zip("xyzuvw", (random(s, dtype, k) for k, s in enumerate([*shapes, out, out, *shapes]))))
    x, y, z, u, v, w = tensors = [leaf(array) for array in arrays.values()]
    first = grad(gradcli.sigmoid(x @ y + z) if squash else gradcli.matmul(x, y), [x, y], [u], create_graph=True)
    second = grad(first, [x, y], [v, w], create_graph=True)
    second[0].backward()
    wide = {name: array.astype(np.result_type(dtype, np.float64)) for name, array in arrays.items()}
    program = f"g = vjp({squash}(x@y + z), (x, y), u); grad(vjp(g, x, (v, w)), (x, y, z, u, v, w))"
    for got, want in zip(tensors, gradcli.compile(program, "numpy")(**wide)):
        assert (got.grad.dtype, got.grad.shape) == (dtype, got.shape)
        assert_allclose(got.grad.numpy(), want, rtol=2e-3, atol=2e-4 * max(1, np.abs(want).max()))


def test_the_third_derivative_of_sigmoid_by_its_closed_form():
    x = leaf([0.3, -1.2])
    (first,) = grad(gradcli.sigmoid(x), x, create_graph=True)
    grad(first, x, create_graph=True)[0].backward()
    s = 1 / (1 + np.exp(-x.numpy()))
    assert_allclose(x.grad, s * (1 - s) * (1 - 6 * s + 6 * s * s))


def test_a_cotangent_of_one_element_fits_a_scalar_and_keeps_its_shape():
    x, y, u = leaf([1, 2, 3]), leaf([4, 5, 6]), leaf([2.0])
    grad(x @ y, x, u, create_graph=True)[0].backward()
    assert (u.grad.tolist(), y.grad.tolist(), x.grad.tolist()) == ([15], [2, 2, 2], [0, 0, 0])
    with pytest.raises(Error, match="shape"):
        grad(x * y, x, u)


def test_what_was_not_reached_is_zeros_or_none_if_allowed():
    x, unused = leaf([1.5]), leaf([[1, 2]], "float32")
    assert grad(x * x, [x, unused], allow_unused=True)[1] is None
    assert grad(gradcli.floor(x), x, allow_unused=True)[0].tolist() == [0]
    (zeros,) = grad(x * x, unused, create_graph=True)
    zeros.backward()
    assert (zeros.tolist(), zeros.dtype, unused.grad.tolist()) == ([[0, 0]], "float32", [[0, 0]])
    assert [grad(x, x, create_graph=flag)[0].requires_grad for flag in (False, True)] == [False, True]


X = leaf([1.0, 2.0])


@pytest.mark.parametrize(
    "wrong",
    [
        *[lambda bad=bad: grad(bad, X) for bad in (None, 1, [1], [], [X, None], np.ones(2))],
        *[lambda bad=bad: grad(X, bad) for bad in (None, 1, [1], [], tensor([1.0]))],
        *[lambda bad=bad: grad([X, X], X, bad) for bad in (X, [X], [X] * 3, [X, 1], [X, "a"], [X, X * 1j])],
        *[lambda bad=bad: grad(X, X, no_grad_vars=bad) for bad in (1, [1], "X", [None])],
        *[lambda bad=bad: tensor(bad) for bad in (None, "a", [[1], [1, 2]], {}, np.ma.array([1]))],
        lambda: grad(X, X, create_graph="yes"),
        lambda: tensor([1.0], dtype="float8"),
        lambda: tensor([1], dtype="int32", requires_grad=True),
        lambda: tensor([1.0]).backward(),
        lambda: X.backward(np.ones(3)),
        lambda: X + np.ones(3),
        lambda: X + None,
        lambda: X[2],
        lambda: X[np.array([5])],
        lambda: X.sum(axes=0),
        lambda: gradcli.sin(),
        lambda: gradcli.sin(X, X),
        lambda: gradcli.sin(object()),
        lambda: gradcli.sin(object),
        lambda: bool(X),
        lambda: X.__setitem__(0, 1),
        lambda: np.modf(X),
        lambda: copy.deepcopy(X * 2),
    ],
)
def test_wrong_arguments_raise_at_once(wrong):
    with pytest.raises(Error):
        wrong()


def test_no_grad_vars_stop_the_gradient_in_that_pass_only():
    x = leaf([1.0, 2.0])
    a, b = x * 1.0, x * 1.0
    (g,) = grad((a + b) ** 2, x, create_graph=True, no_grad_vars={b})
    assert g.tolist() == [4, 8]
    assert grad(g, x)[0].tolist() == [4, 4]
    h = x * x
    assert [g.tolist() for g in grad(h * x, [h, x], no_grad_vars=h)] == [[1, 2], [1, 4]]


def test_a_graph_is_freed_unless_retained():
    other, x = leaf(1.0), leaf(3.0)
    middle = x * x
    y, watch = gradcli.sin(middle * 2), weakref.ref(middle)
    del middle
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == pytest.approx(24 * np.cos(18))
    assert watch() is None
    for again in (y.backward, lambda: grad(y, x), (y * other).backward):
        with pytest.raises(Error, match="freed"):
            again()
    assert grad(y * other, other)[0].item() == y.item()


def test_grad_adds_up_and_is_kept_where_asked():
    x = leaf([1.0, 2.0])
    h, plain = x * 3, x * 2
    h.retain_grad()
    (h * h + plain).backward()
    first = x.grad
    x.backward(np.array([10, 20]))
    assert (h.grad.tolist(), first.tolist(), x.grad.tolist()) == ([6, 12], [20, 38], [30, 58])
    assert plain.grad is None and not x.grad.requires_grad
    x.grad = None
    (x**3).backward(create_graph=True)
    assert grad(x.grad, x)[0].tolist() == [6, 12]


def test_detach_and_no_grad_make_constants():
    x = leaf(3.0)
    with gradcli.no_grad():
        constant = x * x
    assert not (constant.requires_grad or x.detach().requires_grad or (x > 0).requires_grad)
    assert not any(decorate(lambda: x * x)().requires_grad for decorate in (gradcli.no_grad, gradcli.no_grad()))
    assert grad(x * constant * x.detach() * tensor(x), x)[0].item() == 81


def test_arrays_and_numbers_mix_in_on_either_side():
    x, a = leaf([1, 2], "float32"), np.array([3, 5], np.float32)
    for y in (a * x, x * a, 2 / x, x - 1.5, a @ x, a**x, 2**x, np.float32(2) * x, np.sin(x), np.sum(x), np.max(x, 0)):
        assert type(y) is gradcli.Tensor and y.requires_grad and y.dtype == "float32"
    assert (np.float64(2) * x).dtype == (x * np.ones(2)).dtype == "float64"
    assert ((a < x).tolist(), (a - x).tolist(), ([1, 1] + x).tolist()) == ([False] * 2, [2, 3], [2, 3])
    assert grad(np.concatenate([x, a * x]), x)[0].tolist() == [4, 6]
    assert grad(gradcli.array([[x[0], 1], [0, x[1] * x[0]]]), x)[0].tolist() == [3, 1]
    assert np.allclose(x, [1, 2]) and f"{x[0]:.1f}" == "1.0" and (tensor([1, 2]) * 0.5).tolist() == [0.5, 1]
    assert np.signbit((x * -0.0).numpy()).all() and not np.signbit((x * 0.0).numpy()).any()


def test_later_changes_to_arrays_do_not_reach_the_tape():
    source, weights, ids = np.array([1.0, 2.0]), np.array([3.0, 4.0]), np.array([0, 0])
    x = leaf(source)
    y = (x * x * weights)[ids]
    source[:], weights[:], ids[:], x.numpy()[:], np.asarray(x)[:] = 9, 9, 1, 9, 9
    assert grad(y, x)[0].tolist() == [12, 0]


def test_a_loop_over_many_rows():
    x = leaf(np.arange(100.0))
    assert_array_equal(grad(sum(row * row for row in x) + x[-100] + x[-1], x)[0], [1, *range(2, 198, 2), 199])


def test_a_mask_of_another_count_is_traced_again():
    for values in ([1.0, -1, 2], [-1.0, -1, 2], [1.0, 2, -1]):
        x = leaf(values)
        assert_array_equal(grad(x[x > 0] ** 2, x)[0], 2 * np.maximum(values, 0))


@pytest.mark.parametrize("create_graph", [False, True])
def test_what_was_discarded_never_makes_a_nan(create_graph):
    x = leaf([-1.0, 0.0, 4.0])
    for y, seed in [(gradcli.where(x > 0, gradcli.sqrt(x), 0), None), (gradcli.sqrt(x)[2], None)] + [
        (gradcli.sqrt(x), np.array([0, 0, 1]))
    ]:
        (g,) = grad(y, x, seed, create_graph=create_graph)
        assert g.tolist() == [0, 0, 0.25]
        if create_graph:
            assert grad(g, x)[0].tolist() == [0, 0, -1 / 32]


def test_a_true_nan_or_a_hidden_overflow_is_a_warning_that_names_the_function():
    x = leaf(0.0)
    with pytest.warns(gradcli.NumericalWarning, match="derivative of sqrt") as caught:
        assert np.isnan(grad(gradcli.cos(gradcli.sqrt(x)), x)[0].item())
    assert (caught[0].message.code, caught[0].filename) == ("nonfinite", __file__)
    big = tensor(1e20, "float32")
    with pytest.warns(gradcli.NumericalWarning):
        big / gradcli.sqrt(1 + big * big)
    assert gradcli.sigmoid(-big).item() == 0


def test_a_deep_tape_needs_no_recursion():
    x = leaf(1.0)
    for differentiate in (True, False):
        y = x
        for _ in range(100_000):
            y = y + x
        if differentiate:
            y.backward()
        del y
        gc.collect()
    assert x.grad.item() == 100_001


def test_threads_keep_their_own_modes():
    def work(k):
        x = leaf(np.full(k % 3 + 1, float(k)))
        with gradcli.no_grad():
            assert not (x * x).requires_grad
        return grad(gradcli.square(x).sum(), x)[0].numpy()[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(200))) == list(range(0, 400, 2))


def test_random_numbers_come_from_one_seeded_stream():
    gradcli.seed(5)
    generator = np.random.default_rng(5)
    for _ in range(2):
        assert_array_equal(gradcli.randn(3), generator.standard_normal(3))


def test_importing_the_package_is_light_and_no_module_hides_a_function():
    code = "import sys, gradcli; gradcli.__version__, gradcli.Error; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    modules = {path.stem for path in Path(gradcli.__file__).parent.iterdir()}
    assert modules.isdisjoint(gradcli.__all__) and set(FUNCTIONS) < set(dir(gradcli))


def test_numpy_namesakes_are_not_taken_for_our_functions():
    x = gradcli.tensor(np.arange(8.0).reshape(2, 2, 2), requires_grad=True)
    np.testing.assert_array_equal(np.trace(x).numpy(), [6, 8])
    with pytest.raises(gradcli.Error):
        np.linalg.trace(x)


def test_jit_notices_a_rebound_integer_and_traces_once_otherwise():
    power, traces = 2, 0

    @gradcli.jit
    def f(x):
        nonlocal traces
        traces += 1
        return x**power

    assert [float(f(3.0).numpy()) for _ in range(2)] == [9, 9]
    power = 3
    assert (float(f(3.0).numpy()), traces) == (27, 2)


def test_an_eager_gradient_warns_at_repeated_eigenvalues():
    matrix = gradcli.tensor(np.eye(2), requires_grad=True)
    values, vectors = gradcli.eigh(matrix)
    np.testing.assert_array_equal(gradcli.grad(values.sum(), matrix, retain_graph=True)[0].numpy(), np.eye(2))
    with pytest.warns(gradcli.NumericalWarning, match="repeated eigenvalues"):
        gradcli.grad(((vectors * gradcli.exp(values)) @ vectors.T).sum(), matrix)


def test_a_transform_refuses_what_would_drop_its_derivative():
    with pytest.raises(gradcli.Error, match="Python number"):
        gradcli.vjp(lambda a: a * float(a), 2.0)
    with pytest.raises(gradcli.Error, match="one argument"):
        gradcli.jvp(lambda a: a * a, [1.0, 2.0])


def test_each_public_module_completes_the_tensor_class():
    """A pickle imports only the module that it names."""
    code = """if True:
        import importlib, sys
        for name in "library control transforms matrices rows optimizers".split():
            sys.modules.pop(f"gradcli.api.{name}", None), sys.modules.pop("gradcli.api.tensor", None)
            importlib.import_module(f"gradcli.api.{name}")
            assert "gradcli.api.tensor" in sys.modules, name
    """
    subprocess.run([sys.executable, "-c", code], check=True)
