"""`batch --scheduler`, on a real Dask cluster on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from tests.batch.test_batch import BATCH, ENDLESS, batch, wait_for

pytest.importorskip("distributed")
DASK = [sys.executable, "-m", "dask"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def started_cluster(home, workers):
    """The scheduler's address and the workers, which all run in the folder `home`."""
    info = home / "scheduler.json"
    started = [
        subprocess.Popen([*DASK, "scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", info], cwd=home, **QUIET)
    ]
    try:
        wait_for(lambda: info.exists() and info.read_text().endswith("}"))
        address = json.loads(info.read_text())["address"]
        for _ in range(workers):
            worker = [*DASK, "worker", address, *LOOPBACK, "--nthreads", "1", "--no-nanny"]
            started.append(subprocess.Popen(worker, cwd=home, **QUIET))
        yield address, started[1:]
    finally:
        for process in started:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture
def cluster(tmp_path_factory):
    with started_cluster(tmp_path_factory.mktemp("cluster"), 2) as started:
        yield started


def test_a_cluster_answers_everything_in_order_though_a_worker_is_killed(cluster, tmp_path):
    address, workers = cluster
    np.save(tmp_path / "x.npy", [1.0, 2.0])
    (tmp_path / "model").write_text("x*x*x")
    jobs = [f'grad "f(s) = s + x; iterate(f, 0, 2000)*{n}" x=1' for n in range(400)]
    jobs += ["grad -f model x.npy -o g.npy", "vjp x*x x=x.npy --cotangent x.npy", "eval x x=absent.npy", ENDLESS]
    (tmp_path / "jobs").write_text("\n".join(jobs))
    command = [*BATCH, "jobs", "--scheduler", address, "--timeout", "5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path) as process:
        lines = [process.stdout.readline() for _ in range(30)]
        workers[0].kill()
        answers = [json.loads(line) for line in (*lines, *process.stdout)]
    assert [a["grad_x"] for a in answers[:400]] == [2000 * n for n in range(400)]
    np.testing.assert_array_equal(np.load(tmp_path / "g.npy"), [3, 12])
    assert answers[401]["vjp_x"] == [2, 8]
    assert [a["_meta"]["status"] for a in answers[400:]] == [0, 0, 2, 1]
    assert process.returncode == 1


def test_an_unreachable_scheduler_is_a_clear_error():
    with socket.socket() as held:  # bound but not listening, so nothing else can be there
        held.bind(("127.0.0.1", 0))
        done, answers = batch("eval 1\n", "--scheduler", f"tcp://127.0.0.1:{held.getsockname()[1]}")
    assert (done.returncode, answers) == (1, [])
    assert "cannot reach" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("version", "message"), [(None, "has no gradcli"), ("0.0.1", "has gradcli 0.0.1")])
def test_an_unfit_worker_is_a_clear_error_and_lives_on(tmp_path, version, message):
    # The scheduler and the worker find this package in place of ours.
    (tmp_path / "gradcli").mkdir()
    (tmp_path / "gradcli/__init__.py").write_text("" if version else "raise ImportError")
    (tmp_path / "gradcli/version.py").write_text(f"VERSION = {version!r}")
    with started_cluster(tmp_path, 1) as (address, (worker,)):
        command = [*BATCH, "--scheduler", address]
        done = subprocess.run(command, input="eval 1\n", capture_output=True, text=True, timeout=100)
        assert done.returncode == 1 and message in done.stderr
        assert worker.poll() is None
