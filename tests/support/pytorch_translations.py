"""PyTorch's operators, as programs.

Each entry takes an operator's arguments, with a `Name` for each tensor, and gives the program's text, or None for a
call that has no counterpart here.
"""


class Name:
    def __init__(self, text, shape):
        self.text, self.shape, self.ndim = text, tuple(shape), len(shape)

    def __repr__(self):
        return self.text


def call(name, /, *args, **keywords):
    return f"{name}({', '.join([*map(repr, args), *(f'{key}={value!r}' for key, value in keywords.items())])})"


def same(name):
    return lambda *args: call(name, *args)


def axes(dim):
    return None if dim in ((), []) else tuple(dim) if isinstance(dim, list) else dim


def reduction(name):
    return lambda x, dim=None, keepdim=False: call(name, x, axis=axes(dim), keepdims=keepdim)


def moment(name):
    def translate(x, dim=None, unbiased=True, keepdim=False, correction=None):
        return call(name, x, axis=axes(dim), keepdims=keepdim, ddof=int(unbiased) if correction is None else correction)

    return translate


def transform(name):
    return lambda x, n=None, dim=-1, norm=None: call(name, x, n, dim, norm)


def pad(mode):
    def translate(x, widths, _mode=None, value=None):
        pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[::2], widths[1::2]))[::-1]
        values = {} if value is None else {"constant_values": value}
        return call("pad", x, pairs, mode, **values) if min(widths, default=-1) >= 0 else None

    return translate


def with_axes(translate):
    """PyTorch lets a scalar have axis 0 where NumPy does not."""
    return lambda x, *args, **keywords: translate(x, *args, **keywords) if x.ndim else None


def layer(name):
    return lambda *args, **keywords: call(name, *args, **keywords)


def _attention(*args, **keywords):
    return None if keywords.get("dropout_p") else call("scaled_dot_product_attention", *args, **keywords)


def _cross_entropy(x, target, reduction="mean", **others):
    if others or x.ndim < 2 or (target.shape != x.shape and target.ndim != x.ndim - 1):
        return None
    labels = f"moveaxis({target}, 1, -1)" if target.shape == x.shape else target
    return f"{reduction.replace('none', '')}(cross_entropy(moveaxis({x}, 1, -1), {labels}))"


def _solve(a, b, left=True):
    stacked_vectors = b.ndim > 1 and b.shape == a.shape[:-1]
    return f"solve({a}, {b}[..., None])[..., 0]" if stacked_vectors else call("solve", a, b)


def _solve_triangular(a, b, upper, left=True, unitriangular=False):
    options = f"lower={not upper}, unit_diagonal={unitriangular}"
    return f"solve_triangular({a}, {b}, {options})" if left else f"solve_triangular({a}, {b}.mT, 'T', {options}).mT"


def _vector_norm(x, ord=2, dim=None, keepdim=False):
    if isinstance(dim, int) or (dim and len(dim) == 1):
        return call("norm", x, ord, axes(dim), keepdim)
    return f"norm(ravel({x}), {ord})" if dim is None and not keepdim else None


def _quantile(x, q, dim=None, keepdim=False, interpolation="linear"):
    if q == 0.5 and interpolation == "linear":
        return call("median", x, dim, keepdims=keepdim)
    return call("quantile", x, q, dim, method=interpolation, keepdims=keepdim)


def _block_diagonal(*parts):
    if any(x.ndim != 2 for x in parts):
        return None
    rows = [", ".join(str(x) if x is y else f"zeros({x.shape[0], y.shape[1]})" for y in parts) for x in parts]
    return f"block([[{'], ['.join(rows)}]])"


def _least_squares(a, b, driver=None):
    stacked_vectors = b.ndim > 1 and b.shape == a.shape[:-1]
    return f"lstsq({a}, {b}[..., None])[0][..., 0]" if stacked_vectors else f"lstsq({a}, {b})[0]"


def _index(x, key):
    def item(part):
        if isinstance(part, slice):
            return ":".join("" if bound is None else str(bound) for bound in (part.start, part.stop, part.step))
        return "..." if part is Ellipsis else repr(part)

    return f"{x}[{', '.join(map(item, key))},]" if isinstance(key, tuple) and key else f"{x}[{item(key)}]"


def _along(x, dim, index):
    return f"{x}.at[{':, ' * (dim % x.ndim)}{index}]"


_SAME_NAME = """abs acos acosh asin asinh atan atan2 atanh angle ceil conj cos cosh deg2rad digamma erf erfc erfinv exp
    exp2 expm1 floor hypot i0 imag kron log log10 log1p log2 logaddexp matmul maximum minimum outer pow rad2deg ravel
    real reciprocal remainder rsqrt sigmoid sign sin sinc sinh sqrt square tan tanh trace tril triu trunc xlogy dot vdot
    broadcast_to reshape diag lgamma tile special.i1 special.ndtr special.log_ndtr special.xlog1py linalg.det linalg.inv
    linalg.slogdet linalg.svdvals linalg.matrix_power special.i0e special.i1e special.erfcx special.ndtri hstack vstack
    column_stack"""
_LAYERS = "linear conv1d conv2d max_pool2d avg_pool2d layer_norm rms_norm"
_RENAMED = {
    "sgn": "sign",
    "mm": "matmul",
    "bmm": "matmul",
    "mv": "matmul",
    "matrix_exp": "expm",
    "repeat": "tile",
    "take": "take",
    "pinverse": "pinv",
    "unsqueeze": "expand_dims",
    "movedim": "moveaxis",
    "permute": "transpose",
    "nn.functional.relu": "relu",
    "nn.functional.silu": "silu",
    "nn.functional.logsigmoid": "log_sigmoid",
}
TRANSLATIONS = {
    **{name: same(name.rpartition(".")[2]) for name in _SAME_NAME.split()},
    **{name: same(ours) for name, ours in _RENAMED.items()},
    **{name: reduction(name) for name in ("sum", "mean", "prod", "nansum", "amax", "amin", "logsumexp")},
    **{name: moment(name) for name in ("var", "std")},
    **{f"fft.{name}": transform(name) for name in ("fft", "ifft", "rfft", "irfft")},
    **{f"nn.functional.pad.{mode}": pad(mode) for mode in ("constant", "reflect")},
    **{f"polygamma.polygamma_n_{n}": lambda x, n: call("polygamma", n, x) for n in (0, 2)},
    "nn.functional.pad.replicate": pad("edge"),
    "nn.functional.pad.circular": pad("wrap"),
    "add": lambda a, b, alpha=1: f"{a} + ({alpha})*{b}",
    "sub": lambda a, b, alpha=1: f"{a} - ({alpha})*{b}",
    "mul": lambda a, b: f"{a}*{b}",
    "true_divide": lambda a, b: f"{a}/{b}",
    "div.floor_rounding": lambda a, b, rounding_mode: f"{a}//{b}",
    "neg": lambda x: f"-{x}",
    "round": lambda x, decimals=0: call("round", x, decimals),
    "round.decimals_3": lambda x, decimals: call("round", x, decimals),
    "clamp": lambda x, min=None, max=None: call("clip", x, min, max),
    "where": lambda x, condition, other: call("where", condition, x, other),
    "logit": lambda x, eps=None: None if eps else call("logit", x),
    "softmax": lambda x, dim: call("softmax", x, dim),
    "log_softmax": lambda x, dim: call("log_softmax", x, dim),
    "nn.functional.gelu": lambda x, approximate="none": call("gelu", x, approximate),
    "nn.functional.elu": lambda x, alpha=1: call("elu", x, alpha),
    "nn.functional.leaky_relu": lambda x, negative_slope=0.01: call("leaky_relu", x, negative_slope),
    "nn.functional.softplus": lambda x, beta=1, threshold=20: (
        f"where({beta}*{x} > {threshold}, {x}, softplus({beta}*{x})/{beta})"
    ),
    "nn.functional.embedding": lambda table, ids, **others: None if others else call("embedding", table, ids),
    **{f"nn.functional.{name}": layer(name) for name in _LAYERS.split()},
    "nn.functional.scaled_dot_product_attention": _attention,
    "topk": layer("topk"),
    "nn.functional.cross_entropy": _cross_entropy,
    "max.reduction_no_dim": same("max"),
    "min.reduction_no_dim": same("min"),
    "cumsum": lambda x, dim: f"cumsum({x}, {dim}).reshape({x.shape})",
    "cumprod": lambda x, dim: f"cumprod({x}, {dim}).reshape({x.shape})",
    "sort": lambda x, dim=-1, descending=False, stable=False: (
        f"-sort(-{x}, {dim})" if descending else call("sort", x, dim)
    ),
    "quantile": _quantile,
    "nanmean": reduction("nanmean"),
    "cov": lambda x, correction=1, fweights=None, aweights=None: call(
        "cov", x, ddof=correction, fweights=fweights, aweights=aweights
    ),
    "meshgrid.variadic_tensors": lambda *lines, indexing: call("meshgrid", *lines, indexing=indexing),
    "block_diag": _block_diagonal,
    "linalg.eigvals": same("eigvals"),
    "linalg.eig": lambda a: f"w, V = eig({a}); (w, abs(V))",
    "linalg.lstsq": _least_squares,
    "linalg.lstsq.grad_oriented": _least_squares,
    "diff": lambda x, n=1, dim=-1, prepend=None, append=None: call("diff", x, n, dim, prepend, append),
    "trapezoid": lambda y, x=None, dx=1, dim=-1: call("trapezoid", y, x, dx, dim),
    "cat": lambda parts, dim=0: call("concatenate", parts, dim) if len({x.ndim for x in parts}) == 1 else None,
    "stack": lambda parts, dim=0: call("stack", parts, dim),
    "tensor_split": lambda x, cuts, dim=0: (
        None if isinstance(cuts, Name) or isinstance(cuts, int) and x.shape[dim] % cuts else call("split", x, cuts, dim)
    ),
    "squeeze": lambda x, dim=None: call("squeeze", x, dim) if dim is None or not x.ndim or x.shape[dim] == 1 else None,
    "transpose": with_axes(same("swapaxes")),
    "flip": lambda x, dims: call("flip", x, dims),
    "roll": lambda x, shifts, dims=None: call("roll", x, shifts, axes(dims)),
    "repeat_interleave": lambda x, repeats, dim=None, output_size=None: call("repeat", x, repeats, dim),
    "diagonal": lambda x, offset=0, dim1=0, dim2=1: call("diagonal", x, offset, dim1, dim2),
    "take_along_dim": lambda x, index, dim=None: call("take_along_axis", x, index, dim) if dim is not None else None,
    "index_select": with_axes(lambda x, dim, index: f"take({x}, ravel({index}), {dim})"),
    "index_add": with_axes(lambda x, dim, index, values, alpha=1: f"{_along(x, dim, index)}.add(({alpha})*{values})"),
    "index_copy": with_axes(lambda x, dim, index, values: f"{_along(x, dim, index)}.set({values})"),
    "index_put": lambda x, key, values, accumulate: f"{x}.at[{key}].{'add' if accumulate else 'set'}({values})",
    "masked_select": lambda x, mask: f"s = ({x}*{mask}).shape; broadcast_to({x}, s)[broadcast_to({mask}, s)]",
    "__getitem__": _index,
    "einsum": lambda operands, subscripts: call("einsum", subscripts, *operands),
    "tensordot": lambda a, b, dims=2: None if a.shape == (1, 1, 1) else call("tensordot", a, b, dims),
    "linalg.cross": lambda a, b, dim=-1: call("cross", a, b, axis=dim),
    "linalg.solve": _solve,
    "linalg.solve_triangular": _solve_triangular,
    "linalg.cholesky": lambda a, upper=False: call("cholesky", a, upper=upper),
    "linalg.eigvalsh": lambda a, UPLO="L": call("eigvalsh", a),
    "linalg.eigh": lambda a, UPLO="L": f"w, V = eigh({a}); (w, abs(V))",
    "linalg.svd": lambda a, full_matrices=True: (
        f"U, s, Vh = svd({a}, {full_matrices}); k = s.shape[-1]; (s, U[..., :k]@Vh[..., :k, :])"
    ),
    "linalg.qr": lambda a, mode="reduced": call("qr", a, mode),
    "linalg.pinv": lambda a, rtol=None: None if isinstance(rtol, Name) or rtol else call("pinv", a),
    "linalg.pinv.singular": lambda a, b: f"pinv({a}@{b}.mT)",
    "linalg.pinv.hermitian": lambda a, hermitian: call("pinv", a, hermitian=hermitian),
    "linalg.norm": lambda x, ord=None, dim=None, keepdim=False: call("norm", x, ord, axes(dim), keepdim),
    "linalg.matrix_norm": lambda x, ord="fro", dim=(-2, -1), keepdim=False: call("norm", x, ord, axes(dim), keepdim),
    "linalg.vector_norm": _vector_norm,
}
