"""A solver whose body sits on a kink has no derivative there, and one that only crosses a kink has."""

import pytest

from tests.support.helpers import codes, run


@pytest.mark.parametrize("command", ["grad", "jvp"])
@pytest.mark.parametrize(
    ("program", "kink"),
    [
        ("quad(lambda t: abs(a*t), 0, 1)", "abs(a*t)"),
        ("quad(lambda t: relu(a*exp(-t*t)), -inf, inf)", "relu(a*exp(-t*t))"),
        ("quad(lambda t: floor(a*t), 0, 1)", "floor(a*t)"),
        ("quad(lambda t: abs(a*relu(t - 0.7)), 0, 1)", "abs(a*relu(t - 0.7))"),
        ("quad(lambda s: quad(lambda t: abs(a*s*t), 0, 1), 0, 1)", "abs(a*s*t)"),
        ("vmap(lambda b: quad(lambda t: abs(a*t), 0, b))([1., 2])", "abs(a*t)"),
        ("odeint(lambda y, t: relu(a*y), 1, [0, 1])[-1]", "relu(a*y)"),
        ("odeint(lambda y, t: abs(y), a, [0, 1])[-1]", "abs(y)"),
        ("root(lambda y: y - abs(a*exp(y)), 0)", "abs(a*exp(y))"),
        ("root(lambda y: y - abs(a*exp(y)), bracket=(-1, 1))", "abs(a*exp(y))"),
        ("quad(lambda t: abs(t - a), -1, 1)", None),
        ("quad(lambda t: a*abs(relu(t - 0.7)), 0, 1)", None),
        ("odeint(lambda y, t: 1 + relu(y), a, [0, 1])[-1]", None),
        ("odeint(lambda y, t: (1 + a)*maximum(y, 0), [0, 1], [0, 1])[-1]", None),
        ("odeint(lambda y, t: abs(y), a, [0])", None),
    ],
)
def test_a_kink_in_a_body_is_warned_where_the_solution_stays_on_it(command, program, kink):
    outcome = run(command, program, "a=0")
    assert codes(outcome) == ["kink"] * bool(kink)
    assert [warning.span.text for warning in outcome.warnings] == [kink] * bool(kink)
    assert not run("eval", program, "a=0").warnings
