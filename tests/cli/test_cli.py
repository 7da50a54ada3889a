"""The command as a process: help, exit statuses, streams, signals and what start-up imports."""

import json
import os
import shlex
import signal
import subprocess
import sys

import numpy as np
import pytest

from gradcli import limits
from gradcli.cli import main, single_job
from gradcli.cli.help import EXAMPLES
from gradcli.commands.catalog import COMMANDS
from gradcli.commands.command_line import parse_words
from gradcli.commands.request import OPTIONS, Request
from gradcli.errors import UsageError
from gradcli.functions.registry import FUNCTIONS
from gradcli.version import VERSION
from tests.support.shell import ENVIRONMENT, GRADCLI, gradcli

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and devices")


@pytest.fixture
def call(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, and gives (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("GRADCLI_DEBUG", raising=False)
    return lambda *words: (main.run(list(words)), *capsys.readouterr())


def test_overall_help_and_version(call):
    for words in ([], ["--help"], ["-h"], ["help"]):
        status, out, _ = call(*words)
        assert status == 0 and all(command in out for command in COMMANDS)
    assert call("--version") == call("grad", "--version") == (0, f"gradcli {VERSION}\n", "")
    assert call("gard", "--help")[0] == 2


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_exactly_the_options_that_a_command_takes(call, command):
    status, out, _ = call(command, "-cos(x)", "--help")
    listed = {line.split()[1] for line in out.splitlines() if line.startswith("│ --")}
    assert status == 0
    assert listed == {option.flags[0] for option in OPTIONS.values() if COMMANDS[command].takes(option)} | {"--help"}
    assert all(example in out for example in COMMANDS[command].examples)


@pytest.mark.parametrize("example", sorted(set(EXAMPLES).union(*[c.examples for c in COMMANDS.values()])))
def test_the_examples_in_help_run(call, example, tmp_path):
    (tmp_path / "jobs.txt").write_text('grad "x**2" x=3\n')
    words = shlex.split(example)
    status = gradcli(*words).returncode if words[0] == "batch" else call(*words)[0]
    assert status == 0


def test_a_misspelt_field_is_an_error():
    with pytest.raises(TypeError, match="no field ordr"):
        Request("grad").replace(ordr=2)


def test_every_option_is_for_commands_or_groups_that_exist():
    known = {"all", *COMMANDS}.union(*[command.groups for command in COMMANDS.values()])
    assert {taker for option in OPTIONS.values() for taker in option.takers} <= known


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("gradcli hes", "hessian"), ("gradcli grad x --bac", "--backend"), ("gradcli grad x --backend nat", "native")],
)
def test_completion(typed, offered):
    asking = {"_GRADCLI_COMPLETE": "complete_bash", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert gradcli(env=asking).out.split() == [offered]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gard x", "did you mean grad"),
        ("grad", "needs a program"),
        ("grad x --ordr 2", "did you mean --order"),
        ("grad x --order", "needs a value"),
        ("grad x --order two", "whole number"),
        ("grad x --diagonal", "belongs to hessian"),
        ("grad x --check=yes", "takes no value"),
        ("grad x --json --format csv", "disagree"),
        ("grad x --delimiter ab", "one character"),
        ("grad -f missing.grad", "cannot read missing.grad"),
    ],
)
def test_wrong_calls(words, message):
    with pytest.raises(UsageError, match=message):
        parse_words(words.split())


def test_a_program_may_begin_with_a_minus(call):
    assert call("grad", "-cos(x)", "x=0", "--only", "grad_x") == (0, "0.0\n", "")
    assert call("eval", "-h", "h=2") == (0, "-2.0\n", "")
    assert call("eval", "--", "-o", "o=2") == (0, "-2.0\n", "")


def test_exit_statuses_and_streams(call):
    assert call("eval", "x +", "x=1")[:2] == (2, "")
    assert call("eval", "inv(A)", "A=[[1,2],[2,4]]")[:2] == (1, "")
    status, out, err = call("grad", "abs(x)", "x=0", "--strict", "--only", "grad_x")
    assert (status, out) == (3, "0.0\n")
    assert "warning (kink)" in err and "^^^^^^" in err and "--strict" in err


def test_quiet_drops_notes_but_not_warnings(call):
    assert "note:" in call("grad", "x**2")[2]
    assert call("grad", "x**2", "--quiet")[2] == ""
    assert "warning" in call("grad", "abs(x)", "x=0", "--quiet")[2]


def test_an_unexpected_exception_is_no_traceback(call, monkeypatch):
    monkeypatch.setattr(single_job, "execute", lambda request: 1 / 0)
    status, out, err = call("eval", "1")
    assert (status, out) == (1, "") and err.startswith("error: internal error: ZeroDivisionError")


def test_functions(call):
    assert set(FUNCTIONS) <= set(call("functions")[1].split())
    assert "softmax(x, axis=-1)" in call("functions", "softmax")[1]
    described = json.loads(call("functions", "--json")[1])
    assert described.keys() == {function.name for function in FUNCTIONS.values()}
    assert list(json.loads(call("functions", "ln", "--json")[1])) == ["log"]
    status, _, err = call("functions", "sofmax")
    assert status == 2 and "did you mean softmax" in err


def test_info(call):
    facts = json.loads(call("info", "--json")[1])
    assert (facts["versions"]["numpy"], facts["limits"]["order"]) == (np.__version__, limits.ORDER)
    assert VERSION in call("info")[1]


def started(*words):
    return subprocess.Popen([*GRADCLI, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=ENVIRONMENT)


@posix_only
@pytest.mark.parametrize("form", ["text", "json", "npy"])
def test_a_closed_pipe_is_silent(form):
    with started("eval", "x", "x=randn(100000)", "--format", form) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk():
    with open("/dev/full", "w") as full:
        for words in (["eval", "1"], ["eval", "1", "-o", "/dev/full"], ["functions"], ["--help"]):
            done = gradcli(*words, stdout=full)
            assert done.returncode == 1 and "No space left" in done.err


@posix_only
def test_ctrl_c_ends_cleanly(tmp_path):
    os.mkfifo(tmp_path / "input")
    with (
        started("eval", "x", f"x=@{tmp_path}/input", "-o", f"{tmp_path}/out.npy") as process,
        open(tmp_path / "input", "w"),
    ):
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", 130)
    assert os.listdir(tmp_path) == ["input"]


@posix_only
def test_ctrl_c_ends_a_call_that_python_cannot_interrupt():
    script = """
import hashlib
from gradcli.cli.signals import interruptible
with interruptible():
    print(flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(30) == 130
        finally:
            process.kill()


@posix_only
def test_a_command_that_handles_ctrl_c_may_finish():
    script = """
import signal, time
from gradcli.cli import signals
signals._GRACE = 0.2
with signals.interruptible():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        time.sleep(0.5)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_small_job_imports_nothing_heavy():
    done = gradcli(
        "grad", "sigmoid(x@y+z)", "x=[[1,2]]", "y=3,4", "z=1", "--order", "3", env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert "numpy" in imported
    assert not imported & {"typer", "rich", "scipy", "sympy", "mpmath", "llvmlite", "dataclasses", "numpy.random"}


def test_threads_is_set_before_numpy_loads():
    script = """
import os, sys
from gradcli.cli import main
from gradcli.commands.request import Request
Request.validated = lambda request: print(os.environ["OPENBLAS_NUM_THREADS"], "numpy" in sys.modules) or sys.exit()
main.run(["grad", "x", "x=1", "--dtype", "float32", "--threads", "3"])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "3 False\n"
