"""Lowered and compiled jobs, kept for later requests that differ only in their inputs' values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gradcli.commands.inputs import Input
from gradcli.commands.job import Job
from gradcli.commands.request import Request
from gradcli.lower.program import Source

_MOST_JOBS = 256
_MOST_NODES = 500_000
_MOST_VARIANTS = 8  # Jobs with the same options and types may still differ in a size or mask read from the values.
_NOT_IN_THE_GRAPH = frozenset({"inputs", "tangent", "cotangent", "expect", "output", "file"})


class JobCache:
    def __init__(self) -> None:
        self.jobs: dict[Any, list[Job]] = {}  # least recently used first

    def job(
        self,
        kind: type[Job],
        request: Request,
        source: Source,
        inputs: Mapping[str, Input],
        seeds: Mapping[str, Input],
        seed: Any,
    ) -> Job:
        options = tuple([item for item in vars(request).items() if item[0] not in _NOT_IN_THE_GRAPH])
        types = tuple(
            [(name, x.array.shape, x.array.dtype, x.weak, x.labels) for name, x in (*inputs.items(), *seeds.items())]
        )
        variants = self.jobs[options, types] = self.jobs.pop((options, types), [])
        for known in variants:
            job = known.on(request, inputs, seeds, seed)
            if job.executable is not None and job.executable.fits(job.arrays):
                return job
        self._make_room()
        job = kind(request, source, inputs, seeds, seed)
        if not job.space.has_drawn:  # A program's random numbers depend on how many its inputs drew.
            variants[:] = [known for known in variants if known.executable][1 - _MOST_VARIANTS :]
            variants.append(job.on(request, {}, {}, seed))
        return job

    def _make_room(self) -> None:
        nodes = 0
        for count, (key, variants) in enumerate(reversed(list(self.jobs.items()))):
            for job in variants:
                job.space.values.clear()  # Only lowering needed them, and they may be large.
                nodes += len(job.space.table)
            if count >= _MOST_JOBS or (count and nodes > _MOST_NODES):
                del self.jobs[key]
