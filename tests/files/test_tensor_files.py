""".safetensors, and the files of torch.save."""

import json
import sys
from io import BytesIO

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save, save_file

from gradcli import dtypes
from gradcli.errors import ComputeError, UsageError
from tests.support.helpers import results
from tests.support.shell import gradcli

BASE = np.arange(6).reshape(2, 3)
SOUND = save({"x": np.arange(3.0), "w": np.ones(3)})


def handmade(data=b"", **entry):
    header = json.dumps({"x": {"data_offsets": [0, len(data)], **entry}}).encode()
    return len(header).to_bytes(8, "little") + header + data


@pytest.mark.parametrize("name", sorted(set(dtypes.NAMES) - {"complex128"}))
def test_safetensors_keep_dtype_and_shape(name, tmp_path):
    x = BASE.astype(dtypes.named(name))
    save_file({"x": x, "one": x[1, 1, ...], "none": x[:0]}, tmp_path / "in.safetensors")
    got = results("eval", "x, one, none", str(tmp_path / "in.safetensors")).values()
    for array, wanted in zip(got, [x, x[1, 1], x[:0]], strict=True):
        assert_array_equal(array, wanted, strict=True)


def test_safetensors_hold_every_result_row_by_row(tmp_path):
    path = tmp_path / "out.safetensors"
    assert gradcli("jacobian", "x.T", "x=[[1,2],[3,4]]", "--sparse", "-o", path).returncode == 0
    written = load_file(path)
    assert_array_equal(written["value"], [[1, 3], [2, 4]])
    assert_array_equal(written["jacobian"], np.eye(4)[[0, 2, 1, 3]])


def test_safetensors_pass_through_a_pipe():
    first = gradcli("grad", "x**2", "x=1,2", "--dtype", "bfloat16", "--format", "safetensors")
    assert gradcli("eval", "value + grad_x", "-", stdin=first.stdout).out.split()[3:] == ["bfloat16", "3.0", "8.0"]


def test_complex128_is_not_rounded_to_fit(tmp_path):
    done = gradcli("eval", "x", "x=1j", "-o", tmp_path / "out.safetensors")
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "complex128" in done.err


DAMAGED = {
    "empty": b"",
    "cut in the header": SOUND[:20],
    "cut in the data": SOUND[:-1],
    "text": b"version https://git-lfs.github.com/spec/v1\n",
    "huge header": b"\xff" * 8 + SOUND[8:],
    "wrong size": handmade(bytes(8), dtype="F32", shape=[3]),
    "huge shape": handmade(dtype="F32", shape=[0, 1 << 62]),
    "many axes": handmade(bytes(4), dtype="F32", shape=[1] * 70),
    "float8": handmade(bytes(2), dtype="F8_E4M3", shape=[2]),
}


@pytest.mark.parametrize("damage", DAMAGED)
@pytest.mark.parametrize("piped", [False, True])
def test_a_damaged_safetensors_file_is_named(damage, piped, tmp_path, monkeypatch):
    (path := tmp_path / "bad.safetensors").write_bytes(DAMAGED[damage])
    monkeypatch.setattr(sys, "stdin", type("Input", (), {"buffer": BytesIO(DAMAGED[damage])}))
    with pytest.raises(UsageError, match="standard input" if piped else "bad.safetensors"):
        results("eval", "x", "x=-" if piped else f"x={path}")


def test_only_the_tensors_that_are_read_count_against_the_budget(tmp_path):
    save_file({"x": np.ones(2), "big": np.ones(1 << 19)}, path := str(tmp_path / "in.safetensors"))
    assert results("eval", "sum(x)", path, "--max-memory", "1M")["value"] == 2
    with pytest.raises(ComputeError, match="big.*needs 4 MiB"):
        results("eval", "sum(big)", path, "--max-memory", "1M")


def test_without_pytorch_the_error_says_so(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "x.pt").write_bytes(b"PK\x03\x04")
    with pytest.raises(ComputeError, match="x.pt needs PyTorch"):
        results("eval", "x", str(tmp_path / "x.pt"))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("zipped", [True, False])
def test_pytorch_files(torch, zipped, tmp_path):
    x = torch.tensor(BASE, dtype=torch.bfloat16, requires_grad=True)
    z = torch.tensor([1 + 2j]).conj()
    saved = {"x": x.T, "z": z, "s": torch.eye(2).to_sparse(), "name": "run", "layer": {"eps": 0.5, "shape": x.shape}}
    saved["itself"] = saved
    torch.save(saved, path := tmp_path / "k.pth", _use_new_zipfile_serialization=zipped)
    got = list(results("eval", "x, z, s, a, b", str(path), f"a={path}:layer.eps", f"b={path}:layer.shape").values())
    assert [array.dtype.name for array in got] == ["bfloat16", "complex64", "float32", "float64", "int64"]
    assert [array.tolist() for array in got] == [BASE.T.tolist(), [1 - 2j], [[1, 0], [0, 1]], 0.5, [2, 3]]


def test_a_lone_tensor_goes_by_the_stem(torch, tmp_path):
    torch.save(torch.ones(3), tmp_path / "w.pt")
    torch.save(torch.ones(3), tmp_path / "any.bin")
    assert results("eval", "w@v", str(tmp_path / "w.pt"), f"v=@{tmp_path}/any.bin")["value"] == 3


def test_pytorch_files_that_are_refused(torch, tmp_path):
    path = tmp_path / "x.pt"
    for saved, error, words in [
        (torch.nn.Linear(2, 2), UsageError, "never loaded"),
        (torch.ones(2).to(torch.float8_e4m3fn), UsageError, "float8"),
        (torch.ones(2, device="meta"), UsageError, "meta"),
        (torch.ones(1).expand(1 << 40), ComputeError, "memory"),
    ]:
        torch.save(saved, path)
        with pytest.raises(error, match=f"x.pt.*{words}"):
            results("eval", "x", str(path))
    torch.save(torch.ones(1 << 20), path)
    with pytest.raises(ComputeError, match="x.pt needs 4"):
        results("eval", "x", str(path), "--max-memory", "1M")
    for damaged in (b"", b"1,2,3\n", path.read_bytes()[:5000]):
        path.write_bytes(damaged)
        with pytest.raises(UsageError, match="x.pt is damaged"):
            results("eval", "x", str(path))
