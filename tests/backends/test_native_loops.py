"""Nests of loops as machine code, against the numpy back end."""

import numpy as np
import pytest

from tests.backends.test_native import assert_same, values_on
from tests.support.random_loops import RandomLoops

pytest.importorskip("llvmlite")


@pytest.mark.parametrize("seed", range(8))
def test_random_nests_agree_between_back_ends_and_with_differences(seed):
    program = RandomLoops(seed)
    text, inputs = f"{program.text}\n(out, grad(out, (v0, M0, T0, X)))", program.inputs
    value, *gradients = values_on("native", text, inputs)
    growth = max(1, *(abs(gradient).max() for gradient in gradients))  # Some of these programs are chaotic.
    assert_same([value, *gradients], values_on("numpy", text, inputs), 1e-10 * growth)
    steps = {name: 1e-6 / growth * program.random.normal(size=inputs[name].shape) for name in ("v0", "M0", "T0", "X")}
    ahead, behind = (
        values_on("numpy", f"{program.text}\nout", inputs | {name: inputs[name] + way * steps[name] for name in steps})
        for way in (1, -1)
    )
    slope = sum((gradient * step).sum() for gradient, step in zip(gradients, steps.values(), strict=True))
    assert np.isclose(slope, (ahead - behind) / 2, rtol=1e-4, atol=1e-12 * growth)
