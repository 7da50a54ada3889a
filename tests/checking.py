"""Running --check in tests."""

from gradcli.lower.program import source_of
from tests.helpers import run


def checked(command, program, *words, **arrays):
    """The outcome of a checked command, given those of the arrays that the program reads."""
    read = {name: x for name, x in arrays.items() if name in source_of(program).names.reads}
    return run(command, program, *words, "--check", "--backend", "numpy", **read)


def status(*words, **arrays):
    return checked(*words, **arrays).extra["check"]["status"]


def assert_exactly_right(*words, **arrays):
    """The check passes on every entry, and has excused none."""
    outcome = checked(*words, **arrays)
    details = outcome.extra["check"]
    assert details["status"] == "passed", outcome.failures
    assert all(part["entries"] == part["of"] for part in details["results"].values())
    assert "sensitive" not in details["excused"], outcome.notes
