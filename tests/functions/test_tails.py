"""Relative accuracy of the first four derivatives far out and near special points, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.helpers import run

ORDERS = 4
WIDE = [-30.3, -7.7, -2.1, -1.9, -1e-9, 1e-9, 0.3, 7.7, 30.3]
UNIT = [-1 + 1e-12, -1e-9, 0.3, 1 - 1e-12]
NORMAL = [*WIDE[:-1], 10.3]


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


CASES = {
    "tanh(x)": (mp.tanh, WIDE),
    "expm1(x)": (mp.expm1, WIDE),
    "sigmoid(x)": (sigmoid, WIDE),
    "softplus(x)": (lambda x: mp.log1p(mp.exp(x)), WIDE),
    "log_sigmoid(x)": (lambda x: mp.log(sigmoid(x)), WIDE),
    "silu(x)": (lambda x: x * sigmoid(x), WIDE),
    "logaddexp(x, 1)": (lambda x: mp.log(mp.exp(x) + mp.e), WIDE),
    "softmax(stack([x, 0*x + 1]), 0)[0]": (lambda x: sigmoid(x - 1), WIDE),
    "log_softmax(stack([x, 0*x + 1]), 0)[0]": (lambda x: mp.log(sigmoid(x - 1)), WIDE),
    "logsumexp(stack([x, 0*x + 1]), 0)": (lambda x: mp.log(mp.exp(x) + mp.e), WIDE),
    "sinc(x)": (mp.sincpi, WIDE),
    "hypot(x, 1)": (lambda x: mp.hypot(x, 1), [*WIDE, 1e9]),
    "arctan(x)": (mp.atan, [*WIDE, 1e9]),
    "arcsinh(x)": (mp.asinh, [*WIDE, 1e9]),
    "arcsin(x)": (mp.asin, UNIT),
    "arctanh(x)": (mp.atanh, UNIT),
    "erfinv(x)": (mp.erfinv, UNIT),
    "logit(x)": (lambda x: mp.log(x / (1 - x)), [1e-30, 0.5 - 1e-9, 0.5 + 1e-9, 1 - 1e-12]),
    "erf(x)": (mp.erf, [-7.7, 1e-9, 5.5]),
    "erfc(x)": (mp.erfc, [-7.7, 1e-9, 20.2]),
    "ndtr(x)": (mp.ncdf, NORMAL),
    "log_ndtr(x)": (lambda x: mp.log(mp.ncdf(x)), [-1e6, *NORMAL]),
    "gelu(x)": (lambda x: x * mp.ncdf(x), NORMAL),
    "gamma(x)": (mp.gamma, [-7.7, -1e-9, 0.3, 100.3]),
    "polygamma(1, x)": (lambda x: mp.polygamma(1, x), [-30.3, -3 + 1e-9, -0.5, 1e-9, 7.7, 1e9]),
    "i0(x)": (lambda x: mp.besseli(0, x), WIDE),
    "i1(x)": (lambda x: mp.besseli(1, x), WIDE),
    "j0(x)": (lambda x: mp.besselj(0, x), WIDE),
    "j1(x)": (lambda x: mp.besselj(1, x), [*WIDE, 1e12]),
    "sech(x)": (mp.sech, WIDE),
    "coth(x)": (mp.coth, WIDE),
    "cot(x)": (mp.cot, WIDE),
    "erfcx(x)": (lambda x: mp.exp(x * x) * mp.erfc(x), [-7.7, 1e-9, 1.4, 1.6, 2.9, 3.1, 30.3, 1e6]),
    "ndtri(x)": (lambda x: mp.sqrt(2) * mp.erfinv(2 * x - 1), [1e-12, 0.5 + 2**-30, 1 - 1e-12]),
    "lambertw(x)": (mp.lambertw, [-0.36, 0, 1e-9, 1e9]),
    "i0e(x)": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [*WIDE, 1e6]),
    "i1e(x)": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [*WIDE, 1e6]),
    "kv(2.5, x)": (lambda x: mp.besselk(2.5, x), [1e-9, 0.3, 700.2]),
    "jv(2.5, x)": (lambda x: mp.besselj(2.5, x), [1e-9, 0.3, 30.3, 1e17]),
    "ellipk(x)": (mp.ellipk, [-1e6, -2, -1.8, 0, 1e-9, 0.79, 0.81, 1 - 1e-9]),
    "ellipe(x)": (mp.ellipe, [-1e6, -2, -1.8, 0, 1e-9, 0.79, 0.81, 1 - 1e-9]),
    "betaln(x, 1.5)": (lambda x: mp.log(mp.beta(x, 1.5)), [-30.3, 1e-9, 7.7, 1e9]),
    "gammainc(3.5, x)": (lambda x: mp.gammainc(3.5, 0, x, regularized=True), [1e-9, 0.9, 1.1, 30.3]),
    "gammaincc(x, 5)": (lambda x: mp.gammainc(x, 5, regularized=True), [1e-9, 0.3, 3.9, 4.1, 30.3]),
    "betainc(x, 2.5, 0.25)": (lambda x: mp.betainc(x, 2.5, 0, 0.25, regularized=True), [1e-9, 0.3, 7.7, 100.3]),
    "betainc(0.05, x, 0.25)": (lambda x: mp.betainc(0.05, x, 0, 0.25, regularized=True), [1e-9, 0.3, 7.7]),
    "stdtr(x, -3)": (lambda x: mp.betainc(x / 2, 0.5, 0, x / (x + 9), regularized=True) / 2, [0.3, 7.7, 1e3, 1e7]),
}


@pytest.mark.parametrize("program", CASES)
def test_relative_accuracy(program):
    exact, points = CASES[program]
    outcome = run("grad", program, "--order", str(ORDERS), x=np.array(points))
    with mp.workdps(45):
        wanted = [[float(d) for d in mp.diffs(exact, mp.mpf(x), ORDERS)] for x in points]
    assert_allclose(np.transpose(list(outcome.results.values())), wanted, rtol=1e-10)
    assert not outcome.warnings
