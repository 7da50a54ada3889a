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
SYMBOLS = "+-*/%@^&|~<>=()[],:;.#'\"\n\\{}!π−×²é±\0"
WORDS = """** // ... == .T .at 1e999 0 -1 2 0.5 3j x A f(a)= None True axis= nan inf grad scan 99999999999999999999
    lambda torch. F. jnp. dim= keepdim= order= bracket= .view .pow +/- 'M' bfloat16 root quad while_loop"""
TOKENS = [*SYMBOLS, *WORDS.split()]
OPTION_WORDS = """0 1 2 -1 x x,A x=0 x=1,2,3,4 grad_x value grad_x=x 0,: , 1e9 é a x=0:1 x=:0 a=1: x=1:0 x=x: sum(x)==1
    x[0]<=a x>=2 x==nan eye(4) dy"""
VALUES = ["", *OPTION_WORDS.split()]
ENDINGS = ["txt", "json", "csv", "npy", "npz", "mtx", "safetensors", "c"]
# Forms of the language that no function's example has.
PROGRAMS = [
    "f(s) = { r = s - a; g(u) = { u*r }; g(r) }; f(x)",
    "twice(f, u) = f(f(u)); twice(lambda u: u*a, x)",
    "c, ys = scan(lambda s, r: { t = s + r; (t, t*t) }, a, x); sum(ys)*c",
    "F.softmax(A.transpose(0, 1).float(), dim=-1).sum(dim=0, keepdim=True).view(-1)",
    "torch.cat([x, v], dim=0).clamp(min=0).pow(2).unsqueeze(0).permute(1, 0).detach()*jnp.sin(a)",
]
TABLE = "t,y (V),sex,day\n0,5.1,M,2024-01-01\n1,,F,2024-01-02\n2,2.2,M,2024-01-04\n3,1.4,F,2024-02-01\n4,1,F,NA\n"
INPUTS = ["t.csv", "t=t.csv:t", "y=t.csv:y", "y=t.csv:t,y", "y=t.csv:day", "y=2*t", "y=1±0.1", "k=1+/-0.1", "k=mean(t)"]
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
    examples = sorted({example for function in FUNCTIONS.values() for example in function.examples}) + 20 * PROGRAMS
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
        program = rng.choice(["sum(x**2)", "x*a", "sum(A@v)", "(x, a > 0)", "sum(abs(z))", "sum(x[i]**2)", "a", "2"])
        words = [command, program, *inputs_of([token.text for token in tokenize(program)]) * (rng.random() < 0.9)]
        fitting = [o for o in OPTIONS.values() if COMMANDS[command].takes(o) and o.flags[0] not in SLOW_OR_GLOBAL]
        for option in rng.choices(fitting, k=rng.randint(0, 3)):
            choices = list(option.choices()) if option.choices else VALUES
            words += [option.flags[0], *[rng.choice(choices)] * bool(option.metavar)]
        done += survives(*words, "-o", "out." + rng.choice(ENDINGS))
    assert ROUNDS / 20 < done < ROUNDS


def test_random_uses_of_a_table(survives, tmp_path):
    rng = random.Random(4)
    (tmp_path / "t.csv").write_text(TABLE)
    fits = [["--errors"], ["--absolute-sigma"], ["--bounds", "k=0:0.3"], ["--constraint", "k >= 2"], ["--against", "t"]]
    fits += [["--method", method] for method in ("lsq", "lsq", "newton", "adam")]
    done = 0
    for _ in range(ROUNDS // 4):
        program = rng.choice(["5*exp(-k*t) - y", "sum((k*t - y)**2)", "k*t*(sex == 'M') - y", "k*(day - day[0]) + t*y"])
        words = [program, "t.csv", "k=0.5", *rng.choices(INPUTS, k=rng.randint(0, 2))]
        words += rng.choice([[], *3 * [["--missing", "drop"]], ["--missing", "nan"]])
        if (command := rng.choice(["eval", "jacobian", "minimize", "minimize"])) == "minimize":
            words += ["--wrt", "k", "--steps", "20", *sum(rng.sample(fits, rng.randint(0, 3)), [])]
        done += survives(command, *words, "-o", "out." + rng.choice(ENDINGS))
    assert ROUNDS / 40 < done < ROUNDS / 4
