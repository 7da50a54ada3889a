"""Every format, read by the tools that it is meant for, and read back by gradcli; and how files are replaced."""

import csv
import json
import os
import stat
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from gradcli.commands.command_line import parse_words
from gradcli.commands.deliver import deliver, require_deliverable
from gradcli.errors import ComputeError, UsageError
from gradcli.results import Digits, Outcome, Sparse
from tests.support.helpers import results, run
from tests.support.shell import gradcli

ARRAYS = [
    np.array([0.1, 1 / 3, -0.0, 5e-324, 1.7976931348623157e308, np.nan, -np.inf]),
    np.array([[0.1, 1 / 3, 3e38, 1e-45]], np.float32),
    np.array([[0.1], [65504]], np.float16),
    np.arange(24.0).reshape(2, 3, 4).transpose(2, 0, 1) / 7,
    np.array([[1 / 3 + 2j, complex(np.inf, np.nan)], [-1j, 1e-20]]),
    np.array([0.1 - 0.2j], np.complex64),
    np.array([-(2**63), 2**63 - 1]),
    np.array([2**64 - 1, 0], np.uint64),
    np.array([[True, False], [False, False]]),
    np.array(0.1, np.float32),
    np.zeros((0, 3), np.int8),
    np.zeros((2, 0)),
]
SPARSE = Sparse((4, 3), np.array([1, 1, 3]), np.array([0, 2, 1]), np.array([1 / 3, -2, 5e-7]))
THIRDS = Digits(np.array([1 / 3, -2 / 3]), np.array(["0." + "3" * 30, "-0." + "6" * 29 + "7"], object))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, *words, formulas=None, **arrays):
    outcome = Outcome("grad")
    outcome.results, outcome.formulas = arrays, formulas or {}
    request = parse_words(["grad", "x", "-o", path, *words])
    require_deliverable(request)
    deliver(outcome, request)
    return outcome


def read_back(word):
    return results("eval", "x", f"x={word}")["value"]


@pytest.mark.parametrize("ending", ["txt", "json", "npy", "npz"])
@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{array.dtype}{array.shape}")
def test_reads_back_with_shape_and_dtype(array, ending):
    write(f"out.{ending}", value=np.array(1.0), grad_x=array, formulas={"grad_x": "2*x\n+ 1"})
    assert_array_equal(read_back(f"out.{ending}" + ":grad_x" * (ending != "npy")), array, strict=True)


@pytest.mark.parametrize("ending", ["csv", "tsv"])
@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{array.dtype}{array.shape}")
def test_csv_reads_back_with_its_numbers(array, ending):
    write(f"out.{ending}", grad_x=array)
    back = read_back(f"out.{ending}")
    assert back.squeeze().shape == array.squeeze().shape
    if array.dtype.kind in "iu":
        assert_array_equal(back.squeeze(), array.astype(float).squeeze())
    else:
        assert_array_equal(back.astype(array.dtype).squeeze(), array.squeeze())


@pytest.mark.parametrize("array", [array for array in ARRAYS if array.size], ids=lambda array: str(array.dtype))
def test_numpy_reads_text_and_binary(array):
    for name in ("out.txt", "out.npy", "out.npz"):
        write(name, grad_x=array)
    rows = array.reshape(-1, array.shape[-1]) if array.ndim > 1 else array.reshape(-1, 1)
    assert_array_equal(np.loadtxt("out.txt", array.dtype, ndmin=2), rows)
    assert_array_equal(np.load("out.npy"), array, strict=True)
    assert_array_equal(np.load("out.npz")["grad_x"], array, strict=True)


def test_text_layout():
    write("out.txt", grad_x=np.array(12.0))
    assert Path("out.txt").read_text() == "12.0\n"
    write("out.txt", value=np.array(1.5), grad_x=np.array([1.0, 2.0]))
    assert Path("out.txt").read_text() == "# value () float64\n1.5\n# grad_x (2,) float64\n1.0\n2.0\n"
    with pytest.raises(UsageError, match="several arrays: value, grad_x"):
        read_back("out.txt")
    Path("cut.txt").write_text("# g (3,) float64\n1.0\n2.0\n")
    with pytest.raises(UsageError, match=r"declares the shape \(3,\)"):
        read_back("cut.txt")


def test_long_output_is_whole():
    array = np.random.default_rng(0).normal(size=(700, 101))
    for name, stored in (("rows.txt", array), ("column.txt", array.ravel())):
        write(name, grad_x=stored)
        assert_array_equal(np.loadtxt(name), stored)


def test_csv_columns():
    write("out.csv", value=np.array([1.0, 2.0]), grad_x=np.array([3.0, 4.0]))
    assert list(csv.reader(Path("out.csv").read_text().splitlines())) == [
        ["value", "grad_x"],
        ["1.0", "3.0"],
        ["2.0", "4.0"],
    ]
    write("out.csv", value=np.array(1.0), grad_x=np.array(3.0))
    assert Path("out.csv").read_text() == "value,grad_x\n1.0,3.0\n"
    write("out.csv", value=np.array(1.0), hessian=np.eye(2))
    assert Path("out.csv").read_text() == "1.0,0.0\n0.0,1.0\n"


def test_sparse_in_every_format():
    for ending in ("txt", "json", "npz", "npy", "csv", "mtx"):
        write(f"out.{ending}", value=np.array(1.0), hessian=SPARSE)
    for word in ("out.txt:hessian", "out.json:hessian", "out.npz", "out.npz:hessian", "out.npy", "out.csv"):
        assert_array_equal(read_back(word), SPARSE.dense(), strict=True)
    assert read_back("out.npz:value") == 1
    assert_array_equal(scipy.sparse.load_npz("out.npz").toarray(), SPARSE.dense())
    assert_array_equal(scipy.io.mmread("out.mtx").toarray(), SPARSE.dense())
    with pytest.raises(UsageError, match="one sparse matrix"):
        write("out.npz", grad_a=SPARSE, grad_b=SPARSE)
    with pytest.raises(ComputeError, match="npz or .mtx"):
        write("out.npy", hessian=SPARSE._replace(shape=(10**7, 10**7)))


def test_a_sparse_matrix_with_no_entries():
    empty = Sparse((2, 2), np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.float32))
    for ending in ("txt", "json", "npz"):
        write(f"out.{ending}", hessian=empty)
        assert_array_equal(read_back(f"out.{ending}"), empty.dense(), strict=True)
    assert scipy.sparse.load_npz("out.npz").nnz == 0


@pytest.mark.parametrize("array", [np.arange(6.0).reshape(2, 3) / 7, np.array([[1 + 2j, 3]]), np.array([[1], [2]])])
def test_scipy_reads_dense_mtx(array):
    write("out.mtx", grad_x=array)
    assert_array_equal(scipy.io.mmread("out.mtx"), array)


def test_digits_are_kept_where_the_format_can():
    for ending in ("txt", "json", "csv", "mtx"):
        assert not write(f"out.{ending}", grad_x=THIRDS).remarks
        assert all(text in Path(f"out.{ending}").read_text() for text in THIRDS.re)
        assert ending == "mtx" or read_back(f"out.{ending}").tolist() == THIRDS.rounded.tolist()
    assert "rounded" in write("out.npy", grad_x=THIRDS).remarks[0]
    write("out.txt", grad_x=Digits(THIRDS.rounded * (1 + 1j), THIRDS.re, THIRDS.re))
    assert_array_equal(read_back("out.txt"), THIRDS.rounded * (1 + 1j))


def test_json_is_strict():
    outcome = run("eval", "1/x, log(x-1)", "x=0")
    outcome.extra["check"] = {"max_error": float("inf")}
    deliver(outcome, parse_words(["eval", "x", "-o", "out.json"]))
    document = json.loads(Path("out.json").read_text(), parse_constant=pytest.fail)
    assert (document["value_0"], document["value_1"], document["_meta"]["check"]) == (
        "inf",
        "nan",
        {"max_error": "inf"},
    )


def test_which_array_a_one_array_format_holds():
    one, two = np.ones(2), np.full(3, 2.0)
    write("out.npy", value=one, grad_x=two, input_x=one)
    assert_array_equal(np.load("out.npy"), two)
    write("out.npy", value=one, input_x=two)
    assert_array_equal(np.load("out.npy"), one)
    for name in ("out.npy", "out.csv", "out.mtx"):
        with pytest.raises(UsageError, match="value, grad_x, grad_y"):
            write(name, value=one, grad_x=two, grad_y=one)
    assert os.listdir() == ["out.npy"]
    assert_array_equal(np.load("out.npy"), one)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("grad x -o out.xlsx", "names no format"),
        ("grad x -o nowhere/out.npy", "no folder"),
        ("grad x -o .", "is a folder"),
        ("grad x -o out.npy --json", "disagrees"),
        ("grad x -o out.csv --format npy", "disagrees"),
        ("grad x -o out.npy --only a,b", "holds one array"),
        ("formula x -o out.npy", "formulas are text"),
        ("grad x x.npy -o ./x.npy", "--force"),
        ("grad x x=x.npy -o link.npy", "--force"),
        ("grad x x=1 --expect grad_x=x.npy -o x.npy", "--force"),
        ("grad -f f.txt -o f.txt", "--force"),
    ],
)
def test_refused_before_computing(words, message):
    np.save("x.npy", 1.0)
    os.symlink("x.npy", "link.npy")
    Path("f.txt").write_text("x")
    with pytest.raises(UsageError, match=message):
        require_deliverable(parse_words(words.split()))
    if message == "--force":
        require_deliverable(parse_words([*words.split(), "--force"]))


def test_replacing_follows_links_and_keeps_permissions():
    os.mkdir("real")
    Path("real/out.txt").write_text("old")
    os.chmod("real/out.txt", 0o640)
    os.symlink("real/out.txt", "link.txt")
    write("link.txt", value=np.array(2.0))
    assert os.path.islink("link.txt") and os.listdir("real") == ["out.txt"]
    assert Path("real/out.txt").read_text() == "2.0\n"
    assert stat.S_IMODE(os.stat("real/out.txt").st_mode) == 0o640


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_written_directly():
    os.mkfifo("pipe.npz")
    reading = os.open("pipe.npz", os.O_RDONLY | os.O_NONBLOCK)
    write("pipe.npz", value=np.ones(2))
    Path("copy.npz").write_bytes(os.read(reading, 1 << 16))
    os.close(reading)
    assert stat.S_ISFIFO(os.stat("pipe.npz").st_mode)
    assert_array_equal(np.load("copy.npz")["value"], np.ones(2))


@pytest.mark.skipif(not os.path.exists("/dev/stdout"), reason="needs /dev/stdout")
def test_dev_stdout_appends_to_a_redirected_file():
    Path("log").write_text("before\n")
    with open("log", "a") as log:
        gradcli("eval", "2", "-o", "/dev/stdout", stdout=log)
    assert Path("log").read_text().split() == ["before", "2"]


def test_a_failed_write_leaves_the_old_file():
    resource = pytest.importorskip("resource")
    Path("out.txt").write_text("old")
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))}
    done = gradcli("eval", "x", "x=ones(5000)", "-o", "out.txt", env={"PYTHONDONTWRITEBYTECODE": "1"}, **limited)
    assert done.returncode == 1 and "cannot write out.txt" in done.err
    assert (os.listdir(), Path("out.txt").read_text()) == (["out.txt"], "old")
