"""Running formulas, as text, as NumPy and as PyTorch, against the engine's numbers."""

from importlib.util import find_spec

import numpy as np

from gradcli.errors import UsageError
from gradcli.lower.program import source_of
from tests.support.helpers import results, run


def assert_same(found, expected, what, tolerance=1e-8):
    assert np.shape(found) == expected.shape, what
    found, expected = np.asarray(found, complex), expected.astype(complex)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, err_msg=what)


def evaluated(text, inputs):
    read = {name: inputs[name] for name in source_of(text).names.reads if name in inputs}
    return results("eval", text, "--no-screen", **read)


def imported(module):
    namespace = {}
    exec(module, namespace)
    return namespace


def in_torch(program, inputs, options):
    """The modules for PyTorch, if that is installed and has the functions."""
    try:
        return results("formula", program, *options, "--as", "torch", **inputs) if find_spec("torch") else {}
    except UsageError as error:
        assert "has no" in error.message
        return {}


def run_in_torch(module, name, point):
    import torch

    found = imported(module)[name](**{key: torch.tensor(x) for key, x in point.items()})
    assert found.real.dtype == torch.float64, module
    return found.resolve_conj().resolve_neg().numpy()


def check_formulas(program, inputs, *options, others=(), tolerance=1e-8):
    """Compare at `inputs`, and at each of `others` unless a note says that the sizes matter. Gives those notes."""
    written = run("formula", program, *options, **inputs)
    modules, for_torch = (
        results("formula", program, *options, "--as", "numpy", **inputs),
        in_torch(program, inputs, options),
    )
    assert all(results("formula", program, *options, "--as", "latex", **inputs).values())
    notes = [note.message for note in written.notes if "sizes" in note.message or "given value" in note.message]
    command = next((flag[2:] for flag in options if flag in ("--jacobian", "--hessian")), "grad")
    plain = [word for word in options if word != f"--{command}" and not word.startswith("--keep=")]
    for point in [inputs, *(() if notes else others)]:
        for name, expected in results(command, program, *plain, "--no-screen", **point).items():
            text = written.results[name]
            assert_same(evaluated(text, point)["value"], expected, f"{name} = {text}", tolerance)
            with np.errstate(all="ignore"):
                assert_same(imported(modules[name])[name](**point), expected, modules[name], tolerance)
            if for_torch:
                assert_same(run_in_torch(for_torch[name], name, point), expected, for_torch[name], tolerance)
    return notes
