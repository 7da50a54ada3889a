"""Laws that the derivatives of any smooth program obey, checked on its graph."""

import numpy as np
from numpy.testing import assert_allclose

from gradcli.backends.interface import Settings
from gradcli.derive.batching import batch
from gradcli.derive.forward import Tangents
from gradcli.derive.transforms import Differentiable
from gradcli.dtypes import is_inexact, portable
from gradcli.functions.indexing import index
from gradcli.graph.node import Workspace
from gradcli.graph.primitive import leaf
from gradcli.lower.program import source_of
from gradcli.ops.constants import constant
from gradcli.runtime.executable import Executable

STEP = 2e-4


def inner(xs, ys):
    return sum(np.vdot(x, y).real for x, y in zip(xs, ys, strict=True))


def assert_close(got, wanted, tolerance):
    for a, b in zip(got, wanted, strict=True):
        assert np.shape(a) == np.shape(b)
        a, b = (np.asarray(x, portable(np.asarray(x).dtype)) for x in (a, b))
        assert_allclose(a, b, rtol=tolerance, atol=tolerance * max(1, np.abs(b).max(initial=0)), equal_nan=False)


class Subject:
    """A program at a point, with a random direction in all its inexact inputs and a random cotangent."""

    def __init__(self, program, inputs):
        source, self.generator, self.space = source_of(program), np.random.default_rng(0), Workspace()
        given = {name: np.asarray(x) for name, x in inputs.items() if name in source.names.reads}
        self.arrays = list(given.values())
        with self.space:
            self.leaves = [leaf(name, x.shape, x.dtype) for name, x in given.items()]
            self.space.values.update(zip(self.leaves, self.arrays))
            self.plain_outputs = outputs = source.lower(dict(zip(given, self.leaves)))
            self.function = Differentiable(outputs, [x for x in self.leaves if x.is_inexact])
        self.direction = self.random_like(self.function.variables)
        self.cotangents = self.random_like(outputs)

    def random_like(self, nodes):
        draws = [self.generator.uniform(-1, 1, (2, *x.shape)) for x in nodes]
        return [np.asarray(re + 1j * im if x.is_complex else re, x.dtype) for x, (re, im) in zip(nodes, draws)]

    def compiled(self, outputs, backend="numpy", leaves=None):
        with self.space:
            executable = Executable(leaves or self.leaves, dict(enumerate(outputs)), Settings(backend))

        def run(arrays):
            results, warnings = executable(arrays)
            assert not warnings, [warning.message for warning in warnings]
            assert [(np.shape(x), x.dtype) for x in results] == [(x.shape, x.dtype) for x in outputs]
            return results

        return run

    def moved(self, distance):
        steps = iter(self.direction)
        return [np.asarray(x + distance * next(steps), x.dtype) if x.dtype.kind in "fc" else x for x in self.arrays]

    def values(self):
        return self.compiled(self.function.outputs)(self.arrays)

    def along(self, nodes, orders):
        """The nodes, and their derivatives along the direction up to this order."""
        with self.space:
            tangents = Tangents(dict(zip(self.function.variables, map(constant, self.direction))))
            tower = [list(nodes)]
            for _ in range(orders):
                tower.append(list(map(self.function.finish, tangents.of(tower[-1]), tower[-1])))
        return tower

    def pulled_back(self, nodes):
        with self.space:
            seeds = [constant(x) if is_inexact(x.dtype) else None for x in self.cotangents]
            return Differentiable(nodes, self.function.variables).vjp(seeds)

    def check_orders(self, orders=3):
        """Each forward derivative is the slope of the last by differences, and reverse mode is its adjoint."""
        tower = self.along(self.function.outputs, orders)
        for lower, higher in zip(tower, tower[1:]):
            run = self.compiled(lower)
            samples = zip(*[run(self.moved(k * STEP)) for k in (-2, -1, 1, 2)])
            slopes = [(8 * (1.0 * c - b) - (1.0 * d - a)) / (12 * STEP) for a, b, c, d in samples]
            forward = self.compiled(higher)(self.arrays)
            assert_close(forward, slopes, 2e-7)
            backward = self.compiled(self.pulled_back(lower))(self.arrays)
            assert_close([inner(backward, self.direction)], [inner(forward, self.cotangents)], 1e-10)

    def check_gradient_of_gradient(self):
        """Forward over reverse, and reverse over reverse, give the same Hessian product."""
        gradient = self.pulled_back(self.function.outputs)
        with self.space:
            twice = Differentiable(gradient, self.function.variables).vjp(list(map(constant, self.direction)))
        assert_close(self.compiled(twice)(self.arrays), self.compiled(self.along(gradient, 1)[1])(self.arrays), 1e-10)

    def everything(self):
        """Values, tangents, the gradient and a Hessian product."""
        values, tangents = self.along(self.function.outputs, 1)
        gradient, product = self.along(self.pulled_back(self.function.outputs), 1)
        return values + tangents + gradient + product

    def check_batching(self):
        """Mapping all the inexact inputs, or any one, is a loop over cases."""
        outputs, places = self.everything(), [i for i, x in enumerate(self.leaves) if x.is_inexact]
        single = self.compiled(outputs)
        for mapped in {tuple(places), *((place,) for place in places)} - {()}:
            points = [self.moved(distance) for distance in (0.0, 0.004)]
            cases = [[x if i in mapped else self.arrays[i] for i, x in enumerate(point)] for point in points]
            with self.space:
                stacked = {x: leaf(("cases", i), (2, *x.shape), x.dtype) for i in mapped for x in [self.leaves[i]]}
                run = self.compiled(batch(outputs, stacked, 2), leaves=[stacked.get(x, x) for x in self.leaves])
            arrays = [np.stack(column) if i in mapped else column[0] for i, column in enumerate(zip(*cases))]
            assert_close(run(arrays), [np.stack(column) for column in zip(*map(single, cases))], 1e-11)

    def check_discarding(self, poison):
        """Beside a case whose inputs are all `poison`, and whose outputs are not read, derivatives are unharmed."""
        variables = [x for x in self.leaves if x.is_inexact]
        with self.space:
            stacked = {x: leaf(("cases", x), (2, *x.shape), x.dtype) for x in variables}
            first = [index(y, 0) for y in batch(self.plain_outputs, stacked, 2)]
            function = Differentiable(first, list(stacked.values()))
            gradient = function.vjp([constant(x) if x.dtype.kind in "fc" else None for x in self.cotangents])
            tangents = [constant(np.stack([x, x])) for x in self.direction]
            outputs = gradient + Differentiable(gradient, function.variables).jvp(tangents)
        run = self.compiled(outputs, leaves=[stacked.get(x, x) for x in self.leaves])
        got = run([np.stack([x, np.full_like(x, poison)]) if x.dtype.kind in "fc" else x for x in self.arrays])
        alone = self.compiled(sum(self.along(self.pulled_back(self.function.outputs), 1), []))(self.arrays)
        assert_close(got, [np.stack([x, np.zeros_like(x)]) for x in alone], 1e-11)

    def check_backend(self, backend, thorough=True):
        outputs = self.everything() if thorough else self.function.outputs + self.pulled_back(self.function.outputs)
        assert_close(self.compiled(outputs, backend)(self.arrays), self.compiled(outputs)(self.arrays), 1e-11)
