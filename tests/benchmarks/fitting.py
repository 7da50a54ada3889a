"""Whole fits, each beside a script: `python tests/benchmarks/fitting.py [--runs N] [--peer PYTHON] [NAME...]`."""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.integrate import odeint
from startup import GRADCLI, best_times

import gradcli

STATSMODELS_SCRIPT = """
import json, pandas, statsmodels.api as sm
table = pandas.read_csv("patients.csv")
fit = sm.Logit(table.pop("sick"), sm.add_constant(table)).fit(disp=0)
print(json.dumps({"b": fit.params.tolist(), "stderr_b": fit.bse.tolist()}))
"""
ROBERTSON = """
rates(c, s) = [-k[0]*c[0] + k[2]*c[1]*c[2], k[0]*c[0] - k[2]*c[1]*c[2] - k[1]*c[1]**2, k[1]*c[1]**2]
(odeint(rates, [1, 0, 0], t) - y)/[1, 1e-4, 1]
"""
SCIPY_SCRIPT = """
import json, numpy as np
from scipy.integrate import odeint
from scipy.optimize import least_squares
data = np.load("robertson.npz")
def rates(c, s, k):
    return [-k[0]*c[0] + k[2]*c[1]*c[2], k[0]*c[0] - k[2]*c[1]*c[2] - k[1]*c[1]**2, k[1]*c[1]**2]
def residuals(k):
    solution = odeint(rates, [1, 0, 0], data["t"], args=(k,), rtol=1e-10, atol=1e-12, mxstep=100000)
    return ((solution - data["y"]) / [1, 1e-4, 1]).ravel()
print(json.dumps({"k": least_squares(residuals, data["k"], x_scale="jac").x.tolist()}))
"""


def disagreement(name, *commands):
    ours, theirs = (np.array(json.loads(subprocess.check_output(command))[name]) for command in commands)
    return f"{name} to {np.abs(ours / theirs - 1).max():.0e}"


def logistic(peer):
    rng = np.random.default_rng(0)
    means, spreads = np.array([(50, 12), (4e4, 1.5e4), (26, 4), (130, 18), (0.9, 0.2), (2.5e5, 6e4), (0.4, 0.1),
                               (7e3, 3e3), (2005, 8)]).T  # fmt: skip
    standard = rng.normal(size=(20_000, 9)) + 0.5 * rng.normal(size=(20_000, 1))
    sick = rng.random(20_000) < 1 / (1 + np.exp(0.5 - standard @ rng.normal(0, 0.4, 9)))
    names = "age,income,bmi,pressure,creatinine,platelets,haematocrit,steps,year"
    np.savetxt(
        "patients.csv", np.c_[means + spreads * standard, sick], "%.6g", ",", header=f"{names},sick", comments=""
    )
    program = "z = b[0] + X@b[1:]; sum(softplus(z) - sick*z)"
    inputs = [f"X=patients.csv:{names}", "sick=patients.csv:sick", "b=zeros(10)"]
    ours = [GRADCLI, "minimize", program, *inputs, "--wrt", "b", "--errors", "--strict", "--json"]
    theirs = [peer, "-c", STATSMODELS_SCRIPT]
    return "Logistic regression, 20,000 rows, 9 unscaled columns", ours, "statsmodels", theirs, "stderr_b"


def robertson(peer):
    def rates(c, s):
        return [-0.04 * c[0] + 1e4 * c[1] * c[2], 0.04 * c[0] - 1e4 * c[1] * c[2] - 3e7 * c[1] ** 2, 3e7 * c[1] ** 2]

    t, rng = np.r_[0, np.logspace(-4, 4, 40)], np.random.default_rng(0)
    y = odeint(rates, [1, 0, 0], t, rtol=1e-10, atol=1e-14) * (1 + 0.01 * rng.normal(size=(41, 3)))
    np.savez("robertson.npz", t=t, y=y, k=[0.02, 1e7, 2e4])
    ours = [GRADCLI, "minimize", ROBERTSON, "robertson.npz", "--wrt", "k", "--method", "lsq", "--strict", "--json"]
    return "Robertson's three rates, through `odeint`", ours, "SciPy", [sys.executable, "-c", SCIPY_SCRIPT], "k"


def main():
    benchmarks = {benchmark.__name__: benchmark for benchmark in (logistic, robertson)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(benchmarks)}; default: all")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--peer", default=sys.executable, help="a Python that has statsmodels")
    options = parser.parse_args()
    chosen = [benchmarks.get(name) or parser.error(f"no benchmark {name}") for name in options.names or benchmarks]
    compileall.compile_dir(Path(gradcli.__file__).parent, quiet=1)  # A checkout may have no bytecode.
    print("| Fit | gradcli | Script | Its time | gradcli ÷ script | They agree in |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["GRADCLI_CACHE_DIR"] = os.path.join(folder, "cache")
        for benchmark in chosen:
            fit, ours, library, theirs, result = benchmark(options.peer)
            agreement, (mine, its) = disagreement(result, ours, theirs), best_times(options.runs, ours, theirs)
            print(f"| {fit} | {mine:.2f} s | {library} | {its:.2f} s | {mine / its:.2f} | {agreement} |", flush=True)
        os.chdir(Path(folder).parent)


if __name__ == "__main__":
    main()
