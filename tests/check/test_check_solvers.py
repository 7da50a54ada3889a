"""--check through the solvers."""

import pytest

from tests.support.helpers import run


@pytest.mark.parametrize(
    ("program", "status"),
    [
        ("root(lambda x: x**3 - a, 0)", "passed"),
        ("root(lambda p: [p[0] + p[1] - a, p[1]*exp(p[0])], [0.5, 0.1])", "passed"),
        ("quad(lambda t: 1/sqrt(cos(t) - cos(a)), 0, a)", "passed"),
        ("quad(lambda t: exp(-(t - a)**2), -inf, inf)", "passed"),
        ("odeint(lambda y, t: -a*y, 1, [0, 1], rtol=1e-5, atol=1e-7)", "passed"),
        ("quad(lambda t: abs(t - a), 0, 1)", "unchecked"),
    ],
)
def test_verdicts(program, status):
    assert run("grad", program, "a=0.7", "--check").extra["check"]["status"] == status


def test_an_error_within_atol_fails_with_that_cause():
    (failure,) = run("eval", "odeint(lambda y, t: -y, 1, [0, 16], atol=1e-6)[-1]", "--check").failures
    assert "odeint's atol" in failure
