"""Picking a back end for a graph, and simplifying the graph as that back end allows."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.backends.interface import Runner, Settings
from gradcli.backends.numpy_backend import NumpyRunner
from gradcli.errors import ComputeError
from gradcli.graph.node import Node
from gradcli.simplify.pipeline import simplify


def runner_for(inputs: Sequence[Node], outputs: Sequence[Node], settings: Settings) -> Runner:
    """`outputs` hold no markers."""
    if settings.backend not in ("auto", "numpy"):
        raise ComputeError(f"the {settings.backend} back end is not available")
    return NumpyRunner(inputs, simplify(outputs, rounding=not settings.exact and settings.mode == "graph"))
