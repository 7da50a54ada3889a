"""PyTorch's elementwise functions, reductions and linear algebra."""

from __future__ import annotations

from math import inf, nan, prod
from typing import Any, NamedTuple

from gradcli import dtypes
from gradcli.errors import UsageError
from gradcli.pasted.host import Host, Table, Translation, as_is, binary, finfo, operator, refuse, unary

SPECIAL, LINALG, FFT = Table(), Table(), Table()
TORCH = Table(special=SPECIAL, linalg=LINALG, fft=FFT, inf=inf, nan=nan, newaxis=None)
TORCH.update({name: name for name in dtypes.NAMES}, float="float32", double="float64", half="float16")
TORCH.update(long="int64", int="int32", cfloat="complex64", cdouble="complex128", finfo=finfo)


class Ranked(NamedTuple):
    values: Any
    indices: Any


TORCH.same(
    """abs absolute acos acosh angle arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh ceil conj cos
    cosh deg2rad digamma erf erfc erfinv exp exp2 expm1 floor i0 imag isfinite isinf isnan lgamma log log10 log1p log2
    rad2deg real relu rsqrt sgn=sign sigmoid sign sin sinc sinh sqrt square tan tanh trace trunc det inverse=inv slogdet
    matrix_exp=expm""",
    unary,
)
TORCH.same(
    """arctan2 atan2 floor_divide hypot logaddexp maximum minimum remainder xlogy matmul mm=matmul bmm=matmul mv=matmul
    dot vdot outer kron""",
    binary,
)
TORCH.same("mul=* multiply=* true_divide=/ lt=< gt=>", operator)
TORCH.update(eq=operator("=="), ne=operator("!="), le=operator("<="), ge=operator(">="), topk=as_is("topk"))
SPECIAL.same("digamma erf erfc erfinv exp2 expit expm1 gammaln i0 i1 log1p log_ndtr ndtr psi sinc", unary)
SPECIAL.same("erfcx i0e i1e ndtri", unary)
SPECIAL.same("xlog1py xlogy", binary)
LINALG.same("det inv slogdet svdvals matrix_exp=expm", lambda name: lambda g, A: g.functions[name](A))

TORCH["add"] = lambda g, input, other, *, alpha=1: g.binary("+", input, _scaled(g, other, alpha))
TORCH["sub"] = lambda g, input, other, *, alpha=1: g.binary("-", input, _scaled(g, other, alpha))
TORCH["neg"] = TORCH["negative"] = lambda g, input: -g.operand(input)
TORCH["reciprocal"] = lambda g, input: g.binary("/", 1, input)
TORCH["pow"] = lambda g, input, exponent: g.binary("**", input, exponent)
TORCH["round"] = lambda g, input, *, decimals=0: g.round(input, decimals)
TORCH["clamp"] = TORCH["clip"] = lambda g, input, min=None, max=None: g.clip(input, min, max)
TORCH["clamp_min"] = lambda g, input, min: g.clip(input, min, None)
TORCH["clamp_max"] = lambda g, input, max: g.clip(input, None, max)
TORCH["where"] = lambda g, condition, input, other: g.where(condition, input, other)
TORCH["polygamma"] = SPECIAL["polygamma"] = lambda g, n, input: g.polygamma(n, input)
TORCH["logit"] = SPECIAL["logit"] = lambda g, input: g.logit(input)


def _scaled(g: Host, x: Any, alpha: Any) -> Any:
    return x if alpha == 1 else g.binary("*", x, alpha)  # A product would turn booleans into integers.


def _divide(g: Host, input: Any, other: Any, *, rounding_mode: Any = None) -> Any:
    if rounding_mode not in (None, "floor", "trunc"):
        raise UsageError("rounding_mode must be None, 'floor' or 'trunc'")
    quotient = g.binary("//" if rounding_mode == "floor" else "/", input, other)
    return g.trunc(quotient) if rounding_mode == "trunc" else quotient


TORCH["div"] = TORCH["divide"] = _divide


def _axes(g: Host, dim: Any) -> Any:
    """An empty `dim` means all."""
    return None if dim is None else g.wholes(dim, "dim") or None


def typed(g: Host, x: Any, dtype: Any) -> Any:
    return g.operand(x) if dtype is None else g.astype(x, dtype)


def _reduction(name: str) -> Translation:
    def reduce(g: Host, input: Any, dim: Any = None, keepdim: Any = False, *, dtype: Any = None) -> Any:
        return g.functions[name](typed(g, input, dtype), axis=_axes(g, dim), keepdims=keepdim)

    return reduce


def _moment(name: str) -> Translation:
    def moment(
        g: Host, input: Any, dim: Any = None, unbiased: Any = True, keepdim: Any = False, *, correction: Any = None
    ) -> Any:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        ddof = int(bool(g.known(unbiased))) if correction is None else correction
        return g.functions[name](input, _axes(g, dim), ddof=ddof, keepdims=keepdim)

    return moment


def _at(g: Host, x: Any, positions: Any, axis: int, keepdim: Any) -> Ranked:
    """The elements at these positions, of which there is one along the axis."""
    if not x.ndim:
        return Ranked(x, g.reshape(positions, ()))
    pair = g.take_along_axis(x, positions, axis), positions
    return Ranked(*(part if g.known(keepdim) else g.squeeze(part, axis) for part in pair))


def _extreme(name: str) -> Translation:
    def extreme(g: Host, input: Any, other: Any = None, keepdim: Any = False, *, dim: Any = None) -> Any:
        """A second tensor is compared with the first; a plain number is an axis."""
        if other is not None and not isinstance(other, int):
            return g.functions[f"{name}imum"](input, other)
        if (dim := other if dim is None else dim) is None:
            return g.functions[name](input)
        x, axis = g.operand(input), g.axis(input, dim)
        return _at(g, x, g.functions[f"arg{name}"](x, axis, keepdims=True), axis, keepdim)

    return extreme


def _along(name: str) -> Translation:
    def along(g: Host, input: Any, dim: Any, dtype: Any = None) -> Any:
        x = typed(g, input, dtype)
        return g.reshape(g.functions[name](x, g.axis(x, dim)), x.shape)

    return along


def _by_dim(name: str) -> Translation:
    return lambda g, input, dim=None, keepdim=False: g.functions[name](input, dim, keepdims=keepdim)


TORCH.same("sum nansum mean nanmean prod amax amin logsumexp", _reduction)
TORCH.same("var std", _moment)
TORCH.same("max min", _extreme)
TORCH.same("argmax argmin any all", _by_dim)
TORCH.same("cumsum cumprod softmax log_softmax", _along)
SPECIAL.update({name: TORCH[name] for name in ("logsumexp", "softmax", "log_softmax")})


@TORCH.enter
def sort(g: Host, input: Any, dim: Any = -1, descending: Any = False, *, stable: Any = False) -> Ranked:
    x = g.operand(input)
    return Ranked(*g.topk(x, (x.shape or (1,))[g.axis(x, dim)], dim, descending))


TORCH["argsort"] = lambda g, input, dim=-1, descending=False, *, stable=False: sort(g, input, dim, descending).indices
TORCH["diff"] = lambda g, input, n=1, dim=-1, prepend=None, append=None: g.diff(input, n, dim, prepend, append)
TORCH["trapezoid"] = lambda g, y, x=None, *, dx=1, dim=-1: g.trapezoid(y, x, dx, dim)
TORCH["tensordot"] = lambda g, a, b, dims=2: g.tensordot(a, b, dims)
TORCH["matrix_power"] = LINALG["matrix_power"] = lambda g, input, n: g.matrix_power(input, n)
LINALG["cross"] = lambda g, input, other, *, dim=-1: g.cross(input, other, axis=dim)
LINALG["qr"] = lambda g, A, mode="reduced": g.qr(A, mode) if mode != "r" else refuse("mode='r'", "qr(A, 'r')")
LINALG["svd"] = lambda g, A, full_matrices=True: g.svd(A, full_matrices)
LINALG["norm"] = lambda g, A, ord=None, dim=None, keepdim=False: g.norm(A, ord, _axes(g, dim), keepdim)
LINALG["matrix_norm"] = lambda g, A, ord="fro", dim=(-2, -1), keepdim=False: g.norm(A, ord, _axes(g, dim), keepdim)
FFT.same(
    "fft ifft rfft irfft",
    lambda name: lambda g, input, n=None, dim=-1, norm=None: g.functions[name](input, n, dim, norm),
)


@TORCH.enter
def einsum(g: Host, equation: Any, *operands: Any) -> Any:
    is_packed = len(operands) == 1 and isinstance(operands[0], list | tuple)
    return g.einsum(equation, *(operands[0] if is_packed else operands))


@TORCH.enter
def quantile(
    g: Host, input: Any, q: Any, dim: Any = None, keepdim: Any = False, *, interpolation: Any = "linear"
) -> Any:
    return g.quantile(input, q, dim if g.operand(input).ndim else None, method=interpolation, keepdims=keepdim)


@TORCH.enter
def cov(g: Host, input: Any, *, correction: Any = 1) -> Any:
    return g.cov(input, ddof=correction)


@TORCH.enter
def cross(g: Host, input: Any, other: Any, dim: Any = None) -> Any:
    shape = g.operand(input).shape
    return g.cross(input, other, axis=shape.index(3) if dim is None and 3 in shape else dim)


@LINALG.enter
def vector_norm(g: Host, x: Any, ord: Any = 2, dim: Any = None, keepdim: Any = False) -> Any:
    x, dims = g.operand(x), _axes(g, dim)
    axes = [g.axis(x, each) for each in dims] if dims and x.ndim else list(range(x.ndim))
    others = [axis for axis in range(x.ndim) if axis not in axes]
    rows = g.reshape(g.transpose(x, others + axes), [*(x.shape[i] for i in others), prod(x.shape[i] for i in axes)])
    lengths = g.norm(rows, ord, -1)
    return g.reshape(lengths, [1 if i in axes else n for i, n in enumerate(x.shape)]) if g.known(keepdim) else lengths


@TORCH.enter
def norm(g: Host, input: Any, p: Any = "fro", dim: Any = None, keepdim: Any = False) -> Any:
    """A number for p always gives the norm of a vector."""
    if p == "nuc":
        return g.norm(input, p, _axes(g, dim), keepdim)
    return vector_norm(g, input, 2 if p in ("fro", None) else p, dim, keepdim)


@LINALG.enter
def solve(g: Host, A: Any, B: Any) -> Any:
    a, b = g.operand(A), g.operand(B)
    return g.squeeze(g.solve(a, g.expand_dims(b, -1)), -1) if b.shape == a.shape[:-1] else g.solve(a, b)


@LINALG.enter
def solve_triangular(g: Host, A: Any, B: Any, *, upper: Any, left: Any = True, unitriangular: Any = False) -> Any:
    if not g.known(left):
        refuse("left=False", "solve_triangular(A, B.mT, 'T', lower=...).mT")
    return g.solve_triangular(A, B, lower=not g.known(upper), unit_diagonal=unitriangular)


def _from_triangle(g: Host, a: Any, upper: bool) -> Any:
    """PyTorch reads one triangle, but differentiates as if by the Hermitian part, as we do."""
    triangle = g.triu if upper else g.tril
    whole = triangle(a) + g.conj(g.swapaxes(triangle(a, 1 if upper else -1), -1, -2))
    return g.stop_gradient(whole - a) + a


def _spectral(name: str) -> Translation:
    return lambda g, A, UPLO="L": g.functions[name](_from_triangle(g, A, UPLO in ("U", "u")))


LINALG.same("eigh eigvalsh", _spectral)
LINALG["cholesky"] = lambda g, A, *, upper=False: g.cholesky(_from_triangle(g, A, g.known(upper)), upper=upper)
