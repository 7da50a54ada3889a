"""Corrupt each derivative rule of the engine in turn: --check must notice."""

from collections import defaultdict
from contextlib import suppress
from functools import cache, partial
from itertools import product

import pytest

from gradcli.errors import UsageError
from gradcli.functions.registry import load_all
from gradcli.graph.node import PRIMITIVES, Node
from gradcli.graph.primitive import Primitive
from gradcli.lower.program import source_of
from gradcli.ops.elementwise import Elementwise
from tests.functions.test_registry import COMPLEX_INPUTS, EXAMPLES, INPUTS
from tests.support.checking import status
from tests.support.helpers import run

PROGRAMS = [
    *EXAMPLES,
    "x.at[1:3].set(y[:2]**2)*x",
    "x.at[i].add(v*v)*x",
    "x.at[i[0]].set(a*a)*x",
    "x[x > 0]**2",
    "x % p*x",
    "grad(abs(x)**3, x)",
    "grad(det(R.T@R)**2, R)*R",
]
# The first is made after the last derivative, so its inherited rules never run. The second has a test of its own.
# The third gives scales that no result depends on. Only `formula --keep` makes the fourth.
NOTHING_TO_SCALE = ("live_contract", "stop_gradient", "balance", "kept")


def _is_flat(op):
    """Comparisons, rounding and the like have no derivative to corrupt."""
    return type(op).jvp is Elementwise.jvp and not any(op.partials)


def _own_rules():
    load_all()
    return [
        (name, rule)
        for name, op in list(PRIMITIVES.items())
        if name not in NOTHING_TO_SCALE
        for rule in ("jvp", "transpose")
        if getattr(type(op), rule) is not getattr(Primitive, rule) and not (rule == "jvp" and _is_flat(op))
    ]


def _corrupted(result):
    if isinstance(result, Node):
        return result * 1.001 if result.is_inexact and result.parts is None else result
    return result and [_corrupted(part) for part in result]


def _changes(result):
    return _corrupted(result) != (list(result) if isinstance(result, tuple) else result)


@cache
def _witnesses():
    """For each rule, the jobs in which it gives something that can be corrupted."""
    found, job = defaultdict(list), None

    def spy(key, original, *args):
        result = original(*args)
        if job not in found[key] and _changes(result):
            found[key].append(job)
        return result

    with pytest.MonkeyPatch.context() as patch:
        for name, rule in (rules := _own_rules()):
            original = getattr(PRIMITIVES[name], rule)
            patch.setattr(PRIMITIVES[name], rule, partial(spy, (name, rule), original), raising=False)
        for job in product("123", ("real", "complex"), PROGRAMS):
            order, inputs, program = job
            if order == "3" and all(found[key] for key in rules):  # The lowest order that shows a rule is the quickest.
                break
            with suppress(UsageError):
                arrays = {name: x for name, x in _arrays(inputs).items() if name in source_of(program).names.reads}
                run("grad", program, "--order", order, "--backend", "numpy", "--no-screen", **arrays)
    return found


def _arrays(inputs):
    return INPUTS if inputs == "real" else COMPLEX_INPUTS


@pytest.mark.parametrize(("name", "rule"), _own_rules())
def test_a_corrupted_rule_is_caught(name, rule, monkeypatch):
    jobs, original = _witnesses()[name, rule], getattr(PRIMITIVES[name], rule)
    assert jobs
    monkeypatch.setattr(PRIMITIVES[name], rule, lambda *args: _corrupted(original(*args)), raising=False)
    assert "failed" in (
        status("grad", program, "--order", order, "--no-screen", **_arrays(inputs)) for order, inputs, program in jobs
    )


def test_a_leaking_stop_gradient_is_caught(monkeypatch):
    monkeypatch.setattr(PRIMITIVES["stop_gradient"], "jvp", lambda node, tangents: tangents[0], raising=False)
    assert status("grad", "x*stop_gradient(x)", **INPUTS) == "failed"
