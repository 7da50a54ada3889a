"""Reverse passes over the tape: `grad` and `Tensor.backward`, and the row-sparse gradients of lookup tables."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from gradcli.api.arrays import require_flags, warn
from gradcli.api.capture import as_recorded, by_serial, history, identity, join
from gradcli.api.detached import conversions, warn_if_detached
from gradcli.api.eager import AbstractTensor, Tensor, apply, as_tensor, call, call_on, known_data, make, zeros_like
from gradcli.api.kinks import warn_of_kinks
from gradcli.api.operation import Flags, overflow_trap, spec_of
from gradcli.api.tape import Ancestry, Entry, Trace, current_mode, in_mode, refuse_in_trace
from gradcli.backends.numpy_backend import all_finite
from gradcli.derive.transforms import as_seed
from gradcli.dtypes import is_inexact
from gradcli.errors import Code, Notice, UsageError
from gradcli.fitting.updates import summed_rows
from gradcli.functions.arguments import leaves_of
from gradcli.functions.registry import FUNCTIONS
from gradcli.graph.node import Node
from gradcli.graph.primitive import placeholder
from gradcli.ops.markers import STOP_GRADIENT
from gradcli.ops.shapes import voids_like

_ONLY: Flags = (True,)


class RowSparse(Tensor):
    """A tensor that is zero outside some rows. It is written out in full only when something computes with it."""

    __slots__ = ("_rows", "_values", "_dense")
    _rows: np.ndarray
    _values: np.ndarray
    _dense: Any

    @property
    def _data(self) -> Any:
        if self._dense is None:
            self._dense = np.zeros(self.shape, self.dtype)
            self._dense[self._rows] = self._values
        return self._dense

    @_data.setter
    def _data(self, _: Any) -> None:
        self._dense = None

    @property
    def is_sparse(self) -> bool:
        return True

    @property
    def rows(self) -> np.ndarray:
        """The touched rows' numbers, rising, each once."""
        return self._rows.copy()

    @property
    def values(self) -> np.ndarray:
        """The gradient in each of `rows`."""
        return self._values.copy()

    def plus(self, other: RowSparse) -> RowSparse:
        return row_sparse(
            self, np.concatenate([self._rows, other._rows]), np.concatenate([self._values, other._values])
        )

    def added_to(self, dense: np.ndarray) -> np.ndarray:
        total = np.array(dense)
        total[self._rows] += self._values
        return total

    def __repr__(self) -> str:
        return f"tensor(<{len(self._rows)} rows>, shape={self.shape}, dtype={self.dtype})"


def row_sparse(table: Tensor, ids: Any, updates: Any) -> RowSparse:
    """A gradient for the table: the updates, added up in order at their ids."""
    made = make(updates, spec_of(table), cls=RowSparse)
    ids = np.ravel(ids).astype(np.int64)
    made._rows, made._values = summed_rows(ids, np.reshape(updates, (len(ids), *table.shape[1:])))
    return made


class BackwardPath:
    """The entries that a gradient passes through, latest first, each with the inputs that it passes to.

    With no `targets`, those become the tensors on the way that keep a gradient.
    """

    def __init__(self, outputs: Sequence[Tensor], targets: Sequence[Tensor] | None, stops: Collection[int] = ()):
        self.seen: set[int] = set()
        self.cutoff = 0
        self.targets = list(targets or ())
        self.stops = stops
        entries = self._reachable(outputs, targets)
        self.steps: list[tuple[Entry, Any]] = (
            [(entry, entry.needs) for entry in reversed(entries)] if targets is None else self._to_targets(entries)
        )

    def _reachable(self, outputs: Sequence[Tensor], targets: Sequence[Tensor] | None) -> list[Entry]:
        seen, stops = self.seen, self.stops
        earliest = min([x._serial for x in targets or ()], default=-1)
        entries: set[Entry] = set()
        pending = [y for y in outputs if y._requires]
        while pending:
            x = pending.pop()
            serial, entry = x._serial, x._entry
            if serial in seen:
                continue
            seen.add(serial)
            if x._keeps_grad and targets is None:
                self.targets.append(x)
            if entry is None or entry in entries:
                continue
            if entry.freed or entry.serial <= earliest or serial in stops:
                self._require_unneeded(x, entry, targets)
                self.cutoff = max(self.cutoff, entry.serial)
            elif entry.needs and True in entry.needs:
                entries.add(entry)
                pending += (
                    [y for y, flag in zip(entry.inputs, entry.needs) if flag] if False in entry.needs else entry.inputs
                )
        return sorted(entries, key=by_serial)

    def _require_unneeded(self, x: Tensor, entry: Entry, targets: Sequence[Tensor] | None) -> None:
        """Refuse to stop at a freed entry that a target may lie behind."""
        if not entry.freed or x._serial in self.stops:
            return
        if targets is None or any(t._serial < entry.serial and entry.freed.may_hold(t._serial) for t in targets):
            hint = "pass retain_graph=True to that pass, or compute the result again"
            raise UsageError("the graph was freed by an earlier backward pass, so it cannot be used again", hint=hint)

    def _to_targets(self, entries: list[Entry]) -> list[tuple[Entry, Any]]:
        leads = {x._serial for x in self.targets}
        steps = []
        for entry in entries:
            needs = tuple([flag and x._serial in leads for x, flag in zip(entry.inputs, entry.needs or ())])
            if True in needs:
                steps.append((entry, needs))
                leads.update(s for s in range(entry.serial, entry.serial + len(entry.op.specs)) if s not in self.stops)
        return steps[::-1]

    def cotangents(self, entry: Entry, totals: dict[int, Any]) -> tuple[list[Any], Flags]:
        """The cotangents that have reached an entry's outputs, and which outputs those are."""
        serials = range(entry.serial, entry.serial + len(entry.op.specs))
        given = tuple([serial in totals and serial not in self.stops for serial in serials])
        return [totals[serial] for serial, flag in zip(serials, given) if flag], given

    def free(self) -> None:
        ancestry = Ancestry(self.seen, self.cutoff)
        for entry, _ in self.steps:
            entry.freed, entry.inputs, entry.arrays = ancestry, (), []


def _as_cotangent(given: Node, shape: tuple[int, ...], dtype: str) -> Node:
    return as_seed(given, placeholder(shape, dtype), "cotangent")


def _seed(y: Tensor, given: Any) -> Tensor:
    if given is None:
        ones = np.ones(y.shape, y.dtype) if y.shape else y.dtype.type(1)
        return make(ones, spec_of(ones))
    return call("the cotangent", _as_cotangent, as_tensor(given, "a cotangent"), y.shape, y.dtype)


def _on_arrays(path: BackwardPath, seeds: Sequence[tuple[Tensor, Tensor]]) -> list[Any]:
    """Each target's gradient as an array or a row-sparse tensor, or None. Nothing is recorded."""
    totals: dict[int, Any] = {}
    for y, seed in seeds:
        totals[y._serial] = totals[y._serial] + seed._data if y._serial in totals else seed._data
    kept = {x._serial for x in path.targets}
    lookups: dict[int, RowSparse] = {}
    for entry, needs in path.steps:
        op, serial, inputs = entry.op, entry.serial, entry.inputs
        if len(op.specs) > 1:
            cotangents, given = path.cotangents(entry, totals)
        elif serial in totals:
            cotangents, given = [totals[serial] if serial in kept else totals.pop(serial)], _ONLY
        else:
            continue
        if op.looks_up_rows and inputs[0]._entry is None:
            rows, table = row_sparse(inputs[0], entry.arrays[1], cotangents[0]), inputs[0]._serial
            lookups[table] = lookups[table].plus(rows) if table in lookups else rows
        elif cotangents:
            run, places = op.pullbacks.get((needs, given)) or op.pullback(needs, given)
            for place, share in zip(places, run(entry.arrays + cotangents)):
                key = inputs[place]._serial
                totals[key] = totals[key] + share if key in totals else share
    for table, rows in lookups.items():
        totals[table] = rows.added_to(totals[table]) if table in totals else rows
    return [totals.get(x._serial) for x in path.targets]


def _on_tensors(
    path: BackwardPath, outputs: Sequence[Tensor], given: Sequence[Any], warned_of_kinks: bool
) -> list[Tensor | None]:
    """Each target's gradient, computed by operations that are themselves recorded."""
    trace = current_mode().trace or Trace("a backward pass", None)
    totals: dict[int, Tensor] = {}
    degenerate = False

    def add(x: Tensor, share: Tensor) -> None:
        totals[x._serial] = totals[x._serial] + share if x._serial in totals else share

    with in_mode(True, trace):
        for y, cotangent in zip(outputs, given):
            if y._requires:
                add(y, _seed(y, cotangent))
        for entry, needs in path.steps:
            cotangents, flags = path.cotangents(entry, totals)
            if cotangents:
                vjp, places = entry.op.vjp(needs, flags)
                operands = [*map(as_recorded, entry.inputs, entry.arrays), *cotangents]
                shares = apply(vjp, operands) if places else []
                degenerate = degenerate or vjp.is_degenerate(list(map(known_data, operands)))
                for place, share in zip(places, shares):
                    add(entry.inputs[place], share)
        gradients = [identity(totals[x._serial]) if x._serial in totals else None for x in path.targets]
    known = [g for g in gradients if g is not None and type(g) is not AbstractTensor]
    if known and (degenerate or trace.overflowed or not all(all_finite(g._data) for g in known)):
        warn(notice for notice in _compute_again(known) if not (warned_of_kinks and notice.code == Code.KINK))
    return gradients


def _compute_again(gradients: list[Tensor]) -> list[Notice]:
    """Run the whole history as one graph, which alone can tell a discarded zero from a computed one."""
    op, inputs = join(history(gradients), [], gradients)
    results, notices = op.run_checked([x._data for x in inputs], explain=current_mode().trace is None)
    for gradient, result in zip(gradients, results):
        gradient._data = result
    return notices


def _void_like(x: Node) -> Node:
    return STOP_GRADIENT(voids_like(x))


def _is_finite(gradient: Any) -> bool:
    return gradient is None or all_finite(gradient._values if type(gradient) is RowSparse else gradient)


def _gradients(path: BackwardPath, outputs: Sequence[Tensor], given: Sequence[Any], create_graph: bool) -> list[Any]:
    """A tensor for each target, or None where nothing arrived."""
    traced = current_mode().trace is not None
    at_kink = not traced and warn_of_kinks(path.steps, outputs, path.targets)
    if not create_graph and not traced:
        seeds = [(y, _seed(y, cotangent)) for y, cotangent in zip(outputs, given)]
        try:
            found = overflow_trap().run(_on_arrays, path, [(y, seed) for y, seed in seeds if y._requires])
            if all(map(_is_finite, found)):
                pairs = zip(found, path.targets)
                return [g if g is None or type(g) is RowSparse else make(g, x._spec.strong()) for g, x in pairs]
        except FloatingPointError:
            pass
    gradients = _on_tensors(path, outputs, given, at_kink)
    return gradients if create_graph else [None if g is None else g.detach() for g in gradients]


def _frees_graph(retain_graph: Any, create_graph: Any, allow_unused: Any = False) -> bool:
    retain_graph = create_graph if retain_graph is None else retain_graph
    require_flags(create_graph=create_graph, retain_graph=retain_graph, allow_unused=allow_unused)
    return not retain_graph


def backward(y: Tensor, gradient: Any = None, retain_graph: bool | None = None, create_graph: bool = False) -> None:
    """Add to the `.grad` of all that this was computed from. `gradient` is its cotangent; ones by default."""
    refuse_in_trace("backward", "use gradcli.grad, which returns the gradients")
    free = _frees_graph(retain_graph, create_graph)
    if not y._requires:
        hint = "make the variables with requires_grad=True, and compute outside no_grad"
        raise UsageError("this tensor was not computed from one that requires a gradient", hint=hint)
    path = BackwardPath([y], None)
    if conversions:
        warn_if_detached([y], None, path.seen if free else ())
    gradients = _gradients(path, [y], [gradient], create_graph)
    for x, new in zip(path.targets, gradients):
        if new is not None:
            x._grad = new if x._grad is None else _sum(x._grad, new, create_graph)
            x._grad._requires |= create_graph
    if free:
        path.free()


def _sum(old: Tensor, new: Tensor, recording: bool) -> Tensor:
    if type(old) is RowSparse and type(new) is RowSparse:
        return old.plus(new)
    with in_mode(recording, None):
        return old + new


def tensors_of(value: Any, what: str, containers: Any = list | tuple) -> list[Tensor]:
    items = list(value) if isinstance(value, containers) else [value]
    for item in items:
        if not isinstance(item, Tensor):
            raise UsageError(f"{what} must be a tensor or a list of tensors, but holds {type(item).__name__}")
    return items


def _cotangents_for(outputs: list[Tensor], grad_outputs: Any) -> list[Any]:
    if grad_outputs is None:
        return [None] * len(outputs)
    given = list(grad_outputs) if isinstance(grad_outputs, list | tuple) else [grad_outputs]
    if len(given) != len(outputs):
        raise UsageError(f"there are {len(outputs)} outputs, but {len(given)} grad_outputs")
    for item in given:
        if item is not None and not isinstance(item, Tensor | np.ndarray | np.generic):
            raise UsageError(f"each of grad_outputs must be a tensor, an array or None, not {type(item).__name__}")
    return given


def require_variables(inputs: Sequence[Tensor]) -> None:
    for place, x in enumerate(inputs):
        if not x._requires:
            hint = "make it with requires_grad=True, before computing from it"
            raise UsageError(f"input {place} does not require a gradient, so its uses were not recorded", hint=hint)
    trace = current_mode().trace
    while trace:
        trace.outside_variables += [x for x in inputs if x._serial < trace.start]
        trace = trace.outer


def as_derivatives(results: list[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """A derivative can be differentiated again even if it is constant, as the Hessian of a quadratic is."""
    if current_mode().recording and any(x._requires for x in inputs):
        for y in results:
            y._requires = is_inexact(y.dtype)
    return results


def from_tape(name: str, y: Any, x: Any, *options: Any) -> list[Tensor]:
    """A derivative form of the language, on tensors that were computed from others. It frees nothing."""
    ys, xs = (tensors_of(each, f"each argument of {name}") for each in (y, x))
    require_variables(xs)
    warn_if_detached(ys, xs, ())
    op, others = join([entry for entry, _ in reversed(BackwardPath(ys, xs).steps)], xs, ys)
    one_y, one_x = isinstance(y, Tensor), isinstance(x, Tensor)

    def build(params: list[Node], outputs: list[Node], _: list[Node]) -> list[Node]:
        variables = params[0] if one_x else tuple(params[: len(xs)])
        return leaves_of(FUNCTIONS[name](outputs[0] if one_y else tuple(outputs), variables, *options))

    return as_derivatives(apply(op.derived((name, one_y, one_x, len(xs), *options), [], build), [*xs, *others]), xs)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
    no_grad_vars: Tensor | Collection[Tensor] | None = None,
    *,
    order: int = 1,
) -> tuple[Any, ...]:
    """The gradients of the outputs' sum, weighted by `grad_outputs`, one for each input. No `.grad` is touched.

    An input that was not used gets zeros, or None with `allow_unused`. Nothing passes through `no_grad_vars`.
    With `create_graph` the gradients can be differentiated. Unless that or `retain_graph` is set, the graph is freed.
    Each further `order` is the gradient of the last one's sum, by the same input. Those keep the graph.
    """
    if order != 1:
        if grad_outputs is not None or no_grad_vars is not None:
            raise UsageError("order cannot go with grad_outputs or no_grad_vars", hint="weight the outputs first")
        return tuple(from_tape("grad", outputs, inputs, order))
    ys, xs = tensors_of(outputs, "outputs"), tensors_of(inputs, "inputs")
    if not ys or not xs:
        raise UsageError("grad needs at least one output and one input")
    given = _cotangents_for(ys, grad_outputs)
    stops = [] if no_grad_vars is None else tensors_of(no_grad_vars, "no_grad_vars", list | tuple | set | frozenset)
    free = _frees_graph(retain_graph, create_graph, allow_unused)
    require_variables(xs)
    path = BackwardPath(ys, xs, {x._serial for x in stops})
    if conversions:
        warn_if_detached(ys, xs, path.seen if free else ())
    results: list[Tensor | None] = []
    for x, gradient in zip(xs, _gradients(path, ys, given, create_graph)):
        if gradient is None and (x._serial in path.seen or not allow_unused):
            gradient = call_on("grad", _void_like, x) if current_mode().trace else zeros_like(x)
        if gradient is not None:
            gradient._requires = bool(create_graph)
        results.append(gradient)
    if free and not current_mode().trace:
        path.free()
    return tuple(results)
