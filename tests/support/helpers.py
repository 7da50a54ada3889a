"""Running the product in-process, as the command line would."""

from gradcli.commands.command_line import parse_words
from gradcli.commands.execute import execute
from gradcli.commands.inputs import Input


def run(*words, **arrays):
    """The outcome of `gradcli WORDS`, with these arrays bound as if read from files."""
    request = parse_words(words)
    return execute(request.replace(inputs=(*((name, Input(x)) for name, x in arrays.items()), *request.inputs)))


def results(*words, **arrays):
    return run(*words, **arrays).results


def codes(outcome):
    return [warning.code for warning in outcome.warnings]
