"""`vjp`, `jvp`, lazy matrices, `vmap`, `jit` and loops, alone and nested, against calculus done by hand."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradcli
from gradcli import Error, Hessian, Jacobian, grad, jit, jvp, sin, tensor, vjp, vmap
from gradcli.api.library import function_named
from gradcli.functions import registry
from gradcli.functions.arguments import as_int

pytestmark = pytest.mark.filterwarnings("error")
A, B = np.random.default_rng(0).uniform(-1, 1, (2, 3, 4))
V = A[0]


def leaf(values, dtype=None):
    return tensor(values, dtype=dtype, requires_grad=True)


def test_products_are_arranged_like_their_inputs_and_outputs():
    y, g = vjp(sin, tensor(V))
    assert_allclose([y.numpy(), g.numpy()], [np.sin(V), np.cos(V)])
    assert not y.requires_grad and not g.requires_grad
    (product_, total), (ga, gb) = vjp(lambda a, b: (a * b, a.sum()), [A, B], (B, None))
    assert_allclose([product_.numpy(), ga.numpy(), gb.numpy()], [A * B, B * B + 1, A * B])
    _, (along_product, along_total) = jvp(lambda a, b: (a * b, a.sum()), (A, B), (B, 0 * A))
    assert_allclose(along_product, B * B)
    assert_allclose([along_total.item(), total.item()], [B.sum(), A.sum()])
    assert type(vjp(sin, [V])[1]) is list and vjp(lambda p: p["w"] ** 2, {"w": 3})[1]["w"].item() == 6


def test_each_input_is_a_fresh_variable_and_the_products_stay_differentiable():
    x = leaf(V)
    assert_allclose(vjp(lambda a, b: a * b * b, [x, x])[1], [V * V, 2 * V * V])
    for transform in (vjp, jvp):
        g = transform(lambda a: a * x * x, x)[1]
        assert_allclose(g, V * V)
        assert_allclose(grad(g, x)[0], 2 * V)
        with gradcli.no_grad():
            g = transform(sin, x)[1]
        assert_allclose(g, np.cos(V))
        assert not g.requires_grad


def test_a_function_may_branch_and_loop_on_values():
    def halved(x):
        while x > 1:
            x = x / 2
        return x

    for f in (halved, jit(halved)):
        assert [vjp(f, x)[1].item() for x in (0.5, 3.0, 9.0)] == [1, 1 / 4, 1 / 16]


def test_jacobians_built_from_each_product_agree():
    def f(x):
        return gradcli.softmax(A @ sin(x))

    rows = [vjp(f, V, seed)[1].numpy() for seed in np.eye(3)]
    columns = [jvp(f, V, seed)[1].numpy() for seed in np.eye(4)]
    x = leaf(V)
    for matrix in (np.transpose(columns), Jacobian(f, V)[:], gradcli.jacobian(f(x), x)):
        assert_allclose(matrix, rows)
    assert_allclose(gradcli.hessian(sin(x).sum(), x), np.diag(-np.sin(V)))


KEYS = [0, -1, np.s_[:], np.s_[1, :], np.s_[:, 2], np.s_[2, -3], np.s_[1:4, ::2], np.s_[::-1, 5:1:-2], np.s_[..., -1]]
KEYS += [np.s_[3:3], np.s_[[3, 0, 3]], np.s_[[1, 2], [0, 3]], np.s_[:, [4, 1]], np.s_[[0, 1, 2], 3], np.s_[::-1]]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_any_part_of_a_jacobian_over_several_inputs_and_outputs(key):
    x, y, unused = (tensor(values, "float32") for values in (V, [[2.0]], [1, 1]))
    want = np.zeros((5, 7))
    want[:4, :4], want[:4, 4], want[4, :4] = 2 * np.eye(4), V, np.cos(V)
    matrix = Jacobian(lambda x, y, _: (x * y, sin(x).sum()), [x, y, unused])
    for _ in range(2):
        part = matrix[key]
        assert (matrix.shape, part.shape, part.dtype) == ((5, 7), want[key].shape, "float32")
        assert_allclose(part, want[key], rtol=1e-6)
        assert_allclose(matrix[:], want, rtol=1e-6)


@pytest.mark.parametrize(
    "key", [np.s_[:], 1, np.s_[:, 0], np.s_[:, :, 5], np.s_[2, 1:3, 0], np.s_[0, :, [1, 2]]], ids=str
)
def test_batched_matrices(key):
    eye = np.eye(4)
    jacobian = np.concatenate([B[:, None] * eye, A[:, None] * eye], 2)
    assert_allclose(Jacobian(lambda a, b: a * b, [A, B], is_batched=True)[key], jacobian[key])
    hessian = np.block([[2 * B[:, None] * eye, 2 * A[:, None] * eye], [2 * A[:, None] * eye, np.zeros((3, 4, 4))]])
    matrix = Hessian(lambda a, b: (a * a * b).sum(axis=1, keepdims=True), [A, B], is_batched=True)
    assert matrix.shape == (3, 8, 8)
    assert_allclose(matrix[key], hessian[key])


def test_only_the_rows_asked_for_are_computed_and_the_function_runs_once():
    x, calls = np.linspace(1, 2, 300_000), []
    matrix = Hessian(lambda x: calls.append(1) or (x**3).sum(), x)
    assert matrix.shape == (x.size, x.size) and calls == [1]
    assert [matrix[k, :].numpy()[k] for k in (0, -1)] + [matrix[:, 0][0].item()] == [6, 12, 6]
    assert calls == [1]


def test_parts_are_differentiable_each_time_they_are_read():
    x, w = leaf(V), leaf(2.0)
    matrix = Hessian(lambda x: (w * x**4).sum(), x)
    for _ in range(2):
        gx, gw = grad(matrix[1], [x, w])
        assert_allclose([*gx, gw], [0, 48 * V[1], 0, 0, 12 * V[1] ** 2])


def test_a_constant_derivative_is_differentiable_too():
    x = leaf(V)
    for constant in (Hessian(lambda x: x @ x, x)[:], vjp(lambda x: 2 * x, x)[1], gradcli.jacobian(x * 2, x)):
        constant.backward()
    assert not x.grad.numpy().any()


def test_complex_matrices_are_complex_derivatives():
    z = V + 1j * B[0]
    assert_allclose(Jacobian(lambda z: z**3, z)[1], np.diag(3 * z * z)[1])
    assert_allclose(Hessian(lambda z: (z**3).sum(), z)[1:3], np.diag(6 * z)[1:3])


@pytest.mark.parametrize("in_axes, out_axes", list(product([0, 1, -1, (0, None), (None, 1)], [0, 1, -1])), ids=str)
def test_vmap_equals_a_loop(in_axes, out_axes):
    axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * 2
    size = A.shape[next(axis for axis in axes if axis is not None)]
    cases = [[x if axis is None else np.take(x, k, axis) for x, axis in zip((A, B), axes)] for k in range(size)]
    want = np.stack([np.outer(np.sin(a), b) for a, b in cases], out_axes)
    assert_allclose(vmap(lambda a, b: gradcli.outer(sin(a), b), in_axes, out_axes)(tensor(A), B), want)


def test_vmap_over_nests_with_whole_outputs_and_keywords():
    def f(p, n, scale):
        return {"y": p["x"] ** n * scale, "w": [p["w"], None]}

    found = vmap(f, ({"w": None, "x": 1}, None), {"y": 1, "w": None})({"x": A, "w": V}, 2, scale=3)
    assert_allclose(found["y"], 3 * A * A)
    assert_allclose(found["w"][0], V)
    assert vmap(lambda k: tensor(V)[k])([2, 0]).tolist() == [V[2], V[0]]


def test_gradients_for_each_sample():
    w = leaf(V)
    assert_allclose(vmap(lambda row: grad(sin(row @ w), w)[0])(A), np.cos(A @ V)[:, None] * A)
    assert_allclose(grad(vmap(lambda row: sin(row @ w))(A), w)[0], np.cos(A @ V) @ A)


def test_jit_traces_once_for_each_signature():
    traces = []

    @jit
    def f(x, rate, power=2):
        traces.append(x.shape)
        return (rate * x**power).sum()

    for x, rate in [(V, 1.0), (B[0], 2.0), (A, 3.0), (V, 4.0), (V.astype("float32"), 0.5)]:
        y = f(x, rate)
        assert y.dtype == x.dtype and y.item() == pytest.approx(rate * (x**2).sum())
    assert f(V, 1.0, power=3).item() == pytest.approx((V**3).sum())
    assert traces == [(4,), (3, 4), (4,), (4,)]


def test_jit_follows_masks_and_values_that_python_read():
    positive = jit(lambda x: x[x > 0].mean() * len(x[x < 0]) * float(x[0]))
    for x in ([1.0, -1, 3], [1.0, -1, -3], [2.0, -1, 4], [1.0, -1, 5]):
        x = np.array(x)
        assert positive(x).item() == x[x > 0].mean() * (x < 0).sum() * x[0]


def test_jit_sees_closed_over_tensors_change():
    w, shift = leaf(V), 1.0
    f, optimizer = jit(lambda x: x @ sin(w) + shift), gradcli.SGD([w], 0.1)
    for _ in range(3):
        assert_allclose(f(A), A @ np.sin(w.numpy()) + shift)
        optimizer.zero_grad()
        f(A).backward()
        assert_allclose(w.grad, A.sum(0) * np.cos(w.numpy()))
        optimizer.step()
    w, shift = leaf(B[0]), 2.0
    assert_allclose(f(A), A @ np.sin(B[0]) + 2)


def test_constants_inside_a_trace_stay_constant():
    def f(x):
        with gradcli.no_grad():
            constant = x * 2
        return x * constant * x.detach() * grad(x**2, x)[0]

    x = leaf(V)
    for g in (f, jit(f), vmap(f)):
        assert_allclose(grad(g(x), x)[0], 4 * V**3)


def elementwise_vmap(f):
    return lambda x: vmap(f)(x[:, None])[:, 0]


# Each maps an elementwise function to another, and takes this many derivatives.
TRANSFORMS = {
    "jit": (jit, 0),
    "vmap": (elementwise_vmap, 0),
    "scan": (lambda f: lambda x: gradcli.scan(lambda c, r: (c, f(r)), 0.0, x[:, None])[1][:, 0], 0),
    "vjp": (lambda f: lambda x: vjp(f, x)[1], 1),
    "jvp": (lambda f: lambda x: jvp(f, x)[1], 1),
    "grad": (lambda f: lambda x: grad(f(x), x, create_graph=True)[0], 1),
    "Jacobian": (lambda f: lambda x: Jacobian(f, x)[:].sum(axis=0), 1),
    "Hessian": (lambda f: lambda x: Hessian(lambda x: f(x).sum(), x)[:].sum(axis=0), 2),
}


@pytest.mark.parametrize("outer, inner", list(product(TRANSFORMS, repeat=2)))
def test_transforms_nest_and_the_result_is_differentiable(outer, inner):
    x, w = leaf(V), leaf(1.5)
    (wrap_outer, i), (wrap_inner, j) = TRANSFORMS[outer], TRANSFORMS[inner]
    y = wrap_outer(wrap_inner(lambda x: w * sin(x)))(x)
    value, slope = (np.sin(V + order * np.pi / 2) for order in (i + j, i + j + 1))
    assert_allclose(y, 1.5 * value)
    y.backward()
    assert_allclose([*x.grad, w.grad], [*1.5 * slope, value.sum()])


@pytest.mark.parametrize("name", TRANSFORMS)
def test_an_untaken_branch_makes_no_nan_under_any_transform(name):
    x, (wrap, order) = leaf([-1.0, 4.0]), TRANSFORMS[name]
    y = wrap(lambda x: gradcli.where(x > 0, gradcli.sqrt(x), 0))(x)
    series = [2, 1 / 4, -1 / 32, 3 / 256]
    assert_allclose([*y, *grad(y, x)[0]], [0, series[order], 0, series[order + 1]])


def test_loops():
    rate = leaf(0.5)
    carry, sums = gradcli.scan(lambda c, r: ({"s": c["s"] * rate + r}, c["s"].sum()), {"s": 0}, A)
    assert_allclose(carry["s"], A[0] / 4 + A[1] / 2 + A[2])
    assert_allclose(sums, [0, A[0].sum(), (A[0] / 2 + A[1]).sum()])
    assert grad(carry["s"], rate)[0].item() == pytest.approx((A[0] + A[1]).sum())
    assert grad(gradcli.iterate(lambda x: x * rate, 1.0, 10), rate)[0].item() == pytest.approx(10 * 0.5**9)


W = leaf(V)


@pytest.mark.parametrize(
    "wrong",
    [
        *[lambda t=t: t(None, V) for t in (vjp, jvp, Jacobian, Hessian)],
        *[lambda bad=bad: vjp(sin, bad) for bad in (None, [], "x", [V, None], V > 0)],
        *[lambda t=t, v=v: t(sin, V[:3], v) for t in (vjp, jvp) for v in (np.ones(1), [V[:3]] * 2, V[:3] * 1j, "v")],
        lambda: vjp(lambda x: None, V),
        lambda: Hessian(sin, V),
        lambda: Hessian(sin, A, is_batched=True),
        lambda: Jacobian(gradcli.sum, A, is_batched=True),
        lambda: Jacobian(lambda x: x - x.mean(axis=0), A, is_batched=True)[:],
        lambda: Jacobian(gradcli.conj, V * 1j)[0],
        *[lambda key=key: Jacobian(sin, V)[key] for key in (4, (0, -5), (0, 0, 0), "a", 0.5, None, np.s_[::0])],
        lambda: vmap(1),
        lambda: vmap(sin, in_axes="0"),
        *[lambda axes=axes: vmap(sin, axes)(A) for axes in (2, None, (0, 0))],
        *[lambda axes=axes: vmap(sin, 0, axes)(A) for axes in (2, None, (0, 0))],
        lambda: vmap(gradcli.dot)(A, V),
        lambda: vmap(lambda x: x if x.sum() > 0 else -x)(A),
        lambda: vmap(lambda x: x[x > 0])(A),
        lambda: vmap(lambda x: grad(x * W, W)[0])(W * A),
        lambda: jit(1),
        lambda: jit(sin, backend="tpu"),
        lambda: jit(lambda x, s: x)(V, {1}),
        lambda: jit(lambda x: x + gradcli.rand(4))(V),
        lambda: jit(lambda x: (x * W).backward())(V),
        lambda: jit(lambda x: x * W.grad)(V),
        lambda: jit(lambda x: np.asarray(x) * 2)(V),
        lambda: gradcli.scan(lambda c, x: c, 0.0, A),
        lambda: gradcli.scan(lambda c, x: ((c, c), x), 0.0, A),
        lambda: gradcli.iterate(sin, 0.0, -1),
    ],
)
def test_wrong_arguments_raise_at_once(wrong):
    with pytest.raises(Error):
        wrong()


def test_a_new_library_function_takes_python_functions(monkeypatch):
    def twice(f, g, x, times=1):
        for _ in range(as_int(times, "times")):
            x = g(*f(x))
        return x, x.shape

    monkeypatch.setitem(registry._registered, "twice", registry.Function("twice", "control", twice, "", ()))
    function = function_named.__wrapped__("twice")
    x, w = tensor([0.5, 2.0], requires_grad=True), tensor(3.0, requires_grad=True)
    y, shape = function(lambda a: (a * w, a), lambda a, b: a + b, x, times=np.int64(2))
    assert (y.tolist(), shape) == ([8.0, 32.0], (2,))
    assert [g.tolist() for g in grad(y, [x, w])] == [[16.0, 16.0], 20.0]
    assert jit(lambda a: function(f=lambda b: (b, b), g=gradcli.maximum, x=a)[0])(x).tolist() == [0.5, 2.0]


def test_value_and_grad_serves_scipy():
    from scipy.optimize import minimize, rosen, rosen_der

    f = gradcli.value_and_grad(lambda x, a: gradcli.sum(a * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))
    start = np.array([-1.2, 1, 0.5])
    value, gradient = f(start, 100)
    assert isinstance(value, float) and type(gradient) is np.ndarray
    np.testing.assert_allclose([value, *gradient], [rosen(start), *rosen_der(start)])
    np.testing.assert_allclose(minimize(f, start, args=(100,), jac=True).x, 1, atol=1e-5)


def test_value_and_grad_by_several_arguments_and_nests():
    f = gradcli.value_and_grad(lambda p, s, k=1: k * s * gradcli.sum(p["w"] ** 2) if s > 0 else s, argnums=(0, -1))
    value, (by_p, by_s) = f({"w": [1, 2]}, 3, k=2)
    assert (value, by_p["w"].tolist(), by_s) == (30, [12, 24], 10)
    assert f({"w": [1, 2]}, -3)[1][1] == 1
    for wrong in (lambda x: x, lambda x: (x[0], x[1]), lambda x: np.asarray(x).sum()):
        with pytest.raises(gradcli.UsageError):
            gradcli.value_and_grad(wrong)(np.ones(2))
    with pytest.raises(gradcli.UsageError, match="argnums"):
        gradcli.value_and_grad(gradcli.sum, 1)(np.ones(2))
