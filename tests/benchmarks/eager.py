"""The cost of eager mode: `python tests/benchmarks/eager.py` prints two Markdown tables.

The first is forward plus backward on small arrays, for each operation, beside whichever of HIPS autograd and PyTorch
is installed. The second is one SGD step on a lookup table, by the table's size.
"""

import timeit
from importlib.util import find_spec

import numpy as np

import gradcli

ROUNDS = 20
X, W = np.linspace(0.1, 0.9, 8), np.random.default_rng(0).uniform(-0.5, 0.5, (8, 8))


def arithmetic(xp, x, w):
    y = x
    for _ in range(ROUNDS):
        y = (y * x + 0.5) / 2.0 - x
    return y.sum()


def functions(xp, x, w):
    y = x
    for _ in range(ROUNDS):
        y = xp.log(xp.exp(xp.sin(y)) + x)
    return y.sum()


def layers(xp, x, w):
    y = x
    for _ in range(ROUNDS):
        y = xp.tanh(w @ y + x) * x
    return y.sum()


def shapes(xp, x, w):
    y = x
    for _ in range(ROUNDS):
        y = (w * y.reshape(8, 1)).sum(axis=0)[:8]
    return y.sum()


OPERATIONS = 4 * ROUNDS + 1


def taped(xp, program):
    x, w = xp.tensor(X, requires_grad=True), xp.tensor(W)

    def run():
        x.grad = None
        program(xp, x, w).backward()
        return x.grad

    return run


def engines(program):
    found = {"gradcli": taped(gradcli, program)}
    if find_spec("autograd"):
        import autograd.numpy

        gradient = autograd.grad(lambda x: program(autograd.numpy, x, W))
        found["HIPS autograd"] = lambda: gradient(X)
    if find_spec("torch"):
        import torch

        found["PyTorch"] = taped(torch, program)
    return found


def best_microseconds(runs, number=10, repeat=25):
    """Taken in turns, so that a busy spell of the machine is shared."""
    times = [[timeit.timeit(run, number=number) for run in runs] for _ in range(repeat)]
    return np.min(times, axis=0) / number * 1e6


def sgd_step(rows, sparse):
    table = gradcli.tensor(np.full((rows, 16), 0.5, np.float32), requires_grad=True)
    optimizer, ids = gradcli.SGD([table], lr=1e-3), np.random.default_rng(0).integers(rows, size=32)

    def step():
        optimizer.zero_grad()
        gradcli.tanh(gradcli.embedding(table, ids, sparse=sparse)).sum().backward()
        optimizer.step()

    return step


def print_table(rows):
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print(f"| {' | '.join(row)} |")
    print()


def main():
    rows = []
    for program in (arithmetic, functions, layers, shapes):
        runs = engines(program)
        for run in runs.values():
            np.testing.assert_allclose(run(), runs["gradcli"]().numpy(), rtol=1e-9)
        rows.append([program.__name__, *[f"{time / OPERATIONS:.1f}" for time in best_microseconds(runs.values())]])
    print_table([["µs an operation, forward and backward", *runs], *rows])
    sizes, rows = (1_000, 1_000_000), []
    for sparse in (True, False):
        times = best_microseconds([sgd_step(size, sparse) for size in sizes], *((10, 25) if sparse else (1, 4)))
        rows.append([f"sparse={sparse}", *[f"{time:,.0f}" for time in times]])
    print_table([["µs an SGD step, 32 rows of 16 touched", *[f"{size:,} rows" for size in sizes]], *rows])


if __name__ == "__main__":
    main()
