"""Every primitive has a rule in formulas, or is declared here to go without one."""

from gradcli.formula import search  # noqa: F401
from gradcli.formula.rules.translator import RULES, is_library_function
from gradcli.functions.registry import load_all
from gradcli.graph.node import PRIMITIVES
from gradcli.ops.markers import Marker

load_all()
# These are gone before a graph is translated, or only a back end or the screen makes them.
NEVER_MET = {"balance", "pack", "require", "cofactors", "rounded"}
NEVER_MET |= {"copy", "blocked", "fused", "after", "overrun", "routine", "update"}
# A formula that needs one of these is refused, with the name of the function that the user called.
REFUSED = {"while_loop", "root", "odeint", "quad", "live_contract"}
REFUSED |= {"gammainc_by_shape", "betainc_by_shape", "stdtr_by_shape", "eig"}


def test_every_primitive_has_a_rule_or_a_declared_refusal():
    ruled = {name for name, op in PRIMITIVES.items() if op in RULES or op.closed_form or is_library_function(op)}
    # Composites are written out, and markers are stripped.
    exempt = {name for name, op in PRIMITIVES.items() if op.composite or isinstance(op, Marker)}
    assert set(PRIMITIVES) - ruled - exempt - NEVER_MET - REFUSED == set(), "give these a rule, or declare them"
    assert set(PRIMITIVES) - ruled >= REFUSED
