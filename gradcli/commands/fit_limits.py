"""--bounds and --constraint: from their words to arrays and to further outputs of the program."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gradcli import dtypes
from gradcli.commands.inputs import BINDING, Input, Reader
from gradcli.commands.options import range_sides
from gradcli.errors import Error, Note, UsageError, did_you_mean
from gradcli.files.locations import locate
from gradcli.lower.program import Source, source_of
from gradcli.syntax import tree

_SIDES = ("lower", "upper")
_EXAMPLE = 'write one comparison with ==, <= or >=, such as "sum(w) == 1"'


class Comparison(NamedTuple):
    text: str
    slack: tree.Expression  # It is zero where an equality holds, and zero or more where an inequality does.
    is_equality: bool


def comparisons(texts: Sequence[str]) -> Iterator[Comparison]:
    """A chain such as `0 <= x <= 1` gives one for each link."""
    for text in texts:
        try:
            program = source_of(text).tree
        except Error as error:
            error.message = f"--constraint: {error.message}"
            error.hint = _EXAMPLE if re.search(r"(?<![<>=!])=(?!=)", text) else error.hint
            raise
        test = program.output
        if program.statements or not isinstance(test, tree.Chain) or test.links[0].operator not in tree.COMPARISONS:
            raise UsageError("--constraint takes a comparison", test.span, _EXAMPLE)
        left = test.first
        for span, operator, right in test.links:
            if operator not in ("==", "<=", ">="):
                hint = _EXAMPLE if operator == "!=" else f"write {operator}=, since a minimum may lie on the edge"
                raise UsageError(f"--constraint cannot use {operator}", span, hint)
            larger, smaller = (right, left) if operator == "<=" else (left, right)
            slack = tree.Chain(span, larger, (tree.Link(span, "-", smaller),))
            yield Comparison(test.span.text, slack, operator == "==")
            left = right


def with_slacks(source: Source, texts: Sequence[str]) -> Source:
    """The program with each comparison's slack as one more output, so that they share its inputs and definitions."""
    if not texts:
        return source
    program = source.tree
    output = tree.Group(program.output.span, (program.output, *(each.slack for each in comparisons(texts))))
    return Source(program._replace(output=output))


def read_bounds(words: Sequence[str], reader: Reader, inputs: Mapping[str, Input]) -> dict[str, Input]:
    """Each side that is given, under a key such as "lower x"."""
    found: dict[str, Input] = {}
    for word in words:
        if not (match := BINDING.fullmatch(word)) or len(texts := range_sides(word)) != 2:
            hint = "as in k=0: or p=0:1. To bound some elements, give arrays: b=[0,-inf]:"
            raise UsageError(f"--bounds takes NAME=LOW:HIGH, not {word!r}", hint=hint)
        name = match[1]
        for side, text in zip(_SIDES, texts):
            if text and f"{side} {name}" in found:
                raise UsageError(f"--bounds gives {name} two {side} bounds")
            if text:
                found[f"{side} {name}"] = reader.value(text, f"--bounds {name}", inputs)
                others = {*(reader.request.wrt or inputs)} - {name}
                for other in sorted(others.intersection(() if locate(text) else source_of(text).names.reads)):
                    message = f"the bound of {name} stays at the start of {other}; --constraint would follow it"
                    reader.notes.append(Note("bounds", message))
    return found


def bounds_of(
    variables: Mapping[str, np.ndarray], sides: Mapping[str, Input]
) -> tuple[list[np.ndarray], list[np.ndarray]] | None:
    """The lower and the upper bounds, each like its variable."""
    for name in [key.partition(" ")[2] for key in sides]:
        if name not in variables:
            hint = did_you_mean(name, variables) or f"they are {', '.join(variables)}"
            raise UsageError(f"--bounds names {name}, which is not a variable", hint=hint)

    def side(key: str, x: np.ndarray, default: float) -> np.ndarray:
        bound = sides[key].array if key in sides else np.array(default)
        if dtypes.is_complex(bound.dtype) or np.isnan(bound).any():
            raise UsageError(f"--bounds: the {key.replace(' ', ' bound of ')} must be a real number")
        try:
            return np.broadcast_to(bound, x.shape).astype(x.dtype)
        except ValueError:
            message = f"--bounds: the {key.replace(' ', ' bound of ')} has shape {bound.shape}, not {x.shape}"
            raise UsageError(message) from None

    with np.errstate(over="ignore"):
        lower = [side(f"lower {name}", x, -np.inf) for name, x in variables.items()]
        upper = [side(f"upper {name}", x, np.inf) for name, x in variables.items()]
    for name, low, high in zip(variables, lower, upper):
        if ((low > high) | (low == np.inf) | (high == -np.inf)).any():
            raise UsageError(
                f"--bounds leaves {name} no value: its lower bound is above its upper", hint="write LOW:HIGH"
            )
    return (lower, upper) if sides else None
