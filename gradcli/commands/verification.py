"""--check and --expect: putting a finished job's results before the judges."""

from __future__ import annotations

from gradcli.commands.inputs import Reader
from gradcli.commands.job import Job
from gradcli.errors import ComputeError
from gradcli.results import Outcome


def verify_outcome(job: Job, reader: Reader, outcome: Outcome) -> None:
    if job.request.check:
        _check(job, outcome)
    if job.request.expect:
        from gradcli.commands.expectation import judge_expectations

        judge_expectations(job, reader, outcome)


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
