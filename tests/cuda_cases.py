"""A program and its derivatives on the cuda back end, beside the numpy back end."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gradcli.backends.choice import runner_for
from gradcli.backends.interface import MAY_HIDE_OVERFLOW, Settings
from gradcli.backends.numpy_backend import NumpyRunner
from gradcli.derive.kinks import strip_markers
from tests.derivative_laws import Subject

TOLERANCES = {"e": 4e-3, "f": 2e-5, "d": 1e-11}


class Case:
    """`order` 0 is the values; 1 adds a gradient; 2 adds tangents and a Hessian product."""

    def __init__(self, program, inputs, order=0, mode="graph"):
        subject = Subject(program, inputs)
        outputs = subject.everything() if order == 2 else list(subject.function.outputs)
        if order == 1:
            outputs += subject.pulled_back(outputs)
        self.program, self.arrays = program, subject.arrays
        with subject.space:
            values, alarm = strip_markers(outputs)
            self.cuda = runner_for(subject.leaves, values + [alarm] if alarm else values, Settings("cuda", mode))
            self.numpy = NumpyRunner(subject.leaves, self.cuda.outputs)

    def source(self, exact=False):
        self.cuda.exact = exact
        functions = self.cuda.program().module.functions
        self.cuda.exact = False
        return "".join(functions.values())

    def check(self, arrays=None, elementwise=False, spare_bits=0):
        """The results and the report agree. With `elementwise`, a large element excuses no error in a small one."""
        arrays = self.arrays if arrays is None else arrays
        (got, report), (wanted, wanted_report) = self.cuda(arrays), self.numpy(arrays)
        inexact = [x.dtype for x in (*arrays, *wanted) if x.dtype.kind in "fc"]
        tolerance = max((TOLERANCES[dtype.char.lower()] for dtype in inexact), default=0)
        for a, b in zip(got, wanted, strict=True):
            assert (type(a), a.shape, a.dtype) == (np.ndarray, b.shape, b.dtype), self.program
            if b.dtype.kind in "fc":
                scale = np.finfo(b.dtype).tiny if elementwise else np.abs(b[np.isfinite(b)]).max(initial=1)
                with np.errstate(all="ignore"):
                    assert_allclose(a, b, tolerance, tolerance * float(scale), err_msg=self.program)
            else:
                assert_array_equal(a, b, err_msg=self.program)
        assert report | spare_bits == wanted_report | spare_bits, self.program
        assert report & MAY_HIDE_OVERFLOW >= wanted_report & MAY_HIDE_OVERFLOW, self.program
        return report


def compiled_together(gpu, cases, exact=False):
    """The cases, with their kernels compiled in one go if `gpu` is the stand-in."""
    if gpu:
        variants = (False, True) if exact else (False,)
        gpu.kernels.add("".join(case.source(variant) for case in cases for variant in variants))
    return cases
