"""Where PyTorch's functions and methods differ from ours of the same name."""

from __future__ import annotations

from typing import Any, NamedTuple

from gradcli.pasted.host import Host

# What to write, for a call that is refused.
EQUIVALENTS = {
    "median": "ours is median(x, axis=), the mean of the middle two; PyTorch's lower one is sort(x)[(n - 1)//2]",
    "repeat": "PyTorch's x.repeat(2, 3) is tile(x, (2, 3))",
    "rand": "its random numbers cannot be repeated: pass them as an input, or draw others with rand(2, 3)",
    "randn": "its random numbers cannot be repeated: pass them as an input, or draw others with randn(2, 3)",
    "svd": "write torch.linalg.svd, or svd, which give (U, S, Vh)",
    **dict.fromkeys(("pinv", "pinverse"), "ours is pinv(a, rtol=), whose default cutoff differs"),
    **dict.fromkeys(("eig", "eigvals"), "ours are eig(a) and eigvals(a), which sort the eigenvalues"),
    "meshgrid": "write meshgrid(a, b, indexing='ij'), which is PyTorch's default order",
    **dict.fromkeys(("autograd", "grad", "value_and_grad"), "write grad(y, x), or vjp(y, x, v)"),
    "batch_norm": "write (x - mean(x, 0))/sqrt(var(x, 0) + eps)*weight + bias, with the axes that it averages over",
    "group_norm": "write layer_norm on x.reshape(batch, groups, -1), and then scale and shift each channel",
}
_MOMENT = "divides by n; PyTorch's, which divides by n - 1, is torch.{0}(x)"
_PAIR = "gives the values alone; PyTorch's (values, indices) is x.{0}(dim=...)"


class Difference(NamedTuple):
    message: str
    is_likely: bool  # NumPy's arrays have no such method, so PyTorch's may be meant in any program.


def _axis_count(host: Host, x: Any, dim: Any = None) -> int:
    return x.ndim if dim is None else len(host.wholes(dim, "dim"))


def difference(host: Host, x: Any, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Difference | None:
    """What to say of a call of our own method, if PyTorch would take the same call and give something else."""

    def says(text: str, is_likely: bool = False) -> Difference:
        return Difference(f".{name}() has NumPy's meaning here, and {text.format(name)}", is_likely)

    if keywords:
        return None
    if name == "transpose" and len(args) == 2 and host.axis(x, args[0]) == 0:
        return says("changes nothing; to swap the two axes, write .T or .mT", is_likely=True)
    if name in ("var", "std"):
        return says(_MOMENT)
    if name == "sort" or (name in ("max", "min") and args):
        return says(_PAIR, is_likely=name == "sort")
    if name == "repeat":
        return says("repeats each element; PyTorch's, which repeats the whole array, is tile(x, sizes)")
    if name == "split":
        return says("takes a number of pieces, or cuts; PyTorch's, which takes sizes, is x.split(sizes, dim=0)", True)
    if name == "median":
        return says("gives the mean of the middle two; PyTorch's gives the lower", is_likely=True)
    if name == "norm" and args and not isinstance(args[0], str | None) and _axis_count(host, x, *args[1:2]) > 1:
        return says("is a norm of a matrix; PyTorch's, of all the elements, is x.norm(p=...)", is_likely=True)
    if name == "where" and args and host.dtype(args[0]) == "bool":
        return says("takes x as the condition; PyTorch's is torch.where(condition, x, other)", is_likely=True)
    if name == "svd":
        return says("gives (U, S, Vh) in full; PyTorch's gives a reduced (U, S, V)", is_likely=True)
    if name == "cross" and len(args) == 1 and 3 in x.shape[:-1]:
        return says("works along the last axis; PyTorch's takes the first of size 3", is_likely=True)
    return None
