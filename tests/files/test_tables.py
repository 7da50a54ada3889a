"""Text tables as people save them: the clean file's numbers, or an error that says where. Never other numbers."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gradcli.errors import UsageError
from gradcli.files.text_table import Table
from tests.support.helpers import results


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, program, *words):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        found = list(results("eval", program, *words).values())
        return found[0] if len(found) == 1 else found

    return read


SAME_TABLE = [
    "x,y\n1.5,3\n-1.75,4000\n",
    "\ufeffx;y\r\n1,5;3\r\n-1,75;4000\r\n;\r\n",
    "x\ty\r1.5\t3\r-1.75\t4000",
    "x   y\n  1.5   3\n -1.75  4e3\n",
    "x y\n1,5 3\n-1,75 4000\n",
    "x|y\n1.5|3\n-1.75|4000\n",
    "| x | y |\n|---|---|\n| 1.5 | 3 |\n| -1.75 | 4000 |\n",
    '"x","y"\n"1.5","3"\n"-1.75","4,000.0"\n',
    'x,y\n"1,5",3\n"-1,75",4000\n',
    "x;y\n1,5;3\n−1,75;4.000,00\n",
    "x;y\n1,5;3\n-1,75;4\xa0000\n",
    "x;y\n1.5;3\n-1.75;4'000\n",
    "sep=;\nx;y\n1,5;3\n-1,75;4000\n",
    'Run 7, Zürich\n\nx,y,note\n1.5,3,ok\n\n-1.75,4000,"a, b"\n',
    "Year,2024\nx,y\n1.5,3\n-1.75,4000\n",
    "Results,,\n,,\nx,y,\n1.5,3,\n,,\n-1.75,4000,\n",
    "Data for x and y, run 7\nx y\n1.5 3\n-1.75 4000\n",
    "Data:  x  y\n 0.15D+01 3\n -1.75E0 4000\n",
    "# made by hand\n# x y\n1.5 3\n# a pause\n-1.75 4000 # the last\n",
    "# x, y\n1.5,3\n-1.75,4000\n",
    "# x y\n1.5,3\n-1.75,4000\n",
    "X, Y\n1.5, 3\n-1.75, 4000",
    "x,y\n[m],(s)\n1.5,3\n-1.75,4000\n",
    "x,y,note\n1.5,3\n-1.75,4000,late\n",
    'note,x,y\n"two\nlines",1.5,3\nitem #3,-1.75,4000\n',
    "name,y,x\nSample 1,3,1.5\nSample 2,4000,-1.75\n",
    ",x,y\n0,1.5,3\n1,-1.75,4000\n",
    "date;x;y\n01.02.2024;1,5;3\n02.02.2024;-1,75;4000\n",
    "x,y,z\n1.5,3,\n-1.75,4000,NA\n",
    "x,y,note\n1.5,3,a;b\n-1.75,4000,c;d\n",
    "place,x,y\n1200 Main St 4,1.5,3\n1400 Elm St 10 20,-1.75,4000\n",
    "ids;x;y\n100,200,300,400;1,5;3\n400,500,600,700;-1,75;4000\n",
    "x,y,\n1.5,3,\n-1.75,4000,a remark\n",
    "2024\nx,y\n1.5,3\n-1.75,4000\n",
    "Two words\n# x y\n# in metres, roughly\n1.5 3\n-1.75 4000\n",
    "x,y\n1.5,3\n-1.75,4000\n\nSource: the lab\n",
    "Température\nx,y,é\n1.5,3,é\n-1.75,4000,è\n".encode("latin-1"),
]


@pytest.mark.parametrize("text", SAME_TABLE)
def test_a_table_as_people_save_it(read, text):
    assert_array_equal(read(text, "x, y", "t.csv"), [[1.5, -1.75], [3, 4000]])
    assert_array_equal(read(text, "a", "a=t.csv:y"), [3, 4000])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("a,b\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("A title\n\n1.0,2\n3,4\n", [[1, 2], [3, 4]]),
        ("Three words here\n1 2\n3 4\n", [[1, 2], [3, 4]]),
        ("1,2,\n3,4,\n", [[1, 2], [3, 4]]),
        (",1,2\n,3,4\n", [[1, 2], [3, 4]]),
        ("1\t\t2\n3\t\t4\n", [[1, 2], [3, 4]]),
        ("1,5;2\n3;4\n", [[1.5, 2], [3, 4]]),
        ("1,2,3\n", [1, 2, 3]),
        ("1\n\n2\n3", [1, 2, 3]),
        ("price\n1.5\n", [1.5]),
        ("Run 7, Zürich\nunit price\n1.5\n2.5\n", [1.5, 2.5]),
        ("1\xa0234\n2\xa0345\n", [1234, 2345]),
        ("12.0\n", 12),
        ("Run 7, Bern\n1.5\n2\n", [1.5, 2]),
        ("1.234\n2.345\n", [1.234, 2.345]),
        ("nan,-inf\n1,Infinity\n", [[np.nan, -np.inf], [1, np.inf]]),
        ("(1+2j) 3j\n4 -1e2-1j\n", [[1 + 2j, 3j], [4, -100 - 1j]]),
        ("TRUE\nFalse\n", np.array([True, False])),
    ],
)
def test_a_whole_table(read, text, expected):
    expected = expected if isinstance(expected, np.ndarray) else np.array(expected) * 1.0
    assert_array_equal(read(text, "A", "A=t.csv"), expected, strict=True)


@pytest.mark.parametrize(
    ("text", "binding", "message"),
    [
        ("x,y\n1,3\n2,\n", "t.csv:y", r"line 3, column 2 \(y\): the cell is empty"),
        ("x,y\n,3\n2,4\n", "t.csv:x", "line 2, column 1"),
        ("x,y\n1,\n2,\n", "t.csv:y", "line 2, column 2"),
        ('x\n1\n""\n2\n', "t.csv:x", "line 3, column 1"),
        ("1,,3\n4,,6\n", "t.csv", "line 1, column 2"),
        ("1,2,\n4,5,6\n", "t.csv", "line 1, column 3"),
        ("1,2\n3,4,5\n", "t.csv", "line 2: 3 cells"),
        ("1,2,3\n4,5\n6,7\n", "t.csv:0", "line 2: 2 cells"),
        ("2\n1 2\n3 4\n", "t.csv", "line 2: 2 cells"),
        ("x y z\n1 2 3\n4 6\n7 8 9\n", "t.csv:y", "line 3: 2 cells"),
        ("x y\n1 2 3\n4 5 6\n", "t.csv:y", "no column"),
        ("n,x\n\na,1\n\nb,\n", "t.csv:x", "line 5, column 2"),
        ("x,y\n1,5,3,5\n2,5,4,5\n", "t.csv", "line 1: 2 headings"),
        ("x,y\n1,5,3,5\n2,5,4,5\n", "t.csv:x", "line 2: 4 cells"),
        ("n,x\na,1\nb, c,2\n", "t.csv:x", "line 3: 3 cells"),
        ("x,y\nNA,NA\n1,2\n", "t.csv:0", "line 2, column 1"),
        ("x,y\n#N/A,1\n2,3\n", "t.csv:x", "line 2, column 1"),
        ("Run 7\n1 2\n3 4\n", "t.csv:1", "line 1, column 1"),
        ("1,ran 2000 times\n2,ran 3000 times\n", "t.csv:1", "line 1, column 2"),
        ("1,5 ok\n2,5 ok\n", "t.csv:0", "line 1.*decimal mark"),
        ("Run 7, Bern\n378,7;12 Main St\n", "t.csv:0", "line 2.*decimal mark"),
        ("1,25\n-0,5\n", "t.csv", "line 2.*ambiguous"),
        ("5%\n6\n7\n", "t.csv", "line 1, column 1"),
        ("12 approx\n6\n7\n", "t.csv", "line 1"),
        ("1,oops\n2,3\n4,5\n", "t.csv", "line 1, column 2"),
        ("x\n1\n2\noops\n", "t.csv", "line 4"),
        ("x,y\n1,2\n3,4\n\n5,oops\n", "t.csv:y", "line 5"),
        ("x,y\n1,2\nx,y\n3,4\n", "t.csv:x", "line 3"),
        ("1,2\n3,4\nx,y\n5,6\n", "t.csv:x", "no column"),
        ("x;y\n1,234;2\n", "t.csv:x", "line 2.*1,234 is ambiguous"),
        ("x;y\n1.234;2\n", "t.csv:x", "line 2.*1.234 is ambiguous"),
        ("x;y\n1.234;2,5\n", "t.csv:x", "line 2.*1.234 is ambiguous"),
        ("x;y\n1,5;2\n2.5;3\n", "t.csv:x", "line 3.*decimal mark is a comma"),
        ("x\n1,000\n2,500\n", "t.csv:x", "line 2.*ambiguous"),
        ("1,000\n2,500\n", "t.csv", "line 1.*ambiguous"),
        ("x\n1,5\n2,5\n", "t.csv", "line 2.*ambiguous"),
        ("n,x\na,1\nb,2\nTotal,3\n", "t.csv:x", "line 4.*summary"),
        ("n,x\na,1\n#2,2\nc,3\n", "t.csv:x", "line 3.*comment"),
        ('x,n\n1,"open\n2,b\n3,c\n', "t.csv:x", "line 2.*quoted"),
        (",a,b\n0,1,2\n1,3,4\n", "t.csv", "column 1 has no heading"),
        ("n,x\na,1\nb,2\n", "t.csv", "line 2, column 1.*not a number"),
        ("x,x\n1,2\n", "t.csv:x", "ambiguous"),
        ("Ab,AB\n1,2\n", "t.csv:ab", "ambiguous"),
        ("x,y\n1,2\n", "t.csv:2", "no column"),
        ("x,y\n", "t.csv", "no rows"),
        ("", "t.csv", "no rows"),
        ("x,y\n1,2\n".encode("utf-16"), "t.csv", "UTF-8"),
    ],
)
def test_what_is_missing_or_ambiguous_is_refused_by_place(read, text, binding, message):
    with pytest.raises(UsageError, match=rf"t\.csv.*{message}"):
        read(text, "a", f"a={binding}")


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("1,5\n2,5\n", ["--decimal", ","], [1.5, 2.5]),
        ("x\n1,000\n2,500\n", ["--decimal", ","], [1, 2.5]),
        ("1,000\n2,500\n", ["--delimiter", ","], [[1, 0], [2, 500]]),
        ("1,000\n2,500\n", ["--delimiter", ";", "--decimal", "."], [1000, 2500]),
        ("1.234;2\n", ["--decimal", ","], [1234, 2]),
        ("1:2\n3:4\n", ["--delimiter", ":"], [[1, 2], [3, 4]]),
        ("1 000\t2\n", ["--delimiter", "tab"], [1000, 2]),
        ("7 8 9\n\n1 2\n3 4\n", ["--skip-rows", "2"], [[1, 2], [3, 4]]),
    ],
)
def test_options_settle_a_table(read, text, words, expected):
    assert_array_equal(read(text, "A", "A=t.csv", *words), expected)


def test_columns_by_name_and_position(read):
    text = "n,unit price,2020,X,x\n2,5,1,8,9\n3,7,1,8,9\n"
    assert_array_equal(read(text, "a, b", "a=t.csv:unit price", "b=t.csv:2020"), [[5, 7], [1, 1]])
    assert_array_equal(read(text, "x, X, N", "t.csv"), [[9, 9], [8, 8], [2, 3]])
    assert_array_equal(read("1 2\n3 4\n", "a, b", "a=t.csv:0", "b=t.csv:-1"), [[1, 3], [2, 4]])
    assert_array_equal(read("x\n1,5\n2\n", "x", "t.csv"), [1.5, 2])
    assert_array_equal(read("1,2\n3,4\n", "t", "t.csv"), [[1, 2], [3, 4]])
    assert_array_equal(read("x,none\n1,0\n2,0\n", "x[:, None]", "t.csv"), [[1], [2]])
    with pytest.raises(UsageError, match="(?s)no value was given for X.*headings of t.csv are x, y"):
        read("x,y\n1,2\n", "x*X", "t.csv")


@pytest.mark.parametrize("late", ["3", "3,4,5", "3,", "3,n/a", '3,"4', "3;4"])
def test_a_fault_far_down_is_found(read, late):
    with pytest.raises(UsageError, match="line 1002"):
        read("x,y\n" + "1.5,2\n" * 1000 + late + "\n1,2\n", "x, y", "t.csv")


@pytest.mark.parametrize("late", ["3,", "n/a,4"])
def test_a_bad_cell_in_a_long_table_is_found_without_reading_every_cell(read, monkeypatch, late):
    monkeypatch.delattr(Table, "_cell_by_cell")
    with pytest.raises(UsageError, match="line 25002, column"):
        read("x,y\n" + "1.5,2\n" * 25_000 + late + "\n1,2\n", "x, y", "t.csv")


def test_a_tidy_table_is_read_in_one_pass(read, monkeypatch):
    monkeypatch.delattr(Table, "_cell_by_cell")
    for text in (
        "Title\n\nn,x\na b,1.5\n\nc,2.5\n",
        "x;n\r\n1,5;a\r\n;\r\n2,5;b\r\n;\r\n",
        "# x y\n1.5 0\n# c\n2.5 0\n",
    ):
        assert_array_equal(read(text, "x", "t.csv"), [1.5, 2.5])


def test_a_decimal_mark_that_first_appears_far_down(read):
    assert read("x;y\n" + "1;2\n" * 1000 + "1,5;2\n", "sum(x)", "t.csv") == 1001.5


PIECES = [
    *'0123456789,,;;..\t  \n\n\n"#-+e',
    "x",
    "y",
    "nan",
    "1,234",
    "1.5",
    "\r\n",
    "é",
    "\xa0",
    "\x0c",
    "j",
    "|",
    "_",
]


def test_damaged_tables_give_numbers_or_our_errors_and_both_readers_agree(read, monkeypatch):
    rng = random.Random(7)
    seeds = [text for text in SAME_TABLE if isinstance(text, str)] + ["1,2\n3,4\n", "1 2 3\n", "x\n1\n2\n"]

    def attempt(text, words):
        try:
            return np.array(read(text, *words)).tolist()
        except UsageError:
            return None

    read_some = 0
    for _ in range(600):
        characters = list(rng.choice(seeds))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(characters) + 1)
            characters[at : at + rng.randint(0, 2)] = rng.choices(PIECES, k=rng.randint(0, 2))
        text = "".join(characters)
        words = rng.choice([("x", "t.csv"), ("x, y", "t.csv"), ("a", "a=t.csv"), ("a", "a=t.csv:1")])
        words += rng.choice([(), (), (), ("--decimal", ","), ("--delimiter", ","), ("--skip-rows", "1")])
        quick = attempt(text, words)
        with monkeypatch.context() as patch:
            patch.setattr(Table, "_in_one_pass", lambda self, positions: None)
            assert str(quick) == str(attempt(text, words)), (text, words)
        read_some += quick is not None
    assert 120 < read_some < 560


def test_first_rows_labelled_with_a_hash_are_not_dropped_as_comments(tmp_path):
    (tmp_path / "t.csv").write_text("id,x\n#1,2\n#2,4\nA3,6\n")
    with pytest.raises(UsageError, match="line 2: is this a comment"):
        results("eval", "x", str(tmp_path / "t.csv"))
