"""Warm derivatives in gradcli.compile, jax.jit, PyTorch and torch.compile, side by side, as a Markdown table.

    python tests/benchmarks/workloads.py [NAME...] [--alone] [--seconds S]

Needs the `peers` extra, unless --alone. gradcli runs with its warnings on, and its results are compared with each
peer's. Each takes and gives its own kind of array, so no conversion is timed.
"""

import argparse
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import gradcli


class Workload(NamedTuple):
    name: str
    program: str
    wrt: str
    inputs: dict  # name: how to draw it
    peer: Callable  # the same function of (a namespace of the peer's functions, **inputs)
    order: int = 1
    dtype: str = "float64"
    hessian: bool = False
    extra: bool = False  # of the same kinds as the main set, but left out of its mean


def normal(*shape):
    return lambda random: random.standard_normal(shape)


def uniform(low, high, *shape):
    return lambda random: random.uniform(low, high, shape)


def grid_edges(side, end):
    """One end of each edge of a square mesh."""
    nodes = np.arange(side * side).reshape(side, side)
    ends = [(nodes[:-1], nodes[:, :-1]), (nodes[1:], nodes[:, 1:])][end]
    return lambda random: np.concatenate([part.ravel() for part in ends])


def layer_norm(m, x, g, b, t):
    centred = x - x.mean(1)[:, None]
    return ((centred / m.sqrt((centred**2).mean(1)[:, None] + 1e-5) * g + b - t) ** 2).sum()


def laplacian_energy(m, u):
    inner = u[1:-1, 1:-1]
    return ((u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner + inner**3) ** 2).sum()


def recurrence(m, a, X):
    return m.scan(lambda h, x: (m.tanh(a * h + x), h * h), 0 * a, X)[1].sum()


# fmt: off
WORKLOADS = [
    Workload("headline", "sigmoid(x@y+z)", "x",
             {"x": uniform(-1, 1, 1024, 1024), "y": uniform(-0.03, 0.03, 1024, 1024), "z": uniform(-1, 1, 1024, 1024)},
             lambda m, x, y, z: m.sigmoid(x @ y + z), order=3),
    Workload("elementwise", "sigmoid(x)*exp(-x**2/2)", "x", {"x": normal(4_000_000)},
             lambda m, x: m.sigmoid(x) * m.exp(-x**2 / 2), order=3),
    Workload("elementwise-float32", "tanh(x)*log1p(x*x) + sin(x)", "x", {"x": normal(4_000_000)},
             lambda m, x: m.tanh(x) * m.log1p(x * x) + m.sin(x), order=2, dtype="float32"),
    Workload("stencil", "sum(100*(x[1:] - x[:-1]**2)**2 + (1 - x[:-1])**2)", "x", {"x": normal(4_000_000)},
             lambda m, x: (100 * (x[1:] - x[:-1]**2)**2 + (1 - x[:-1])**2).sum()),
    Workload("row-logsumexp", "sum(logsumexp(Z, axis=1))", "Z", {"Z": normal(4096, 1000)},
             lambda m, Z: m.logsumexp(Z, 1).sum()),
    Workload("pairwise", "sum(exp(-sum((p[:, None, :] - p[None, :, :])**2, axis=2)))", "p", {"p": normal(1500, 3)},
             lambda m, p: m.exp(-((p[:, None, :] - p[None, :, :])**2).sum(2)).sum()),
    Workload("network", "sum((tanh(tanh(X@W)@V)@u - y)**2)", "W",
             {"W": uniform(-0.1, 0.1, 256, 256), "V": uniform(-0.1, 0.1, 256, 256), "u": normal(256),
              "X": normal(2048, 256), "y": normal(2048)},
             lambda m, W, V, u, X, y: ((m.tanh(m.tanh(X @ W) @ V) @ u - y)**2).sum(), dtype="float32"),
    Workload("loop", "step(h, x) = (tanh(a*h + x), h*h); sum(scan(step, 0*a, X)[1])", "a",
             {"a": uniform(0.1, 0.9, 8), "X": normal(50_000, 8)}, recurrence),
    Workload("hessian-logistic", "sum(softplus(-y*(X@w)))", "w",
             {"w": uniform(-0.05, 0.05, 500), "X": normal(4000, 500), "y": normal(4000)},
             lambda m, w, X, y: m.softplus(-y * (X @ w)).sum(), hessian=True),
    Workload("hessian-quadratic", "x@A@x", "x", {"x": normal(2000), "A": normal(2000, 2000)},
             lambda m, x, A: x @ A @ x, hessian=True),
    Workload("hessian-factorisation", "sum((T - U@V.T)**2)", "U",
             {"U": normal(300, 5), "V": normal(300, 5), "T": normal(300, 300)},
             lambda m, U, V, T: ((T - U @ V.T)**2).sum(), hessian=True),
    Workload("special", "gammaln(x)*erf(x - 2)", "x", {"x": uniform(0.2, 12, 2_000_000)},
             lambda m, x: m.gammaln(x) * m.erf(x - 2), extra=True),
    Workload("gelu", "gelu(x)**2", "x", {"x": normal(4_000_000)},
             lambda m, x: (x * (1 + m.erf(x * 0.5**0.5)) / 2)**2, dtype="float32", extra=True),
    Workload("layer-norm", "c = x - mean(x, axis=1, keepdims=True); "
             "sum((c/sqrt(mean(c**2, axis=1, keepdims=True) + 1e-5)*g + b - t)**2)", "x",
             {"x": normal(4096, 768), "g": normal(768), "b": normal(768), "t": normal(4096, 768)},
             layer_norm, dtype="float32", extra=True),
    Workload("cross-entropy", "sum(cross_entropy(Z, k))", "Z",
             {"Z": normal(200_000, 10), "k": lambda random: random.integers(0, 10, 200_000)},
             lambda m, Z, k: (m.logsumexp(Z, 1) - Z[m.arange(len(k)), k]).sum(), extra=True),
    Workload("stencil-2d", "c = u[1:-1, 1:-1]; "
             "sum((u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4*c + c**3)**2)", "u",
             {"u": normal(2000, 2000)}, laplacian_energy, extra=True),
    Workload("mesh", "sum((sqrt(sum((p[i] - p[j])**2, axis=1)) - 1)**2)", "p",
             {"p": normal(490_000, 3), "i": grid_edges(700, 0), "j": grid_edges(700, 1)},
             lambda m, p, i, j: ((m.sqrt(((p[i] - p[j])**2).sum(1)) - 1)**2).sum(), extra=True),
]
# fmt: on


class Functions:
    """Names looked up in each of several modules in turn."""

    def __init__(self, *modules, **own):
        self.modules = modules
        vars(self).update(own)

    def __getattr__(self, name):
        return next(getattr(module, name) for module in self.modules if hasattr(module, name))


def program_of(workload):
    *definitions, output = workload.program.split("; ")
    for _ in range(workload.order):
        output = f"{'hessian' if workload.hessian else 'grad'}({output}, {workload.wrt})"
    return "; ".join([*definitions, output])


def in_gradcli(workload, arrays, backend="auto"):
    compiled = gradcli.compile(program_of(workload), backend)
    return lambda: compiled(**arrays)


def differentiated(workload, functions, gradient, hessian):
    """The peer's derivative as a function of (the variable, the other inputs)."""

    def value(x, others):
        return workload.peer(functions, **{workload.wrt: x}, **others)

    def summed(function):
        return lambda x, others: function(x, others).sum()

    for _ in range(workload.order):
        value = (hessian if workload.hessian else gradient)(summed(value))
    return value


def in_jax(workload, arrays):
    import jax
    import jax.scipy.special

    jax.config.update("jax_enable_x64", True)
    functions = Functions(jax.numpy, jax.nn, jax.scipy.special, scan=jax.lax.scan)
    compiled = jax.jit(differentiated(workload, functions, jax.grad, jax.hessian))
    others = {name: jax.numpy.asarray(array) for name, array in arrays.items()}
    x = others.pop(workload.wrt)
    return lambda: compiled(x, others).block_until_ready()


def torch_functions():
    import torch

    def scan(step, carry, xs):
        rows = []
        for x in xs:
            carry, row = step(carry, x)
            rows.append(row)
        return carry, torch.stack(rows)

    return Functions(torch, torch.special, torch.nn.functional, scan=scan)


def in_torch(workload, arrays, device="cpu"):
    import torch

    def gradient(function):
        return lambda x, others: torch.autograd.grad(function(x, others), x, create_graph=workload.order > 1)[0]

    derivative = differentiated(workload, torch_functions(), gradient, torch.func.hessian)
    others = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
    x = others.pop(workload.wrt).requires_grad_(not workload.hessian)
    return lambda: derivative(x, others).detach()


def in_torch_compile(workload, arrays):
    """None outside the main set, and for a loop, which tracing would unroll. It needs a C++ compiler."""
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    if workload.hessian or workload.extra or "scan" in workload.program:
        return None
    derivative = differentiated(workload, torch_functions(), torch.func.grad, None)
    others = {name: torch.from_numpy(array) for name, array in arrays.items()}
    x = others.pop(workload.wrt)
    compiled = torch.compile(make_fx(derivative)(x, others), dynamic=False)
    return lambda: compiled(x, others)


def measure(runs, seconds, fetch, rounds=4):
    """Each one's result, and its best time after the first call. They take turns, so a noisy spell hits them alike."""
    results, best = [fetch(run()) for run in runs], [math.inf] * len(runs)
    for _ in range(rounds):
        for place, run in enumerate(runs):
            if seconds < best[place] < math.inf:  # One timing of so slow a run is enough.
                continue
            time.sleep(0.2)  # the last library's threads stop spinning
            deadline = time.perf_counter() + seconds / rounds
            while (start := time.perf_counter()) < deadline:
                run()
                best[place] = min(best[place], time.perf_counter() - start)
    return results, best


def main(contenders=(in_gradcli, in_jax, in_torch, in_torch_compile), fetch=np.asarray):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these workloads")
    parser.add_argument("--alone", action="store_true", help="time only gradcli")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each timing")
    options = parser.parse_args()
    titles = [f"{name}, ms" for name in ("gradcli", "jax.jit", "PyTorch", "torch.compile")[: len(contenders)]]
    print(f"| Workload | {' | '.join(titles)} | Speed-up over the fastest | Largest difference |")
    print("| --- |" + " ---: |" * (len(titles) + 2))
    ratios = []
    for workload in WORKLOADS:
        if options.names and workload.name not in options.names:
            continue
        random = np.random.default_rng(0)
        arrays = {name: draw(random) for name, draw in workload.inputs.items()}
        arrays = {name: x.astype(workload.dtype) if x.dtype.kind == "f" else x for name, x in arrays.items()}
        runs = [contender(workload, arrays) for contender in contenders[: 1 if options.alone else None]]
        (ours, *results), (our_time, *times) = measure(list(filter(None, runs)), options.seconds, fetch)
        if options.alone:
            print(f"| {workload.name} | {1e3 * our_time:.2f} |" + " |" * (len(titles) + 1), flush=True)
            continue
        difference = max(abs(ours - result).max() for result in results) / abs(ours).max()
        assert difference < np.finfo(workload.dtype).eps ** 0.5, f"{workload.name}: results differ by {difference}"
        cells = [f"{1e3 * seconds:.1f}" for seconds in (our_time, *times)] + [""] * runs.count(None)
        print(
            f"| {workload.name} | {' | '.join(cells)} | {min(times) / our_time:.2f}× | {difference:.0e} |", flush=True
        )
        if not workload.hessian and not workload.extra:
            ratios.append(min(times) / our_time)
    if ratios:
        mean = math.prod(ratios) ** (1 / len(ratios))
        print(f"\nThe {len(ratios)} main gradient workloads: geometric mean {mean:.2f}×, least {min(ratios):.2f}×.")


if __name__ == "__main__":
    main()
