"""Each evaluator runs, or refuses by name, an operation that it has never heard of."""

import numpy as np
import pytest
from mpmath import mp

from gradcli.backends.cuda.runner import CudaRunner
from gradcli.backends.interface import Settings
from gradcli.backends.numpy_backend import NumpyRunner
from gradcli.errors import UsageError
from gradcli.functions.transcendental import cos, sin
from gradcli.graph.higher_order import HigherOrder, close
from gradcli.graph.node import PRIMITIVES, Workspace
from gradcli.graph.primitive import items, placeholder
from gradcli.ops.elementwise import Elementwise
from gradcli.precise.ieee import each, number
from gradcli.precise.kernels import Kernels
from tests.support.cuda_cases import gpu  # noqa: F401

# ruff: noqa: F811

X = np.linspace(0, 1, 5)
WANTED = np.cos(np.sin(X) * X) + 1


class Compose(HigherOrder):
    """One body after another, with no length and no carry."""

    def infer(self, x, first, second):
        return [(x.shape, x.dtype)]

    def trip_count(self, node):
        return None

    def interpret(self, node, functions, empty=np.empty):
        return lambda x: functions[1](functions[0]([x]))

    def carried(self, node):
        return []

    def reporting(self, node, flags):
        raise NotImplementedError


@pytest.fixture
def x():
    """An input in a workspace of its own. The primitives that a test defines are forgotten afterwards."""
    with Workspace():
        yield placeholder(X.shape, X.dtype)
    PRIMITIVES.pop("trial")


def composed(x):
    return items(Compose("trial")(x, first=close([x], [sin(x) * x]), second=close([x], [cos(x) + 1])))


@pytest.mark.parametrize("mode", ["graph", "eager"])
def test_native_interprets_any_operation_with_bodies(x, mode):
    outputs = composed(x)
    native = pytest.importorskip("gradcli.backends.native.runner")
    for runner in NumpyRunner([x], outputs), native.NativeRunner([x], outputs, Settings("native", mode)):
        np.testing.assert_allclose(runner([X])[0][0], WANTED, rtol=1e-14)


def test_cuda_interprets_any_operation_with_bodies(gpu, x):
    np.testing.assert_allclose(CudaRunner([x], composed(x), Settings("cuda"))([X])[0][0], WANTED, rtol=1e-14)


def test_precise_interprets_any_operation_with_bodies(x):
    with mp.workdps(50):
        (found,) = Kernels(False).plan([x], composed(x))([each(number, X)])
        assert abs(found[-1] - (mp.cos(mp.sin(1)) + 1)) < 1e-48


def test_precise_refuses_an_operation_with_no_rule(x):
    with pytest.raises(UsageError, match="--precise does not support trial"):
        Kernels(False).plan([x], [Elementwise("trial", np.sin)(x)])
