"""Gradients through the solvers, beside SciPy's time for the values alone, as a Markdown table.

    python tests/benchmarks/solvers.py [--repeats N]

Times are the least processor time of warm calls, in one process.
"""

import argparse
import time

import numpy as np
from scipy import integrate, special
from scipy.optimize import elementwise

import gradcli

rng = np.random.default_rng(0)


def network():
    """A rate equation with 1,000 weights, and a loss at 11 times."""
    inputs = {"U": rng.normal(size=(50, 10)) / 3, "V": rng.normal(size=(10, 50)) / 3}
    inputs |= {"y0": rng.normal(size=10), "times": np.linspace(0, 10, 11)}

    def by_scipy(U, V, y0, times):
        return (integrate.odeint(lambda y, t: V @ np.tanh(U @ y) - y, y0, times, rtol=1e-11, atol=1e-13) ** 2).sum()

    return "sum(odeint(lambda y, t: V@tanh(U@y) - y, y0, times)**2)", "(U, V)", inputs, by_scipy


def volatilities():
    """100,000 implied volatilities."""
    strike, vol = rng.uniform(80, 125, 100_000), rng.uniform(0.1, 0.6, 100_000)

    def price(s, strike):
        d = np.log(100 / strike) / s + s / 2
        return 100 * special.ndtr(d) - strike * special.ndtr(d - s)

    def by_scipy(strike, quote):
        return elementwise.find_root(lambda s, k, q: price(s, k) - q, (0.01, 2.0), args=(strike, quote)).x

    price_text = "price(s) = { d = log(100/strike)/s + s/2; 100*ndtr(d) - strike*ndtr(d - s) }"
    program = f"{{ {price_text}; root(lambda s: price(s) - quote, bracket=(0.01, 2)) }}"
    return program, "quote", {"strike": strike, "quote": price(vol, strike)}, by_scipy


def distances():
    """1,000 integrals with their own limits."""

    def by_scipy(z, matter):
        return [
            integrate.quad(lambda u: (matter * (1 + u) ** 3 + 1 - matter) ** -0.5, 0, b, epsrel=1e-10)[0] for b in z
        ]

    program = "vmap(lambda b: quad(lambda u: (matter*(1 + u)**3 + 1 - matter)**-0.5, 0, b))(z)"
    return program, "matter", {"z": rng.uniform(0, 2, 1000), "matter": 0.3}, by_scipy


def timed(function, inputs, repeats):
    seconds = []
    for _ in range(1 + repeats):
        start = time.process_time()
        result = function(**inputs)
        seconds.append(time.process_time() - start)
    return min(seconds[1:]), result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    print("| Job | SciPy, value | gradcli, value | gradcli, gradient |\n| --- | --- | --- | --- |")
    for job in (network, volatilities, distances):
        program, names, inputs, by_scipy = job()
        functions = [by_scipy, gradcli.compile(program), gradcli.compile(f"grad({program}, {names})")]
        seconds, results = zip(*(timed(function, inputs, repeats) for function in functions))
        np.testing.assert_allclose(results[1], results[0], 1e-8)
        print(
            f"| {job.__doc__.rstrip('.')} |", " | ".join(f"{1000 * each:.3g} ms" for each in seconds), "|", flush=True
        )


if __name__ == "__main__":
    main()
