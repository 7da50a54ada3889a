"""Every primitive has a rule in each back end, or is declared here to go without one.

Without a rule, `native` and `cuda` run the primitive's NumPy kernel, and `--precise` refuses it by name.
"""

import pytest

from gradcli.backends.cuda import operations, rewrites, routines
from gradcli.backends.fusion.access import COMBINING, MOVING, RUNNING
from gradcli.functions.linalg.stacks import OnMatrices
from gradcli.functions.registry import load_all
from gradcli.functions.solvers.solver import Solver
from gradcli.graph.higher_order import HigherOrder
from gradcli.graph.node import PRIMITIVES
from gradcli.ops.elementwise import Elementwise
from gradcli.ops.markers import Marker
from gradcli.precise import ieee, kernels, linear_algebra

load_all()
NEVER_RUN = {"leaf", "pack"}


def names(ops):
    return {op.name for op in ops}


def native_rules():
    native = pytest.importorskip("gradcli.backends.native.operations")
    functions = {*native.INSTRUCTIONS, *native.LIBRARY, *native.INLINE} - {"clamp", "inside", "copysign"}
    stems = {name if name in PRIMITIVES else name.rpartition("_")[0] for name in functions}  # as in "polygamma_2"
    in_loops = pytest.importorskip("gradcli.backends.native.in_loops").RULES
    return (
        stems
        | names([*MOVING, *COMBINING, *RUNNING, *in_loops])
        | {"cast", "positions", "constant", "void", "contract"}
    )


def cuda_rules():
    forms = {name for forms in operations.FORMS.values() for name in forms}
    rewritten = [op for op in rewrites.RULES if op is not OnMatrices]
    return forms | names([*routines.ROUTINES, *rewritten, *operations.STRUCTURAL, *routines.PORTABLE])


def precise_rules():
    by_themselves = [op for op in PRIMITIVES.values() if op.moves_data or (isinstance(op, Elementwise) and op.precise)]
    tables = {*kernels.RULES, *kernels.TAKE_OBJECTS, *ieee.ARITHMETIC, *linear_algebra.MATRIX_KERNELS}
    return names([*tables, *by_themselves])


# For each back end: its rules, the families that need none, and the other primitives that go without.
BACK_ENDS = {
    "native": (
        native_rules,
        (Elementwise, OnMatrices, Solver),
        "item epsilon fft nonzero last_writer",
    ),
    "cuda": (cuda_rules, (Elementwise, OnMatrices, Solver), "constant void epsilon nonzero last_writer"),
    # These never meet a float, so their NumPy kernels are exact. One that is to be refused would be listed here too.
    "precise": (precise_rules, (Solver,), "iota and or not any all nonzero last_writer"),
}


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_every_primitive_has_a_rule_or_a_declared_fallback(back_end):
    rules, families, declared = BACK_ENDS[back_end]
    ruled, declared = rules(), set(declared.split())
    # Composites are expanded and markers are stripped before a back end sees them. Bodies are interpreted.
    exempt = names(op for op in PRIMITIVES.values() if op.composite or isinstance(op, (Marker, HigherOrder, *families)))
    own = names(
        op for op in PRIMITIVES.values() if type(op).__module__.startswith(("gradcli.backends.", "gradcli.screen."))
    )
    assert set(PRIMITIVES) - ruled - declared - exempt - own - NEVER_RUN == set(), "give these a rule, or declare them"
    assert (ruled | declared) - set(PRIMITIVES) == set(), "these are not primitives"
    assert ruled & declared == set(), "these have a rule after all"


def test_no_primitive_has_the_name_of_an_operation_of_the_kernels_own():
    """An elementwise primitive enters a kernel under its name, where it would be taken for that operation."""
    reserved = {"const", "size", "loop", "index", "clamp", "inside", "position", "load", "reduce", "part"}
    assert reserved.isdisjoint(name for name, op in PRIMITIVES.items() if op.elementwise and not op.composite)
