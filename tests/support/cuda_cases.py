"""Graphs on the cuda back end, beside the numpy back end."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gradcli.backends.choice import runner_for
from gradcli.backends.cuda.device import obstacle
from gradcli.backends.interface import Settings
from gradcli.backends.numpy_backend import NumpyRunner
from gradcli.derive.kinks import strip_markers
from tests.support.cuda_standin import standing_in
from tests.support.derivative_laws import Subject

TOLERANCES = {"e": 4e-3, "f": 2e-5, "d": 1e-11}


@pytest.fixture(scope="module", params=["stand-in", pytest.param("device", marks=pytest.mark.gpu)])
def gpu(request, tmp_path_factory):
    """Runs a test on the stand-in, which it gives, and on a real device, for which it gives None."""
    if request.param == "stand-in":
        with standing_in(tmp_path_factory) as stand_in:
            yield stand_in
    elif reason := obstacle():
        pytest.skip(reason)
    else:
        yield None


class Pair:
    """Both back ends on one simplified graph. Make it inside the workspace."""

    def __init__(self, name, leaves, outputs, mode="graph"):
        values, alarm = strip_markers(outputs)
        self.name, self.leaves = name, leaves
        self.cuda = runner_for(leaves, values + [alarm] if alarm else values, Settings("cuda", mode))
        self.numpy = NumpyRunner(leaves, self.cuda.outputs)

    def source(self, exact=False):
        self.cuda.exact = exact
        functions = self.cuda.program().module.functions
        self.cuda.exact = False
        return "".join(functions.values())

    def compare(self, arrays, tolerance=None, elementwise=False):
        """Assert that the results agree, and give both reports. With `elementwise`, small elements count too."""
        self.cuda.exact = False
        (got, report), (wanted, wanted_report) = self.cuda(arrays), self.numpy(arrays)
        inexact = [x.dtype for x in (*arrays, *wanted) if x.dtype.kind in "fc"]
        tolerance = tolerance or max((TOLERANCES[dtype.char.lower()] for dtype in inexact), default=0)
        message = f"{self.name} at {[x.item() for x in arrays if x.size == 1]}"
        for a, b in zip(got, wanted, strict=True):
            assert (type(a), a.shape, a.dtype) == (np.ndarray, b.shape, b.dtype), message
            if b.dtype.kind not in "fc":
                assert_array_equal(a, b, message)
            elif a.tobytes() != b.tobytes():
                with np.errstate(all="ignore"):
                    scale = 0 if elementwise else float(np.abs(b[np.isfinite(b)]).max(initial=1))
                    least = 2 * float(np.finfo(b.dtype).smallest_subnormal)
                    assert_allclose(a, b, tolerance, tolerance * scale + least, err_msg=message)
        return report, wanted_report


class Case(Pair):
    """A program. `order` 0 is its values; 1 adds a gradient; 2 adds tangents and a Hessian product."""

    def __init__(self, program, inputs, order=0, mode="graph"):
        subject = Subject(program, inputs)
        outputs = subject.everything() if order == 2 else list(subject.function.outputs)
        if order == 1:
            outputs += subject.pulled_back(outputs)
        self.arrays = subject.arrays
        with subject.space:
            super().__init__(program, subject.leaves, outputs, mode)

    def check(self):
        report, wanted = self.compare(self.arrays)
        assert report == wanted, self.name


def compiled_together(gpu, pairs, exact=False):
    """The pairs, with their kernels compiled in one go if `gpu` is the stand-in."""
    if gpu:
        gpu.kernels.add("".join(pair.source(variant) for pair in pairs for variant in {False, exact}))
    return pairs
