"""JAX, as it is with 64-bit numbers on. `jax.numpy` follows NumPy, as we do."""

from __future__ import annotations

from math import inf, nan

from gradcli import dtypes
from gradcli.pasted.host import Table, as_is, finfo, operator, refuse, unary

LINALG, FFT = Table(), Table()
JNP = Table({name: name for name in dtypes.NAMES}, linalg=LINALG, fft=FFT, inf=inf, nan=nan, newaxis=None, bool_="bool")

JNP.same(
    """abs absolute acos acosh all angle any arange arccos arccosh arcsin arcsinh arctan arctan2 arctanh argmax argmin
    argsort array asarray asin asinh astype atan atan2 atanh broadcast_to cbrt ceil clip concat concatenate conj
    conjugate convolve cos cosh cross cumprod cumsum deg2rad degrees diag diagonal diff dot einsum exp exp2 expand_dims
    expm1 eye flip floor floor_divide full hypot i0 imag interp isfinite isinf isnan kron linspace log log10 log1p log2
    logaddexp logspace matmul maximum mean median minimum mod moveaxis nansum ones ones_like outer pad pow power prod
    rad2deg radians ravel real remainder repeat reshape roll round sin sinc sinh sort split sqrt square squeeze
    stack std sum swapaxes take take_along_axis tan tanh tensordot tile trace transpose trapezoid tril tril_indices triu
    triu_indices trunc var vdot where zeros zeros_like""",
    as_is,
)
JNP.same("append block column_stack cov heaviside hstack meshgrid nanmean polyval quantile searchsorted vstack", as_is)
JNP.same("add=+ subtract=- multiply=* divide=/ true_divide=/", operator)
JNP.same(
    "max amax min amin",
    lambda name: lambda g, a, axis=None, *, keepdims=False: g.functions[name](a, axis=axis, keepdims=keepdims),
)
# JAX takes the sign of a complex number for a constant.
JNP["sign"] = lambda g, x: refuse("the sign of a complex number", "sign(z)") if "complex" in g.dtype(x) else g.sign(x)
JNP["finfo"] = finfo
JNP["negative"] = lambda g, x: -g.operand(x)
JNP["reciprocal"] = lambda g, x: g.binary("/", 1, x)
JNP["identity"] = lambda g, n, dtype="float64": g.eye(n, dtype=dtype)
LINALG.same("cholesky det inv matrix_power norm qr slogdet solve svd svdvals", as_is)
LINALG.same("eigh eigvalsh", lambda name: lambda g, a: g.functions[name](a))
FFT.same("fft ifft rfft irfft", as_is)

NN, LAX = Table(), Table()
JAX = Table(numpy=JNP, nn=NN, lax=LAX)
NN.same("relu sigmoid log_sigmoid softplus silu swish=silu tanh", lambda name: lambda g, x: g.functions[name](x))
NN.same("softmax log_softmax", lambda name: lambda g, x, axis=-1: g.functions[name](x, axis))
NN["gelu"] = lambda g, x, approximate=True: g.gelu(x, "tanh" if g.known(approximate) else "none")
NN["elu"] = lambda g, x, alpha=1: g.elu(x, alpha)
NN["leaky_relu"] = lambda g, x, negative_slope=0.01: g.leaky_relu(x, negative_slope)
NN["logsumexp"] = lambda g, a, axis=None, b=None, keepdims=False: g.logsumexp(a, axis, b, keepdims)
NN["one_hot"] = lambda g, x, num_classes: g.one_hot(x, num_classes)
LAX.same("rsqrt stop_gradient", unary)
