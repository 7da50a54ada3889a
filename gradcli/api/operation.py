"""A closed graph that tensors pass through: a library call, a traced function, or a derivative of either."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import Context
from functools import cached_property, reduce
from operator import or_
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gradcli import limits
from gradcli.api.arrays import unshared
from gradcli.api.closures import Getter, all_outputs, one_output
from gradcli.backends.interface import Settings
from gradcli.derive.kinks import has_kinks, strip_markers
from gradcli.derive.reverse import pull_back
from gradcli.derive.transforms import Differentiable
from gradcli.errors import Notice
from gradcli.graph.interpreter import Plan, guards_hold
from gradcli.graph.node import Node, Shape, Workspace, workspace
from gradcli.graph.primitive import leaf
from gradcli.graph.walk import keeping_origin, ordered, substitute
from gradcli.locks import ForkSafeLock
from gradcli.ops.constants import scalar
from gradcli.ops.markers import STOP_GRADIENT, WATCHING
from gradcli.screen.screened import Screened
from gradcli.simplify.pipeline import simplify

Flags = tuple[bool, ...]
ONCE = Settings(exact=False)
_KEPT_VARIANTS = 8
_caches_lock = ForkSafeLock()

# Code that runs in this context raises on overflow. NumPy keeps its error state in a context variable,
# and entering a context is far quicker than `np.errstate`.
_overflow_trap = Context()
_overflow_trap.run(np.seterr, all="ignore", over="raise")
overflow_trap = _overflow_trap.copy
_no_trap = Context()
_no_trap.run(np.seterr, all="ignore")
_unwatched = _no_trap.copy


def remember(cache: dict[Any, list[Any]], key: Any, variant: Any, signatures: int = 64) -> None:
    """Keep a graph for a signature, whose variants differ in their guards. The oldest make room for new ones."""
    with _caches_lock:
        cache[key] = [variant, *cache.pop(key, [])][:_KEPT_VARIANTS]
        if len(cache) > signatures:
            del cache[next(iter(cache))]


class _Unnamed:
    """The name of a leaf that stands for a tensor. Each is unlike any other; a warning says "the input tensor"."""

    def __str__(self) -> str:
        return "tensor"


class Spec:
    """An array's shape and dtype. Equal specs are one object, so they hash quickly."""

    __slots__ = ("shape", "dtype", "weak", "__weakref__")

    def __init__(self, shape: Shape, dtype: np.dtype, weak: bool) -> None:
        self.shape, self.dtype, self.weak = shape, dtype, weak

    def strong(self) -> Spec:
        return spec_of(self) if self.weak else self

    def placeholder(self) -> Node:
        return leaf(_Unnamed(), self.shape, self.dtype, self.weak)


_specs: WeakValueDictionary[Any, Spec] = WeakValueDictionary()


def spec_of(array: Any, weak: bool = False) -> Spec:
    key = (array.shape, array.dtype, weak)
    return _specs.get(key) or _specs.setdefault(key, Spec(*key))


class Operation:
    """Outputs as a function of `params`. Make it inside the workspace of its nodes, whose guards it takes.

    With `settings` it runs as an `Executable`. Without, it is small and runs as a bare plan of NumPy kernels.
    """

    def __init__(self, params: Sequence[Node], outputs: Sequence[Node], settings: Settings | None = None) -> None:
        self.space = workspace()
        self.params, self.outputs, self.settings = list(params), list(outputs), settings
        self.guards = dict(self.space.guards)
        self.specs = [spec_of(y, y.weak) for y in outputs]
        given = set(params)
        self.nodes = [node for node in ordered([*outputs, *self.guards], given) if node not in given]
        self.sources = self._sources()  # for each output, a bit for each parameter that its derivative can reach
        reached = reduce(or_, self.sources, 0)
        self.flows = tuple(bool(reached >> place & 1) for place in range(len(params)))
        self.has_kinks = has_kinks(self.outputs)
        self._kink_alarms: dict[Flags, Operation] = {}
        self.pullbacks: dict[Any, tuple[Callable[..., Any], list[int]]] = {}
        self.looks_up_rows = False  # It is true of an embedding whose table takes a row-sparse gradient.
        self._derived: dict[Any, list[Operation]] = {}
        self._reached: dict[Any, list[int]] = {}
        self._lock = ForkSafeLock()

    def _sources(self) -> list[int]:
        bits = {x: 1 << place if x.is_inexact else 0 for place, x in enumerate(self.params)}
        for node in self.nodes:
            passes = (node.parts is not None or node.is_inexact) and node.op is not STOP_GRADIENT
            args = node.args[:1] if node.op is WATCHING else node.args
            bits[node] = reduce(or_, [bits[arg] for arg in args], 0) if passes else 0
        return [bits[y] for y in self.outputs]

    def inline(self, args: Sequence[Node]) -> list[Node]:
        """The outputs for these arguments, in the active workspace, which takes on the guards."""
        new = dict(zip(self.params, args))
        with keeping_origin() as space:
            for node in self.nodes:
                space.span, space.derived = node.span, node.derived
                new[node] = node.op.make(*[new[arg] for arg in node.args], **node.params)
            space.guards.update({new[node]: value for node, value in self.guards.items()})
        return [new[y] for y in self.outputs]

    @cached_property
    def _guard_plan(self) -> tuple[Plan, list[int]]:
        read = set(ordered(self.guards))
        return Plan(self.params, list(self.guards)), [place for place, x in enumerate(self.params) if x in read]

    def fits(self, arrays: Sequence[Any]) -> bool:
        """Whether the values that were read while tracing are the same for these. None is an unknown array."""
        if not self.guards:
            return True
        plan, read = self._guard_plan
        if any(arrays[place] is None for place in read):
            return False
        return guards_hold(self.guards, plan, arrays)

    @cached_property
    def _simplified(self) -> list[Node]:
        with self._lock, self.space:
            return simplify(strip_markers(self.outputs)[0], rounding=False)

    @cached_property
    def _alarm(self) -> Plan | None:
        with self._lock, self.space:
            alarm = strip_markers(self.outputs)[1]
            return Plan(self.params, [alarm]) if alarm else None

    def is_degenerate(self, arrays: Sequence[Any]) -> bool:
        """Whether a derivative rule in it meets a point that it marked, such as repeated eigenvalues."""
        if self._alarm is None or any(array is None for array in arrays):
            return False
        with np.errstate(all="ignore"):
            return bool(self._alarm(arrays)[0])

    def meets_kink(self, needs: Flags, arrays: list[Any]) -> bool:
        """Whether a derivative by the parameters that `needs` flags meets a kink. `arrays` start with theirs."""

        def build(params: list[Node], outputs: list[Node], _: list[Node]) -> list[Node]:
            function = Differentiable(outputs, [x for x, flag in zip(params, needs) if flag])
            return [strip_markers(function.vjp())[1] or scalar(False)]

        alarm = self._kink_alarms.get(needs) or self._kink_alarms.setdefault(needs, self.derived(needs, [], build))
        arrays = arrays[: len(self.params)]
        if self.settings:
            return bool(alarm.run_checked(arrays, explain=False)[0][0])
        return bool(_unwatched().run(alarm.kernel, arrays))

    @cached_property
    def plan(self) -> Plan:
        plan = Plan(self.params, self._simplified)
        limits.require_memory(max(plan.peak_bytes, *[y.nbytes for y in self.outputs], 0), "the result")
        return plan

    @cached_property
    def kernel(self) -> Getter:
        """The only output, as a function of the list of arrays."""
        return one_output(self.plan, self.params, self._simplified[0])

    @cached_property
    def _executable(self) -> Screened:
        several = len(self.outputs) > 1
        named = {f"result {place}" if several else "the result": y for place, y in enumerate(self.outputs)}
        with self.space:
            return Screened(self.params, named, self.settings or Settings("numpy"))

    def run_checked(self, arrays: Sequence[Any], explain: bool) -> tuple[list[Any], list[Notice]]:
        """The outputs, free of any NaN from a discarded element, and the warnings if `explain` is set."""
        with self._lock:
            if self._lock.was_abandoned:
                self._lock.was_abandoned = False
                vars(self).pop("_executable", None)
            results, notices = self._executable(arrays, explain)
            return unshared(results), notices

    def derived(self, key: Any, extra: Sequence[Spec], build: Callable[..., Sequence[Node]]) -> Operation:
        """The operation `build(params, outputs, extra params)`, on this one's parameters and then the extra ones."""
        key = (key, *extra)
        if found := self._derived.get(key):
            return found[0]
        with Workspace():
            params = [spec_of(x, x.weak).placeholder() for x in self.params]
            more = [spec.placeholder() for spec in extra]
            made = Operation(params + more, build(params, self.inline(params), more), self.settings)
        remember(self._derived, key, made)
        return made

    def vjp(self, needs: Flags, given: Flags) -> tuple[Operation, list[int]]:
        """The VJP, on the parameters and the `given` outputs' cotangents, and which parameters its results are for."""

        def build(params: list[Node], outputs: list[Node], cotangents: list[Node]) -> list[Node]:
            wanted = [place for place, flag in enumerate(needs) if flag]
            outputs = [y for y, flag in zip(outputs, given) if flag]
            shares = dict(zip(wanted, pull_back(outputs, [params[place] for place in wanted], cotangents)))
            self._reached[needs, given] = [place for place in wanted if shares[place]]
            return [share for share in shares.values() if share]

        specs = [spec.strong() for spec, flag in zip(self.specs, given) if flag]
        return self.derived((needs, given), specs, build), self._reached[needs, given]

    def pullback(self, needs: Flags, given: Flags) -> tuple[Callable[..., Any], list[int]]:
        """`vjp` as a function of one list of arrays: the arguments, the results, then the given cotangents.

        At a degenerate point it raises, as it does on overflow, so that the slower pass runs and warns.
        """
        vjp, places = self.vjp(needs, given)
        count, saved = len(self.params), len(self.params) + len(self.outputs)
        reusing = None if self.settings else self._reusing_results(vjp)

        def run(arrays: list[Any]) -> Any:
            operands = arrays[:count] + arrays[saved:]
            if vjp.is_degenerate(operands):
                raise FloatingPointError
            return reusing(arrays) if reusing else vjp.run_checked(operands, explain=False)[0]

        return self.pullbacks.setdefault((needs, given), (reusing if reusing and not vjp._alarm else run, places))

    def _reusing_results(self, vjp: Operation) -> Callable[..., Any]:
        """The VJP of a small operation, which reads the saved results instead of computing them again."""
        count = len(self.params)
        with Workspace():
            params = [spec_of(x, x.weak).placeholder() for x in vjp.params]
            stand_ins = [spec.placeholder() for spec in self.specs]
            nodes = strip_markers(self.inline(params[:count]) + vjp.inline(params))[0]
            known = {y: stand_in for y, stand_in in zip(nodes, stand_ins) if y.args}
            shares = simplify(substitute(nodes[len(stand_ins) :], known), rounding=False)
            return all_outputs(params[:count] + stand_ins + params[count:], shares)
