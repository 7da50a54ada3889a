"""Writes gradcli/backends/native/polynomials.py. Run it from the repository's root after changing FITS.

Each polynomial is its function's Chebyshev series, cut off at the stated error.
"""

import textwrap
from pathlib import Path

import numpy as np
from mpmath import mp

mp.dps = 60
WIDE, BOTH = ("f8",), ("f8", "f4")
ERFCX_CENTRE = 4


def in_square(function):
    return lambda z: function(mp.sqrt(z))


def scaled_erfcx(t):
    x = ERFCX_CENTRE * (1 + t) / (1 - t)
    return (x + 0.5) * mp.erfc(x) * mp.exp(x * x) - 0.5


def scaled_bessel(order):
    return lambda u: mp.besseli(order, 16 / (u + 1)) * mp.exp(-16 / (u + 1)) * mp.sqrt(16 / (u + 1))


def erfinv_ratio(w):
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def over_root(t):
    return mp.digamma(1.5 + t) / (1.5 + t - mp.findroot(mp.digamma, 1.46))


def stirling(x):
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


# name: (function, interval, the error allowed in units of the dtype's epsilon, dtypes)
FITS = {
    "exp": (lambda r: (mp.expm1(r) - r) / r**2, (-0.3467, 0.3468), 0.9, BOTH),
    "log": (in_square(lambda s: (2 * mp.atanh(s) / s - 2) / s**2), (0, 0.02944), 6, BOTH),
    "long_log": (in_square(lambda s: (2 * mp.atanh(s) / s - 2 - 2 * s * s / 3) / s**4), (0, 0.02944), 0.3, WIDE),
    "sin": (in_square(lambda r: (mp.sin(r) - r) / r**3), (0, 0.63), 0.3, BOTH),
    "cos": (in_square(lambda r: (mp.cos(r) - 1) / r**2), (0, 0.63), 0.2, BOTH),
    "arctan": (in_square(lambda t: (mp.atan(t) - t) / t**3), (0, 0.1716), 1, BOTH),
    "erf": (in_square(lambda x: mp.erf(x) / x - 1), (0, 1), 0.2, BOTH),
    "erfcx": (scaled_erfcx, (-1, 1), 0.15, BOTH),
    "erfinv": (lambda t: erfinv_ratio(t + 3.125), (-3.125, 3.125), 0.3, BOTH),
    "erfinv_tail": (lambda t: erfinv_ratio((t + 4.25) ** 2) / (t + 4.25), (-1.75, 1.76), 0.3, BOTH),
    "gammaln": (lambda t: mp.loggamma(2 + t) / t, (-0.5, 0.5001), 0.05, WIDE),
    "stirling": (in_square(lambda u: stirling(1 / u)), (0, 1 / 64), 2, WIDE),
    "digamma": (over_root, (-0.5, 0.5), 0.2, WIDE),
    "digamma_far": (in_square(lambda u: (mp.digamma(1 / u) + mp.log(u) + u / 2) / u**2), (0, 1 / 64), 8, WIDE),
    "i0": (in_square(lambda x: mp.besseli(0, x)), (0, 64), 0.2, WIDE),
    "i1": (in_square(lambda x: mp.besseli(1, x) / x), (0, 64), 0.1, WIDE),
    "i0_far": (scaled_bessel(0), (-1, 1), 0.2, WIDE),
    "i1_far": (scaled_bessel(1), (-1, 1), 0.2, WIDE),
}


def fit(function, interval, allowed):
    low, high = map(mp.mpf, interval)
    count = 48
    angles = [mp.pi * (k + 0.5) / count for k in range(count)]
    samples = [function((low + high + (high - low) * mp.cos(angle)) / 2) for angle in angles]
    series = [2 * mp.fsum(y * mp.cos(n * angle) for y, angle in zip(samples, angles)) / count for n in range(count)]
    terms = next(n for n in range(2, count) if mp.fsum(map(abs, series[n:])) < allowed)
    x = np.polynomial.Polynomial([-(low + high) / (high - low), 2 / (high - low)])
    previous, current, total = x**0, x, series[0] / 2
    for coefficient in series[1:terms]:
        previous, current, total = current, 2 * x * current - previous, current * coefficient + total
    return total.coef


def main():
    lines = [
        '"""Coefficients, from the constant term up. Written by tests/support/fit_polynomials.py."""',
        "",
        "# fmt: off",
    ]
    lines.append("POLYNOMIALS: dict[tuple[str, str], tuple[float, ...]] = {")
    for name, (function, interval, allowed, dtypes) in FITS.items():
        for dtype in dtypes:
            coefficients = fit(function, interval, allowed * float(np.finfo(dtype).eps))
            numbers = ", ".join(str(np.dtype(dtype).type(float(c))) for c in coefficients)
            wrapped = textwrap.wrap(numbers + ",", 110, break_on_hyphens=False)
            lines += [f'    ("{name}", "{dtype}"): (', *(" " * 8 + line for line in wrapped), "    ),"]
    Path("gradcli/backends/native/polynomials.py").write_text("\n".join([*lines, "}", "# fmt: on", ""]))


if __name__ == "__main__":
    main()
