"""What each primitive states about itself, compared with what its kernel does."""

from functools import cache
from pkgutil import resolve_name

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gradcli.functions.registry import FUNCTIONS, load_all
from gradcli.graph.interpreter import host_kernel
from gradcli.graph.node import PRIMITIVES, Workspace
from gradcli.graph.primitive import LEAF, MIXED, Primitive, leaf
from gradcli.graph.walk import ordered
from gradcli.ops.elementwise import Elementwise
from gradcli.ops.markers import Marker
from tests.support.derivative_laws import Subject
from tests.support.numpy_reference import INPUTS

load_all()
pytestmark = pytest.mark.filterwarnings("ignore:invalid value")  # Some examples guard a branch that is NaN.
KERNELS = {name: op for name, op in PRIMITIVES.items() if isinstance(op, Elementwise) and op.run}


@cache
def calls():
    """A few calls of each primitive that the registry's examples reach, as (node, arrays, result, kernel)."""
    found = {}
    for example in dict.fromkeys(example for function in FUNCTIONS.values() for example in function.examples):
        subject = Subject(example, INPUTS)
        values = dict(zip(subject.leaves, subject.arrays))
        with subject.space, np.errstate(all="ignore"):
            for node in ordered(subject.plain_outputs):
                if node.op is not LEAF:
                    arrays, kernel = [values[arg] for arg in node.args], host_kernel(node)
                    values[node] = kernel(*arrays)
                    if node.args and node.parts is None and node.args[0].parts is None:
                        found.setdefault(node.op, []).append((node, arrays, np.asarray(values[node]), kernel))
    return [call for op, each in found.items() if not isinstance(op, Marker) for call in each[:6]]


def test_a_view_shares_its_arguments_memory():
    views = [(node, arrays, result) for node, arrays, result, _ in calls() if node.op.is_view and node.ndim]
    assert views
    for node, arrays, result in views:
        first = np.ascontiguousarray(arrays[0])
        assert not result.size or not node.args[0].ndim or np.shares_memory(host_kernel(node)(first), first), node


def test_a_numpy_name_computes_the_same():
    named = [call for call in calls() if call[0].op.numpy_name and call[0].op.elementwise]
    assert len(named) > 50
    for node, arrays, result, _ in named:
        function = resolve_name(node.op.numpy_name.replace("np.", "numpy."))
        assert_allclose(function(*node.params.values(), *arrays), result, rtol=1e-13, err_msg=node.op.name)


def test_an_axis_that_is_said_to_survive_keeps_its_rows_apart():
    tried = 0
    for node, arrays, result, kernel in calls():
        for place, arg in enumerate(node.args):
            for axis in range(arg.ndim if arg.is_inexact else 0):
                after = node.op.axis_after(node, place, axis)
                if after == MIXED or arg.shape[axis] < 2:
                    continue
                moved = np.array(arrays[place])
                np.moveaxis(moved, axis, 0)[0] *= 1.01
                changed = kernel(*arrays[:place], moved, *arrays[place + 1 :])
                assert_allclose(np.delete(changed, 0, after), np.delete(result, 0, after), 1e-12, err_msg=str(node))
                tried += 1
    assert tried > 200


def applied(op, *arrays):
    """The node and kernel of an elementwise primitive on these arrays, or None if it takes other arguments."""
    with Workspace():
        try:
            node = op.make(*[leaf(place, x.shape, x.dtype) for place, x in enumerate(arrays)])
            with np.errstate(all="ignore"):
                return node, op.run(*arrays)
        except TypeError:
            return None


@pytest.mark.parametrize("name", KERNELS)
def test_an_infinity_at_a_small_whole_number_is_a_stated_pole(name):
    op, points = KERNELS[name], np.array([-2.0, -1.0, 0.0, 1.0, 2.0])
    arrays = np.meshgrid(*[points] * len(op.partials))
    if "f" in op.takes and arrays and (call := applied(op, *arrays)):
        assert not (np.isinf(call[1]) & ~op.at_pole(arrays)).any()


@pytest.mark.parametrize("name", KERNELS)
def test_an_integer_kernel_that_can_wrap_says_so(name):
    op, points = KERNELS[name], np.array([-128, 3, 127], np.int8)
    arrays = np.meshgrid(points, *[points[1:]] * (len(op.partials) - 1))
    if "i" in op.takes and not op.wraps and (call := applied(op, *arrays)):
        assert np.array_equal(call[1], applied(op, *[x.astype(np.int64) for x in arrays])[1])


def test_a_linear_primitive_must_say_what_becomes_of_discarded_elements(monkeypatch):
    monkeypatch.setitem(PRIMITIVES, "forgetful", None)

    class Forgetful(Primitive):
        def transpose(self, node, cotangent, linear):
            return [cotangent]

    with pytest.raises(TypeError, match="must define `masked`"):
        Forgetful("forgetful")
