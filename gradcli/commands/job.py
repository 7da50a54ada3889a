"""A request's program, lowered on its inputs. Each command that takes a program is a subclass of `Job`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from gradcli import dtypes
from gradcli.backends.interface import Settings
from gradcli.commands.inputs import BINDING, Input, Reader, converted, leaves_for, rounding_notes
from gradcli.commands.request import Request
from gradcli.control.chunks import batch_within_budget
from gradcli.derive.reach import note_idle_variables
from gradcli.errors import Code, Note, Notice, UsageError, did_you_mean
from gradcli.functions.arguments import as_axis
from gradcli.graph.node import Node, Workspace
from gradcli.graph.primitive import placeholder
from gradcli.lower.program import Source, source_of
from gradcli.lower.roles import index_only
from gradcli.ops.shapes import move_axis
from gradcli.results import Outcome
from gradcli.screen.screened import Screened

if TYPE_CHECKING:
    from gradcli.check.problem import Problem

# What each result is, by its name: (its form, which output or variable it is of, its order). See `check.problem.Claim`.
Meanings: TypeAlias = dict[str, tuple[str, int, int]]


def kept_names(names: Sequence[str], only: Sequence[str]) -> list[str]:
    """The results that --only keeps, in its order."""
    known = set(names) if only else ()
    for name in only:
        if name not in known:
            listed = ", ".join(names if len(names) < 14 else [*names[:10], "...", names[-1]])
            raise UsageError(f"there is no result {name}; the results are {listed}", hint=did_you_mean(name, names))
    return list(dict.fromkeys(only or names))


class Job:
    """A subclass says what its results are in `meanings`, and finds them in `compute`.

    `given` are the inputs as they were read, and `inputs` the same in the dtypes that the graph takes. `seeds` are the
    given tangents ("tangent x") and cotangents ("cotangent 0"). `leaves` has a node for each input and seed.
    Under --vmap, `cases`, `outputs` and `variables` are those of one case, and `mapped` turns such nodes into all
    cases. Work on these nodes inside `with job.space:`.
    """

    has_variables = True
    reusable = False  # A batch may run its `executable` again, on other inputs of the same types.

    def __init__(
        self, request: Request, source: Source, inputs: Mapping[str, Input], seeds: Mapping[str, Input], seed: Any = 0
    ) -> None:
        self.request, self.source, self.given, self.seeds, self.seed = request, source, dict(inputs), dict(seeds), seed
        self.warnings: list[Notice] = []
        # These two are filled by the first run, and shared with the copies that `on` makes.
        self._compiled: list[Screened] = []
        self._names: dict[str, None] = {}
        source.require_inputs(inputs)
        against = [] if request.against is None else [request.against]
        for flag, names in (("--wrt", request.wrt or ()), ("--vmap", dict(request.vmap)), ("--against", against)):
            for name in names:
                if name not in inputs:
                    hint = did_you_mean(name, inputs) or f"the inputs are {', '.join(inputs) or 'none'}"
                    raise UsageError(f"{flag} names {name}, which is not an input", hint=hint)
        self.wrt = self._candidates()
        # An input that serves only as an index or a size is neither cast nor a variable. A first lowering finds those.
        self.indices: set[str] = set()
        self.inputs = self.typed(inputs, cast=False)
        self._lower()
        with self.space:
            indexing = index_only(self.outputs)
        self.indices = {name for name, node in self.cases.items() if node in indexing}
        if request.wrt is None:
            only_an_axis = {request.against} - source.names.reads.keys()
            self.wrt = [name for name in self.wrt if name not in self.indices | only_an_axis]
        final = self.typed(inputs)
        changed = any(
            (x.array.dtype, x.weak) != (y.array.dtype, y.weak) for x, y in zip(final.values(), self.inputs.values())
        )
        self.inputs = final
        if changed:
            self._lower()
        if self.has_variables and not self.wrt:
            raise UsageError("there is nothing to differentiate by: the program has no numeric input", hint="use eval")
        self.variables = [self.cases[name] for name in self.wrt]
        self._prepare_notes()

    @classmethod
    def needs_scalar(cls, request: Request) -> bool:
        """Whether example inputs must give the program one number as its output."""
        return False

    @classmethod
    def source_for(cls, request: Request) -> Source:
        """The program, with whatever the options add to it."""
        return source_of(request.program)

    @classmethod
    def seeds_for(cls, request: Request, reader: Reader, inputs: Mapping[str, Input]) -> dict[str, Input]:
        """The arrays that the options give."""
        seeds = {
            f"cotangent {n}": reader.value(text, "--cotangent", inputs) for n, text in enumerate(request.cotangent)
        }
        seeds |= {f"error {name}": given.error for name, given in inputs.items() if given.error}
        if request.covariance is not None:
            seeds["covariance all"] = reader.value(request.covariance, "--covariance", inputs)
        for word in request.tangent:
            if not (match := BINDING.fullmatch(word)):
                raise UsageError(f"--tangent takes NAME=VALUE, not {word!r}")
            seeds[f"tangent {match[1]}"] = reader.value(match[2], f"--tangent {match[1]}", inputs)
        return seeds

    @cached_property
    def order(self) -> int:
        """That of the highest derivative."""
        return self.request.order

    @property
    def settings(self) -> Settings:
        return Settings(self.request.backend, self.request.mode, self.request.threads, exact=self.order == 1)

    def meanings(self) -> Meanings:
        """The results that --check can judge."""
        return {}

    def names(self) -> list[str]:
        """Those of all the results, in order."""
        return list(self.meanings())

    def compute(self, wanted: Sequence[str], outcome: Outcome) -> None:
        """Put at least the wanted results in the outcome."""
        raise NotImplementedError

    def run(self, outcome: Outcome, on_examples: bool = False) -> None:
        """Compute the results that --only keeps. Example inputs are results too."""
        examples = {f"input_{name}": given.array for name, given in self.inputs.items() if on_examples}
        if not self._names:
            self._names.update(dict.fromkeys(self.names()))
        names, first = self._names, self._against()
        kept = kept_names(list(dict.fromkeys([*first, *names, *examples])), self.request.only)
        if wanted := [name for name in kept if name in names]:
            self.compute(wanted, outcome)
        results, kept = first | outcome.results | examples, [*first, *kept]
        outcome.against, outcome.log = self.request.against, self.request.log
        outcome.results = {name: results[name] for name in kept}
        if on_examples:
            outcome.remarks.append(
                f"no inputs were given, so these results use example values for {', '.join(self.inputs)}"
            )

    def _against(self) -> dict[str, Any]:
        """The input that --against makes the first result."""
        if (name := self.request.against) is None:
            return {}
        if self.inputs[name].labels:
            raise UsageError(f"--against needs numbers, but {name} is text")
        if name in self.names() or name == "_meta":
            raise UsageError(f"--against names {name}, which is the name of a result too", hint="name another input")
        return {name: self.inputs[name].array}

    def computed(self, names: Sequence[str]) -> dict[str, Any]:
        """These results, without their warnings."""
        self.compute(names, scratch := Outcome(self.request.command))
        return scratch.results

    def to_check(self, outcome: Outcome) -> tuple[Problem, Mapping[str, Any], str]:
        """What --check is given: the problem, the numbers, and a remark if those only stand for the user's results."""
        return self.problem(), outcome.results, ""

    def picked(self) -> Sequence[range]:
        """The positions that --index keeps along each axis."""
        return ()

    def problem(self) -> Problem:
        """This job in the plain values that the independent check takes."""
        from gradcli.check.problem import Claim, Problem, Value

        def value(given: Input) -> Value:
            """Arbitrary precision reads an input as it was typed."""
            text = given.text if request.is_precise and not request.dtype else None
            return Value(given.array, source_of(text).tree if text else None)

        request = self.request
        seeds = [(key.split(" "), value(given)) for key, given in self.seeds.items()]
        return Problem(
            program=self.source.tree,
            inputs={name: value(given) for name, given in self.inputs.items()},
            claims={name: Claim(*meaning) for name, meaning in self.meanings().items()},
            wrt=self.wrt,
            indices=frozenset(self.indices),
            tangents={name: seed for (role, name), seed in seeds if role == "tangent"},
            cotangents=[seed for (role, _), seed in seeds if role == "cotangent"],
            errors={name: seed for (role, name), seed in seeds if role == "error"},
            covariance=next((seed for (role, _), seed in seeds if role == "covariance"), None),
            seed=self.seed,
            batched=request.batched,
            picked=self.picked(),
            vmap=dict(request.vmap),
            out_axis=request.out_axis or 0,
            takes_limits=request.is_precise,
            digits=request.digits,
        )

    def on(self, request: Request, inputs: Mapping[str, Input], seeds: Mapping[str, Input], seed: Any) -> Self:
        """The same graph, on other inputs of the same types."""
        job = object.__new__(type(self))
        vars(job).update(vars(self))
        job.request, job.given, job.seeds, job.seed, job.warnings = request, dict(inputs), dict(seeds), seed, []
        job.inputs = job.typed(inputs)
        return job

    @property
    def executable(self) -> Screened | None:
        """What computes the request's results, once it has been built."""
        return self._compiled[0] if self._compiled else None

    @executable.setter
    def executable(self, built: Screened) -> None:
        self._compiled[:] = [built]

    def _candidates(self) -> list[str]:
        if not self.has_variables:
            return []
        all_cast = self.request.dtype and dtypes.is_bool(dtypes.named(self.request.dtype))
        booleans = {name for name, given in self.given.items() if all_cast or dtypes.is_bool(given.array.dtype)}
        for name in booleans.intersection(self.request.wrt or ()):
            raise UsageError(f"{name} is boolean, so nothing can be differentiated by it")
        for name in (name for name in self.request.wrt or () if self.given[name].labels):
            raise UsageError(f"{name} is text, so nothing can be differentiated by it")
        return list(
            self.request.wrt or [name for name, x in self.given.items() if name not in booleans and not x.labels]
        )

    def typed(self, inputs: Mapping[str, Input], cast: bool = True) -> dict[str, Input]:
        """Inputs in the dtypes that the graph takes: as --dtype asks, and with integer variables as floats."""
        typed, variables = dict(inputs), set(self.wrt)
        for name, given in inputs.items():
            is_data = not (dtypes.is_bool(given.array.dtype) or given.labels or name in self.indices)
            if cast and self.request.dtype and is_data:
                typed[name] = given = converted(name, given, dtypes.named(self.request.dtype), self.warnings)
            if name in variables and dtypes.is_integer(given.array.dtype):
                typed[name] = given._replace(array=given.array.astype(dtypes.FLOAT))
        return typed

    def _prepare_notes(self) -> None:
        with self.space:
            note_idle_variables(self.outputs, self.variables, self.wrt)
        self._find_notes: Callable[[Sequence[Any]], list[Note]] | None = None
        if self.space.has_noted:
            from gradcli.runtime.notes import NoteFinder

            with self.space:
                outputs = list(self.mapped({str(place): y for place, y in enumerate(self.outputs)}).values())
                self._find_notes = NoteFinder(
                    list(self.leaves.values()), outputs, Settings(threads=self.request.threads)
                )

    def notes(self, outcome: Outcome) -> list[Note]:
        """What building the graph found, and what holds at these inputs."""
        notes = [*self.space.notes, *(self._find_notes(self.arrays) if self._find_notes else ())]
        for name, given in self.given.items() if self.request.dtype else ():
            notes += rounding_notes(name, given, self.inputs[name].array)
        branches = set(self.space.branches)
        is_finite = all(warning.code != Code.NONFINITE for warning in outcome.warnings)
        if branches and is_finite and self.executable and self.executable.needed_masks(self.arrays):
            message = (
                "a discarded branch held a NaN or an infinity; that is harmless here, but PyTorch and JAX may give NaN"
            )
            notes.append(Note("discarded", message, branches.pop() if len(branches) == 1 else None))
        return notes

    def _lower(self) -> None:
        self.space = Workspace(deepcopy(self.seed))
        with self.space:
            self.leaves = leaves_for({**self.inputs, **self.seeds})
            self.stacked: dict[Node, Node] = {}
            self.cases = {name: self.leaves[name] for name in self.inputs}
            for name, axis in self.request.vmap:
                self.cases[name] = self.one_case(self.leaves[name], axis)
            self.size = None
            if self.stacked:
                from gradcli.functions.control import common_length

                self.size = common_length(list(self.stacked.values()), "the --vmap axes")
            self.outputs = self.source.lower(self.cases)

    def one_case(self, whole: Node, axis: int) -> Node:
        """A placeholder for one slice of `whole` along a mapped axis."""
        stack = move_axis(whole, as_axis(axis, whole.ndim), 0)
        case = placeholder(stack.shape[1:], stack.dtype)
        self.stacked[case], self.space.labels[case] = stack, self.space.labels.get(whole)
        return case

    def mapped(self, results: Mapping[str, Node]) -> dict[str, Node]:
        if self.size is None:
            return dict(results)
        stacks = batch_within_budget(list(results.values()), self.stacked, self.size)
        return {name: move_axis(y, 0, as_axis(self.request.out_axis or 0, y.ndim)) for name, y in zip(results, stacks)}

    @property
    def arrays(self) -> list[Any]:
        """The value of each of `leaves`."""
        return [given.array for given in (*self.inputs.values(), *self.seeds.values())]
