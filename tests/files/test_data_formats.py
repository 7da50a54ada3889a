"""Workbooks, Parquet, MATLAB, HDF5 and gzip, each written by its own library."""

import gzip
import random
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import io, sparse

from gradcli.errors import ComputeError, Error, UsageError
from gradcli.files import input_file
from tests.support.helpers import results, run

h5py, openpyxl = pytest.importorskip("h5py"), pytest.importorskip("openpyxl")
pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
X, Y = [1.234, 2.0, -3.5], [100.0, 200.0, 250.0]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)


def hdf5(path):
    with h5py.File(path, "w") as file:
        file["x"], file["y (V)"] = np.array(X, ">f8"), Y


def mat73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["x"], file["y"] = [X], np.array([Y]).T
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


CSV = "x,y\n" + "".join(f"{x},{y}\n" for x, y in zip(X, Y))
WRITERS = {
    "t.xlsx": lambda path: workbook(path, S=[["Run 7"], [], [None, "x", "Y (V)"], *([None, *r] for r in zip(X, Y))]),
    "t.parquet": lambda path: parquet.write_table(pyarrow.table({"x": X, "y": list(map(int, Y))}), path),
    "t.mat": lambda path: io.savemat(path, {"x": X, "y": Y, "remark": "text"}, do_compression=True),
    "v73.mat": mat73,
    "t.h5": hdf5,
    "t.csv.gz": lambda path: Path(path).write_bytes(gzip.compress(CSV.encode())),
    "t.json.gz": lambda path: Path(path).write_bytes(gzip.compress(f'{{"x": {X}, "y": {Y}}}'.encode())),
}


@pytest.mark.parametrize("path", WRITERS)
def test_every_format_gives_the_same_arrays(path):
    WRITERS[path](path)
    assert_array_equal(results("eval", "[x, y]", path)["value"], [X, Y], strict=True)
    assert_array_equal(results("eval", "A.T", f"A={path}:x,y")["value"], [X, Y], strict=True)
    with pytest.raises(UsageError, match="has no (array|column) 'z'"):
        run("eval", "a", f"a={path}:z")


@pytest.mark.parametrize("path", WRITERS)
def test_a_damaged_file_is_named(path):
    WRITERS[path](path)
    whole, rng = Path(path).read_bytes(), random.Random(0)
    for size in (0, 5, len(whole) // 2):
        Path(path).write_bytes(whole[:size])
        with pytest.raises(UsageError, match=path):
            run("eval", "[x, y]", path)
    for _ in range(10):
        at = rng.randrange(len(whole))
        Path(path).write_bytes(whole[:at] + rng.randbytes(4) + whole[at + 4 :])
        try:
            run("eval", "[x, y]", path)
        except Error as error:
            assert path in str(error) or "shape" in str(error)


def test_a_missing_reader_names_the_extra(monkeypatch):
    WRITERS["t.parquet"]("t.parquet")
    monkeypatch.setattr(input_file, "find_spec", lambda name: None)
    with pytest.raises(ComputeError, match=r"gradcli\[data\]"):
        run("eval", "x", "t.parquet")


def test_a_compressed_file_obeys_the_memory_budget():
    Path("t.csv.gz").write_bytes(gzip.compress(b"1\n" * 20_000_000, 1))
    with h5py.File("t.h5", "w") as file:
        file.create_dataset("t", (1 << 33,), float, chunks=True)
    for path in ("t.csv.gz", "t.h5"):
        with pytest.raises(ComputeError, match=path):
            run("eval", "t", path, "--max-memory", "10M")


def test_gaps_text_and_dates_are_the_same_in_a_workbook_and_in_parquet():
    days = [datetime(2024, 1, 1), datetime(2024, 3, 1, 12), None, datetime(1970, 1, 2)]
    table = {"day": days, "g": ["a", 'say "b"', "a", "#1"], "v": [1, 2, 3, None]}
    workbook("t.xlsx", Data=[list(table), *zip(*table.values())])
    parquet.write_table(pyarrow.table(table), "t.parquet")
    for path in ("t.xlsx", "t.parquet"):
        found = results("eval", "[day, v, g == 'a']", path, "--missing", "drop")["value"]
        assert_array_equal(found, [[19723, 19783.5], [1, 2], [1, 0]])
        with pytest.raises(UsageError, match=r"(?s)(line 5|row 4).*empty.*--missing"):
            run("eval", "v", path)
    parquet.write_table(pyarrow.table({"d": [date(2024, 1, 1)]}), "d.parquet")
    assert results("eval", "d", "d.parquet")["value"] == 19723


def test_sheets():
    workbook("t.xlsx", About=[["Read me"]], One=[["x", "y"], [1, 2], [3, 4]], Two=[["x", "z"], [5, 6], [7, 8]])
    outcome = run("eval", "x", "t.xlsx")
    assert outcome.results["value"].tolist() == [1, 3] and "One was read" in outcome.notes[0].message
    assert results("eval", "x + z", "t.xlsx")["value"].tolist() == [11, 15]
    assert results("eval", "x + a", "t.xlsx:Two", "a=t.xlsx:One!y")["value"].tolist() == [7, 11]
    assert results("eval", "A", "A=t.xlsx:Two")["value"].tolist() == [[5, 6], [7, 8]]


def test_matlabs_classes():
    variables = {
        "k": 2.0,
        "A": np.arange(6.0).reshape(2, 3),
        "z": [1j, 2],
        "m": [True, False],
        "s": {"w": [[1.0], [2.0]]},
    }
    io.savemat("t.mat", variables | {"S": sparse.csc_array(np.eye(2)), "c": np.array([1, "a"], object)})
    found = list(results("eval", "k, A, z, m, s_w, S", "t.mat").values())
    for got, wanted in zip(found, [2.0, variables["A"], [1j, 2], [True, False], [1.0, 2.0], np.eye(2)], strict=True):
        assert_array_equal(got, np.array(wanted), strict=True)
    with pytest.raises(UsageError, match="t.mat:c is not an array of numbers"):
        run("eval", "c", "t.mat")


def test_groups_and_records_of_hdf5():
    with h5py.File("t.h5", "w") as file:
        file["run/x"], file["log"] = np.float32(2), np.array([(1, 2.5)], [("n", "i4"), ("v", "f8")])
    assert results("eval", "run_x*log_v + a", "t.h5", "a=t.h5:/run/x")["value"] == 7


@pytest.mark.parametrize("shape", [(4,), (2, 3), (2, 3, 2)])
def test_a_sparse_array_of_any_number_of_axes(shape):
    dense = np.arange(np.prod(shape)).reshape(shape) % 3.0
    for array in [sparse.coo_array(dense), *([sparse.csr_array(dense)] if len(shape) < 3 else [])]:
        sparse.save_npz("s.npz", array)
        assert_array_equal(results("eval", "s", "s.npz")["value"], dense)
