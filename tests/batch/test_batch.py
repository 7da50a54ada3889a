"""`gradcli batch`, as a real process: streaming, workers, timeouts and resuming."""

import json
import os
import random
import shlex
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from gradcli.batch.answers import Answerer
from gradcli.batch.lines import Line, split_words
from gradcli.batch.packing import answer_packed, pack
from gradcli.commands.numeric import NumericJob

BATCH = [sys.executable, "-m", "gradcli", "batch"]
ENDLESS = 'eval "f(s) = sin(s); iterate(f, x, 900000000)" x=1 --backend numpy'
WAYS = pytest.mark.parametrize("way", [[], ["--jobs", "2"]], ids=["here", "workers"])


def batch(jobs, *options, cwd=None):
    done = subprocess.run([*BATCH, *options], input=jobs, capture_output=True, text=True, cwd=cwd, timeout=120)
    return done, [json.loads(line) for line in done.stdout.splitlines()]


def squares(count):
    return "".join(f'grad "x**2" x={n}\n' for n in range(count))


def wait_for(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


def test_words_split_as_in_a_shell():
    rng = random.Random(0)
    for _ in range(2000):
        text = "".join(rng.choice("ab  '\"\\=é") for _ in range(rng.randrange(12)))
        try:
            expected = shlex.split(text)
        except ValueError:
            with pytest.raises(ValueError):
                split_words(text)
        else:
            assert split_words(text) == expected, text
    assert split_words("eval 'x # a' x=1 # why") == ["eval", "x # a", "x=1"]


@WAYS
def test_every_job_is_answered_in_order(way, tmp_path):
    jobs = [
        '\ufeffgrad "x**2" x=3\r',
        "",
        "# a comment",
        '{"id": "a", "args": ["grad", "sum(x**2)"], "inputs": {"x": [1, 2]}}',
        "grad 'sin(' x=1",
        '{"id": [7], "arguments": []}',
        "{broken",
        "eval -f - x=1",
        "batch",
        "grad abs(x) x=0 --strict",
        "grad x*x x=1,2 -o g.npy",
        "gradcli formula x*sin(x)",
    ]
    done, answers = batch("\n".join(jobs), *way, cwd=tmp_path)
    assert done.returncode == 1
    assert [(a["_meta"]["id"], a["_meta"]["status"]) for a in answers] == [
        *[(1, 0), ("a", 0), (5, 2), ([7], 2), (7, 2)],
        *[(8, 2), (9, 2), (10, 3), (11, 0), (12, 0)],
    ]
    assert all(("error" in a["_meta"]) == bool(a["_meta"]["status"]) for a in answers)
    assert (answers[0]["grad_x"], answers[1]["grad_x"]) == (6, [2, 4])
    np.testing.assert_array_equal(np.load(tmp_path / "g.npy"), [2, 4])
    assert "cos(x)" in answers[-1]["grad_x"]


def test_a_program_is_compiled_once_and_still_follows_its_values(monkeypatch):
    built = []
    build = NumericJob.compiled
    monkeypatch.setattr(NumericJob, "compiled", lambda *args: built.append(1) or build(*args))
    answerer = Answerer({})

    def answer(text):
        return json.loads(answerer(Line(1, text.encode())).text)

    assert [answer(f"vjp x**2 x={n} --cotangent {n}")["vjp_x"] for n in range(4)] == [0, 2, 8, 18]
    assert len(built) == 1
    assert [answer(f"eval sum(arange(n)) n={n}")["value"] for n in (3, 4, 3)] == [3, 6, 3]
    assert len(built) == 3
    assert [len(answer(f"grad abs(x) x={n}")["_meta"]["warnings"]) for n in (1, 0, 1)] == [0, 1, 0]
    assert answer("eval 0*x+rand() x=1")["value"] != answer("eval 0*x+rand() x=rand()")["value"]


@WAYS
def test_it_works_as_a_co_process(way):
    with subprocess.Popen([*BATCH, *way], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        x = 2.0
        for _ in range(3):
            print(f"eval x*x x={x}", file=process.stdin, flush=True)
            x = json.loads(process.stdout.readline())["value"]
    assert (x, process.returncode) == (256, 0)


def test_a_job_that_overruns_fails_alone():
    done, answers = batch(f"eval 1\n{ENDLESS}\neval 3\n", "--timeout", "3")
    assert [a.get("value") for a in answers] == [1, None, 3]
    assert "--timeout" in answers[1]["_meta"]["error"]
    assert done.returncode == 1


def test_a_job_whose_worker_dies_fails_alone(tmp_path):
    psutil = pytest.importorskip("psutil")
    os.mkfifo(tmp_path / "gate")
    (tmp_path / "jobs").write_text("eval 1\neval x x=@gate\neval 3\n")
    with subprocess.Popen([*BATCH, "jobs", "--jobs", "1"], stdout=subprocess.PIPE, cwd=tmp_path) as process:
        with open(tmp_path / "gate", "w"):  # opens once the worker is in the second job
            psutil.Process(process.pid).children()[0].kill()
        answers = [json.loads(line) for line in process.stdout]
    assert [a.get("value") for a in answers] == [1, None, 3]
    assert "died" in answers[1]["_meta"]["error"]


@WAYS
def test_resume_after_a_kill_repeats_and_loses_nothing(way, tmp_path):
    out = tmp_path / "out.jsonl"
    with subprocess.Popen([*BATCH, "-o", out, *way], stdin=subprocess.PIPE, text=True) as process:
        print(squares(100), end="", file=process.stdin, flush=True)
        wait_for(lambda: out.exists() and out.stat().st_size > 5000)
        process.send_signal(signal.SIGKILL)
    out.write_bytes(out.read_bytes()[:-40])
    done, _ = batch(squares(300), "-o", out, "--resume", *way)
    assert done.returncode == 0
    assert [json.loads(line)["grad_x"] for line in out.read_text().splitlines()] == list(range(0, 600, 2))


def test_earlier_answers_are_never_lost_by_accident(tmp_path):
    out = tmp_path / "out.jsonl"
    batch("eval (\n" + squares(3), "-o", out)
    before = out.read_bytes()
    for jobs, options, said in [
        (squares(3), [], "not empty"),
        (squares(5), ["--resume"], "other jobs"),
        ("eval (\n", ["--resume"], "other jobs"),
        ("", [out, "--force"], "jobs themselves"),
    ]:
        done, _ = batch(jobs, "-o", out, *options)
        assert (done.returncode, said in done.stderr, out.read_bytes()) == (2, True, before)
    assert batch("eval (\n" + squares(3), "-o", out, "--resume")[0].returncode == 1  # the earlier failure counts
    assert batch(squares(1), "-o", out, "--force")[0].returncode == 0
    assert len(out.read_text().splitlines()) == 1
    out.write_text("my notes")
    assert (batch(squares(1), "-o", out, "--resume")[0].returncode, out.read_text()) == (2, "my notes")


@pytest.mark.parametrize("words", [(), ("--jobs", "1")])
def test_a_job_cannot_write_over_the_batchs_own_files(tmp_path, words):
    jobs = "eval 1\neval 2 -o jobs.txt --force\neval 3 -o ./out.json --force\neval 4 -o link.json\neval 5\n"
    (tmp_path / "jobs.txt").write_text(jobs)
    (tmp_path / "link.json").symlink_to("out.json")
    subprocess.run([*BATCH, "jobs.txt", "-o", "out.json", *words], cwd=tmp_path, capture_output=True)
    answers = [json.loads(line)["_meta"] for line in (tmp_path / "out.json").read_text().splitlines()]
    assert [answer["status"] for answer in answers] == [0, 2, 2, 2, 0]
    assert "own answers" in answers[2]["error"] and (tmp_path / "jobs.txt").read_text() == jobs


def test_closed_standard_output():
    done = subprocess.run(BATCH, input="eval 1\n", stderr=subprocess.PIPE, text=True, preexec_fn=lambda: os.close(1))
    assert done.returncode == 1 and "standard output is closed" in done.stderr


def test_a_packed_job_carries_the_columns_that_only_a_constraint_reads(tmp_path):
    (table := tmp_path / "t.csv").write_text("goal,cap\n3,1\n")
    packed = pack(Line(1, f"minimize sum((x-goal)**2) x=0 {table} --wrt x --constraint x<=cap".encode()), {})
    table.unlink()
    assert json.loads(answer_packed(packed, Answerer({})).text)["x"] == pytest.approx(1)
