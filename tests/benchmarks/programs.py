"""Whole programs in gradcli.compile and jax.jit, side by side, as a Markdown table.

    python -m tests.benchmarks.programs [NAME...] [--seconds S]

Needs the `peers` extra. gradcli runs with its warnings on, and its results are compared with JAX's. The first call is
timed with an empty cache, once both compilers are loaded.
"""

import argparse
import os
import tempfile
import time
from functools import partial
from statistics import geometric_mean

import jax
import numpy as np

import gradcli
from tests.benchmarks.fields import FIELDS, HELD_OUT
from tests.benchmarks.gradbench import EVALS
from tests.benchmarks.workloads import measure

GROUPS = {"GradBench's evals": EVALS, "Programs from users' fields": FIELDS, "Held-out programs": HELD_OUT}


def first_call(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def difference(ours, theirs):
    """The largest, relative to the largest entry of its result."""
    pairs = zip(*(jax.tree.leaves(results) for results in (ours, theirs)), strict=True)
    return max(abs(a.ravel() - np.ravel(b)).max() / abs(a).max() for a, b in pairs)


def compare(program, seconds):
    """Print the program's row, and give gradcli's speed-up."""
    arrays = program.inputs(np.random.default_rng(0))
    theirs = partial(jax.jit(program.peer), **jax.device_put(arrays))
    runs = [partial(gradcli.compile(program.text), **arrays), lambda: jax.block_until_ready(theirs())]
    firsts = list(map(first_call, runs))
    results, times = measure(runs, seconds, lambda results: results)
    gap, precision = difference(*results), np.finfo(jax.tree.leaves(results[0])[0].dtype).eps
    assert gap < precision**0.5, f"{program.name}: results differ by {gap}"
    cells = [*(f"{1e3 * best:.2f}" for best in times), f"{times[1] / times[0]:.2f}×", *(f"{t:.2f}" for t in firsts)]
    print(f"| {program.name} | {' | '.join(cells)} | {gap:.0e} |", flush=True)
    return times[1] / times[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these programs")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each timing")
    options = parser.parse_args()
    gradcli.compile("sin(x)", "native")(x=np.ones(9))
    jax.jit(jax.numpy.sin)(np.ones(9))
    print("| Program | gradcli, ms | jax.jit, ms | Speed-up | First call, s | JAX's, s | Largest difference |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    summaries = []
    for title, programs in GROUPS.items():
        chosen = [program for program in programs if not options.names or program.name in options.names]
        if ratios := [compare(program, options.seconds) for program in chosen]:
            summaries.append(f"{title}: geometric mean {geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×.")
    print("", *summaries, sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["GRADCLI_CACHE_DIR"]:
        main()
