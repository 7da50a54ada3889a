"""Binary files, JSON, typed values, pipes, and how words bind names."""

import io
import json
import os
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from gradcli.commands.request import BY_FLAG
from gradcli.dtypes import NAMES, is_foreign, named
from gradcli.errors import Error, UsageError
from tests.support.helpers import codes, results, run
from tests.support.shell import gradcli

MATRIX = np.arange(6.0).reshape(2, 3)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def value(*words):
    return results("eval", "x", *words)["value"]


def npy_bytes(array, **options):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, **options)
    return buffer.getvalue()


def header_for(shape):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return buffer.getvalue()


@pytest.mark.parametrize("dtype", [name for name in NAMES if not is_foreign(named(name))])
def test_npy_in_any_dtype_byte_order_and_layout(dtype):
    expected = MATRIX.astype(dtype)
    for order, layout, version in [("<", "C", (1, 0)), (">", "F", (2, 0)), (">", "C", (3, 0))]:
        stored = expected.astype(expected.dtype.newbyteorder(order), order=layout)
        Path("x.npy").write_bytes(npy_bytes(stored, version=version))
        assert_array_equal(value("x.npy"), expected, strict=True)


def test_the_dtype_option_offers_every_supported_dtype():
    assert set(BY_FLAG["--dtype"].choices()) == set(NAMES)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_npy_scalars_and_empty_arrays(shape):
    np.save("x.npy", np.ones(shape, np.float32))
    assert_array_equal(value("x.npy"), np.ones(shape, np.float32), strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npy_bytes(MATRIX)[:-1], "truncated"),
        (npy_bytes(MATRIX)[:30], "truncated"),
        (npy_bytes(MATRIX) * 2, "several arrays"),
        (header_for((10**6, 10**6)), "truncated"),
        (header_for((-1, 2)), "impossible shape"),
        (header_for((0, 10**30)), "impossible shape"),
        (header_for((1,) * 40) + bytes(8), "40 axes"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "oversized header"),
        (npy_bytes(np.array([{}, 1], object)), "pickled"),
        (npy_bytes(np.array(["a"])), "not supported"),
        (npy_bytes(np.zeros(1, "f8,f8")), "not supported"),
        (npy_bytes(np.zeros(1, "M8[s]")), "not supported"),
        (b"1,2,3\n", "not a NumPy"),
        (b"", "not a NumPy"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_bad_npy_is_refused_alone_and_inside_an_npz(content, message):
    Path("x.npy").write_bytes(content)
    with zipfile.ZipFile("all.npz", "w") as archive:
        archive.writestr("x.npy", content)
    for name in ("x.npy", "all.npz"):
        with pytest.raises(UsageError, match=f"{name}.*{message}"):
            value(name)


def test_npz_members():
    np.savez_compressed("all.npz", y=MATRIX, x=2 * MATRIX, unread=np.array([{}], object))
    assert run("grad", "x*y", "all.npz").wrt == ["y", "x"]
    assert_array_equal(value("x=all.npz:y"), MATRIX)
    assert_array_equal(value("all.npz:x"), 2 * MATRIX)
    with pytest.raises(UsageError, match="several arrays: y, x, unread"):
        value("x=all.npz")
    with pytest.raises(UsageError, match="no array 'z'"):
        value("x=all.npz:z")
    np.savez("x.npz", MATRIX)
    assert_array_equal(value("x.npz"), MATRIX)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_scipy_sparse_files(layout):
    dense = np.array([[0, 0, 0], [1.5, 0, 2], [0, 0, 0], [0, 3, 0]])
    scipy.sparse.save_npz("x.npz", scipy.sparse.coo_array(dense).asformat(layout))
    assert_array_equal(value("x.npz"), dense, strict=True)


def test_damaged_binary_files_give_our_errors():
    rng = random.Random(3)
    np.savez_compressed("a.npz", x=MATRIX)
    scipy.sparse.save_npz("b.npz", scipy.sparse.csr_array(MATRIX), compressed=False)
    originals = [npy_bytes(MATRIX), Path("a.npz").read_bytes(), Path("b.npz").read_bytes()]
    refused = 0
    for _ in range(300):
        content = bytearray(rng.choice(originals))
        at = rng.randrange(len(content))
        content[at : at + rng.choice([1, 1, 1, 5, 999])] = bytes([rng.choice(b"\0\xff(9,'-" + rng.randbytes(3))])
        Path("x.npz").write_bytes(content)
        refused += 1
        with suppress(Error):
            value("x=x.npz")
            refused -= 1
    assert refused > 100


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"x": 2, "note": "hi", "other": [[1], 2]}', 2.0),
        ('\ufeff{"x": [[1, 2.5]]}\r\n', [[1, 2.5]]),
        ('{"x": ["nan", "-inf", "1.5", Infinity]}', [np.nan, -np.inf, 1.5, np.inf]),
        ('{"x": {"re": [1, "inf"], "im": ["inf", 2]}}', [complex(1, np.inf), complex(np.inf, 2)]),
        ('{"x": {"shape": [2, 2], "row": [1], "col": [0], "data": [5]}}', [[0, 0], [5.0, 0]]),
        ('{"x": [true, false]}', [True, False]),
        ('[{"x": 1, "n": "a"}, {"x": 2}]', [1.0, 2.0]),
        ("[1, 2]", [1.0, 2.0]),
        ('{"x": []}', []),
    ],
)
def test_json(text, expected):
    Path("x.json").write_bytes(text.encode())
    assert_array_equal(value("x.json"), np.array(expected), strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"x": [1,\n 2,]}', "line 2, column"),
        ('{"x": [[1, 2], [3]]}', r"ragged: element \[1\] has 1 items"),
        ('{"x": [1, [2]]}', r"element \[1\] is a list"),
        ('{"x": [[1, null]]}', r"element \[0, 1\] is null"),
        ('{"x": [1, true]}', "is true"),
        ('{"x": "1,5"}', "not a number"),
        ('{"x": 1, "x": 2}', "twice"),
        ('{"x": {"a": 1}}', "an object"),
        ('{"x": {"shape": [2, 2], "row": [-1], "col": [0], "data": [5]}}', "outside its shape"),
        ('[{"x": 1}, {"y": 2}]', "record 1"),
        ('{"x": 1' + "0" * 400 + "}", "too large"),
        ('{"x": [1], "_meta": {"arrays": {"x": {"shape": [2], "dtype": "float64"}}}}', "declares the shape"),
        ('{"x": [1.5], "_meta": {"arrays": {"x": {"shape": [1], "dtype": "int8"}}}}', "cannot hold"),
        ("[" * 100_000, "nests too deeply"),
    ],
    ids=lambda case: case[:20],
)
def test_bad_json(text, message):
    Path("p.json").write_text(text)
    with pytest.raises(UsageError, match=f"p.json.*{message}"):
        value("p.json")


@pytest.mark.parametrize("text", ["2", "-.5e1", "1,2, 3", "[4]", "[1,-2]", "[[1,2], [3,4]]", "[[1]]", "1."])
def test_plain_numbers_mean_what_the_expression_means(text):
    quick, parsed = (results("eval", "x*h", f"x={form}", h=np.float32(1)[...])["value"] for form in (text, f"({text})"))
    assert_array_equal(quick, parsed, strict=True)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("x=1,000", "ambiguous"),
        ("x=[[1,2],[3]]", "input x"),
        ("x=", "empty"),
        ("x=missing.npy", "cannot read missing.npy"),
        ("x=@.", "cannot read"),
        ("y=1", "does not use the input y"),
        ("-order", "did you mean --order"),
        ("table.xls", "not an input"),
    ],
)
def test_bad_words(word, message):
    with pytest.raises(UsageError, match=message):
        value(word)


def test_a_later_binding_replaces_an_earlier_one_in_its_place():
    Path("p.json").write_text(json.dumps({"b": 1, "a": 2, "e": 3}))
    outcome = run("grad", "a*b*e", "p.json", "b=5")
    assert (outcome.wrt, outcome.results["value"], codes(outcome)) == (["b", "a", "e"], 30, ["shadowed"])


def test_any_path_by_at_sign():
    Path("a:b.log").write_text("n v\n1 2\n3 4\n")
    assert_array_equal(value("x=@a:b.log"), [[1, 2], [3, 4]])
    assert_array_equal(value("x=@a:b.log:v"), [2, 4])


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")
def test_pipes_hold_any_format():
    np.savez("a.npz", x=MATRIX)
    for content in (npy_bytes(MATRIX), Path("a.npz").read_bytes(), b"0 1 2\n3 4 5", b"[[0, 1, 2], [3, 4, 5]]"):
        reading, writing = os.pipe()
        os.write(writing, content)
        os.close(writing)
        assert_array_equal(value(f"x=@/dev/fd/{reading}"), MATRIX)
        os.close(reading)


def test_standard_input():
    assert gradcli("eval", "sum(x)", "x=-", stdin=npy_bytes(MATRIX)).out == "15.0\n"
    assert gradcli("eval", "x@y", "-", stdin=b"x,y\n1,2\n3,4\n").out == "14.0\n"
    assert gradcli("eval", "-f", "-", "x=2", stdin=b"x**3\n").out == "8.0\n"
    assert "truncated" in gradcli("eval", "x", "x=-", stdin=npy_bytes(MATRIX)[:-3]).err
    for words in (["x*y", "x=-", "y=-"], ["-f", "-", "x=-"]):
        done = gradcli("eval", *words, stdin=b"x\n" if "-f" in words else b"1\n")
        assert done.returncode == 2 and "only once" in done.err
