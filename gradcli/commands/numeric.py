"""Computing the results of eval and the derivative commands."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gradcli import limits
from gradcli.commands.derivatives import matrix_selection, result_graph
from gradcli.commands.job import Job
from gradcli.commands.options import MATRICES
from gradcli.jacobians.dense import matrix_dtype
from gradcli.results import Outcome
from gradcli.runtime.executable import Executable

_SMALLER_MATRIX = "ask for less: --sparse, --index, --diagonal, or a product (jvp, vjp, hvp)"


def executable_for(job: Job, wanted: Sequence[str]) -> Executable:
    request = job.request
    hint = _SMALLER_MATRIX if request.command in MATRICES else None
    if hint and request.command in wanted:
        shape = matrix_selection(job).shape
        size = matrix_dtype(job.outputs, job.variables).itemsize * int(np.prod(shape, dtype=object))
        limits.require_memory(size, f"a {request.command} of shape {shape}", hint)
    graph = result_graph(job, wanted)
    with job.space:
        return Executable(list(job.leaves.values()), graph, request.settings, hint)


def compute(job: Job, wanted: Sequence[str], outcome: Outcome) -> None:
    executable = job.executable = job.executable or executable_for(job, wanted)
    record_run(executable, job, outcome)


def record_run(executable: Executable, job: Job, outcome: Outcome) -> None:
    arrays, warnings = executable(job.arrays)
    outcome.results.update(zip(executable.outputs, map(np.asarray, arrays)))
    outcome.warnings += warnings
    outcome.backend = executable.backend
