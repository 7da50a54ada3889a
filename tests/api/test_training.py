"""Optimisers and row-sparse gradients."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradcli
from gradcli import SGD, Adam, Error, embedding, tensor
from tests.support.helpers import results

TABLE = np.random.default_rng(0).standard_normal((20, 3))
IDS = np.array([[4, 9], [4, 0]])


def trained(optimizer, loss, start, steps, **options):
    x = tensor(start, requires_grad=True)
    optimizer = optimizer([x], **options)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(x).backward()
        optimizer.step()
    return x.numpy()


@pytest.mark.parametrize("optimizer", [SGD, Adam])
@pytest.mark.parametrize("start", [TABLE, TABLE.astype("float32"), TABLE + 1j * TABLE[::-1]], ids=lambda x: x.dtype)
def test_steps_equal_those_of_the_command_and_of_pytorch(optimizer, start):
    found = trained(optimizer, lambda x: abs(gradcli.sin(x) - 2).sum(), start, 5, lr=0.1)
    words = ["--method", optimizer.__name__.lower(), "--steps", "5", "--lr", "0.1"]
    assert found.dtype == start.dtype
    assert_allclose(found, results("minimize", "sum(abs(sin(x) - 2))", *words, x=start)["x"], rtol=1e-5)
    torch = pytest.importorskip("torch")
    x = torch.tensor(start, requires_grad=True)
    theirs = getattr(torch.optim, optimizer.__name__)([x], lr=0.1)
    for _ in range(5):
        theirs.zero_grad()
        abs(torch.sin(x) - 2).sum().backward()
        theirs.step()
    assert_allclose(found, x.detach().numpy(), rtol=1e-4)


def test_a_sparse_gradient_holds_the_touched_rows_and_adds_up():
    table = tensor(TABLE, requires_grad=True)
    embedding(table, IDS, sparse=True).backward()
    (2 * embedding(table, [9, 11], sparse=True)).backward()
    assert table.grad.is_sparse and table.grad.rows.tolist() == [0, 4, 9, 11]
    assert_array_equal(table.grad.values[:, 0], [1, 2, 3, 2])
    assert (table.grad.numpy().sum(), (table.grad * 2).sum().item()) == (24, 48)
    table.sum().backward()
    assert not table.grad.is_sparse and table.grad.numpy().sum() == 84


@pytest.mark.parametrize("optimizer", [SGD, Adam])
@pytest.mark.parametrize(
    "loss",
    [
        lambda w, look: gradcli.sin(look(w)).sum(),
        lambda w, look: gradcli.cross_entropy(look(w) @ w.T, IDS[::-1]).mean(),
        lambda w, look: look(gradcli.sin(w)).sum(),
        lambda w, look: gradcli.where(look(w) > 0, gradcli.sqrt(look(w)), 0).sum(),
        lambda w, look: (gradcli.grad(look(w) ** 3, w, create_graph=True)[0] ** 2).sum() / 100,
    ],
    ids=["looked up", "tied", "computed table", "untaken branch", "second order"],
)
def test_sparse_and_dense_training_agree_bit_for_bit(optimizer, loss):
    sparse, dense = (
        trained(optimizer, lambda w, flag=flag: loss(w, lambda t: embedding(t, IDS, sparse=flag)), TABLE, 5, lr=0.01)
        for flag in (True, False)
    )
    assert_array_equal(sparse, dense)
    assert not np.array_equal(sparse, TABLE)


def test_a_sparse_step_allocates_nothing_of_the_tables_size():
    table = tensor(np.zeros((1_000_000, 4), np.float32), requires_grad=True)
    optimizer = SGD([table], 0.5)
    for step in range(4):
        if step == 1:
            tracemalloc.start()
        optimizer.zero_grad()
        rows = embedding(table, IDS, sparse=True)
        rows.sum().backward()
        optimizer.step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 and table[4].tolist() == [-4] * 4


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_step_leaves_earlier_tensors_and_graphs_with_the_old_values(sparse, create_graph):
    table = tensor(TABLE, requires_grad=True)
    cubes, view, matrix = table**3, table.detach().T, gradcli.Jacobian(lambda w: w * table, table)
    embedding(table, IDS, sparse=sparse).backward()
    SGD(table, 1.0).step()
    assert_allclose(table[4], TABLE[4] - 2)
    assert_array_equal(view, TABLE.T)
    assert_allclose(gradcli.grad(cubes, table, create_graph=create_graph)[0], 3 * TABLE**2)
    assert matrix[0, 0].item() == TABLE[0, 0]


def test_a_step_by_hand():
    x = tensor([1.0, 2.0], "float32", requires_grad=True)
    (x * x).backward()
    with gradcli.no_grad():
        for parameter in [x]:
            parameter -= np.float64(0.25) * parameter.grad
    assert (x.tolist(), x.dtype, x.requires_grad) == ([0.5, 1], "float32", True)


X = tensor([1.0], requires_grad=True)


@pytest.mark.parametrize(
    "wrong",
    [
        *[lambda bad=bad: SGD(bad, 0.1) for bad in (None, [], [1], [X * 2], [tensor([1.0])], np.ones(2))],
        *[lambda bad=bad: SGD([X], bad) for bad in (None, -1, "0.1", np.nan)],
        lambda: Adam([X], betas=(0.9, 1.0)),
        lambda: embedding(TABLE, [20], sparse=True),
        lambda: embedding(TABLE, [-1], sparse=True),
        lambda: setattr(X, "grad", np.ones(2)),
    ],
)
def test_wrong_arguments_raise_at_once(wrong):
    with pytest.raises(Error):
        wrong()
