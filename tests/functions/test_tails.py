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
    "j1(x)": (lambda x: mp.besselj(1, x), WIDE),
}


@pytest.mark.parametrize("program", CASES)
def test_relative_accuracy(program):
    exact, points = CASES[program]
    outcome = run("grad", program, "--order", str(ORDERS), x=np.array(points))
    with mp.workdps(45):
        wanted = [[float(d) for d in mp.diffs(exact, mp.mpf(x), ORDERS)] for x in points]
    assert_allclose(np.transpose(list(outcome.results.values())), wanted, rtol=1e-10)
    assert not outcome.warnings
