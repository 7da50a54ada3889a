"""Running --check in tests."""

import numpy as np

from gradcli.lower.program import source_of
from tests.support.helpers import run


def checked(command, program, *words, **arrays):
    """The outcome of a checked command, given those of the arrays that the program reads."""
    read = {name: x for name, x in arrays.items() if name in source_of(program).names.reads}
    return run(command, program, *words, "--check", "--backend", "numpy", **read)


def status(*words, **arrays):
    return checked(*words, **arrays).extra["check"]["status"]


def assert_exactly_right(*words, **arrays):
    """The check passes on every entry, and has excused none that matters."""
    outcome = checked(*words, **arrays)
    details = outcome.extra["check"]
    assert details["status"] == "passed", outcome.failures
    assert all(part["entries"] == part["of"] for part in details["results"].values())
    # An entry that is all rounding, such as a sum that happens to cancel, is excused on its sensitivity.
    tiny = sum((abs(x) < 1e-13).sum() for x in outcome.results.values() if isinstance(x, np.ndarray))
    assert details["excused"].get("sensitive", 0) <= tiny, outcome.remarks
