"""--check and --expect: putting a finished job's results before the independent judges in `gradcli.check`."""

from __future__ import annotations

from typing import Any

from gradcli.check.expect import compare
from gradcli.commands.inputs import BINDING, Reader
from gradcli.commands.job import Job
from gradcli.errors import ComputeError, UsageError, did_you_mean
from gradcli.results import Outcome


def verify_outcome(job: Job, reader: Reader, outcome: Outcome) -> None:
    if job.request.check:
        _check(job, outcome)
    if job.request.expect:
        _expect(job, reader, outcome)


def _check(job: Job, outcome: Outcome) -> None:
    from gradcli.check.verify import verify

    try:
        problem, results, remark = job.to_check(outcome)
    except ComputeError as error:
        outcome.extra["check"] = {"status": "unchecked", "method": "nothing was compared", "entries": 0, "max_error": 0}
        outcome.fail(3, f"unchecked: there are no numbers to check at these inputs: {error.message}")
        return
    details, summary, reasons = verify(problem, {name: results[name] for name in results if name in problem.claims})
    outcome.extra["check"] = details | {"method": remark + details["method"]}
    if details["entries"]:
        outcome.remarks.append(f"check{' passed' * (details['status'] == 'passed')}: {remark}{summary}")
    for reason in reasons:
        outcome.fail(3, f"{'check failed' if details['status'] == 'failed' else 'unchecked'}: {reason}")


def _expect(job: Job, reader: Reader, outcome: Outcome) -> None:
    request, listed = job.request, ", ".join(outcome.results)
    reports: dict[str, dict[str, Any]] = {}
    for word in request.expect:
        if not (match := BINDING.fullmatch(word)):
            raise UsageError(f"--expect takes NAME=VALUE, not {word!r}", hint=f"NAME is one of {listed}")
        name = match[1]
        result: Any = outcome.results.get(name)
        if result is None:
            hint = (
                "add it to --only" if request.only and name in job.meanings() else did_you_mean(name, outcome.results)
            )
            raise UsageError(f"--expect names {name}, but the results are {listed}", hint=hint)
        yours = reader.value(match[2], f"--expect {name}", job.given)
        comparison = compare(name, result, yours.array, request.rtol, request.atol)
        if reports.get(name, {}).get("status") != "failed":
            reports[name] = comparison.details
        if comparison.matches:
            outcome.remarks.append(comparison.message)
        else:
            outcome.fail(3, f"--expect failed: {comparison.message}")
    outcome.extra["expect"] = reports
