"""Running formulas, as text and as NumPy, against the engine's numbers."""

import numpy as np

from gradcli.lower.program import source_of
from tests.support.helpers import results, run


def assert_same(found, expected, what, tolerance=1e-8):
    assert np.shape(found) == expected.shape, what
    found, expected = np.asarray(found, complex), expected.astype(complex)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, err_msg=what)


def evaluated(text, inputs):
    return results("eval", text, **{name: inputs[name] for name in source_of(text).names.reads if name in inputs})


def imported(module):
    namespace = {}
    exec(module, namespace)
    return namespace


def check_formulas(program, inputs, *options, others=(), tolerance=1e-8):
    """Compare at `inputs`, and at each of `others` unless a note says that the sizes matter. Gives those notes."""
    written = run("formula", program, *options, **inputs)
    modules = results("formula", program, *options, "--as", "numpy", **inputs)
    assert all(results("formula", program, *options, "--as", "latex", **inputs).values())
    notes = [note for note in written.remarks if "sizes" in note or "given value" in note]
    command = "hessian" if "--hessian" in options else "grad"
    for point in [inputs, *(() if notes else others)]:
        for name, expected in results(command, program, *[o for o in options if o != "--hessian"], **point).items():
            text = written.results[name]
            assert_same(evaluated(text, point)["value"], expected, f"{name} = {text}", tolerance)
            with np.errstate(all="ignore"):
                assert_same(imported(modules[name])[name](**point), expected, modules[name], tolerance)
    return notes
