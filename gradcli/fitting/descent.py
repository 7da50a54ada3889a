"""`sgd` and `adam`: exactly the steps asked for, at the rate asked for."""

from __future__ import annotations

from collections.abc import Callable
from math import isfinite
from typing import Any

import numpy as np

from gradcli.errors import Code, Notice
from gradcli.fitting.objective import Model, Objective, Point, Search, loss, loss_and_gradients, to_host
from gradcli.fitting.updates import Moments, sgd_step, summed_rows
from gradcli.graph.node import Node
from gradcli.jacobians.rows import split_rows


class Sgd(Search):
    default_steps, default_lr = 1000, 1e-2
    takes_every_step = True
    can_step_rows = True  # A row whose gradient is zero does not move, so a step may leave it out.

    def new_rule(self) -> Callable[[Any, Any, float], Any]:
        """The update of one variable, as a function of it, its gradient and the rate."""
        return sgd_step

    def run(self) -> None:
        rate = self.default_lr if self.settings.lr is None else self.settings.lr
        self.by_rows: set[int] = set()  # the tables that are changed in place, a few rows at a time
        self.overwritten: list[tuple[Any, Any, Any]] = []  # (table, rows, their values at the best point)
        objective = Objective(self.model, self.settings, self._graph, self.steps)
        self.backend = objective.executable.backend
        if self.settings.sparse and not self.by_rows:
            self.remarks.append("--sparse saves work only under sgd, for a table that is only looked up")
        point = [objective.arrays[place].copy() for place in objective.places]
        rules = [self.new_rule() for _ in point]
        before = point
        for _ in range(self.steps):
            # The results are the value, and then each variable's gradient, or its touched rows and their gradient.
            results = iter(objective(point)[0])
            value = float(next(results))
            self._visit(value, point, before, objective)
            before, point = point, point.copy()
            for place, x in enumerate(before):
                if place in self.by_rows:
                    self._step_rows(x, *summed_rows(next(results), next(results)), rate)
                else:
                    point[place] = rules[place](x, next(results), rate)
            self.stepped_from(value)
        (final,), warnings = Objective(self.model, self.settings, loss, 1)(point, explain=True)
        value, point = float(final), list(map(to_host, point))
        if not np.all([np.isfinite(x).all() for x in point]) or not isfinite(value):
            self._explain(objective, before, point)
        self.warnings = self.warnings or warnings
        self.best, self.overwritten = (value, point), []

    def _graph(self, model: Model) -> dict[str, Node]:
        whole = iter(loss_and_gradients(model).items())
        graph, self.by_rows = dict([next(whole)]), set()
        for place, (name, gradient) in enumerate(whole):
            split = split_rows(gradient) if self.settings.sparse and self.can_step_rows else None
            if split and split.rows and split.values and not split.rest:
                self.by_rows.add(place)
                graph |= {f"the rows of {name}": split.rows, name: split.values}
            else:
                graph[name] = gradient
        return graph

    def _visit(self, value: float, point: Point, before: Point, objective: Objective) -> None:
        if not isfinite(value):
            self._explain(objective, before, point)
        if self.best is None or value <= self.best[0]:
            self.best, self.overwritten = (value, point), []

    def _explain(self, objective: Objective, before: Point, point: Point) -> None:
        """Name where the first NaN or infinity came from: later ones only follow from it."""
        if self.warnings:
            return
        step = len(self.history)
        for steps, place in ((step - 1, before), (step, point)):
            if found := [w for w in objective(place, explain=True)[1] if w.code == Code.NONFINITE]:
                hint = "the steps may be too long: try a smaller --lr" if steps > 0 else found[0].hint
                self.warnings = [w._replace(message=f"{_after(steps)}{w.message}", hint=hint) for w in found]
                return
        self.warnings = [Notice(Code.NONFINITE, f"{_after(step)}a variable is NaN or infinite")]

    def _step_rows(self, table: Any, rows: Any, gradient: Any, rate: float) -> None:
        old = table[rows]
        if not any(saved is table and np.array_equal(these, rows) for saved, these, _ in self.overwritten):
            self.overwritten.append((table, rows, old))
        table[rows] = sgd_step(old, gradient, rate)

    def interrupt(self) -> None:
        super().interrupt()
        for table, rows, old in reversed(self.overwritten):
            table[rows] = old


class Adam(Sgd):
    default_lr = 1e-3
    can_step_rows = False

    def new_rule(self) -> Callable[[Any, Any, float], Any]:
        return Moments().step


def _after(steps: int) -> str:
    return f"after {steps} step{'s' * (steps != 1)}, " if steps > 0 else ""
