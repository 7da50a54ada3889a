"""Whether first order is enough: the outputs' spread over random inputs, beside the spread of their tangents."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradcli import dtypes
from gradcli.backends.interface import Settings
from gradcli.derive.forward import push_forward
from gradcli.errors import Code, Error, Notice
from gradcli.graph.node import Node
from gradcli.graph.primitive import placeholder
from gradcli.graph.walk import ordered, substitute
from gradcli.ops.shapes import voids_like
from gradcli.runtime.executable import Executable

Move = Callable[[np.ndarray], list[np.ndarray]]  # It turns standard normal numbers into a step for each variable.
_FEWEST_PAIRS, _MOST_PAIRS, _WORK = 3, 16, 30_000_000  # The work is in elements computed.
_FURTHEST = 2.0  # standard errors; a draw is cut off here, so that a far edge of the domain does not count
_TOLERATED = 1.25  # the ratio of the two spreads
_SHRINK = 64


class _Spreads(NamedTuple):
    true: np.ndarray
    linear: np.ndarray
    residual: np.ndarray  # of the outputs less their tangents
    size: np.ndarray  # of the outputs


def misleading(
    leaves: Mapping[Node, Any], outputs: Mapping[str, Node], variables: Sequence[Node], move: Move
) -> list[Notice]:
    """A warning for each output whose first-order error is far from its spread. Call it inside the workspace."""
    nodes, steps = list(outputs.values()), [placeholder(x.shape, x.dtype) for x in variables]
    moved = substitute(nodes, {x: x + step for x, step in zip(variables, steps)})
    tangents = [t or voids_like(y) for t, y in zip(push_forward(nodes, dict(zip(variables, steps))), nodes)]
    run = Executable([*leaves, *steps], {str(place): y for place, y in enumerate(moved + tangents)}, Settings())
    pairs = min(_MOST_PAIRS, max(_FEWEST_PAIRS, _WORK // (8 + 8 * sum(node.size for node in ordered(nodes)))))

    def spreads(scale: float) -> list[_Spreads]:
        random, runs = np.random.default_rng(0), []
        for _ in range(pairs):
            draw = random.standard_normal(sum(x.size for x in variables)).clip(-_FURTHEST, _FURTHEST)
            for sign in (scale, -scale):
                # The steps are those that survive rounding, so that both spreads see the same.
                taken = [
                    (leaves[x] + step).astype(x.dtype) - leaves[x] for x, step in zip(variables, move(sign * draw))
                ]
                runs.append([np.array(y, float) for y in run([*leaves.values(), *taken], explain=False)[0]])
        stacks = list(map(np.stack, zip(*runs)))
        return [
            _Spreads(y.std(0), t.std(0), (y - t).std(0), abs(y).max(0)) for y, t in zip(stacks, stacks[len(nodes) :])
        ]

    with np.errstate(all="ignore"):
        try:
            wide = spreads(1)
            suspects = [_is_suspect(found, y) for found, y in zip(wide, nodes)]
            narrow = spreads(1 / _SHRINK) if any(map(np.any, suspects)) else wide
        except Error as error:
            message = f"first order misleads: within {_FURTHEST:g} standard errors of the inputs, {error.message}"
            return [Notice(Code.NONLINEAR, message, error.span)]
        # Curvature shrinks with the steps, but rounding noise does not.
        flags = [at & ~(far.residual < 4 * near.residual) for at, far, near in zip(suspects, wide, narrow)]
    return [_notice(name, at, found) for name, at, found in zip(outputs, flags, wide) if at.any()]


def _is_suspect(found: _Spreads, y: Node) -> np.ndarray:
    noise = 16 * dtypes.eps(y.dtype) * found.size
    is_close = (found.true <= _TOLERATED * found.linear + noise) & (found.linear <= _TOLERATED * found.true + noise)
    return np.asarray(~is_close & np.isfinite(found.linear))


def _notice(name: str, at: np.ndarray, found: _Spreads) -> Notice:
    element = np.unravel_index(at.argmax(), at.shape)
    place = f" at element {list(map(int, element))}" * bool(element)
    true, linear = found.true[element], found.linear[element]
    if not np.isfinite(true):
        cause = f"within {_FURTHEST:g} standard errors of the inputs it is not finite"
    elif linear == 0:
        cause = f"its slope is 0, but over the inputs' errors it spreads by roughly {true:.1g}"
    else:
        cause = f"over the inputs' errors it spreads roughly {true / linear:.2g} times as far"
    hint = "for its true spread, evaluate it on random inputs, as with x=2+0.1*randn(10000), and take std"
    return Notice(Code.NONLINEAR, f"the first-order error of {name} misleads{place}: {cause}", hint=hint)
