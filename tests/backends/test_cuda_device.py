"""What the cuda back end asks of a device: code that assembles, little traffic, and memory that is there."""

import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gradcli
from gradcli.backends.cuda import device
from gradcli.backends.cuda.module import prelude
from gradcli.errors import ComputeError
from tests.benchmarks.workloads import WORKLOADS, program_of
from tests.support.cuda_cases import Case
from tests.support.cuda_standin import standing_in
from tests.support.cuda_standin.compilers import FUNCTION, compile_for_device, nvrtc
from tests.support.helpers import run

X = np.linspace(0.1, 2, 600).reshape(20, 30)


@pytest.fixture
def gpu(tmp_path_factory):
    with standing_in(tmp_path_factory) as stand_in:
        yield stand_in


@pytest.fixture
def fresh_import():
    device.cupy.cache_clear()
    yield
    device.cupy.cache_clear()


class Shapes:
    """A random generator that gives arrays of the right type, and allocates nothing."""

    def standard_normal(self, shape):
        return np.broadcast_to(0.0, shape)

    def uniform(self, low, high, shape):
        return self.standard_normal(shape)

    def integers(self, low, high, shape):
        return np.broadcast_to(0, shape)


def assembled(sources):
    if not nvrtc():
        pytest.skip("needs the package nvidia-cuda-nvrtc")
    functions = {match[1]: match[0] for match in FUNCTION.finditer("".join(sources))}
    ptx = compile_for_device(prelude() + "".join(functions.values()), "sm_90")
    assert ptx.count(".entry") == sum(name.startswith("kernel") for name in functions) > 0
    return ptx


def test_the_workloads_assemble_at_full_size(gpu):
    sources = []
    for workload in WORKLOADS:
        drawn = {name: draw(Shapes()) for name, draw in workload.inputs.items()}
        floats = {name: np.broadcast_to(np.zeros((), workload.dtype), x.shape) for name, x in drawn.items()}
        inputs = {name: floats[name] if x.dtype.kind == "f" else x for name, x in drawn.items()}
        sources.append(Case(program_of(workload), inputs).source())
    assembled(sources)


def test_arithmetic_is_neither_contracted_nor_flushed(gpu):
    inputs = {"x": X.astype("f4"), "h": X.astype("f2"), "z": X + 1j, "i": np.array([1, 1])}
    ptx = assembled([Case("x*x + x", inputs).source(exact=True)])
    assert "mul.rn.f32" in ptx and not re.search(r"fma|ftz", ptx)
    assembled([Case("sum(h*h), z[i]/z[0], zeros(3, 'int64').at[i].add(i)", inputs, 1).source(exact=True)])


def test_data_stays_on_the_device(gpu):
    f = gradcli.compile("grad(sum(logsumexp(tanh(x@x.T), axis=1)**2), x)", "cuda")
    x = device.to_device(X)
    f(x=x)
    gpu.events.clear()
    f(x=x)
    assert set(gpu.events) == {"launch"}


def test_minimize_moves_no_more_data_for_more_steps(gpu):
    traffic = []
    for steps in ("2", "9"):
        gpu.events.clear()
        run("minimize", "sum((x - 1)**2)", "--method", "adam", "--steps", steps, "--backend", "cuda", x=X)
        traffic.append((gpu.events["upload"], gpu.events["download"]))
    assert traffic[0] == traffic[1]


def test_an_infinite_input_costs_one_more_run_and_no_warning(gpu):
    f = gradcli.compile("exp(2*x)", "cuda")
    for launches in (2, 1):
        gpu.events.clear()
        assert f(x=np.array([0, -np.inf])).tolist() == [1, 0]
        assert gpu.events["launch"] == launches


def test_kernels_are_cached_on_disk(gpu):
    for _ in range(2):
        run("eval", "sin(x)", "--backend", "cuda", x=X)
    assert gpu.events["compile"] == 1


def test_auto_never_picks_it(gpu):
    assert run("grad", "sin(x)", x=np.ones(3_000_000)).backend != "cuda"
    assert not gpu.events


def test_a_job_too_large_is_refused_before_anything_is_allocated(gpu):
    gpu.free = 2 * X.nbytes - 1
    with pytest.raises(ComputeError, match="this job needs 9.375 KiB of GPU memory"):
        run("eval", "sin(x)", "--backend", "cuda", x=X)
    assert not gpu.events


def test_running_out_of_memory_is_an_error_of_ours(gpu):
    gpu.largest = 100
    with pytest.raises(ComputeError, match="the GPU ran out of memory"):
        run("eval", "sin(x)", "--backend", "cuda", x=X)


def test_a_missing_library_is_an_error_of_ours(gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupyx.scipy.special", None)
    with pytest.raises(ComputeError, match=r"(?s)CuPy failed.*\[ctk\]"):
        run("eval", "digamma(x)", "--backend", "cuda", x=X)


def no_driver():
    raise RuntimeError("cudaErrorInsufficientDriver")


@pytest.mark.parametrize(
    ("count", "message"),
    [
        (None, "needs CuPy, which is not installed"),
        (no_driver, "InsufficientDriver"),
        (int, "CuPy finds no CUDA device"),
    ],
)
def test_without_cupy_or_a_device(monkeypatch, fresh_import, count, message):
    runtime = SimpleNamespace(getDeviceCount=count)
    monkeypatch.setitem(sys.modules, "cupy", count and SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
    with pytest.raises(ComputeError, match=message) as raised:
        run("grad", "x**2", "x=3", "--backend", "cuda")
    assert raised.value.status == 1
    assert "gradcli[cuda12]" in raised.value.hint and "gradcli[cuda13]" in raised.value.hint


def test_an_old_device_is_refused_by_name(gpu):
    gpu.capability = "52"
    with pytest.raises(gradcli.Error, match=r"Stand-in has compute capability 5\.2"):
        gradcli.compile("sin(x)", "cuda")(x=np.ones(3))


def test_a_kernel_may_have_more_arrays_than_parameters(gpu):
    inputs = {f"x{n}": np.full(5, float(n)) for n in range(600)}
    assert gradcli.compile("+".join(inputs), "cuda")(**inputs).tolist() == [599 * 300] * 5


def test_long_work_is_cut_into_several_launches(gpu, monkeypatch):
    program = "grad(sum(scan(lambda h, r: (sin(h*r), h), x[0], x[:40])[1]) + sum(exp(x[:, None]*x[:9])), x)"
    x, counts = np.random.default_rng(0).normal(size=(300, 3)), []
    for _ in range(2):
        before = gpu.events["launch"]
        np.testing.assert_allclose(gradcli.compile(program, "cuda")(x=x), gradcli.compile(program, "numpy")(x=x))
        counts.append(gpu.events["launch"] - before)
        monkeypatch.setattr("gradcli.backends.cuda.runner.COST_OF_A_LAUNCH", 1000)
        monkeypatch.setattr("gradcli.backends.cuda.loops._COST_FOR_A_THREAD", 500)
    assert counts[1] > counts[0] + 10
