"""The `gradcli` command."""

from __future__ import annotations

import sys

from gradcli.commands.execute import execute
from gradcli.commands.words import parse_words
from gradcli.errors import Error, describe
from gradcli.files.json_output import to_json


def run(words: list[str]) -> int:
    try:
        outcome = execute(parse_words(words))
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return error.status
    print(to_json(outcome))
    for warning in outcome.warnings:
        print(describe(f"warning ({warning.code}): {warning.message}", warning.span, warning.hint), file=sys.stderr)
    return outcome.status


def main() -> None:
    sys.exit(run(sys.argv[1:]))
