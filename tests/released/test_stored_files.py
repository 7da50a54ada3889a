"""What the release wrote still opens, whole."""

import json
import pickle
import shutil

import numpy as np
import pytest

import gradcli
from tests.released.surface import STORED, exit_status, recorded

INF, NAN = np.inf, np.nan
MIXED = {
    "value_0": np.array(0.1),
    "value_1": np.array([[1 / 3, -2.5e-300], [INF, NAN], [-INF, 7]]),
    "value_2": np.array([1 + 2j, -0.5j]),
    "value_3": np.array([0.1, 2], "float32"),
    "value_4": np.arange(8).reshape(2, 2, 2),
    "value_5": np.array([True, False]),
    "value_6": np.zeros((0, 3)),
}
SPARSE = {"value": np.array(36.0), "hessian": np.diag([6.0, 12.0, 18.0])}
COLUMNS = {"value_0": np.array([0.1, INF, NAN]), "value_1": np.array([1 + 2j, -0.5j, 3])}
CONTENTS = {
    **{f"mixed.{ending}": MIXED for ending in ("json", "txt", "npz")},
    **{f"sparse.{ending}": SPARSE for ending in ("json", "txt", "npz")},
    **{f"columns.{ending}": COLUMNS for ending in ("csv", "tsv")},
    **{f"matrix.{ending}": {"": MIXED["value_1"]} for ending in ("csv", "npy")},
    "cube.csv": {"": MIXED["value_4"]},
    "scalar.txt": {"": MIXED["value_0"]},
    **{f"digits.{ending}": {"value": np.array([1 / 3, 2 / 3])} for ending in ("json", "txt")},
}


@pytest.fixture(autouse=True)
def among_the_files(monkeypatch):
    monkeypatch.chdir(STORED)


@pytest.mark.parametrize("file", CONTENTS)
def test_results_read_back(file, tmp_path):
    for key, expected in CONTENTS[file].items():
        assert exit_status(f"eval x x={file}{':' * bool(key)}{key} -o {tmp_path}/x.npy") == 0
        np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), expected, strict=True)


@pytest.mark.parametrize("file", [file for file in CONTENTS if file.endswith((".txt", ".csv", ".tsv"))])
def test_text_is_still_written_alike(file, tmp_path):
    assert exit_status(f"{recorded('writers')[file]} -o {tmp_path}/{file}") == 0
    assert (tmp_path / file).read_text() == (STORED / file).read_text()


def test_a_program(capfd):
    assert exit_status("grad -f program.grad x=1,2 a=3 --json") == 0
    document = json.loads(capfd.readouterr().out)
    assert (document["value"], document["grad_x"], document["grad_a"]) == (54, [18, 22.5], 36)


def test_a_batch_resumes(tmp_path):
    answers = shutil.copy(STORED / "answers.jsonl", tmp_path)
    before = (STORED / "answers.jsonl").read_text()
    assert exit_status(f"batch jobs.txt -o {answers} --resume") == 1  # One of the stored answers is a failure.
    after = (tmp_path / "answers.jsonl").read_text()
    assert after.startswith(before)
    last, first = json.loads(after.removeprefix(before)), json.loads(before.splitlines()[0])
    assert (last["grad_x"], last["_meta"]["id"]) == (48, 6)
    assert last["_meta"].keys() >= first["_meta"].keys()


def unpickled(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def test_a_pickled_optimiser_goes_on_as_it_would_have():
    def step(optimizer):
        optimizer.zero_grad()
        (optimizer.params[0] ** 4).sum().backward()
        optimizer.step()

    for name in ("SGD", "Adam"):
        stored = unpickled(name.lower())  # It has taken one step.
        fresh = getattr(gradcli, name)(gradcli.tensor([1.0, 2.0], requires_grad=True), lr=0.125)
        for optimizer in (stored, fresh, fresh):
            step(optimizer)
        np.testing.assert_allclose(stored.params[0].numpy(), fresh.params[0].numpy(), rtol=1e-14)


def test_other_pickles():
    x, compiled, warning, error, functions = map(unpickled, ("tensor", "compiled", "warning", "error", "functions"))
    assert (x.tolist(), x.dtype, x.requires_grad) == ([1, 2], "float32", True)
    assert compiled(x=3.0) == 6 and repr(compiled) == "gradcli.compile('grad(x**2, x)', backend='numpy')"
    assert (type(warning), warning.code) == (gradcli.NumericalWarning, "kink")
    assert type(error) is gradcli.UsageError and error.span.source == "x +* 2" and error.message in str(error)
    assert functions == {name: getattr(gradcli, name) for name in functions}
