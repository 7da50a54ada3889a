"""`eval` on inputs with standard errors, or with a covariance."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gradcli.commands.job import Meanings
from gradcli.commands.numeric import NumericJob
from gradcli.derive.transforms import Differentiable
from gradcli.dtypes import FLOAT
from gradcli.errors import UsageError
from gradcli.graph.node import Node
from gradcli.ops.elementwise import cast
from gradcli.ops.markers import SEED
from gradcli.ops.shapes import broadcast, reshape
from gradcli.results import Outcome
from gradcli.uncertainty import propagation
from gradcli.uncertainty.linearity import misleading


class UncertainEvalJob(NumericJob):
    """Its seeds are "error x" for each input with ±, or else "covariance all"."""

    reusable = False

    def _candidates(self) -> list[str]:
        with_errors = [name for name, given in self.given.items() if given.error]
        if with_errors and self.request.covariance is not None:
            raise UsageError(
                f"{with_errors[0]} has a ±, which cannot go with --covariance", hint="put it in the matrix"
            )
        return with_errors or super()._candidates()

    @cached_property
    def _covariance_root(self) -> np.ndarray | None:
        if "covariance all" not in self.seeds:
            return None
        if not set(self.wrt).isdisjoint(dict(self.request.vmap)):
            raise UsageError("--covariance cannot be over an input that --vmap maps")
        return propagation.square_root(self.seeds["covariance all"].array, sum(x.size for x in self.variables))

    def meanings(self) -> Meanings:
        for name in (name for name in self.indices if self.given[name].error):
            raise UsageError(f"{name} serves only as an index or a size, so its standard error would be lost")
        meanings = super().meanings()
        suffixes = [name.removeprefix("value") for name in self.value_names]
        meanings |= {f"stderr_value{suffix}": ("propagated", of, 1) for of, suffix in enumerate(suffixes)}
        for place, name in enumerate(self.wrt if self._covariance_root is None else ()):
            meanings |= {f"share_{name}{suffix}": ("share", of, place) for of, suffix in enumerate(suffixes)}
        return meanings

    def _errors_of(self, name: str) -> Node:
        whole, axes = self.leaves[name], dict(self.request.vmap)
        errors = broadcast(cast(self.leaves[f"error {name}"], whole.dtype), whole.shape)
        return SEED(self.one_case(errors, axes[name]) if name in axes else errors)

    def derivatives(self, function: Differentiable, wanted: Sequence[str]) -> dict[str, Node]:
        if any(node.is_complex for node in (*self.outputs, *self.variables)):
            raise UsageError("a complex number has no single standard error", hint="give its real and imag, or its abs")
        results: dict[str, Node] = {}
        for name, y in zip(self.value_names, function.outputs):
            y, suffix = y if y.is_inexact else cast(y, FLOAT), name.removeprefix("value")
            if (root := self._covariance_root) is not None:
                total = propagation.correlated(
                    y, function.variables, reshape(self.leaves["covariance all"], root.shape)
                )
            else:
                total, shares = propagation.independent(y, function.variables, list(map(self._errors_of, self.wrt)))
                results |= {f"share_{x}{suffix}": share for x, share in zip(self.wrt, shares)}
            results[f"stderr_{name}"] = function.finish(total)
        return results

    def _steps(self, draw: np.ndarray) -> list[np.ndarray]:
        variables, root = [self.leaves[name] for name in self.wrt], self._covariance_root
        flat = np.split(draw if root is None else root @ draw, np.cumsum([x.size for x in variables])[:-1])
        steps = [part.reshape(x.shape) for part, x in zip(flat, variables)]
        return (
            steps if root is not None else [x * self.seeds[f"error {name}"].array for x, name in zip(steps, self.wrt)]
        )

    def compute(self, wanted: Sequence[str], outcome: Outcome) -> None:
        super().compute(wanted, outcome)
        if set(wanted) <= set(self.value_names):
            return
        with self.space:
            outputs = self.mapped(
                {name: y if y.is_inexact else cast(y, FLOAT) for name, y in zip(self.value_names, self.outputs)}
            )
            variables = [self.leaves[name] for name in self.wrt]
            outcome.warnings += misleading(
                dict(zip(self.leaves.values(), self.arrays)), outputs, variables, self._steps
            )
