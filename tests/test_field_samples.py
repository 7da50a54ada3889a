"""The worked programs of several fields, run as their own comments say, against answers found without gradcli."""

import re
import shlex
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from tests.support.helpers import run

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def _in_the_repository(monkeypatch):
    monkeypatch.chdir(ROOT)


def results_of(sample):
    text = Path(f"samples/{sample}.grad").read_text().replace("\\\n#", "")
    outcome = run(*shlex.split(re.search(r"^# +gradcli (.*)", text, re.MULTILINE)[1]))
    assert not outcome.warnings
    return outcome.results


def differences(f, x, step=1e-6):
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.array([(f(x + h) - f(x - h)) / (2 * step) for h in steps])


def test_gaussian_process():
    hour, level = np.loadtxt("samples/tide.csv", delimiter=",", skiprows=1).T

    def loss(theta):
        length, amplitude, noise = theta
        kernel = amplitude**2 * np.exp(-(np.subtract.outer(hour, hour) ** 2) / (2 * length**2)) + noise**2 * np.eye(8)
        return -stats.multivariate_normal(cov=kernel).logpdf(level)

    theta = np.array([3, 1, 0.1])
    assert_allclose(list(results_of("gaussian_process").values()), [loss(theta), *differences(loss, theta)], 1e-6)


def test_attention():
    tokens, weights = [2, 0, 3, 3, 1], np.random.default_rng(0).standard_normal((13, 3))

    def loss(weights):
        table, query, key, value = np.split(weights, [4, 7, 10])
        total = 0
        for t in range(4):
            seen = table[tokens[: t + 1]]
            mixed = special.softmax(seen @ key @ (seen[-1] @ query) / np.sqrt(3)) @ seen @ value
            total -= special.log_softmax(table @ (seen[-1] + mixed * special.ndtr(mixed)))[tokens[t + 1]]
        return total / 4

    value, *gradients = results_of("attention").values()
    assert_allclose(value, loss(weights))
    assert_allclose(np.concatenate(gradients).ravel(), differences(loss, weights), atol=1e-7)


def test_lennard_jones():
    def forces(positions):
        total = np.zeros_like(positions)
        for i, j in combinations(range(4), 2):
            gap = positions[i] - positions[j]
            total[[i, j]] += np.outer([1, -1], gap) * (48 * (gap @ gap) ** -7 - 24 * (gap @ gap) ** -4)
        return total.ravel()

    positions = np.loadtxt("samples/cluster.txt")
    _, got, squares = results_of("lennard_jones").values()
    assert_allclose(got.ravel(), forces(positions), atol=1e-12)
    assert_allclose(squares, np.linalg.eigvalsh(-differences(forces, positions)), atol=1e-5)


def test_robot_arm():
    links = np.array([1, 0.8, 0.4]) * np.exp(1j * np.cumsum([0.3, 0.9, -0.5]))
    beyond = np.cumsum(links[::-1])[::-1]
    got = results_of("robot_arm")
    assert_allclose(got["value"], [beyond[0].real, beyond[0].imag])
    assert_allclose(got["jacobian"], [-beyond.imag, beyond.real])


def test_option_book():
    kind, strike, years, quantity = np.loadtxt("samples/options.csv", delimiter=",", skiprows=1).T
    spread = 0.2 * np.sqrt(years)
    d1 = (np.log(100 / strike) + 0.05 * years) / spread
    vega = 100 * stats.norm.pdf(d1) * np.sqrt(years)
    greeks = {
        "grad_spot": stats.norm.cdf(d1) - (kind < 0),
        "grad2_spot": stats.norm.pdf(d1) / (100 * spread),
        "grad_vol": vega,
        "grad2_vol": vega * d1 * (d1 - spread) / 0.2,
    }
    got = results_of("option_book")
    assert_allclose([got[name] for name in greeks], [quantity @ greek for greek in greeks.values()], 1e-11)


def test_reaction_rates():
    t, *measured = np.loadtxt("samples/reaction.csv", delimiter=",", skiprows=2).T

    def model(t, k1, k2):
        return np.concatenate([np.exp(-k1 * t), k1 / (k2 - k1) * (np.exp(-k1 * t) - np.exp(-k2 * t))])

    rates, covariance = optimize.curve_fit(model, t, np.concatenate(measured), [1, 0.3], xtol=1e-14, ftol=1e-14)
    found = results_of("reaction_rates")
    assert_allclose([found["k1"], found["k2"]], rates, 1e-6)
    assert_allclose([found["stderr_k1"], found["stderr_k2"]], np.sqrt(np.diag(covariance)), 1e-4)


def test_implied_volatility():
    vol, slope = results_of("implied_volatility").values()
    strike, spread = np.array([90, 100, 115]), vol * np.sqrt(0.5)
    d1 = (np.log(100 / strike) + 0.015) / spread + spread / 2
    assert_allclose(
        100 * special.ndtr(d1) - strike * np.exp(-0.015) * special.ndtr(d1 - spread), [14.1, 6.9, 1.3], 1e-13
    )
    assert_allclose(1 / slope, 100 * stats.norm.pdf(d1) * np.sqrt(0.5), 1e-13)


def test_kalman_filter():
    level = np.loadtxt("samples/tide.csv", delimiter=",", skiprows=1)[:, 1]
    t = np.arange(1, len(level) + 1)
    first, last = np.minimum.outer(t, t), np.maximum.outer(t, t)

    def loss(theta):
        """The levels are an uncertain line, plus integrated Brownian motion, plus noise."""
        wander = theta[0] ** 2 * first**2 * (3 * last - first) / 6
        return -stats.multivariate_normal(cov=1 + np.outer(t, t) + wander + theta[1] ** 2 * np.eye(t.size)).logpdf(
            level
        )

    theta = np.array([0.3, 0.1])
    assert_allclose(list(results_of("kalman_filter").values()), [loss(theta), *differences(loss, theta)], 1e-5)
