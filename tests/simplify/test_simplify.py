"""Rewrites against the graph as it was written: exact ones bit for bit, and none losing a NaN."""

import numpy as np
import pytest

from gradcli.derive.kinks import strip_markers
from gradcli.graph.higher_order import everything_under
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Workspace
from gradcli.graph.primitive import leaf
from gradcli.graph.walk import ordered
from gradcli.lower.program import source_of
from gradcli.simplify.cost import work
from gradcli.simplify.pipeline import simplify
from tests.support.programs import RandomProgram

RANDOM = np.random.default_rng(0)
INPUTS = {name: RANDOM.uniform(0.5, 1.5, (64, 64)) for name in "AB"} | {"x": RANDOM.uniform(0.5, 1.5, 64)}


class Graphs:
    """A program as written, and simplified exactly and with rounding."""

    def __init__(self, text, inputs):
        self.space = Workspace()
        with self.space:
            self.leaves = {name: leaf(name, x.shape, x.dtype) for name, x in inputs.items()}
            self.written = strip_markers(source_of(text).lower(self.leaves))[0]
            self.exact, self.rounded = simplify(self.written, False), simplify(self.written, True)

    def assert_agree(self, inputs):
        with self.space, np.errstate(all="ignore"):
            plans = [Plan(list(self.leaves.values()), graph) for graph in (self.written, self.exact, self.rounded)]
            for written, exact, rounded in zip(*[plan(list(inputs.values())) for plan in plans]):
                np.testing.assert_array_equal(exact, written, strict=True)
                np.testing.assert_allclose(rounded, written, rtol=1e-11, atol=1e-12, strict=True)


@pytest.mark.parametrize("seed", range(200, 230))
def test_random_programs_and_their_derivatives_keep_their_values(seed):
    program = RandomProgram(seed, steps=6)
    definitions, _, output = program.scalar.rpartition("\n")
    text = f"{definitions}\ny = {output}\n(y, grad(y, x), jvp(grad(y, x), x, ones_like(x)))"
    Graphs(text, program.inputs).assert_agree(program.inputs)


@pytest.mark.parametrize(
    "program, gain",
    [
        ("(A[:, :, None]*x)@x", 8),
        ("ones((64, 64))@A", 1.5),
        ("sum(A[:, :, None]*B[None], axis=1)", 8),
        ("sum(broadcast_to(x, (500, 64)), axis=0)", 100),
        ("2*(3*-(0.5*A))", 3),
        ("exp(-2*abs(0.5*A)) + exp(-abs(A))", 1.5),
        ("3*A + A - (-2*A)", 3),
        ("A*B + B*A", 1.4),
        ("concatenate([sin(A), x[None]])[64]", 100),
        ("grad(sum(A[3:5]*B[:2]), A)[3:5, ::-2]", 100),
        ("grad(sum(A[3:5]*B[:2]), A)[9]", 100),
        ("sum(grad(sum(A[[1, 1, 7]]*x), A))", 10),
    ],
)
def test_rewrites_save_work_and_keep_values_nan_included(program, gain):
    graphs = Graphs(program, INPUTS)
    assert work(ordered(graphs.rounded)) * gain <= work(ordered(graphs.written))
    graphs.assert_agree(INPUTS)
    graphs.assert_agree({name: np.where(x > 1.49, np.nan, x) for name, x in INPUTS.items()})


@pytest.mark.parametrize("program", ["3*x - 2*x", "0*(2*x)", "x - x", "1e200*(1e200*(1/x))", "sum(1e-300*A)"])
def test_no_rewrite_changes_what_is_finite(program):
    inputs = {"x": np.array([np.inf, 1e300]), "A": np.full((200, 200), 1e308)}
    Graphs(program, inputs).assert_agree(inputs)


def test_a_gradient_of_many_single_elements_costs_their_number():
    terms = "+".join(f"A[{k}, {k % 7}]*A[{k + 1}, 1::30]" for k in range(63))
    graphs = Graphs(f"grad({terms} + sum(sin(A)) + A[3, 3], A)", INPUTS)
    assert work(ordered(graphs.exact)) * 20 < work(ordered(graphs.written))
    graphs.assert_agree(INPUTS)


@pytest.mark.parametrize(
    "program, symmetric",
    [("einsum('ia,ib->ba', d[:, None]*X, X)", 1), ("einsum('ai,bi', X, X*d)", 1),
     ("einsum('ia,ib', X*d, X)", 0), ("einsum('ai,ib', X*d, X)", 0), ("einsum('ab,ab->ab', X*d, X)", 0)],
)  # fmt: skip
def test_only_symmetric_products_are_mirrored(program, symmetric):
    inputs = {"X": RANDOM.uniform(1, 2, (257, 257)), "d": RANDOM.uniform(1, 2, 257)}
    graphs = Graphs(program, inputs)
    assert (graphs.rounded[0].op.name == "concatenate") == symmetric
    graphs.assert_agree(inputs)


def loops(graph):
    return [node for node in everything_under(graph) if "body" in node.params]


def test_a_recurrent_gradient_keeps_one_product_in_each_loop():
    program = "step(h, r) = (tanh(A@(h/64) + B@(r/64)), h); grad(scan(step, x, B)[0], (A, B))"
    graphs = Graphs(program, INPUTS)
    for loop in loops(graphs.rounded):
        assert [node.op.name for node in ordered(loop.params["body"].outputs)].count("contract") == 1
    graphs.assert_agree(INPUTS)


def test_elementwise_work_leaves_an_interpreted_loop_but_not_a_compiled_one():
    graphs = Graphs("step(h, r) = (h*sin(r), exp(h)); scan(step, x, A)[1]", INPUTS)
    with graphs.space:
        compiled = simplify(graphs.written, True, compiled=True)
    inside = [{node.op.name for node in ordered(loops(g)[0].params["body"].outputs)} for g in (graphs.exact, compiled)]
    assert inside == [{"leaf", "mul"}, {"leaf", "mul", "sin", "exp"}]
    graphs.assert_agree(INPUTS)


def test_a_long_scalar_graph_that_runs_once_only_has_its_composites_expanded():
    graphs = Graphs("+".join(f"2*({k}*sigmoid(x[0]))" for k in range(1000)), INPUTS)
    with graphs.space:
        graphs.rounded = simplify(graphs.written, True, once=True)
    assert len(ordered(graphs.rounded)) > len(ordered(graphs.written))
    assert not any(node.op.composite for node in ordered(graphs.rounded))
    graphs.assert_agree(INPUTS)


def test_a_loop_with_a_kink_runs_once_for_its_value_and_its_gradient():
    graphs = Graphs("f(s) = abs(s*x - 1); y = iterate(f, x, 9); (y, grad(y, x))", INPUTS)
    assert len(loops(graphs.exact)) == 2
    graphs.assert_agree(INPUTS)
