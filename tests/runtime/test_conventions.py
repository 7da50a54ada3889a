"""Awkward points, each with one right answer: the number, and a warning just where a convention or a NaN decided it."""

import shlex
from math import e, exp, factorial, inf, log, nan, pi, sqrt

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gradcli.errors import ComputeError, UsageError
from tests.support.helpers import codes, run

# Each case is a command, and its last result in closed form.
DISCARDED = [
    ('grad "where(x > 0, x*log(x), 0)" x=-1,2 --order 3', [0, -0.25]),
    ('grad "where(x > 1, arccosh(x), arcsin(x))" x=0.6,1.25', [1.25, 4 / 3]),
    ('grad "sqrt(x)[1]" x=0,4 --order 2', [0, -1 / 32]),
    ('grad "log(x)[[1, 1]]" x=-1,4', [0, 0.5]),
    ('grad "sum(log(x)[x > 0])" x=-1,4', [0, 0.25]),
    ('grad "sqrt(x).at[0].set(1)" x=-1,4', [0, 0.25]),
    ('grad "sqrt(x).at[[0, 0]].set([1, 2])" x=0,4', [0, 0.25]),
    ('grad "max(log(x))" x=0,4', [0, 0.25]),
    ('grad "min(1/x)" x=0,4', [0, -1 / 16]),
    ('grad "clip(1/x, -5, 5)" x=0,4', [0, -1 / 16]),
    ('grad "relu(log(x))" x=0,4', [0, 0.25]),
    ('grad "sort(log(x))[-1]" x=0,4,1', [0, 0.25, 0]),
    ('grad "median(log(x))" x=0,4,9', [0, 0.25, 0]),
    ('grad "nansum(sqrt(x))" x=-1,4', [0, 0.25]),
    ('grad "nansum(x*y)" y=nan,3 x=1,2', [0, 3]),
    ('grad "cumsum(sqrt(x))[0]" x=4,0', [0.25, 0]),
    ('grad "cumprod(log(x))[1]" x=2,3,-1', [log(3) / 2, log(2) / 3, 0]),
    ('grad "prod(log(A), axis=1)[0]" A=[[2,3],[0,-1]]', [[log(3) / 2, log(2) / 3], [0, 0]]),
    ('grad "var(log(A), axis=1)[0]" A=[[1,e],[0,-1]]', [[-0.5, 0.5 / e], [0, 0]]),
    ('grad "std(log(A), axis=1)[0]" A=[[1,e],[0,-1]]', [[-0.5, 0.5 / e], [0, 0]]),
    ('grad "norm(sqrt(A), 3, axis=1)[0]" A=[[1,1],[-1,0]]', [[0.5 * 2 ** (-2 / 3)] * 2, [0, 0]]),
    ('grad "softmax(log(A))[0, 0]" A=[[1,1],[-1,0]]', [[0.25, -0.25], [0, 0]]),
    ('grad "real(fft(sqrt(A))[0, 1])" A=[[1,4],[0,-1]]', [[0.5, -0.25], [0, 0]]),
    ('grad "triu(1/A, 1)" A=[[0,2],[0,0]]', [[0, -0.25], [0, 0]]),
    ('grad "trace(sqrt(A))" A=[[4,0],[-1,1]]', [[0.25, 0], [0, 0.5]]),
    ('grad "diag(sqrt(x))[1, 1]" x=0,4', [0, 0.25]),
    ('grad "(sqrt(A)@x)[0]" x=1,2 A=[[4,1],[0,-1]]', [[0.25, 1], [0, 0]]),
    ('grad "(A@x)[0]" A=[[4,1],[inf,nan]] x=1,2', [4, 1]),
    ('grad "embedding(log(A), [1])" A=[[0],[2]]', [[0], [0.5]]),
    ("grad \"convolve(sqrt(x), [1, 2], 'valid')[0]\" x=1,4,0", [1, 0.25, 0]),
    ('grad "convolve(sqrt(x), ones(9))[0]" "x=4 - arange(12)"', [0.25] + [0] * 11),
    ('grad "interp(0.5, [0, 1, 2], sqrt(y))" y=1,4,0', [0.25, 0.125, 0]),
    ('grad "interp(log(x), [0, 1], [3, 5])" x=0,2', [0, 1]),
    ('grad "interp(x, [0, 1], [3, 5])" x=inf,0.5', [0, 2]),
    ('grad "pad(sqrt(x), 1)[:2]" x=4,0', [0.25, 0]),
    ('grad "f(c, r) = (c + r, sqrt(r)); scan(f, 0, x)[0]" x=0,-1', [1, 1]),
    ('grad "f(c) = where(c > 0, sqrt(c), c - 1); iterate(f, x, 2)" x=-1,16', [1, 1 / 32]),
    ('grad "f(r) = where(r > 0, log(r), 0); vmap(f)(x)" x=-1,2 --order 2', [0, -0.25]),
    ('eval "g = grad(where(x > 0, sqrt(x), 0), x); grad(g*g, x)" x=-1,1', [0, -0.25]),
    ('jvp "sqrt(x)" x=0,4 --tangent x=0,1', [0, 0.25]),
    ('vjp "sqrt(x)" x=0,4 --cotangent 0,1', [0, 0.25]),
    ('hvp "sum(x**1.5)" x=0,4 --tangent x=0,1 --only hvp_x', [0, 0.375]),
    ('grad "sum(softmax(x + m)*[1, 2, 3])" m=0,-inf,0 x=0,0,0', [-0.5, 0, 0.5]),
    ('grad "log_softmax(x + m)[0]" m=0,-inf,0 x=0,0,0 --order 2', [0, 0, 0]),
    ('hessian "logsumexp(x)" x=0,-inf,0', [[0.25, 0, -0.25], [0, 0, 0], [-0.25, 0, 0.25]]),
    ('grad "cross_entropy(x, t)" t=1,0,0 x=0,-inf,0 --wrt x', [-0.5, 0, 0.5]),
    ('grad "cross_entropy(x, 2)" x=0,-inf,0', [0.5, 0, -0.5]),
    ('grad "where(m, softmax(x + log(m*1.0)), 0)[:, 0]" m=[[True,True],[False,False]] x=[[0,0],[1,2]]',
     [[0.25, -0.25], [0, 0]]),
    ('grad "logaddexp(x, -inf)" x=2 --order 2', 0),
    ('grad "logaddexp(logaddexp(x - inf, x - inf), x)" x=2', 1),
    ('grad "xlogy(p, q)" p=0,1 q=0,2 --wrt q --order 3', [0, 0.25]),
    ('grad "xlog1py(p, -q)" p=0,1 q=1,0.5 --wrt q --order 2', [0, -4]),
    ('grad "xlogy(0, q)" q=-1', 0),
]  # fmt: skip
_GOOD_AND_NAN = "A=[[[4,0],[0,1]],[[nan,1],[1,2]]]"
DISCARDED += [
    (f'grad "{program}" {_GOOD_AND_NAN}', [gradient, [[0, 0], [0, 0]]])
    for program, gradient in {
        "inv(A)[0, 0, 0]": [[-1 / 16, 0], [0, 0]],
        "solve(A, [1, 0])[0, 0]": [[-1 / 16, 0], [0, 0]],
        "solve_triangular(A, [1, 0])[0, 0]": [[-1 / 16, 0], [0, 0]],
        "pinv(A)[0, 0, 0]": [[-1 / 16, 0], [0, 0]],
        "det(A)[0]": [[1, 0], [0, 4]],
        "slogdet(A)[1][0]": [[0.25, 0], [0, 1]],
        "cholesky(A)[0, 0, 0]": [[0.25, 0], [0, 0]],
        "eigvalsh(A)[0, 1]": [[1, 0], [0, 0]],
        "eigh(A)[1][0, 0, 1]**2": [[0, 0], [0, 0]],
        "svdvals(A)[0, 0]": [[1, 0], [0, 0]],
        "svd(A)[0][0, 0, 0]**2": [[0, 0], [0, 0]],
        "qr(A)[1][0, 0, 0]**2": [[8, 0], [0, 0]],
        "expm(A)[0, 1, 1]": [[0, 0], [0, e]],
        "matrix_power(A, 3)[0, 1, 1]": [[0, 0], [0, 3]],
        "norm(A, 'nuc', axis=(1, 2))[0]": [[1, 0], [0, 1]],
    }.items()
]
DISCARDED.append(('grad "slogdet(A)[1][0]" A=[[[4,0],[0,1]],[[1,2],[2,4]]]', [[[0.25, 0], [0, 1]], [[0, 0], [0, 0]]]))

ZEROS_AND_SINGULARITIES = [
    ('grad "x**0" x=0 --order 2', 0),
    ('grad "x**k" k=0,1,2,3 x=0,0,0,0 --wrt x --order 3', [0, 0, 0, 6]),
    ('grad "x**2.5" x=0 --order 2', 0),
    ('grad "x**k" k=3 x=-2 --wrt x --order 2', -12),
    ('hessian "x**k" x=0 k=3', [[0, 0], [0, 0]]),
    ('grad "z**k" k=2 z=-1+0j --wrt z', -2),
    ('grad "z**k" k=2 z=0j --wrt z', 0),
    ('grad "prod(x)" x=0,2,3', [6, 0, 0]),
    ('grad "prod(x)" x=0,0,0,5 --order 3', [10, 10, 10, 0]),
    ('grad "prod(x)" x=1e-200,1e-200,1e200', [1, 1, 0]),
    ('grad "cumprod(x)" x=0,0,3 --order 2', [4, 4, 0]),
    ('grad "det(A)" A=[[0]]', [[1]]),
    ('grad "det(t*eye(5))" t=0 --order 5', 120),
    ('grad "det(t*eye(5) + diag([0, 0, 1, 2, 3]))" t=0 --order 3', 6 * 11),
    ('grad "det(t*eye(4) + ones((4, 4)))" t=0 --order 3', 24),
    ('grad "det(diag([1e-8, 1, 1e8, 1e4]*(1 + t)))" t=0 --order 3', 24e4),
    ('grad "det(A)" "A=zeros((20, 20))" --order 2', np.zeros((20, 20))),
    ('grad "det(t*eye(6) + diag([1, 1, 1, 0, 0, 0]) + 1e-8)" t=0 --order 5', 120 * (3 + 6e-8)),
    ('grad "det(t*eye(10))" t=0 --order 10', factorial(10)),
    ('grad "det(t*eye(5) + diag([1, 1, 1e-15, 1e-15, 1e-15]))" t=0 --order 2', 6e-15),
    ('grad "det(A)" "A=outer(arange(1, 7)/7, sqrt(arange(6)))" --order 3', np.zeros((6, 6))),
    ('grad "det(diag(x))" x=0,2,3,4,5', [120, 0, 0, 0, 0]),
    ('grad "det(diag(x))" x=1e-110,1e-110,1e-110,1', [1e-220, 1e-220, 1e-220, 0]),
    ('grad "slogdet(t*eye(400))[1]" t=1e-3 --order 2', -4e8),
    ('grad "expm(t*A)[0, 1]" A=[[0,1],[-1,0]] t=0 --wrt t --order 7', -1),
    ('grad "expm(sin(t)*A)[0, 0]" A=[[1,0],[0,0]] t=0 --wrt t --order 8', 217),
    ('grad "expm(t*A)[0, 1]" A=[[-1e5,1e5],[0,-1]] t=1 --wrt t', -exp(-1) * 1e5 / (1e5 - 1)),
    ('grad "trace(matrix_power(A, 2))" A=[[0,0],[0,0]] --order 2', [[2, 2], [2, 2]]),
    ('grad "solve(diag(x), [1, 1])" x=1e-30,1e30', [-1e60, -1e-60]),
    ('eval "solve(A, [1e20, 2])" A=[[1,1e20],[1,1]]', [1, 1]),
    ('eval "inv(eye(60) - triu(ones((60, 60)), 1))[0, -1]"', 2.0**58),
    ('grad "sum(svdvals(diag(x)))" x=1e-20,1', [1, 1]),
    ('eval "interp(1, [0, 1], [1e20, 1])"', 1),
    ('grad "var(x, ddof=d)" x=1,2,3 d=1 --wrt d', 0.5),
    ('grad "logsumexp(x, b=w)" x=1000,1001 w=1,0 --wrt w', [1, e]),
    ('eval "gammaln(astype(200, uint8))"', 857.9336698258575),
    ('grad "norm(x, 3)" x=0,2', [0, 1]),
    ('grad "norm([t, 1], 4)" t=0 --order 4', 6),
    ('grad "i1(x) + j0(x)" x=0 --order 4', 3 / 8),
    ('grad "sinc(x)" x=0 --order 4', pi**4 / 5),
    ('grad "elu(x)" x=0', 1),
    ('grad "var(x)" x=3,3 --order 2', [0, 0]),
    ('grad "sum(x[:0]) + sum(inv(zeros((0, 0)))) + det(zeros((0, 0)))*x" x=2,3', [1, 1]),
]  # fmt: skip

FAR_OUT = [
    ('grad "tanh(x)" x=25 --order 2', -8 * exp(-50)),
    ('grad "expm1(x)" x=-50', exp(-50)),
    ('grad "elu(x)" x=-50,800', [exp(-50), 1]),
    ('grad "log_sigmoid(x)" x=-800,50', [1, exp(-50)]),
    ('grad "silu(x)" x=-1000,1000', [0, 1]),
    ('grad "gelu(x)" x=-1e200,1e200', [0, 1]),
    ('grad "erf(x)" x=1e200 --order 2', 0),
    ('grad "log_ndtr(x)" x=-1e8 --order 3', 2e-24),
    ('grad "hypot(x, 1)" x=1e9 --order 2', 1e-27),
    ('grad "hypot(x, y)" y=4e-200 x=3e-200', 0.6),
    ('grad "arctan2(y, x)" y=4e-200 x=3e-200', -4e200 / 25),
    ('grad "arctan(x)" x=1e100', 1e-200),
    ('grad "arccosh(x)" x=1e200', 1e-200),
    ('grad "abs(z)" z=3e200+4e200j', 0.6 + 0.8j),
    ('grad "norm(x)" x=3e-200,4e-200', [0.6, 0.8]),
    ('grad "norm(x, 50)" x=1e200,1e200', [2 ** (-0.98)] * 2),
    ('grad "std(x)" x=1e200,3e200', [-0.5, 0.5]),
    ('grad "var(x)" "x=1e15 + [0, 1, 1]"', [-4 / 9, 2 / 9, 2 / 9]),
    ('grad "softmax(x)[0]" x=60,0', [exp(-60), -exp(-60)]),
    ('grad "cross_entropy(x, 0)" x=60,0', [-exp(-60), exp(-60)]),
    ('grad "logsumexp(x)" x=1e308,-1e308', [1, 0]),
    ('grad "logaddexp(x, y)" y=1e18 x=1e18', 0.5),
    ('grad "log2(x)" x=1e308', 1e-308 / log(2)),
    ('grad "x**y" y=-1 x=1e-100', -1e200),
    ('grad "mean(x)" x=60000,60000 --dtype float16', [0.5, 0.5]),
    ('grad "norm(x)" x=0,30000 --dtype float16', [0, 1]),
    ('grad "std(x)" x=1000,3000 --dtype float16', [-0.5, 0.5]),
]

SYMMETRIC_IN_REPEATED_VALUES = [
    ('grad "sum(eigvalsh(A))" A=eye(3)', np.eye(3)),
    ("grad \"sum(eigvalsh(A, UPLO='U'))\" A=eye(3)", np.eye(3)),
    ('grad "sum(log(eigvalsh(A)))" A=2*eye(3)', np.eye(3) / 2),
    ('grad "sum(eigvalsh(A)**2)" "A=ones((3, 3))"', 2 * np.ones((3, 3))),
    ('grad "eigvalsh(A)[-1]" "A=ones((3, 3))"', np.ones((3, 3)) / 3),
    ('grad "eigh(A)[1][0, 2]**2" "A=diag([1, 1, 2])"', np.zeros((3, 3))),
    ('grad "eigvalsh(A + t*B)[-1]" "A=diag([1, 1, 2])" "B=ones((3, 3))" t=0 --wrt t --order 2', 4),
    ("grad \"norm(A, 'nuc')\" A=3*eye(2)", np.eye(2)),
    ('grad "sum(svdvals(A)**2)" A=[[1,2],[2,4]]', [[2, 4], [4, 8]]),
    ('grad "norm(A, 2)" "A=ones((3, 4))"', np.ones((3, 4)) / sqrt(12)),
    ('grad "norm(A + t*B, 2)" "A=diag([2, 0, 0])" "B=eye(3)" t=0 --wrt t --order 2', 0),
    ('grad "pinv(A)[0, 0]" A=2*eye(2)', [[-0.25, 0], [0, 0]]),
    ('grad "pinv(outer(x, x))[0, 0]" x=2,0', [-0.25, 0]),
    ('grad "median(x)" x=1,2,2,3', [0, 0.5, 0.5, 0]),
    ('grad "median(x)" x=1,1,2,3,3', [0, 0, 1, 0, 0]),
    ('grad "sort(x)[0]" x=1,3,3', [1, 0, 0]),
    ('grad "interp(1, [0, 1, 2], y)" y=1,5,2', [0, 1, 0]),
    ('grad "sum(norm(x[:, None] - x, axis=-1))" x=[[0,0],[3,4]]', [[-1.2, -1.6], [1.2, 1.6]]),
]

WARNED = [
    ('grad "max(x)" x=2,2,1', [0.5, 0.5, 0], "kink"),
    ('grad "min(x, axis=0)" x=1,1,1', [1 / 3] * 3, "kink"),
    ('grad "clip(x, 0, 1)" x=0,1,0.5', [0.5, 0.5, 1], "kink"),
    ('grad "relu(x)" x=0', 0, "kink"),
    ('grad "leaky_relu(x)" x=0', 0.01, "kink"),
    ('grad "elu(x)" x=0 --order 2', 1, "kink"),
    ('grad "elu(x, 2)" x=0', 2, "kink"),
    ('grad "hypot(x, 0)" x=0', 0, "kink"),
    ('grad "abs(z)" z=0j', 0, "kink"),
    ('grad "x - floor(x)" x=2', 1, "kink"),
    ('grad "x % 2" x=4', 1, "kink"),
    ('grad "x*sign(x)" x=0', 0, "kink"),
    ('grad "std(x)" x=0.1,0.1,0.1', [0, 0, 0], "kink"),
    ('grad "norm(x, 1)" x=0,-2', [0, -1], "kink"),
    ('grad "norm(x, 3)" x=0,0', [0, 0], "kink"),
    ('grad "norm(x, 0.5)" x=0,4', [0, 1], "kink"),
    ('grad "norm(x, -1)" x=0,4', [0, 0], "kink"),
    ('grad "norm(x, inf)" x=2,-2', [0.5, -0.5], "kink"),
    ('grad "norm([t, 1], 3)" t=0 --order 3', 0, "kink"),
    ('grad "median(x)" x=2,2,2', [1 / 3] * 3, "kink"),
    ('grad "median(x)" x=1,2,2', [0, 0.5, 0.5], "kink"),
    ('grad "x[argmax(x)]" x=2,2', [1, 0], "kink"),
    ('grad "x[argsort(x)][0]" x=2,2', [1, 0], "kink"),
    ('grad "interp(x, [0, 1, 2], [0, 1, 3])" x=1', 2, "kink"),
    ("grad \"norm(A, 'nuc')\" A=[[1,0],[0,0]]", [[1, 0], [0, 0]], "kink"),
    ('grad "norm(A, 2)" A=[[0]]', [[0]], "kink"),
    ('grad "pinv(A)[0, 0]" A=[[2,0],[0,0]]', [[-0.25, 0], [0, 0]], "kink"),
    ('grad "eigvalsh(A)[0]" A=eye(2)', np.eye(2) / 2, "degenerate"),
    ('grad "norm(A, 2)" A=eye(2)', np.eye(2) / 2, "degenerate"),
    ('grad "eigh(A)[1][0, 1]" A=eye(2)', np.zeros((2, 2)), "degenerate"),
    ('grad "w, V = eigh(A); ((V*(w - 1))@V.T)[0, 1]" A=eye(2)', None, "degenerate"),
    ('hessian "sum((eigvalsh(A) - 1)**2)" A=eye(2)', None, "degenerate"),
    ('grad "w, V = eigh(A); ((V*exp(w))@V.T)[0, 1]" A=[[1,1e-13],[1e-13,1]]', None, "degenerate"),
    ('grad "svd(A)[0][0, 2]" A=[[1],[2],[3]]', None, "degenerate"),
    ('grad "qr(A)[0][0, 1]" A=[[1,2],[1,2],[1,2]]', None, "degenerate"),
    ('grad "pinv(A, 0.1)[0, 0]" A=[[1,0.2],[0,0.01]]', None, "degenerate"),
    ('grad "log(z)" z=-4+0j', -0.25, "kink"),
    ('grad "z**1.5" z=-4+0j', -3j, "kink"),
    ('grad "arctan(z)" z=2j', -1 / 3, "kink"),
    ('grad "minimum(x, y)" y=nan x=1', nan, "nonfinite"),
    ('grad "sqrt(x)" x=0', inf, "nonfinite"),
    ('grad "sqrt(x)**2" x=0', nan, "nonfinite"),
    ('grad "cbrt(x)**3" x=0', nan, "nonfinite"),
    ('grad "xlogy(x, x)" x=0', -inf, "nonfinite"),
    ('grad "slogdet(A)[1]" A=[[1,2],[2,4]]', np.full((2, 2), nan), "nonfinite"),
    ('grad "median(x)" x=1,nan,3', None, "nonfinite"),
    ('grad "logsumexp(x)" x=-inf,-inf', [0, 0], "nonfinite"),
    ('grad "x/sqrt(1 + x*x)" x=1e200', None, "overflow"),
    ('grad "1/prod(x)" x=1e200,1e200,1e-300', None, "overflow"),
    ('grad "1/det(t*eye(4))" t=1e100', None, "overflow"),
    ('grad "gamma(x)/gamma(x + 1)" x=171', None, "overflow"),
    ('eval "arange(3) % 0"', None, "overflow"),
    ('eval "prod(arange(1, 30))"', None, "overflow"),
    *[
        (f'grad "{text}" x={outside} --order {order}', nan, "nonfinite")
        for text, outside in {
            **dict.fromkeys(["log2(x)", "log10(x)", "log1p(x)", "sqrt(x)", "rsqrt(x)", "x**1.5", "xlogy(2, x)"], -2),
            **dict.fromkeys(["arcsin(x)", "arccos(x)", "arctanh(x)", "logit(x)", "erfinv(x)", "xlog1py(1, -x)"], 2),
            **dict.fromkeys(["arccosh(x)", "arccosh(-x - 4)", "arccosh(x - 4)"], 0),
        }.items()
        for order in (1, 2)
    ],
]

REFUSED = [
    ('eval "inv(A)" A=[[1,2,3],[4,5,6],[7,8,9]]', ComputeError, "singular"),
    ('eval "solve(A, [1, 2])" A=[[0.1,0.3],[0.3,0.9]]', ComputeError, "singular"),
    ('eval "inv(A)" "A=outer([0.1, 0.7], [0.3, 0.9])" --dtype float32', ComputeError, "singular"),
    ('eval "inv(A)" A=[[[1]],[[0]]]', ComputeError, r"matrix \[1\] of the stack is singular"),
    ('eval "matrix_power(A, -1)" A=[[0,0],[0,0]]', ComputeError, "singular"),
    ('eval "solve_triangular(A, [1, 1])" A=[[1,2],[3,0]]', ComputeError, "singular"),
    ('eval "cholesky(A)" A=[[1,2],[2,1]]', ComputeError, "not positive definite"),
    ('eval "cholesky(outer(x, x))" x=0.1,0.7', ComputeError, "singular"),
    ("eval \"eigh(A, 'U')\" A=[[1,2],[0,1]]", UsageError, "UPLO"),
    ('eval "interp(1, x, x)" x=2,1', UsageError, "must not decrease"),
    ('eval "take(x, 2)" x=1,2', UsageError, "out of range"),
    ('eval "take_along_axis(x, i)" x=1,2 i=0,-3', UsageError, "out of range"),
    ('eval "x.at[i].set(0)" x=1,2 i=2', UsageError, "out of range"),
    ('eval "embedding(x, i)" x=1,2 i=-1', UsageError, "out of range"),
]


def outcome_of(command):
    outcome = run(*shlex.split(command))
    return outcome, list(outcome.results.values())[-1]


def assert_right(got, wanted):
    zeros = np.asarray(wanted) == 0
    tolerance = 2e-3 if got.dtype == np.float16 else 1e-9
    assert got.shape == zeros.shape
    assert_allclose(np.where(zeros, 0, got), wanted, rtol=tolerance)
    assert_allclose(np.where(zeros, got, 0), 0, atol=1e-13 * np.abs(np.nan_to_num(wanted)).max() or 1e-13)


@pytest.mark.parametrize(
    ("command", "wanted"), DISCARDED + ZEROS_AND_SINGULARITIES + FAR_OUT + SYMMETRIC_IN_REPEATED_VALUES
)
def test_right_and_quiet(command, wanted):
    outcome, got = outcome_of(command)
    assert_right(got, wanted)
    assert [warning.message for warning in outcome.warnings] == []


@pytest.mark.parametrize(("command", "wanted", "code"), WARNED)
def test_warned(command, wanted, code):
    outcome, got = outcome_of(command)
    assert code in codes(outcome)
    if wanted is not None:
        assert_right(got, wanted)


@pytest.mark.parametrize(("command", "kind", "cause"), REFUSED)
def test_refused(command, kind, cause):
    with pytest.raises(kind, match=cause):
        outcome_of(command)
