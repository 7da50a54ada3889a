"""The graph of each numeric command's results, for one case of a job."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gradcli.commands.job import Job
from gradcli.commands.selection import Selection
from gradcli.derive.transforms import Differentiable, as_seed, ones_like, squeezed
from gradcli.errors import UsageError, did_you_mean
from gradcli.graph.node import Node
from gradcli.jacobians import dense
from gradcli.jacobians.checks import require_batch_axis, require_holomorphic, require_independent_rows, require_scalar
from gradcli.ops.shapes import reshape


def numbered(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}_{place}" for place in range(count)]


def gradient_name(order: int, variable: str) -> str:
    return f"grad{order if order > 1 else ''}_{variable}"


def result_names(job: Job) -> list[str]:
    command, count = job.request.command, len(job.outputs)
    own = {
        "eval": [],
        "grad": [gradient_name(order, name) for order in range(1, job.request.order + 1) for name in job.wrt],
        "vjp": [f"vjp_{name}" for name in job.wrt],
        "jvp": numbered("jvp", count),
        "hvp": [f"hvp_{name}" for name in job.wrt],
    }
    return numbered("value", count) + own.get(command, [command])


def kept_names(names: Sequence[str], only: Sequence[str] | None) -> list[str]:
    """The results that --only keeps, in its order."""
    for name in only or ():
        if name not in names:
            listed = ", ".join(names if len(names) < 14 else [*names[:10], "...", names[-1]])
            raise UsageError(f"there is no result {name}; the results are {listed}", hint=did_you_mean(name, names))
    return list(dict.fromkeys(only or names))


def _seed(job: Job, key: str, owner: Node, axis: int | None, what: str) -> Node:
    """Under --vmap a seed may be given for every case, along `axis`, or once for all."""
    given = job.leaves[key]
    if job.size is not None and axis is not None and squeezed(given.shape) != squeezed(owner.shape):
        shape = list(owner.shape)
        shape.insert(axis % (owner.ndim + 1), job.size)
        if squeezed(given.shape) == squeezed(tuple(shape)):
            given = job.one_case(reshape(given, shape), axis)
    return as_seed(given, owner, what)


def _tangents(job: Job) -> list[Node | None]:
    if not job.seeds:
        return list(map(ones_like, job.variables))
    for name in {key.partition(" ")[2] for key in job.seeds} - set(job.wrt):
        raise UsageError(f"--tangent names {name}, which is not a variable", hint=f"they are {', '.join(job.wrt)}")
    axes = dict(job.request.vmap)
    return [
        _seed(job, f"tangent {name}", x, axes.get(name), f"tangent of {name}")
        if f"tangent {name}" in job.seeds
        else None
        for name, x in zip(job.wrt, job.variables)
    ]


def _grad(job: Job, function: Differentiable, wanted: Sequence[str]) -> dict[str, Node]:
    orders = range(1, job.request.order + 1)
    highest = [max((k for k in orders if gradient_name(k, name) in wanted), default=0) for name in job.wrt]
    return {
        gradient_name(order, name): gradient
        for name, tower in zip(job.wrt, function.gradients(highest))
        for order, gradient in enumerate(tower, 1)
    }


def _vjp(job: Job, function: Differentiable, wanted: Sequence[str]) -> dict[str, Node]:
    if job.seeds and len(job.seeds) != len(job.outputs):
        raise UsageError(f"the program has {len(job.outputs)} outputs, but {len(job.seeds)} --cotangent came")
    axis = job.request.out_axis or 0
    cotangents = [_seed(job, key, y, axis, "cotangent") for key, y in zip(job.seeds, job.outputs)]
    return {f"vjp_{name}": node for name, node in zip(job.wrt, function.vjp(cotangents or None))}


def _jvp(job: Job, function: Differentiable, wanted: Sequence[str]) -> dict[str, Node]:
    return dict(zip(numbered("jvp", len(job.outputs)), function.jvp(_tangents(job))))


def _hvp(job: Job, function: Differentiable, wanted: Sequence[str]) -> dict[str, Node]:
    return {f"hvp_{name}": node for name, node in zip(job.wrt, function.hvp(_tangents(job)))}


def matrix_selection(job: Job) -> Selection:
    """The whole Jacobian's or Hessian's shape, and the part of it that --index asks for."""
    request, batched = job.request, job.request.batched
    front = (require_batch_axis(job.outputs, job.variables),) if batched else ()
    height, across = dense.width(job.outputs, batched), dense.width(job.variables, batched)
    if request.command == "jacobian":
        return Selection(request.index, (*front, height, *[across] * request.order), batched)
    require_scalar(job.outputs, batched, "sum it, or use jacobian --order 2")
    return Selection(request.index, (*front, *[across] * (1 if request.diagonal else 2)), batched)


def _matrix(job: Job, function: Differentiable, wanted: Sequence[str]) -> dict[str, Node]:
    request, batched, selection = job.request, job.request.batched, matrix_selection(job)
    outputs, variables = function.outputs, function.variables
    if request.command == "jacobian":
        matrix = dense.derivative_tensor(outputs, variables, selection.picks, batched, selection.cases)
    elif request.diagonal:
        matrix = dense.hessian_diagonal(outputs[0], variables, selection.picks[0], batched, selection.cases)
    else:
        matrix = dense.hessian(outputs[0], variables, selection.picks[0], selection.picks[1], batched, selection.cases)
    if batched:
        matrix = require_independent_rows(matrix, outputs, variables)
    return {request.command: function.finish(reshape(require_holomorphic(matrix, outputs, variables), selection.shape))}


_BUILDERS: dict[str, Callable[[Job, Differentiable, Sequence[str]], dict[str, Node]]] = {
    "grad": _grad,
    "vjp": _vjp,
    "jvp": _jvp,
    "hvp": _hvp,
    "jacobian": _matrix,
    "hessian": _matrix,
}


def result_graph(job: Job, wanted: Sequence[str]) -> dict[str, Node]:
    """The wanted results, over all cases."""
    names = numbered("value", len(job.outputs))
    with job.space:
        results = dict(zip(names, job.outputs))
        if not set(wanted) <= set(names):
            function = Differentiable(job.outputs, job.variables)
            results = dict(zip(names, function.outputs)) | _BUILDERS[job.request.command](job, function, wanted)
        return job.mapped({name: results[name] for name in wanted})
