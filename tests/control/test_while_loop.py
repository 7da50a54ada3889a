"""while_loop, against `iterate` with the same number of steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradcli
from gradcli.control.while_loop import WHILE
from gradcli.errors import ComputeError, UsageError
from gradcli.graph.higher_order import everything_under
from tests.support.derivative_laws import Subject
from tests.support.helpers import codes, results, run

STEP = "f(v) = v + 0.01*sin(w*v[::-1]); "
COUNTED = STEP + "while_loop(lambda s: s[0] < {}, lambda s: (s[0] + 1, f(s[1])), (0, x))[1]"
DESCEND = """descend(f, x0) = {
    slope(x) = grad(f(x), x)
    while_loop(lambda x: abs(slope(x)) > 1e-13, lambda x: x - 0.4*slope(x), x0)
}
"""


@pytest.mark.parametrize(("steps", "size"), [(0, 2), (1, 2), (2, 2), (70, 2), (9, 600), (10, 600), (200, 600)])
def test_gradients_are_those_of_the_steps_taken(steps, size):
    inputs = {"x": np.linspace(0.3, 2, size), "w": np.array(1.3)}
    got = results("grad", COUNTED.format(steps), "--order", "2", **inputs)
    for name, wanted in results("grad", STEP + f"iterate(f, x, {steps})", "--order", "2", **inputs).items():
        assert_allclose(got[name], wanted, 1e-11, 1e-13, err_msg=name)


def test_a_high_order_grows_the_carry_by_one_part_for_each_order():
    program = "while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, sin(a*s[1])), (0, a))[1]"
    subject = Subject(program, {"a": 0.7})
    last = subject.along(subject.function.outputs, 8)[-1]
    assert max(len(node.parts) for node in everything_under(last) if node.op is WHILE) == 2 + 9
    got = results("grad", program, "a=0.7", "--order", "7", "--backend", "numpy")["grad7_a"]
    assert_allclose(got, results("grad", "sin(a*sin(a*sin(a*a)))", "a=0.7", "--order", "7")["grad7_a"], 1e-11)


def test_memory_does_not_follow_max_steps():
    program = "while_loop(lambda s: s[0] < 100, lambda s: s*s, x, max_steps=1000000000)"
    assert results("grad", program, "--max-memory", "20M", x=np.full(10_000, 2.0))["grad_x"][0] == 8 * 2**7


def test_each_case_stops_at_its_own_step_and_reads_no_further():
    program = "total(n) = while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + x[s[0] + 4 - n]**2), (0, 0))[1]"
    outcome = run("grad", program + "; vmap(total)([0, 4, 2])", "x=1,2,3,4", "--check")
    assert outcome.results["value"].tolist() == [0, 30, 25]
    assert outcome.results["grad_x"].tolist() == [2, 4, 12, 16]
    assert outcome.extra["check"]["status"] == "passed"


def test_nested_loops_obey_the_laws():
    inner = "g(u) = while_loop(lambda s: s > 0.3, lambda s: a*sin(s), u)"
    subject = Subject(inner + "; while_loop(lambda v: v < 2, lambda v: v + g(v), x)", {"a": 0.7, "x": 0.9})
    subject.check_orders(2)
    subject.check_batching()


def test_an_optimisation_inside_an_optimisation():
    program = DESCEND + "reply(x) = descend(lambda y: (y - x/2)**2, a); descend(lambda x: (x - a)**2 + reply(x)**2, 0)"
    assert results("eval", program, "a=1", "--backend", "numpy")["value"] == pytest.approx(0.8)


def test_a_discarded_branch_makes_no_nan():
    program = "while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, where(s[1] > 0, sqrt(s[1]), s[1])), (0, x))[1]"
    assert results("grad", program, "x=-1,16")["grad_x"].tolist() == [1, 1 / 32]


def test_stopping_at_a_tie_warns():
    program = "while_loop(lambda s: s < 3, lambda s: s + 1, x)"
    assert [codes(run("grad", program, f"x={x}")) for x in (1, 1.5)] == [["kink"], []]


def test_in_arbitrary_precision():
    program = "while_loop(lambda r: abs(r*r - a) > 1e-28, lambda r: (r + a/r)/2, a)"
    assert results("grad", program, "a=2", "--digits", "25")["grad_a"][1] == "0.3535533905932737622004222"


@pytest.mark.parametrize(
    ("command", "program", "kind", "message"),
    [
        ("eval", "while_loop(lambda s: s < 9, lambda s: s + 1, x, max_steps=7)", ComputeError, "after 7 steps"),
        ("eval", "while_loop(lambda s: s < 9, lambda s: s + 1, [x, x])", UsageError, "one boolean"),
        ("eval", "while_loop(lambda s: s, lambda s: s - 1, x)", UsageError, "one boolean"),
        ("eval", "while_loop(x > 1, lambda s: s - 1, x)", UsageError, "needs a function"),
        ("formula", "while_loop(lambda s: s < 9, lambda s: s*2, x)", UsageError, "while_loop"),
    ],
)
def test_refusals(command, program, kind, message):
    with pytest.raises(kind, match=message):
        results(command, program, "x=1")


def test_the_last_allowed_step_is_taken():
    assert results("eval", "while_loop(lambda s: s < 9, lambda s: s + 1, x, max_steps=8)", "x=1")["value"] == 9


def test_in_python():
    a = gradcli.tensor(2.0, requires_grad=True)
    steps, r = gradcli.while_loop(
        lambda s: abs(s[1] ** 2 - a) > 1e-15, lambda s: (s[0] + 1, (s[1] + a / s[1]) / 2), (0, a)
    )
    r.backward()
    assert steps.item() == 5
    assert a.grad.item() == pytest.approx(8**-0.5)


def test_a_python_carry_may_be_any_tree():
    a = gradcli.tensor(2.0, requires_grad=True)
    last = gradcli.while_loop(
        lambda s: s["i"] < 3, lambda s: {"i": s["i"] + 1, "x": s["x"] * a}, {"i": 0, "x": np.ones(2)}
    )
    assert gradcli.grad(last["x"], a)[0].item() == 24
