"""Nests of tuples, lists and dicts, taken apart into a hashable structure (the treedef) and its leaves."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from gradcli.errors import UsageError
from gradcli.functions.arguments import NUMBERS

_BRANCHES = (tuple, list, dict, slice)


def is_written_array(tree: Any) -> bool:
    """Whether this is an array spelled as nested lists of numbers."""
    return type(tree) is list and bool(tree) and all(isinstance(x, NUMBERS) or is_written_array(x) for x in tree)


def _children(tree: Any) -> Iterable[Any]:
    if type(tree) is slice:
        return tree.start, tree.stop, tree.step
    return tree.values() if isinstance(tree, dict) else tree


def _treedef(tree: Any, leaves: list[Any], whole_arrays: bool) -> Any:
    if not isinstance(tree, _BRANCHES) or (whole_arrays and is_written_array(tree)):
        leaves.append(tree)
        return None
    form = tuple(tree) if isinstance(tree, dict) else type(tree)
    return form, *[_treedef(child, leaves, whole_arrays) for child in _children(tree)]


def flatten(tree: Any, whole_arrays: bool = False) -> tuple[Any, list[Any]]:
    """The treedef and the leaves. With `whole_arrays`, a list of numbers is one leaf."""
    leaves: list[Any] = []
    try:
        return _treedef(tree, leaves, whole_arrays), leaves
    except RecursionError:
        raise UsageError("an argument is nested too deeply, or contains itself") from None


def _filled(treedef: Any, leaves: Iterator[Any]) -> Any:
    if treedef is None:
        return next(leaves)
    form, children = treedef[0], [_filled(child, leaves) for child in treedef[1:]]
    if type(form) is tuple:
        return dict(zip(form, children))
    return form(*children) if form is slice or hasattr(form, "_fields") else form(children)


def unflatten(treedef: Any, leaves: Iterable[Any]) -> Any:
    return _filled(treedef, iter(leaves))


def broadcast_prefix(prefix: Any, treedef: Any, what: str) -> list[Any]:
    """One item of `prefix` for each leaf: an item that stands at a branch holds for all that is in it."""
    if not isinstance(prefix, tuple | list | dict):
        return (
            [prefix] if treedef is None else [x for child in treedef[1:] for x in broadcast_prefix(prefix, child, what)]
        )
    form, *children = treedef or (None,)
    if isinstance(prefix, dict):
        if type(form) is not tuple or set(form) != prefix.keys():
            raise UsageError(f"the keys of {what} are not those of the dict that it describes")
        prefix = [prefix[key] for key in form]
    if treedef is None or len(prefix) != len(children):
        found = f"there are {len(children)}" if treedef else "it describes a single array"
        raise UsageError(f"{what} has {len(prefix)} entries, but {found}")
    return [x for part, child in zip(prefix, children) for x in broadcast_prefix(part, child, what)]
