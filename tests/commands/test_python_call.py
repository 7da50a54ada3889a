"""`gradcli.run`: keywords, arrays of each library, results and errors."""

import json
import pickle

import numpy as np
import pytest

import gradcli
from gradcli import run
from gradcli.commands.catalog import COMMANDS
from gradcli.commands.python_call import _CommandLine, _keyword_of
from gradcli.commands.request import OPTIONS

X = np.array([1.0, 2.0, 3.0])


def test_results_warnings_notes_and_meta():
    with pytest.warns(gradcli.NumericalWarning, match="kink"):
        r = run("grad", "sum(abs(x - 1))", {"x": X})
    assert list(r) == ["value", "grad_x"] and r["grad_x"].tolist() == [0, 1, 1]
    assert r.warnings == r.meta["warnings"] and r.warnings[0].code == r.warnings[0]["code"] == "kink"
    assert r.notes == [] and json.loads(json.dumps(r.meta))["wrt"] == ["x"]


@pytest.mark.parametrize(
    ("command", "program", "options", "name", "expected"),
    [
        ("vjp", "x*x", {"cotangent": X}, "vjp_x", 2 * X * X),
        ("vjp", "x*x", {"cotangent": [1, 0, 0]}, "vjp_x", [2, 0, 0]),
        ("vjp", "x*x", {"cotangent": "1/x"}, "vjp_x", [2, 2, 2]),
        ("vjp", "(x*x, sum(x))", {"cotangent": [X, 10]}, "vjp_x", 2 * X * X + 10),
        ("vjp", "(x[0], x[1])", {"cotangent": [3, 4]}, "vjp_x", [3, 4, 0]),
        ("jvp", "x*x", {"tangent": {"x": -X}}, "jvp", -2 * X * X),
        ("grad", "-x**3", {"order": 2, "only": ["grad2_x"], "wrt": "x", "check": True}, "grad2_x", -6 * X),
        ("grad", "x*x", {"vmap": {"x": 0}, "out_axis": 0, "strict": False, "digits": None}, "grad_x", 2 * X),
        ("jacobian", "x*x", {"index": np.s_[1, 1:]}, "jacobian", [4, 0]),
        ("eval", "x/3", {"dtype": np.float32}, "value", np.float32(X) / 3),
        ("minimize", "sum((x - 5)**2)", {"method": "sgd", "lr": 0.5, "steps": 1}, "x", [5, 5, 5]),
    ],
)
def test_keywords(command, program, options, name, expected):
    np.testing.assert_array_equal(run(command, program, {"x": X}, **options)[name], expected)


def test_every_option_has_a_keyword_of_its_own():
    keywords = {_keyword_of(option): option for option in OPTIONS.values()}
    assert len(keywords) == len(OPTIONS) and all(map(str.isidentifier, keywords))
    assert keywords["notation"].flags == ["--as"] and keywords["max_memory"].flags == ["--max-memory"]
    for keyword, option in keywords.items():
        command = next(command for command in COMMANDS.values() if command.takes(option))
        value = "1" if option.metavar else not option.flags[0].startswith("--no-")
        assert [word.partition("=")[0] for word in _CommandLine(command, "x").words(keyword, value)] == option.flags[:1]


def test_inputs_of_every_form(tmp_path):
    np.savez(tmp_path / "in.npz", x=X)
    for inputs in ({"x": [1, 2, 3]}, {"x": "1 + arange(3)"}, tmp_path / "in.npz", ["x=1,2,3"]):
        assert run("eval", "x**-1", inputs)["value"].tolist() == (1 / X).tolist()
    assert run("eval", "x*a", {"x": np.float32(X), "a": 0.1})["value"].dtype == np.float32
    assert not np.shares_memory(run("eval", "x", {"x": X})["value"], X)


def test_results_of_every_form(tmp_path):
    assert run("formula", "sin(x)", notation="latex")["grad_x"].startswith("\\cos")
    assert run("jacobian", "x*x", {"x": X}, sparse=True)["jacobian"].toarray().tolist() == np.diag(2 * X).tolist()
    assert str(run("eval", "x/3", {"x": 0.1}, digits=30)["value"][()]) == "0.0" + "3" * 30
    run("grad", "x*x", {"x": X}, output=tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["grad_x"].tolist() == [2, 4, 6]


def test_exit_status_3_is_an_assertion_that_holds_the_diagnosis():
    assert run("grad", "x*x", {"x": X}, expect={"grad_x": 2 * X}).meta["expect"]["grad_x"]["status"] == "passed"
    with pytest.raises(AssertionError, match="sign is flipped") as caught:
        run("grad", "x*x", {"x": X}, expect={"grad_x": -2 * X})
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, gradcli.CheckError) and error.results["grad_x"].tolist() == [2, 4, 6]
    with pytest.raises(gradcli.CheckError, match="abs.x. is at a kink"):
        run("grad", "abs(x)", {"x": 0}, strict=True)
    with pytest.raises(gradcli.ComputeError):
        run("minimize", "x", {"x": 0})


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        (("gard", "x"), {}, "did you mean grad"),
        (("batch", "x"), {}, "takes no program"),
        (("grad",), {}, "needs a program"),
        (("grad", np.sin), {}, "as strings"),
        (("grad", "x", X), {}, "must be a dict"),
        (("grad", "x", {"x": None}), {}, "the input x"),
        (("grad", "x", {"x": 1, "y": X}), {}, "y"),
        (("grad", "x", {"x": 1}), {"ordr": 2}, "did you mean order"),
        (("grad", "x", {"x": 1}), {"cotangent": 2}, "takes no keyword cotangent"),
        (("grad", "x", {"x": 1}), {"order": 1.5}, "whole number"),
        (("grad", "x", {"x": 1}), {"check": "no"}, "True or False"),
        (("grad", "x", {"x": 1}), {"expect": X}, "NAME=VALUE"),
    ],
)
def test_wrong_calls(args, options, message):
    with pytest.raises(gradcli.UsageError, match=message):
        run(*args, **options)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_arrays_of_other_libraries(library, dtype):
    module = pytest.importorskip(library)
    x = module.asarray([[1.0, 2.0], [3.0, 4.0]], dtype=getattr(module, dtype)).T
    x = x.requires_grad_() if library == "torch" else x
    by_run = run("vjp", "x*x", {"x": x}, cotangent=x, expect={"vjp_x": 2 * x * x}, dtype=x.dtype)["vjp_x"]
    for result in (by_run, gradcli.compile("2*x*x")(x=x)):
        assert result.dtype.name == dtype and result.astype(float).tolist() == [[2, 18], [8, 32]]


def test_bounds_in_scipys_pairs_are_not_taken_for_lows_and_highs():
    with pytest.raises(gradcli.UsageError, match="a pair for each element"):
        gradcli.run("minimize", "sum((x - 3)**2)", {"x": [1, 2]}, bounds={"x": [(0, 1), (2, 2.5)]})


def test_a_complex_number_keeps_its_side_of_a_branch_cut():
    assert gradcli.run("eval", "sqrt(z)", {"z": complex(-1, -0.0)})["value"] == -1j
