"""Whole-process time and peak memory of sparse Hessians, high orders and growing jobs, as Markdown tables.

    python tests/benchmarks/structure.py [sparse] [orders] [scaling] [--repeats N]

The sparse Hessian is compared with CasADi's if the `peers` extra is installed. Needs a POSIX system.
"""

import argparse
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


GROWING = [
    ("elements, gradient", 1_000_000, on_vector("grad", ROSENBROCK)),
    ("elements, sparse Hessian", 200_000, on_vector("hessian", ROSENBROCK, "--sparse", "--only", "hessian")),
    ("elements, Hessian diagonal", 500_000, on_vector("hessian", f"{ROSENBROCK} + logsumexp(x)", "--diagonal")),
    ("terms", 2_000, from_file(lambda n: "+".join(f"sin({k}*x)" for k in range(n)), "x=0.5")),
    ("indexed terms", 2_000, from_file(lambda n: "+".join(f"x[{k}]*x[{k + 1}]" for k in range(n)), "x=randn({})")),
    ("loops", 50, from_file(lambda n: "f(s) = sin(s) + a\n" + "x = iterate(f, x, 5)\n" * n + "x", "x=1", "a=0.1")),
    ("steps", 100_000, lambda n: ["grad", f"f(s) = s + sin(a*s)/{n}; iterate(f, x, {n})", "x=randn(8)", "a=0.5"]),
]


def scaling(repeats):
    idle, rows = measure([*GRADCLI, "grad", "x*x", "x=1"], 3 * repeats), []
    for name, count, job in GROWING:
        small, large = (measure([*GRADCLI, *job(n), "-o", "out.npz"], repeats) - idle for n in (count, 10 * count))
        cells = [f"{a:.{digits}f} → {b:.{digits}f} {unit}" for a, b, digits, unit in zip(small, large, (2, 0), UNITS)]
        rows.append([f"{count:,} → {10 * count:,} {name}", *cells])
    table(["Ten times the work", "Time beyond start-up", "Memory beyond start-up"], rows)


UNITS = ("s", "MiB")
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
