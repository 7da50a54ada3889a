"""Whole-process times, each beside its yardstick: `python tests/benchmarks/startup.py [--runs N] [NAME...]`."""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import gradcli

GRADCLI = shutil.which("gradcli", path=Path(sys.executable).parent) or "gradcli"
THIRD_ORDER = [GRADCLI, "grad", "sigmoid(x@y+z)", "--order", "3"]
IMPORT_NUMPY = [sys.executable, "-c", "import numpy"]
PYTORCH_SCRIPT = """
import numpy as np, torch
x, y, z = (torch.from_numpy(np.load(name + ".npy")) for name in "xyz")
result = torch.sigmoid(x.requires_grad_() @ y + z)
for order in (1, 2, 3):
    (result,) = torch.autograd.grad(result.sum(), x, create_graph=order < 3)
np.save("theirs.npy", result.numpy())
"""
rng = np.random.default_rng(0)


def best_times(runs, *commands, before=lambda: None):
    """The least seconds that each command took, run in turn so that all meet the same conditions."""
    times = [[] for _ in commands]
    for _ in range(runs):
        for command, taken in zip(commands, times):
            before()
            start = time.perf_counter()
            subprocess.run(command, stdout=subprocess.PIPE, check=True)
            taken.append(time.perf_counter() - start)
    return [min(taken) for taken in times]


def save_inputs(size):
    arrays = {name: rng.normal(size=(size, size)) / size**0.25 for name in "xyz"}
    np.savez("in.npz", **arrays)
    for name, array in arrays.items():
        np.save(name, array)


def small(runs):
    save_inputs(5)
    one, three, numpy = best_times(
        4 * runs, [*THIRD_ORDER, "in.npz"], [*THIRD_ORDER, "x.npy", "y.npy", "z.npy"], IMPORT_NUMPY
    )
    yield "Third gradients, 5×5, from one .npz", one, "`import numpy`", numpy
    yield "Third gradients, 5×5, from three .npy", three, "`import numpy`", numpy


def large(runs):
    if not find_spec("torch"):
        print("the large job needs PyTorch, for comparison", file=sys.stderr)
        return
    save_inputs(1024)
    ours = [*THIRD_ORDER, "x.npy", "y.npy", "z.npy", "--only", "grad3_x", "-o", "ours.npy"]
    (first,) = best_times(runs, ours, before=lambda: shutil.rmtree(os.environ["GRADCLI_CACHE_DIR"], ignore_errors=True))
    cached, pytorch = best_times(runs, ours, [sys.executable, "-c", PYTORCH_SCRIPT])
    np.testing.assert_allclose(np.load("ours.npy"), np.load("theirs.npy"), rtol=1e-7, atol=1e-9)
    yield "Third gradient, 1024×1024, first run", first, "a PyTorch script", pytorch
    yield "Third gradient, 1024×1024, later runs", cached, "a PyTorch script", pytorch


def batch(runs):
    programs = ["x**2*sin(y)", "exp(-x*y)", "log(1 + x*x)/y", "tanh(x + y)"]
    points = rng.uniform(0.1, 2, (10_000, 2))
    lines = [f'grad "{programs[n % len(programs)]}" x={x:.6f} y={y:.6f}\n' for n, (x, y) in enumerate(points)]
    Path("jobs.txt").write_text("".join(lines))
    ours, numpy = best_times(runs, [GRADCLI, "batch", "jobs.txt"], IMPORT_NUMPY)
    yield "10,000 small jobs in one `batch`", ours, "`import numpy`", numpy


def table(runs):
    np.savetxt("t.csv", rng.normal(size=(1_000_000, 3)), "%.8g", ",", header="x,y,z", comments="")
    script = "import numpy as np; x, y, z = np.loadtxt('t.csv', delimiter=',', skiprows=1).T; print(x@y + z[0])"
    ours, numpy = best_times(runs, [GRADCLI, "eval", "x@y + z[0]", "t.csv"], [sys.executable, "-c", script])
    yield "A table of a million rows", ours, "a `numpy.loadtxt` script", numpy


def main():
    benchmarks = {benchmark.__name__: benchmark for benchmark in (small, large, batch, table)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(benchmarks)}; default: all")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    chosen = [benchmarks.get(name) or parser.error(f"no benchmark {name}") for name in options.names or benchmarks]
    compileall.compile_dir(
        Path(gradcli.__file__).parent, quiet=1
    )  # as installing does; a checkout may have no bytecode
    print("| Job | gradcli | Yardstick | Its time | gradcli ÷ yardstick |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["GRADCLI_CACHE_DIR"] = os.path.join(folder, "cache")
        for benchmark in chosen:
            for job, ours, yardstick, theirs in benchmark(options.runs):
                print(f"| {job} | {ours:.3f} s | {yardstick} | {theirs:.3f} s | {ours / theirs:.2f} |", flush=True)
        os.chdir(Path(folder).parent)


if __name__ == "__main__":
    main()
