"""Seeded nonsense on the command line gives results or our own errors, never an internal error."""

import os
import random

import pytest

from gradcli.cli import main
from gradcli.commands.catalog import COMMANDS
from gradcli.commands.request import OPTIONS
from gradcli.functions.registry import EXAMPLE_INPUTS, FUNCTIONS
from gradcli.syntax.tokens import tokenize

ROUNDS = int(os.environ.get("GRADCLI_FUZZ_ROUNDS", 400))
TOKENS = [
    *"+-*/%@^&|~<>=()[],:;.#'\"\n\\{}!π−×²é",
    "**",
    "//",
    "...",
    "==",
    ".T",
    ".at",
    "1e999",
    "0",
    "-1",
    "2",
    "0.5",
]
TOKENS += [
    "3j",
    "x",
    "A",
    "f(a) =",
    "None",
    "True",
    "axis=",
    "nan",
    "inf",
    "grad",
    "scan",
    "\0",
    "99999999999999999999",
]
VALUES = [
    "0",
    "1",
    "2",
    "-1",
    "x",
    "x,A",
    "x=0",
    "x=1,2,3,4",
    "grad_x",
    "value",
    "grad_x=x",
    "0,:",
    "",
    ",",
    "1e9",
    "é",
]
SLOW_OR_GLOBAL = {"--check", "--precise", "--digits", "--backend", "--threads", "--max-memory", "--output", "--format"}


@pytest.fixture
def survives(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GRADCLI_DEBUG", raising=False)

    def survives(*words):
        status = main.run([*words, "--max-memory", "64M", "--backend", "numpy"])
        err = capfd.readouterr().err
        assert "internal error" not in err and status in (0, 1, 2, 3), (words, err)
        assert status == 0 or err
        return status == 0

    return survives


def inputs_of(tokens):
    return [f"{name}={text}" for name, text in EXAMPLE_INPUTS.items() if name in tokens]


def test_damaged_programs(survives):
    rng = random.Random(1)
    examples = sorted({example for function in FUNCTIONS.values() for example in function.examples})
    done = 0
    for _ in range(ROUNDS):
        tokens = [token.text for token in tokenize(rng.choice(examples))]
        at = rng.randrange(len(tokens))
        tokens[at : at + rng.randint(0, 1)] = rng.choices(
            rng.choice([TOKENS, tokens, [*EXAMPLE_INPUTS]]), k=rng.randint(0, 2)
        )
        done += survives(rng.choice(["eval", "grad"]), " ".join(tokens), *inputs_of(tokens))
    assert ROUNDS / 50 < done < ROUNDS


def test_token_soup(survives):
    rng = random.Random(2)
    texts = ("".join(rng.choices(TOKENS, k=rng.randint(1, 6))) for _ in range(ROUNDS))
    assert (
        0
        < sum(survives("eval", *rng.choice([[text, "x=1,2"], ["x", f"x={text}"], ["x", text]])) for text in texts)
        < ROUNDS
    )


def test_random_options(survives):
    rng = random.Random(3)
    done = 0
    for _ in range(ROUNDS):
        command = rng.choice([name for name, known in COMMANDS.items() if known.job])
        program = rng.choice(["sum(x**2)", "x*a", "sum(A@v)", "(x, a > 0)", "sum(abs(z))", "sum(x[i]**2)", "2"])
        words = [command, program, *inputs_of([token.text for token in tokenize(program)]) * (rng.random() < 0.9)]
        fitting = [o for o in OPTIONS.values() if COMMANDS[command].takes(o) and o.flags[0] not in SLOW_OR_GLOBAL]
        for option in rng.choices(fitting, k=rng.randint(0, 3)):
            choices = list(option.choices()) if option.choices else VALUES
            words += [option.flags[0], *[rng.choice(choices)] * bool(option.metavar)]
        done += survives(*words, "-o", "out." + rng.choice(["txt", "json", "csv", "npy", "npz", "mtx"]))
    assert ROUNDS / 20 < done < ROUNDS
