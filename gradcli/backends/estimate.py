"""Whether compiling a graph can pay, judged without importing the compiler. The figures are a desktop core's."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from gradcli.dtypes import BOOL, FLOAT, INT, SINGLE, real_dtype
from gradcli.functions.linalg.stacks import OnMatrices
from gradcli.functions.running import CUMPROD, RECURRENCE
from gradcli.functions.transcendental import sqrt
from gradcli.graph.higher_order import HigherOrder, everything_under
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM, Primitive
from gradcli.graph.walk import ordered
from gradcli.ops.arithmetic import Additive, Comparison, absolute, div, logical_and, logical_not, logical_or, mul, where
from gradcli.ops.contraction import CONTRACT
from gradcli.ops.elementwise import CAST
from gradcli.ops.indexing import GATHER, SCATTER
from gradcli.ops.overwriting import PUT
from gradcli.ops.reductions import ALL, ANY, CUMSUM, MAX, MIN, SUM
from gradcli.ops.shapes import CONCATENATE, EMBED

_CALL = 1e-6  # seconds for one NumPy call on a small array
_LAUNCH = 8e-6  # and for one compiled kernel
_BYTE_IN_CHAIN, _BYTE_MOVED = 0.05e-9, 0.2e-9  # what fusing saves for each byte: elementwise, and otherwise
_FUNCTION, _SPECIAL_FUNCTION = 2.5e-9, 12e-9  # what a vector form saves on each element
_LAPACK_CALL, _SMALL_SOLVE, _SMALL_PRODUCT = 40e-6, 400e-9, 60e-9  # for a call with its checks, and for each matrix
_TO_COMPILE_CHEAP, _TO_COMPILE_OTHER = 0.0004, 0.004  # seconds for each operation
_BRIEF_COMPILE, _LONGEST_COMPILE = 2, 20
_CHEAP = {mul, div, absolute, sqrt, where, logical_and, logical_or, logical_not, CAST}
_MOVING = {SUM, MAX, MIN, ANY, ALL, EMBED, CONCATENATE, GATHER, SCATTER, CUMSUM, CUMPROD, RECURRENCE, PUT}


def _is_cheap(op: Primitive) -> bool:
    """Whether it is about one instruction."""
    return isinstance(op, Additive | Comparison) or op in _CHEAP


def _fuses(node: Node) -> bool:
    return (node.op.elementwise or node.op in _MOVING) and real_dtype(node.dtype) in (FLOAT, SINGLE, INT, BOOL)


def _small_matrices(x: Node) -> int:
    """How many a stack holds; 0 if they are not small."""
    return prod(x.shape[:-2]) if x.ndim > 1 and max(x.shape[-2:]) <= 32 else 0


def seconds_saved(outputs: Sequence[Node], in_loop: bool = False) -> float:
    """What one compiled run saves over NumPy; negative if it is slower."""
    saved, launches = 0.0, 0 if in_loop else 1
    for node in ordered(outputs):
        if isinstance(node.op, HigherOrder):
            each = sum(max(0, seconds_saved(body.outputs, in_loop=True)) for body in node.op.bodies(node))
            saved += node.op.expected_trips(node) * each
        elif _fuses(node) and node.args:
            largest = max(node, node.args[0], key=lambda array: array.size) if node.op is not GATHER else node
            saved += _CALL + largest.nbytes * (_BYTE_IN_CHAIN if node.op.elementwise else _BYTE_MOVED)
            if node.op.elementwise and not _is_cheap(node.op):
                saved += node.size * (_FUNCTION if node.op.signals and not node.is_complex else _SPECIAL_FUNCTION)
        elif node.op is CONTRACT and in_loop and node.args[0].size * node.args[1].size < 1 << 20:
            saved += 3 * _CALL
        elif (node.op is CONTRACT or isinstance(node.op, OnMatrices)) and (count := _small_matrices(node.args[0])):
            saved += count * _SMALL_PRODUCT if node.op is CONTRACT else _LAPACK_CALL + count * _SMALL_SOLVE
        elif in_loop and node.args and node.op is not ITEM:
            saved += _CALL * node.op.is_view / 2
        elif node.args and not node.op.is_view and any(map(_fuses, node.args)):
            launches += 1
    return saved - launches * _LAUNCH


def is_too_long(outputs: Sequence[Node], runs: int, in_loop: bool = False) -> bool:
    """Whether a graph is so long that it is left to NumPy, whatever back end was asked for.

    A loop is compiled together with those inside it.
    """
    fusing = [node.op for node in (everything_under if in_loop else ordered)(outputs) if node.args and _fuses(node)]
    seconds = sum(_TO_COMPILE_CHEAP if _is_cheap(op) else _TO_COMPILE_OTHER for op in fusing)
    is_wasted = seconds > _BRIEF_COMPILE and seconds > runs * seconds_saved(outputs, in_loop)
    return seconds > _LONGEST_COMPILE or is_wasted
