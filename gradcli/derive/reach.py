"""Whether a variable reaches the outputs, and by a path that a derivative can follow. A 0 for neither may surprise."""

from __future__ import annotations

from collections.abc import Container, Sequence

from gradcli.errors import Note
from gradcli.graph.higher_order import bodies_of
from gradcli.graph.node import Node, workspace
from gradcli.graph.walk import OutOfReach, ordered
from gradcli.ops.markers import STOP_GRADIENT, Marker


def _under(outputs: Sequence[Node], smoothly: bool, older: Container[Node] = ()) -> set[Node]:
    """What the outputs depend on, as far back as the `older` nodes."""
    found, pending = set(outputs), list(outputs)
    while pending:
        node = pending.pop()
        args = node.args[:1] if isinstance(node.op, Marker) else node.args
        if node in older or node.op is STOP_GRADIENT or (smoothly and node.op.is_stepwise(node)):
            continue
        if smoothly and (bodies := bodies_of(node)):
            inside = [(body, _under(body.outputs, smoothly)) for body in bodies]
            args = tuple(arg for body, under in inside for arg, param in zip(args, body.params) if param in under)
        pending += [arg for arg in args if arg not in found]
        found.update(args)
    return found


def note_idle_variables(outputs: Sequence[Node], variables: Sequence[Node], names: Sequence[str] = ()) -> None:
    """Note a derivative that is 0 for want of a path. A command gives `names`, and may ask for such a 0 on purpose."""
    older = OutOfReach(variables)
    smooth = _under(outputs, True, older) if variables else set()
    if all(x in smooth for x in variables):
        return
    reached, space = _under(outputs, False, older), workspace()
    if stepwise := [place for place, x in enumerate(variables) if x in reached and x not in smooth]:
        subject = (
            f"the derivative by {', '.join(names[place] for place in stepwise[:8])}" if names else "this derivative"
        )
        message = f"{subject} is 0, because its variable reaches the output only through a comparison or a rounding"
        space.notes[Note("stepwise", message, None if names else space.span)] = None
    if not names and not set(variables) <= set(ordered(outputs, older)):
        space.note("independent", "this derivative is 0: it is by a name that its expression does not depend on")
