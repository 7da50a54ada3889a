"""Which calls of a program are another library's, and what they become. The tables load when one is met."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import cache, partial
from math import inf, nan
from typing import Any

from gradcli.errors import Note, UsageError, did_you_mean
from gradcli.pasted.host import Host, Table, Translation, as_is
from gradcli.pasted.torch_differences import EQUIVALENTS, difference
from gradcli.syntax import tree

PREFIXES = ("torch", "F", "nn", "jnp", "jax", "math")
# These keywords make a call PyTorch's.
TORCH_KEYWORDS = frozenset("dim keepdim dims dim0 dim1 dim2 start_dim end_dim unbiased descending".split())  # noqa: SIM905
# So do these, in a method that PyTorch has. In a bare call they may be our own.
_METHOD_KEYWORDS = frozenset(["p", "diagonal", "shifts", "exponent", "other", "index", "interpolation"])
# After their axis, these methods take keepdim, unbiased or descending by position. Ours take no flag there.
_FLAGGED = """sum nansum mean nanmean prod logsumexp var std max min argmax argmin any all sort argsort quantile
    median"""
_ARRAY_ATTRIBUTES = ("T", "mT", "shape", "ndim", "size", "dtype", "real", "imag", "at")
_FLOATS = {"inf": inf, "+inf": inf, "-inf": -inf, "nan": nan}


@cache
def table_of(prefix: str) -> Table:
    if prefix == "math":
        table = Table(inf=inf, nan=nan)
        table.same("sqrt exp log log2 log10 sin cos tan tanh erf pow", as_is)
        return table
    if prefix in ("jnp", "jax"):
        from gradcli.pasted.jax_numpy import JAX, JNP

        return JNP if prefix == "jnp" else JAX
    from gradcli.pasted.torch_layers import FUNCTIONAL, TORCH

    return {"F": FUNCTIONAL, "nn": TORCH["nn"], "torch": TORCH}[prefix]


def _torch_method(name: str) -> Translation | None:
    from gradcli.pasted.torch_shapes import METHODS, TORCH

    found = METHODS.get(name) or TORCH.get(name)
    return found if callable(found) else None


def only_prefixes(program: tree.Program, free: Iterable[tree.Name], functions: Collection[str]) -> set[str]:
    """Those of these free names that the program uses only as prefixes, so that they need no input."""
    uses = {id(node): node.name for node in free if node.name in PREFIXES}
    names, pending = set(uses.values()), [program.output, *(statement[-1] for statement in program.statements)]
    calls: dict[int, tree.Call] = {}
    while pending and uses:
        node = pending.pop()
        pending += tree.children(node)
        if isinstance(node, tree.Call):
            calls[id(node.function)] = node
        elif isinstance(node, tree.Attribute) and (prefix := uses.get(id(node.base))):
            call = calls.get(id(node))
            if call is None:
                is_array = node.name in _ARRAY_ATTRIBUTES
            else:  # F.sum() and F.dot(x) are methods, but F.relu(x) and torch.sum(x) are not.
                is_method = node.name in functions or node.name == "copy" or bool(_torch_method(node.name))
                is_array = is_method and (
                    not call.arguments or (prefix in ("F", "nn") and node.name not in table_of(prefix))
                )
            if not is_array:
                del uses[id(node.base)]
    return names - set(uses.values())


def is_torch_call(call: tree.Call) -> bool:
    """Whether a call by a bare name has a keyword of PyTorch's."""
    is_bare = isinstance(call.function, tree.Name) and not call.function.builtin
    return is_bare and any(keyword in TORCH_KEYWORDS for keyword, _ in call.keywords)


class Module:
    """The value of a prefix, such as `torch` or `torch.linalg`."""

    def __init__(self, path: str, table: Table) -> None:
        self.path, self.table = path, table

    def __repr__(self) -> str:
        return f"the prefix {self.path}"


class Reader:
    """Reads the pasted calls of one program. `constant` gives our own `pi` or `e`, and `span` the present call."""

    def __init__(self, host: Host, constant: Callable[[str], Any], span: Callable[[], Any] = lambda: None) -> None:
        self.host, self.constant, self.span = host, constant, span
        self.has_met_torch = False
        self._differences: dict[Note, bool] = {}

    def notes(self) -> list[Note]:
        """The methods that kept our meaning, where PyTorch's may have been meant."""
        return [note for note, is_likely in self._differences.items() if is_likely or self.has_met_torch]

    def name(self, name: str, called: bool) -> Any:
        """The meaning of a name that nothing else defines, or None."""
        if called:
            return partial(self._call, "float", _float) if name == "float" else None
        return Module(name, table_of(name)) if name in PREFIXES else None

    def member(self, module: Module, name: str) -> Any:
        path = f"{module.path}.{name}"
        self.has_met_torch |= module.path in ("torch", "F", "nn")
        if name in ("pi", "e") and "inf" in module.table:
            return self.constant(name)
        if name not in module.table:
            hint = self._equivalent(name) or did_you_mean(name, module.table) or "`gradcli functions` lists ours"
            raise UsageError(f"{path} is not supported", hint=hint)
        found = module.table[name]
        if isinstance(found, Table):
            return Module(path, found)
        return partial(self._call, path, found) if callable(found) else found

    def torch_function(self, name: str) -> Callable[..., Any]:
        """One of our functions, when it is called with one of `TORCH_KEYWORDS`."""
        self.has_met_torch = True
        found = table_of("torch").get(name) or table_of("F").get(name) or table_of("torch")["fft"].get(name)
        found = found[name] if isinstance(found, Table) else found
        if not callable(found):
            raise UsageError(f"PyTorch's {name} is not supported", hint=self._equivalent(name))
        return partial(self._call, f"torch.{name}", found)

    def method(self, x: Any, name: str, ours: Callable[..., Any] | None) -> Callable[..., Any] | None:
        """`ours` is our own method of that name, bound to `x`, if there is one."""
        if ours is not None:
            return partial(self._either_method, x, name, ours)
        theirs = _torch_method(name)
        return partial(self._torch_method, x, name, theirs) if theirs else None

    def _torch_method(self, x: Any, name: str, theirs: Translation, /, *args: Any, **keywords: Any) -> Any:
        self.has_met_torch = True
        return self._call(f"Tensor.{name}", theirs, x, *args, **keywords)

    def _either_method(self, x: Any, name: str, ours: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        host = self.host
        if not TORCH_KEYWORDS.isdisjoint(keywords) or _only_torch_takes(host, x, name, args, keywords):
            if theirs := _torch_method(name):
                return self._torch_method(x, name, theirs, *args, **keywords)
            return self.torch_function(name)(x, *args, **keywords)
        try:
            result = ours(*args, **keywords)
        except UsageError as error:
            if name == "repeat":
                error.hint = EQUIVALENTS[name]
            elif args and not error.hint and name in table_of("torch"):
                error.hint = f"this is NumPy's {name}; PyTorch's is torch.{name}(x, ...)"
            raise
        if found := difference(host, x, name, args, keywords):
            self._differences[Note("numpy-meaning", found.message, self.span())] = found.is_likely
        return result

    def _equivalent(self, name: str) -> str | None:
        if name in EQUIVALENTS or name not in self.host.functions:
            return EQUIVALENTS.get(name)
        return f"ours is {name}(...), with no prefix; `gradcli functions {name}` gives its meaning, which may differ"

    def _call(self, path: str, translation: Translation, /, *args: Any, **keywords: Any) -> Any:
        try:
            return translation(self.host, *args, **keywords)
        except TypeError:
            raise self._misfit(path, translation, args, keywords) from None

    def _misfit(self, path: str, translation: Translation, args: Any, keywords: Any) -> UsageError:
        import inspect

        whole = inspect.signature(translation).parameters.values()
        signature = inspect.Signature([each.replace(annotation=each.empty) for each in list(whole)[1:]])
        cause = "an argument has the wrong type"
        try:
            signature.bind(*args, **keywords)
        except TypeError as mismatch:
            cause = str(mismatch)
        hints = [f"it is supported as {path}{signature}", self._equivalent(path.rpartition(".")[2])]
        return UsageError(f"{path}: {cause}", hint="; ".join(filter(None, hints)))


def _float(host: Host, x: Any) -> Any:
    if not isinstance(x, str) or x.lower() not in _FLOATS:
        raise UsageError("float() takes only 'inf', '-inf' or 'nan'", hint="for an array, write astype(x, float64)")
    return _FLOATS[x.lower()]


def _is_flag(host: Host, value: Any) -> bool:
    return isinstance(value, bool) or (getattr(value, "shape", None) == () and host.dtype(value) == "bool")


def _only_torch_takes(host: Host, x: Any, name: str, args: tuple[Any, ...], keywords: Collection[str]) -> bool:
    """Whether a method of ours is called in a way that has a meaning only in PyTorch."""
    if not _METHOD_KEYWORDS.isdisjoint(keywords):
        return bool(_torch_method(name))
    if name in _FLAGGED.split():
        return any(_is_flag(host, arg) for arg in args)
    if name in ("amax", "amin"):
        return bool(args)
    if name in ("flip", "tile", "cross"):
        return len(args) > 1
    if name == "transpose":
        return len(args) == 2 and x.ndim > 2
    if name == "flatten":
        return bool(args) and not isinstance(args[0], str)
    return name == "where" and bool(args) and host.dtype(args[0]) == "bool" != host.dtype(x)
