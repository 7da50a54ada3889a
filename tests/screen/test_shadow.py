"""The parts that the screen rests on, each against the plain run of the same graph."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gradcli.backends.interface import Settings
from gradcli.functions.registry import FUNCTIONS, load_all
from gradcli.graph.higher_order import everything_under
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Workspace
from gradcli.graph.primitive import leaf
from gradcli.lower.program import source_of
from gradcli.screen.cone import Cone
from gradcli.screen.extended import Extended
from gradcli.screen.multiprecision import Multiprecision
from gradcli.screen.noise import Floats
from gradcli.screen.restriction import block_of, restricted
from gradcli.screen.shadow import Shadow, plain
from gradcli.screen.trial import Trial
from tests.support.numpy_reference import INPUTS
from tests.support.programs import RandomProgram

load_all()


def lowered(text, inputs):
    source = source_of(text)
    arrays = {name: np.asarray(inputs[name]) for name in source.required}
    leaves = {name: leaf(name, x.shape, x.dtype) for name, x in arrays.items()}
    return leaves, list(arrays.values()), source


@pytest.mark.parametrize("seed", range(60))
def test_a_block_of_a_graph_is_that_block_of_its_result(seed):
    program, random = RandomProgram(seed), np.random.default_rng(seed)
    definitions, _, output = program.scalar.rpartition("\n")
    with Workspace():
        leaves, arrays, source = lowered(f"{definitions}\n({program.output}, grad({output}, x))", program.inputs)
        outputs = plain(source.lower(leaves))
        blocks = [
            tuple(tuple(random.integers(0, n, 2).tolist()) if random.random() < 0.7 else None for n in y.shape)
            for y in outputs
        ]
        found = Plan(list(leaves.values()), outputs + restricted(outputs, blocks))(arrays)
    for whole, part, block in zip(found, found[2:], blocks):
        assert_allclose(part, block_of(whole, block), rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("example", sorted({function.examples[0] for function in FUNCTIONS.values()}))
def test_every_function_runs_in_every_arithmetic_to_the_same_values(example):
    with Workspace() as space, np.errstate(all="ignore"):
        leaves, arrays, source = lowered(example, INPUTS)
        space.values = dict(zip(leaves.values(), arrays))
        output = source.lower(leaves)[0]
        if not (output.is_inexact and output.size and all(x.op.screenable for x in everything_under([output]))):
            pytest.skip("it has nothing that the screen reads")
        shadow = Shadow(list(leaves.values()), {"y": output}, careful=True, settings=Settings("numpy"), solved={})
        cone = Cone(shadow, "y", list(np.ndindex(output.shape))[:4], arrays)
        trials = [Trial(cone, arithmetic) for arithmetic in (Floats(), Extended(), Multiprecision(25))]
        for trial in trials[1:]:
            assert_allclose(np.array(trial.values, complex), trials[0].values, rtol=1e-9, atol=1e-12)
            assert trial.by_noise(16.0).shape == cone.entries.shape
