"""The back ends in processes that fork, that forbid new code, or that load a second BLAS."""

import os
import subprocess
import sys

import pytest

from gradcli.backends import cache

pytest.importorskip("llvmlite")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def output_of(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


NO_NEW_CODE = """
import ctypes, gradcli
if ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, (1, 0, 0, 0))):  # PR_SET_MDWE
    raise SystemExit(print("unsupported"))
program = "iterate(lambda c: sin(c) + 1, x, 2000)"
print(round(float(gradcli.compile(program)(x=0.5)), 6))
try:
    gradcli.compile(program, "native")(x=0.5)
except gradcli.Error as error:
    print(error)
"""


@on_linux
def test_without_executable_memory():
    lines = output_of(NO_NEW_CODE)
    if lines == ["unsupported"]:
        pytest.skip("needs Linux 6.3")
    assert lines[0] == "1.934563"
    assert "may not make executable memory" in lines[1]


FORKING = """
import os, signal, threading, time, gradcli
f = gradcli.compile("while_loop(lambda y: y < n, lambda y: y + 1 + 0*sin(y), 0.0, max_steps=10**9)", "native")
f(n=1.0)
threading.Thread(target=lambda: f(n=1e14), daemon=True).start()
time.sleep(0.3)
if not os.fork():
    signal.alarm(60)
    print(f(n=3.0), flush=True)
    os._exit(0)
os._exit(os.wait()[1] != 0)
"""


@on_linux
def test_a_child_forked_during_a_call_can_call_too():
    assert output_of(FORKING) == ["3.0"]


LATE_BLAS = """
import numpy, threadpoolctl
from gradcli.backends.threads import blas_limited
counts = lambda: {library["num_threads"] for library in threadpoolctl.threadpool_info()}
before = counts()
with blas_limited(1):
    import scipy.linalg
    print(counts())
print(counts() == before)
"""


@on_linux
def test_a_blas_that_is_loaded_later_is_limited_too():
    assert output_of(LATE_BLAS, OPENBLAS_NUM_THREADS="2") == ["{1}", "True"]


@on_linux
def test_a_relative_cache_home_is_ignored(monkeypatch):
    monkeypatch.delenv("GRADCLI_CACHE_DIR", raising=False)
    for setting, root in (("here", os.path.expanduser("~/.cache")), ("/var/cache", "/var/cache")):
        monkeypatch.setenv("XDG_CACHE_HOME", setting)
        assert cache.directory() == f"{root}/gradcli"


FAR_APART = """
import mmap, numpy as np, gradcli
taken = []
for k in range(40):
    value = gradcli.compile(f"sin(x + {k})" + "*x" * (k % 17), "native")(x=np.ones(9))
    assert np.allclose(value, np.sin(k + 1))
    taken += [mmap.mmap(-1, size, mmap.MAP_PRIVATE, 0) for size in [3 << 30] + [4096] * (k % 7 * 30)]
print("done")
"""


@on_linux
def test_code_is_loaded_between_huge_arrays():
    assert output_of(FAR_APART) == ["done"]
