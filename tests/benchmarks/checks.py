"""How long --check takes on large jobs, as a whole process, and what it covers.

python -m tests.benchmarks.checks [PART OF A NAME]
"""

import os
import subprocess
import sys
import time

LAYER = [f"{name}=randn(1024,1024)/32" for name in "xyz"]
NETWORK = ["X=randn(256,784)", "W=randn(784,128)/28", "V=randn(128,10)/11", "c=floor(10*rand(256))", "--wrt", "W,V"]
KERNEL = "K = exp(-(t - t[:, None])**2/l) + s*eye(len(t)); y = sin(t); y@solve(K, y) + slogdet(K)[1]"
PENDULUM = "step(s) = (s[0] + 1e-4*s[1], s[1] - 1e-4*k*sin(s[0])); iterate(step, (a, 0*a), 20000)[0]"
JOBS = {
    "layer, third gradient": ["grad", "sigmoid(x@y+z)", *LAYER, "--order", "3", "--only", "grad3_x"],
    "layer, every result": ["grad", "sigmoid(x@y+z)", *LAYER, "--order", "3"],
    "layer, summed": ["grad", "sum(sigmoid(x@y+z))", *LAYER, "--order", "3"],
    "elementwise": ["grad", "sigmoid(x)*exp(-x**2/2)", "x=randn(4000000)", "--order", "3"],
    "network": ["grad", "mean(cross_entropy(relu(X@W)@V, c))", *NETWORK],
    "logistic Hessian": ["hessian", "sum(softplus(X@w))", "X=randn(20000,100)", "w=randn(100)/10", "--wrt", "w"],
    "sparse Hessian": ["hessian", "sum(100*(x[1:] - x[:-1]**2)**2 + (1 - x[:-1])**2)", "x=randn(1000000)", "--sparse"],
    "Gaussian process": ["grad", KERNEL, "t=linspace(0,9,500)", "l=1", "s=0.1", "--wrt", "l,s"],
    "long loop": ["grad", PENDULUM, "a=1", "k=9.8"],
}


def main(part=""):
    for name, words in JOBS.items():
        if part in name:
            command = [sys.executable, "-m", "gradcli", *words, "--check", "--format", "npz", "-o", os.devnull]
            start, before = time.perf_counter(), os.times()
            done = subprocess.run(command, capture_output=True, text=True)
            cpu = sum(os.times()[2:4]) - sum(before[2:4])
            print(
                f"{name}: {time.perf_counter() - start:.1f} s ({cpu:.1f} s of CPU)\n  {done.stderr.strip()}", flush=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
