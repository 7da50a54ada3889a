"""What the back ends make of a graph: which is picked, what is fused, what is cached, and for which processors."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from gradcli.backends import cache, choice
from gradcli.backends.fusion.fuse import FUSED
from gradcli.backends.interface import Settings
from gradcli.backends.numpy_backend import LARGE
from gradcli.derive.kinks import strip_markers
from gradcli.errors import ComputeError
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Workspace
from gradcli.graph.primitive import leaf
from gradcli.limits import memory_limited
from gradcli.lower.program import source_of
from gradcli.simplify.pipeline import simplify

jit = pytest.importorskip("gradcli.backends.native.jit")
native = pytest.importorskip("gradcli.backends.native.runner")

NATIVE = Settings("native")
RANDOM = np.random.default_rng(0)
EVERY_KIND = (
    "f(h, r) = (tanh(h*r), h); y = softmax(x**sin(x))[:, 1:]*gammaln(x[:, :-1]);"
    "y, grad(sum(abs(y[:, ::-1])*erf(x[:, 1:])), x), scan(f, x[0], x)[0]"
)


def runner(program, settings=NATIVE, make=choice.runner_for, **shapes):
    with Workspace():
        leaves = {name: leaf(name, shape, np.float64) for name, shape in shapes.items()}
        outputs, alarm = strip_markers(source_of(program).lower(leaves))
        return make(list(leaves.values()), outputs + [alarm] if alarm else outputs, settings)


def kernels(compiled):
    return [node.params["kernel"] for node in compiled.plan.nodes if node.op is FUSED]


@pytest.mark.parametrize(
    ("program", "shape", "count"),
    [
        ("y = sigmoid(x)*abs(x); sum(y), grad(y, x), grad(grad(y, x), x)", (1000, 1000), 1),
        ("grad(sum(100*(x[1:] - x[:-1]**2)**2), x)", (10**6,), 1),
        ("grad(sum((x[2:, 1:-1] + x[1:-1, 2:] - 2*x[1:-1, 1:-1])**2), x)", (1000, 1000), 1),
        ("grad(sum(logsumexp(x, axis=1)**2), x)", (1000, 1000), 1),
        (
            "c = x - mean(x, axis=1, keepdims=True); grad(sin(c/sqrt(mean(c*c, axis=1, keepdims=True))), x)",
            (999, 99),
            1,
        ),
        ("grad(sum(exp(-sum((x[:, None] - x[None])**2, axis=2))), x)", (20_000, 3), 2),
        ("grad(sum(exp(-sum((x[:, None] - x[None])**2, axis=2))), x)", (20_000, 40), 2),
    ],
)
def test_makes_no_large_temporary(program, shape, count):
    compiled = runner(program, x=shape)
    assert len(kernels(compiled)) == count
    # A pairwise gradient is two sums over the pairs, each with a few partial copies.
    allowed = 1.01 * sum(node.nbytes for node in compiled.outputs) if count == 1 else 50 << 20
    assert compiled.peak_bytes <= allowed


def test_a_deep_stencil_is_not_computed_again_and_again():
    program = "x = tanh(x[2:] - x[:-2] + x[1:-1]);" * 40 + "x"
    assert sum(len(kernel.code.values) for kernel in kernels(runner(program, x=(10**5,)))) < 40 * 100


def test_a_very_long_graph_is_not_compiled():
    program = "+".join(f"sin({n}*x)" for n in range(2, 800))
    compiled = runner(program, x=(3,))
    assert not kernels(compiled)
    assert compiled([np.ones(3)])[0][0] == pytest.approx(np.sin(np.arange(2, 800)).sum())


def test_eager_mode_fuses_nothing():
    assert len(kernels(runner("sum(exp(x*x) + 1)", Settings("native", "eager"), x=(100,)))) == 4


def test_code_does_not_depend_on_extents():
    program = "grad(sum(softmax(x)[1:]*x[:-1]), x)"
    small, large = ([kernel.code for kernel in kernels(runner(program, x=shape))] for shape in [(50, 50), (999, 70)])
    assert small == large


def test_masks_report_nothing():
    x = np.where(RANDOM.random((9, 99)) < 0.5, -np.inf, 1.0)
    assert runner("logsumexp(x, axis=1), grad(sum(logsumexp(x, axis=1)), x)", x=x.shape)([x])[1] == 0


@pytest.mark.parametrize(
    ("program", "shape", "repeats", "wanted"),
    [
        ("grad(sin(x)*exp(x), x)", (1000,), 1, "numpy"),
        ("grad(sin(x)*exp(x), x)", (10**8,), 1, "native"),
        ("grad(sin(x)*exp(x), x)", (10**5,), 1000, "native"),
        ("x@x", (3000, 3000), 1000, "numpy"),
        ("f(h, r) = (tanh(h*r), h); scan(f, 1.0, x)[0]", (20,), 1, "numpy"),
        ("f(h, r) = (tanh(h*r), h); scan(f, 1.0, x)[0]", (10**6,), 1, "native"),
    ],
)
def test_auto_compiles_where_it_pays(program, shape, repeats, wanted):
    assert runner(program, Settings(repeats=repeats), x=shape).name == wanted


def test_auto_compiles_what_would_not_fit():
    with memory_limited(1 << 20):
        assert runner("sum(exp(x[:, None]*x))", Settings(), x=(400,)).name == "native"


def test_without_llvmlite(monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    assert runner("exp(x)", Settings(), x=(10**8,)).name == "numpy"
    with pytest.raises(ComputeError, match="llvmlite"):
        runner("exp(x)", x=(5,))


@pytest.mark.parametrize("order", ["C", "F"])
def test_blocks_change_no_bit(order):
    program = "y = exp(x)*b + a; z = log(y*y)/sum(y, axis=0); sum(z*z + 1, axis=1), y, sin(z)*x"
    arrays = [
        np.asarray(RANDOM.normal(size=(LARGE // 500 + 7, 500)), order=order),
        RANDOM.normal(size=500),
        np.array(2.0),
    ]
    blocked = runner(program, Settings("numpy"), x=arrays[0].shape, b=(500,), a=())
    whole = runner(program, make=lambda x, y, _: Plan(x, simplify(y, False)), x=arrays[0].shape, b=(500,), a=())
    assert any(node.op.name == "blocked" for node in blocked.plan.nodes)
    for got, wanted in zip(blocked(arrays)[0], whole(arrays), strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_blocks_report_from_any_thread():
    blocked = runner("1/(1 + x*x)", Settings("numpy", threads=4), x=(4 * LARGE,))
    for place in range(0, 4 * LARGE, LARGE // 3):
        assert blocked([np.where(np.arange(4 * LARGE) == place, 1e200, 1.0)])[1]


def on_machine(machine):
    return lambda inputs, outputs, settings: native.NativeRunner(inputs, simplify(outputs, True), settings, machine)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
def test_the_oldest_x86_gives_the_same_numbers():
    x = RANDOM.uniform(0.1, 2, (9, 23))
    oldest = runner(EVERY_KIND, make=on_machine(jit.Machine(jit.host_machine().triple, "x86-64", "")), x=x.shape)
    for got, wanted in zip(oldest([x])[0], runner(EVERY_KIND, Settings("numpy"), x=x.shape)([x])[0], strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize(
    "machine",
    [
        jit.Machine("aarch64-unknown-linux-gnu", "generic", "+neon"),
        jit.Machine("x86_64-pc-linux-gnu", "x86-64-v4", "+avx512f,+fma"),
    ],
)
def test_compiles_for_other_processors(machine):
    from gradcli.backends.native.driver import driver_module

    functions = runner(EVERY_KIND, make=on_machine(machine), x=(9, 23)).context.functions
    for text in [driver_module(machine), *(function.write() for function, _ in functions)]:
        assert jit.object_code(text, machine).startswith(b"\x7fELF")


def in_new_process(directory, size):
    code = f"import numpy, gradcli; print(gradcli.compile('sum(exp(x))', 'native')(x=numpy.zeros({size})))"
    environment = os.environ | {"GRADCLI_CACHE_DIR": str(directory)}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, text=True)


def test_the_cache_survives_concurrent_runs_damage_and_no_place_to_write(tmp_path):
    assert [float(run.communicate()[0]) for run in [in_new_process(tmp_path, 50) for _ in range(2)]] == [50, 50]
    entries = {path: path.read_bytes() for path in tmp_path.iterdir()}
    damaged, intact = entries
    damaged.write_bytes(entries[damaged][:100] + bytes(200) + entries[damaged][300:])
    inode = intact.stat().st_ino
    assert float(in_new_process(tmp_path, 77).communicate()[0]) == 77
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == entries
    assert intact.stat().st_ino == inode
    assert float(in_new_process(intact / "under a file", 9).communicate()[0]) == 9


def test_the_cache_is_bounded_and_drops_only_its_own_oldest(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADCLI_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "LIMIT_BYTES", 40 * 4096)
    (tmp_path / "notes.txt").write_text("mine")
    for number in range(1, 161):
        cache.write(f"{number:x}", b"code")
        os.utime(tmp_path / f"{number:x}.kernel", (number, number))
    assert len(cache.entries()) <= 40
    assert (cache.read("1"), cache.read(f"{159:x}"), (tmp_path / "notes.txt").read_text()) == (None, b"code", "mine")
