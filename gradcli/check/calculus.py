"""The chain rule, backwards for gradients and forwards to any order. Derivatives are arrays, so they nest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Sequence
from math import comb
from typing import Any

import numpy as np

from gradcli.check.lazy import Array, Gather, Identity, Joined, Linear, Product, Scatter, combined, conj, real, zeros
from gradcli.check.matrix_steps import Implicit
from gradcli.check.scalar import Function, constant


def _between(outputs: Sequence[Array], variables: Sequence[Array]) -> list[Array]:
    """The arrays through which the outputs depend on the variables, oldest first."""
    oldest = min(x.serial for x in variables)
    seen, pending = set(outputs), list(outputs)
    while pending:
        array = pending.pop()
        if array.serial > oldest and array.has_derivative:
            fresh = [arg for arg in array.args if arg not in seen]
            seen.update(fresh)
            pending += fresh
    dependent = dict.fromkeys(variables)
    for array in sorted(seen, key=lambda array: array.serial):
        if array.has_derivative and any(arg in dependent for arg in array.args):
            dependent[array] = None
    return sorted(dependent, key=lambda array: array.serial)


def pull_back(outputs: Sequence[Array], variables: Sequence[Array], cotangents: Sequence[Array]) -> list[Array]:
    """For each variable z, dL/dRe z + i dL/dIm z, where L = Re sum(conj(cotangent) * output)."""
    path = _between(outputs, variables)
    dependent, found = set(path), dict.fromkeys(variables)
    contributions: defaultdict[Array, list[Array]] = defaultdict(list)
    reads: defaultdict[Array, list[tuple[Gather, Array]]] = defaultdict(list)
    for y, cotangent in zip(outputs, cotangents):
        contributions[y].append(cotangent)
    for array in reversed(path):
        terms = contributions.pop(array, []) + _scattered(reads.pop(array, []))
        if not terms:
            continue
        total = combined([(1, term) for term in terms])
        total = total if array.kind == "c" else real(total)
        if array in found:
            found[array] = total
        for place, arg in enumerate(array.args):
            if arg not in dependent or not array.has_derivative:
                continue
            if isinstance(array, Gather):
                reads[arg].append((array, total))
            else:
                contributions[arg].append(_adjoint(array, total, place))
    return [found[x] or zeros(x.shape) for x in variables]


def _scattered(reads: list[tuple[Gather, Array]]) -> list[Any]:
    """Many reads of one array, such as a loop's rows, go back in one step."""
    if len(reads) <= 2:
        return [read.adjoint(cotangent, 0) for read, cotangent in reads]
    places = np.concatenate([read.places.reshape(-1) for read, _ in reads])
    return [Scatter(Joined([cotangent for _, cotangent in reads]), places, reads[0][0].args[0].shape)]


def _adjoint(array: Any, cotangent: Array, place: int) -> Array:
    if isinstance(array, Function):
        return Product(cotangent, conj(array.partial(place)))
    if isinstance(array, Implicit):  # Its tangent is linear in the change, so pulling back through that transposes it.
        change = Identity(constant(0.0, array.shape), kind=array.kind)
        return pull_back([array.jvp(change)], [change], [cotangent])[0]
    return array.adjoint(cotangent, place)


# A recursive call, as a generator: it yields each (array, order) that it needs, and is sent that derivative.
Steps = Generator[tuple[Array, int], Array | None, Array | None]


class ForwardMode:
    """The derivatives of any array as the variables move along straight lines, by Leibniz's rule. None is zero."""

    def __init__(self, directions: Sequence[tuple[Array, Array]]) -> None:
        self.directions: defaultdict[Array, list[Array]] = defaultdict(list)
        for x, direction in directions:
            self.directions[x].append(direction)
        self.oldest = min(x.serial for x in self.directions)
        self.found: dict[tuple[Array, int], Array | None] = {}
        self.rates: dict[Array, Array] = {}  # Each key stands for the first derivative of its value.

    def derivative(self, array: Array, order: int = 1) -> Array:
        # The calls are kept on a list, since a program may be a chain of a million steps.
        found, answer = self.found, None
        stack = [((array, order), self._steps(array, order))]
        while stack:
            try:
                key = stack[-1][1].send(answer)
            except StopIteration as stop:
                found[stack.pop()[0]] = answer = stop.value
                continue
            if key[1] == 0:
                answer = key[0]
            elif key[0].serial < self.oldest or key in found:
                answer = found.get(key)
            else:
                stack.append((key, self._steps(*key)))
                answer = None
        return answer or zeros(array.shape)

    def _steps(self, array: Array, order: int) -> Steps:
        if order == 0 or (array, order) in self.found:
            return (yield array, order)
        if array in self.rates:
            return (yield self.rates[array], order + 1)
        terms = [(1, direction) for direction in self.directions.get(array, ()) if order == 1]
        if isinstance(array, Linear):
            parts = []
            for arg in array.args:
                parts.append((yield arg, order))
            if any(parts):
                terms.append((1, array.applied_to(parts)))
        elif isinstance(array, Product):
            yield from self._leibniz(terms, type(array), array.args[0], array.args[1], order, 0)
        elif isinstance(array, Function):
            for place, arg in enumerate(array.args):
                if (yield arg, 1):
                    yield from self._leibniz(terms, Product, array.partial(place), arg, order - 1, 1)
        elif isinstance(array, Implicit) and order > 1:
            first = yield array, 1
            return first and (yield first, order - 1)
        elif isinstance(array, Implicit) and (change := (yield array.args[0], 1)):
            self.rates[rate := Identity(change)] = array.args[0]
            return array.jvp(rate)
        return combined(terms) if terms else None

    @staticmethod
    def _leibniz(terms: list[tuple[int, Array]], multiply: Any, a: Array, b: Array, order: int, ahead: int) -> Steps:
        """Add the terms of a derivative of a times b, or (`ahead` = 1) of a times b's derivative."""
        for k in range(order + 1):
            right = yield b, order - k + ahead
            left = right and (yield a, k)
            if left:
                terms.append((comb(order, k), multiply(left, right)))
        return None
