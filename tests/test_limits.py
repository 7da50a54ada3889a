"""Each stated limit, end to end: work up to it runs, and work past it is refused before anything large is allocated."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from gradcli import limits
from gradcli.errors import ComputeError, Error
from gradcli.files.json_output import to_json
from tests.support.helpers import results, run

DOUBLING = "f0(a) = sin(a)\n" + "".join(f"f{n + 1}(a) = f{n}(f{n}(a))\n" for n in range(40)) + "f40(x)"


def nested(depth, opening="sin(", closing=")"):
    return opening * depth + "x" + closing * depth


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal(*words):
    """The error's text, after checking that little memory went into reaching it."""
    tracemalloc.start()
    try:
        with pytest.raises(Error) as caught:
            results(*words)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
    return str(caught.value)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["eval", nested(limits.NESTING + 1), "x=1"], f"{limits.NESTING:,}"),
        (["eval", nested(5 * limits.NESTING, "-(", ")"), "x=1"], f"{limits.NESTING:,}"),
        (["eval", "x", "x=" + nested(5 * limits.NESTING, "[", "]")], f"{limits.NESTING:,}"),
        (["grad", DOUBLING, "x=1"], f"{limits.EXPRESSIONS:,}"),
        (["grad", "sin(x)", "x=1", "--order", str(limits.ORDER + 1)], f"{limits.ORDER:,}"),
        (["eval", f"f(a) = sin(a); iterate(f, x, {limits.LOOP_STEPS + 1})", "x=1"], f"{limits.LOOP_STEPS:,}"),
        (["eval", f"x.reshape({'1,' * (limits.AXES + 1)})", "x=1"], f"{limits.AXES:,}"),
        (["eval", "pi", "--digits", str(limits.DIGITS + 1)], f"{limits.DIGITS:,}"),
        (["eval", "x", "x=randn(1000000,1000000)"], "memory"),
        (["eval", "outer(x, x)", "x=ones(1000000)"], "memory"),
        (["hessian", "sum(x**4)", "x=ones(1000000)"], "--sparse"),
        (["jacobian", "x**2", "x=ones(1000)", "--order", "5"], "--index"),
        (["grad", "sum(sin(outer(x, x)))", "x=ones(5000)", "--max-memory", "1M", "--backend", "numpy"], "1 MiB"),
        (["eval", "x", "x=ones(20000000)", "--max-memory", "100M"], "100 MiB"),
    ],
    ids=lambda case: case if isinstance(case, str) else case[1][:20],
)
def test_past_a_limit(words, message):
    assert message in refusal(*words)


def test_a_graph_that_grows_too_large(monkeypatch):
    monkeypatch.setattr(limits, "GRAPH_NODES", 2000)
    assert "2,000" in refusal("grad", "exp(sin(x))/(1 + x*x*x)", "x=1", "--order", "60")


def test_up_to_the_limits():
    assert results("grad", nested(limits.NESTING - 2, "(1*", ")"), "x=2")["grad_x"] == 1
    assert results("grad", "exp(x)", "x=0", "--order", str(limits.ORDER))[f"grad{limits.ORDER}_x"] == 1
    assert results("eval", f"x.reshape({'1,' * limits.AXES})", "x=1")["value"].ndim == limits.AXES


def test_a_program_file_that_is_too_long():
    Path("long.grad").write_text("x" + " " * limits.PROGRAM_CHARACTERS)
    assert f"{limits.PROGRAM_CHARACTERS:,}" in refusal("eval", "-f", "long.grad", "x=1")


def test_the_memory_limit_covers_reading_files():
    zeros = np.zeros(200_000)
    np.save("x.npy", zeros)
    np.savez_compressed("x.npz", x=zeros)
    Path("x.csv").write_text("0.0\n" * 200_000)
    Path("x.json").write_text('{"shape": [99999, 99999], "row": [], "col": [], "data": []}')
    for name in ("x.npy", "x.npz", "x.csv", "x.json"):
        message = refusal("eval", "x[0]", name, "--max-memory", "1M")
        assert name in message and "the limit is 1 MiB" in message
    assert "inputs" in refusal("eval", "x[0] + y[0]", "x.npy", "y=x.npy", "--max-memory", "2M")
    assert results("eval", "x[0]", "x.npy", "--max-memory", "2M")["value"] == 0


@pytest.mark.skipif(not Path("/dev/zero").exists(), reason="needs /dev/zero")
def test_an_endless_input_is_refused():
    assert "/dev/zero" in refusal("eval", "x", "x=@/dev/zero")


def test_the_manual_states_each_limit():
    page = (Path(__file__).parent.parent / "docs" / "limits.md").read_text("utf-8")
    assert [
        name for name, size in limits.stated().items() if name != "memory_bytes" and f"| {size:,} |" not in page
    ] == []


def test_a_huge_empty_array_is_refused():
    with pytest.raises(ComputeError, match="past the limit"):
        run("eval", "ones((1e10, 1e10, 0))")
    with pytest.raises(ComputeError, match="as JSON"):
        to_json(run("eval", "ones((1e15, 0))"))
