"""Whole-process time and peak memory of sparse Hessians, high orders and growing jobs, as Markdown tables.

    python tests/benchmarks/structure.py [sparse] [orders] [scaling] [--repeats N]

The sparse Hessian is compared with CasADi's if the `peers` extra is installed. Needs a POSIX system.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

GRADCLI = [sys.executable, "-m", "gradcli"]
ROSENBROCK = "sum(100*(x[1:] - x[:-1]**2)**2 + (1 - x[:-1])**2)"
CASADI = """
import casadi, numpy as np
values = np.load("x.npy")
x = casadi.MX.sym("x", len(values))
y = casadi.sum1(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
matrix = casadi.Function("hessian", [x], [casadi.hessian(y, x)[0]])(values).sparse()
import scipy.sparse
scipy.sparse.save_npz("casadi.npz", matrix, compressed=False)
"""
# A child's peak memory starts from its parent's, so a small process stands between this one and the one measured.
MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
sys.exit(os.waitstatus_to_exitcode(status))
"""


def measure(command, repeats):
    """The least seconds and MiB of some runs."""
    runs = [subprocess.check_output([sys.executable, "-S", "-c", MEASURE, *command]).split() for _ in range(repeats)]
    return np.array(runs, float).min(0)


def table(headings, rows):
    for row in [headings, ["---"] * len(headings), *rows]:
        print("|", " | ".join(row), "|")
    print(flush=True)


def sparse(repeats):
    from scipy.sparse import load_npz

    np.save("x.npy", np.random.default_rng(0).normal(size=1_000_000))
    own = measure([*GRADCLI, "hessian", ROSENBROCK, "x.npy", "--sparse", "--only", "hessian", "-o", "H.npz"], repeats)
    found = {"gradcli": own}
    if find_spec("casadi"):
        found["CasADi (MX)"] = measure([sys.executable, "-c", CASADI], repeats)
        assert abs(load_npz("H.npz") - load_npz("casadi.npz")).max() < 1e-9
    rows = [[name, f"{s:.2f} s", f"{mib:.0f} MiB", f"{s / own[0]:.1f}"] for name, (s, mib) in found.items()]
    table(["Sparse Hessian of Rosenbrock, 1,000,000 variables", "Time", "Peak memory", "Time / gradcli's"], rows)


def orders(repeats):
    command = [*GRADCLI, "grad", "exp(sin(x))/(1 + x*x)", "x=0.25", "--order"]
    times = {order: measure([*command, str(order)], 3 * repeats)[0] for order in (1, 10, 30)}
    rows = [[str(order), f"{seconds:.3f} s", f"{seconds / times[1]:.2f}"] for order, seconds in times.items()]
    table(["Order of `exp(sin(x))/(1 + x*x)`", "Time", "Time / order 1's"], rows)


def on_vector(*words):
    def job(count):
        np.save("x.npy", np.random.default_rng(0).normal(size=count))
        return [*words, "x.npy"]

    return job


def from_file(write, *inputs):
    def job(count):
        Path("long.grad").write_text(write(count))
        return ["grad", "-f", "long.grad", *(word.format(count + 1) for word in inputs)]

    return job


def on_inputs(*words, shape=()):
    def job(count):
        Path("long.grad").write_text("+".join(f"sin(x{k}*x{k + 1})" for k in range(count - 1)))
        Path("x.json").write_text(json.dumps({f"x{k}": np.full(shape, 1 + k / count).tolist() for k in range(count)}))
        return [*words, "-f", "long.grad", "x.json"]

    return job


def on_columns(count):
    names = [f"c{k}" for k in range(count)]
    np.savetxt("t.csv", np.ones((20, count)), "%g", ",", header=",".join(f"{name} (m)" for name in names), comments="")
    Path("long.grad").write_text("+".join(names))
    return ["grad", "-f", "long.grad", "t.csv"]


def on_rows(count):
    rows = (f"{k if k % 9 else ''},2024-01-{1 + k % 28:02},{'MF'[k % 2]}\n" for k in range(count))
    Path("t.csv").write_text("v,day,sex\n" + "".join(rows))
    return ["eval", "sum(v*day*(sex == 'M'))", "t.csv", "--missing", "drop"]


def lines(write, last, first=""):
    """A program of `count` lines, each written from its number."""
    return lambda count: first + "".join(write(k) + "\n" for k in range(count)) + last.format(count)


def with_errors(count):
    return ["eval", "+".join(f"x{k}**2" for k in range(count)), *(f"x{k}=1+/-0.01" for k in range(count))]


def computed_inputs(count):
    return ["eval", f"x{count}", "x0=1", *(f"x{k + 1}=sin(x{k})" for k in range(count))]


GROWING = [
    ("elements, gradient", 1_000_000, on_vector("grad", ROSENBROCK)),
    ("elements, sparse Hessian", 200_000, on_vector("hessian", ROSENBROCK, "--sparse", "--only", "hessian")),
    ("elements, Hessian diagonal", 500_000, on_vector("hessian", f"{ROSENBROCK} + logsumexp(x)", "--diagonal")),
    ("terms", 2_000, from_file(lambda n: "+".join(f"sin({k}*x)" for k in range(n)), "x=0.5")),
    ("indexed terms", 2_000, from_file(lambda n: "+".join(f"x[{k}]*x[{k + 1}]" for k in range(n)), "x=randn({})")),
    ("loops", 50, from_file(lambda n: "f(s) = sin(s) + a\n" + "x = iterate(f, x, 5)\n" * n + "x", "x=1", "a=0.1")),
    ("steps", 100_000, lambda n: ["grad", f"f(s) = s + sin(a*s)/{n}; iterate(f, x, {n})", "x=randn(8)", "a=0.5"]),
    ("scalar inputs, gradient", 2_000, on_inputs("grad")),
    ("vector inputs, gradient", 500, on_inputs("grad", shape=100)),
    ("scalar inputs, sparse Hessian", 200, on_inputs("hessian", "--sparse")),
    (
        "inner gradients",
        200,
        from_file(lines(lambda k: f"a{k + 1} = a{k} - 0.1*grad(sin(a{k})*w, a{k})", "a{}"), "a0=1", "w=1"),
    ),
    (
        "inner gradients with kinks",
        200,
        from_file(lines(lambda k: f"a{k + 1} = a{k} - 0.1*grad(relu(a{k})*w, a{k})", "a{}"), "a0=1e3", "w=1"),
    ),
    ("definitions", 2_000, from_file(lines(lambda k: f"f{k}(u) = sin(u) + {k}; x = f{k}(x)", "x"), "x=1")),
    ("nested calls", 40, from_file(lines(lambda k: f"f{k + 1}(u) = sin(f{k}(u)) + u", "f{}(x)", "f0(u) = u\n"), "x=1")),
    (
        "statements in a block",
        2_000,
        from_file(lines(lambda k: f"t{k + 1} = sin(t{k}) + t0", "t{}}}\nf(x)", "f(t0) = {\n"), "x=1"),
    ),
    ("results", 2_000, from_file(lambda n: ",".join(f"sin({k}*x)" for k in range(n)), "x=0.5")),
    ("columns", 1_000, on_columns),
    ("rows with gaps, dates and text", 20_000, on_rows),
    ("inputs with ±", 200, with_errors),
    ("computed inputs", 500, computed_inputs),
]


def scaling(repeats, only=""):
    idle, rows = measure([*GRADCLI, "grad", "x*x", "x=1"], 3 * repeats), []
    for name, count, job in (row for row in GROWING if only in row[0]):
        small, large = (measure([*GRADCLI, *job(n), "-o", "out.npz"], repeats) for n in (count, 10 * count))
        memory = f"{small[1] - idle[1]:.0f} → {large[1] - idle[1]:.0f} MiB"
        cells = [f"{small[0]:.2f} → {large[0]:.2f} s", f"{large[0] / small[0]:.1f}×", memory]
        rows.append([f"{count:,} → {10 * count:,} {name}", *cells])
    table(["Ten times the work", "Time", "Ratio", "Memory beyond start-up"], rows)


PARTS = {part.__name__: part for part in (sparse, orders, scaling)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in options.parts or PARTS:
            PARTS[name](options.repeats)
