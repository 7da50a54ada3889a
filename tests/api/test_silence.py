"""Eager passes warn where a gradient was dropped or rests on a convention, and nowhere else."""

import warnings

import numpy as np
import pytest
import scipy.special

import gradcli as gc
from gradcli.api.detached import conversions


@pytest.fixture(autouse=True)
def fresh():
    conversions.clear()


def variable(values=(1.0, 2.0, 3.0)):
    return gc.tensor(values, requires_grad=True)


def codes(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return [warning.message.code for warning in caught]


PASSES = [lambda y, x: y.backward(), gc.grad, lambda y, x: gc.grad(y, x, create_graph=True), gc.jacobian]


@pytest.mark.parametrize("differentiate", PASSES)
@pytest.mark.parametrize(
    "f",
    [
        lambda x: scipy.special.logsumexp(x) - x[0],
        lambda x: float(scipy.special.logsumexp(x * x)) * x[0],
        lambda x: x[0] ** np.asarray(x).max().item(),
        lambda x: gc.sum(gc.exp(gc.tensor(np.array(x))) * x),
        lambda x: gc.sum(np.array([x[0], x[1], x[2]]) * x),
    ],
)
def test_a_conversion_that_came_back_warns(f, differentiate):
    x = variable()
    assert codes(lambda: differentiate(f(x), x)) == ["detached"]


def test_the_warning_names_the_line_and_the_remedies_once():
    x, w = variable(), variable()
    with pytest.warns(gc.NumericalWarning, match=r"test_silence.py:\d+.*\.detach\(\) or \.numpy\(\)"):
        (scipy.special.logsumexp(x) + w.sum()).backward()
    assert codes(lambda: gc.sum(x * np.ones(3)).backward()) == []


@pytest.mark.parametrize(
    "look",
    [
        repr,
        lambda y: float(y.sum()),
        lambda y: np.allclose(y, 1) or (np.ones(3) == y).all(),
        lambda y: np.testing.assert_allclose(y, y.numpy()),
        lambda y: y.sum() == pytest.approx(1),
        lambda y: np.asarray(y.detach()),
        lambda y: gc.no_grad(np.asarray)(y),
    ],
)
def test_looking_is_silent(look):
    x = variable()
    for y in (x, x * x):
        look(y)
        assert codes(lambda y=y: gc.sum(y * np.ones(3)).backward()) == []


def test_conversions_that_cannot_have_mattered_are_silent():
    x, other, data = variable(), variable(), np.ones(3)
    optimizer = gc.SGD([x], lr=0.1)

    def train():
        for _ in range(3):
            loss = gc.sum((x - data) ** 2)
            np.asarray(loss), np.asarray(x)
            (0.5 * loss).backward()
            np.asarray(loss)
            optimizer.step()

    assert codes(train) == []
    np.asarray(other)
    assert codes(lambda: gc.grad(gc.sum(x * data), x)) == []
    del other
    assert codes(lambda: gc.sum(x * data).backward()) == []


@pytest.mark.parametrize("differentiate", PASSES)
@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: gc.relu(x).sum(), ["kink"]),
        (lambda x: gc.max(x), ["kink"]),
        (lambda x: gc.norm(x[:1]), ["kink"]),
        (lambda x: gc.sum(gc.floor(x) + x), ["kink"]),
        (gc.jit(lambda x: gc.abs(x).sum()), ["kink"]),
        (lambda x: gc.abs(x)[1], []),
        (lambda x: gc.abs(x - x).sum(), []),
        (lambda x: gc.sum(gc.abs(x.detach()) * x), []),
        (lambda x: gc.relu(x - 1).sum(), []),
    ],
)
def test_kinks(f, expected, differentiate):
    x = variable([0.0, 2.0, 2.0])
    assert codes(lambda: differentiate(f(x), x)) == expected


def test_a_loop_that_stays_at_a_kink_is_traced_less_often():
    x = variable([0.0, 1.0, 2.0, 3.0, 4.0])
    counts = [len(codes(lambda: gc.relu(x).sum().backward())) for _ in range(128)]
    assert all(counts[:64]) and sum(counts[64:]) == 2
