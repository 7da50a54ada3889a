"""Tables as they come from a lab or an office: units, awkward headings, gaps, text and dates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gradcli.errors import UsageError
from tests.support.helpers import run


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, program, *words, command="eval"):
        (tmp_path / "t.csv").write_text(text)
        outcome = run(command, program, *(words or ["t.csv"]))
        read.notes = {note.code: note.message for note in outcome.notes}
        read.outcome = outcome
        found = list(outcome.results.values())
        return found[0] if len(found) == 1 else found

    return read


@pytest.mark.parametrize(
    "text",
    [
        "t,s,m\ns,m,kg\n0,2.5,7\n1,3.5,8\n",
        "t,S,M\ns,m,kg\n0,2.5,7\n1,3.5,8\n",
        "t s m\nsec m/s kg.m^-3\n0 2.5 7\n1 3.5 8\n",
        "A title\n\nt;s;m\n;%;1/s\n0;2,5;7\n1;3,5;8\n",
        "t,s,m\n-,%,%\n0,2.5,7\n1,3.5,8\n",
        "# t s m\n# s m kg\n0 2.5 7\n1 3.5 8\n",
        "Time,Distance,Mass\nt,s,m\n0,2.5,7\n1,3.5,8\n",
        "t,s,m\nsince start,from the wall,of the cart\n0,2.5,7\n1,3.5,8\n",
        "t,s,m\ns,m,kg\n,Avg,Smp\n0,2.5,7\n1,3.5,8\n",
        "t (s),s [m],m (kg/m2)\n0,2.5,7\n1,3.5,8\n",
        "t (s) s (m) m (kg)\n0 2.5 7\n1 3.5 8\n",
        "# t (s), s (m), m (kg)\n0,2.5,7\n1,3.5,8\n",
        '"s" "m"\n"1" 2.5 7\n"2" 3.5 8\n',
        '"s","m"\n"Mazda RX4",2.5,7\n"Fiat 128",3.5,8\n',
        "s\tm\ngene a\t2.5\t7\ngene b\t3.5\t8\n",
        's,m,note\n2.5,7,"a\n# b"\n3.5,8,5"\n',
    ],
)
def test_the_headings_are_found(read, text):
    assert_array_equal(read(text, "[s, m]"), [[2.5, 3.5], [7, 8]])
    assert_array_equal(read(text, "a", "a=t.csv:s"), [2.5, 3.5])
    assert_array_equal(read(text, "A", "A=t.csv:m,s"), [[7, 2.5], [8, 3.5]])


def test_rows_of_units_and_of_row_names_stay_out_of_the_whole_table(read):
    assert_array_equal(read("time,voltage\ns,V\n0,2\n1,3\n", "A", "A=t.csv"), [[0, 2], [1, 3]])
    assert_array_equal(read('"x" "y"\n"1" 0 2\n"2" 1 3\n', "A", "A=t.csv"), [[0, 2], [1, 3]])
    assert_array_equal(read("x-axis,1,2\nsecond,Volt,Volt\n5,6,7\n8,9,1\n", "a", "a=t.csv:x-axis"), [5, 8])


def test_a_row_that_may_be_data_is_never_left_out_in_silence(read):
    assert_array_equal(read("x,y\noops,bad\n1,2\n3,4\n", "x"), [1, 3])
    assert "line 2" in read.notes["left-out"]
    read("x,y\nm,s\n1,2\n3,4\n", "x")
    assert not read.notes


@pytest.mark.parametrize(
    ("text", "binding", "message"),
    [
        ("a,b\nb,a\n1,2\n", "t.csv:a", "ambiguous: it fits columns 1 and 2"),
        ("x (m),x (ft)\n1,2\n", "t.csv:x", "ambiguous"),
        ("age,sex\nunknown,M\n45,M\n50,F\n", "t.csv:age", "line 2.*'unknown' is not a number"),
        ("age,sex\n,M\n45,M\n50,F\n", "t.csv:age", "(?s)line 2.*empty.*--missing"),
        ("age,sex\nNA,X\n45,M\n50,F\n", "t.csv:age", "(?s)line 2.*--missing"),
        (" 1.0********\n 2.0 1.5\n 3.0 0.5\n", "t.csv:0", "line 1.*stars"),
        ("********\n 2.0 1.5\n 3.0 0.5\n", "t.csv:0", "line 1.*stars"),
        (" 0.1D+01-0.2D-02\n 0.2D+01 0.1D+00\n 0.3D+01 0.1D+00\n", "t.csv:0", "line 1.*touch"),
        (" 0.2D+01 0.1D+00\n 0.3D+01 0.1D+00\n 0.1D+01-0.2D-02\n", "t.csv:0", "line 3.*touch"),
        ("1.0-2.0 3.0\n1 2 3\n4 5 6\n", "t.csv:0", "line 1.*touch"),
        ("d,v\n01/02/2024,1\n", "t.csv:d", "not in ISO 8601"),
        ("d;v\n5 Jan 2024;1\n", "t.csv:d", "not in ISO 8601"),
        ("d,v\n2024-01-01,1\n5,2\n", "t.csv:d", "line 3.*not an ISO"),
        ("d,v\n2024-01-01,1\n2024-02-30,2\n", "t.csv:d", "line 3.*not an ISO"),
        ("d,v\n2024-01-01,1\n2024-01-02T00:00+02:00,2\n", "t.csv:d", "line 3.*time zone"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(read, text, binding, message):
    with pytest.raises(UsageError, match=message):
        read(text, "a", f"a={binding}")


def test_an_alias_gives_way_to_inputs_headings_and_constants(read, tmp_path):
    text = 'k (1/s),e (mm),x (m),x,a.b,"p,q",p,q\n1,2,3,4,5,6,7,8\n'
    assert read(text, "k + e + x + a_b", "k=10", "t.csv") == pytest.approx(10 + np.e + 4 + 5)
    assert read(text, "v", "v=t.csv:p,q") == 6
    np.save(tmp_path / "k.npy", 20.0)
    assert read(text, "k + x", "k.npy", "t.csv") == read(text, "k + x", "t.csv", "k.npy") == 24
    assert read("t,y\ns,m\n1,2\n", "m*y", "m=5", "t.csv") == 10
    np.savez(tmp_path / "w.npz", **{"layer.weight": 2.0, "b.0": 3.0, "b_0": 4.0})
    assert read("", "layer_weight*b_0", "w.npz") == 8


PEOPLE = "age,pay,sex,note\n,10,M,\n30,20,F,a\n40,NA,M,\n50,40,,b\n60,50,M,\n"


def test_missing_drop_acts_across_all_that_is_read_from_a_table(read):
    assert_array_equal(read(PEOPLE, "age", "t.csv", "--missing", "drop"), [30, 40, 50, 60])
    assert "1 of the 5 rows" in read.notes["missing"]
    X, male = read(PEOPLE, "X, s == 'M'", "X=t.csv:age,pay", "s=./t.csv:sex", "--missing", "drop")
    assert X.tolist() == [[30, 20], [60, 50]] and male.tolist() == [False, True]
    assert_array_equal(
        read(PEOPLE, "age - m", "t.csv", "m=mean(pay)", "--missing", "drop"), np.array([30, 50, 60]) - 110 / 3
    )
    assert_array_equal(read(PEOPLE, "pay", "t.csv", "--missing", "nan"), [10, 20, np.nan, 40, 50])
    assert_array_equal(read("1,2\n3,\n5,6\n", "A", "A=t.csv", "--missing", "drop"), [[1, 2], [5, 6]])
    with pytest.raises(UsageError, match="leaves none"):
        read("x,y\n1,\n,2\n", "x + y", "t.csv", "--missing", "drop")


GROUPS = "g,h,y\na,a,1\nNone,b,2\nb,b,3\n"


@pytest.mark.parametrize("words", [(), ("--check",), ("--precise",), ("--dtype", "float32"), ("--backend", "native")])
def test_text_is_compared(read, words):
    program = "sum(y**2*((g == 'a') + 2*('b' != g) + 4*(g == h))) + y[1]*(g[1] == 'None')"
    value, gradient = read(GROUPS, program, "t.csv", *words, command="grad")
    assert (value, gradient.tolist(), read.outcome.status, read.notes) == (53, [14, 9, 24], 0, {})


def test_text_is_nothing_but_compared(read):
    assert read("g\nM\nF\nM\n", "sum(g == 'm')") == 0
    assert "did you mean M" in read.notes["no-such-text"]
    assert read(GROUPS, "sum(w*y)", "t.csv", "w=g == 'b'") == 3
    for program in ("(g == 'a')*g", "g == 1", "(g < 'b') == y", "sum(g) == 1", "y == 'a'"):
        with pytest.raises(UsageError, match="text"):
            read(GROUPS, program)
    with pytest.raises(UsageError, match="cannot hold the text g"):
        read(GROUPS, "y*(g == 'a')", command="formula")


def test_dates_are_days(read):
    assert_array_equal(read("d\n1970-01-02 12:00:00\n2024-03-01 06:00\n", "d"), [1.5, 19783.25])
    assert_allclose(read("d,v\n2024-01-01T00:00Z,1\n2024-01-01T06:00:00.0+06:00,2\n", "d"), [19723, 19723])
    assert_array_equal(read("d,v\n2024-01,1\n,2\n", "d", "t.csv", "--missing", "nan"), [19723, np.nan])
    assert read("d,v\n2024-01-01,1\n2024-02-01,2\n", "sum(v*(d > '2024-01-15'))", "t.csv", "--check") == 2
    assert read.outcome.status == 0


def test_an_input_is_computed_from_earlier_ones_and_is_then_independent(read):
    _, by_x, by_m = read("x,e\n1,0\n3,0\n", "sum(x*m)", "t.csv", "m=mean(x)*e/e", command="grad")
    assert (by_x.tolist(), by_m) == ([2, 2], 4)
    assert list(run("grad", "b**2", "a=2", "b=a + 1").results) == ["value", "grad_b"]
    assert list(run("vjp", "x**2", "x=1,2", "dy=3,4", "--cotangent", "dy").results["vjp_x"]) == [6, 16]
    assert run("eval", "e + x", "e=1", "x=e").results["value"] == 1 + np.e
    with pytest.raises(UsageError, match="(?s)unknown name a.*before it"):
        run("eval", "a*b", "b=a", "a=1")


@pytest.mark.parametrize(
    ("cells", "dtype", "note"),
    [
        ("2024-01-01 2024-01-22", "bfloat16", "by up to 32 days"),
        ("2024-01-01 2024-01-22", "float16", "by up to 5 days"),
        ("2024-01-01 2024-01-22", "float32", None),
        ("2024-01-01T10:00 2024-03-01T10:01", "float32", "by up to 56 s"),
        ("10:00:00 10:00:01", "float32", None),
        ("2001 2002 2003", "bfloat16", "the 3 different values of t into 1"),
        ("1700000000 1700000001", "float32", "the 2 different values of t into 1"),
        ("1 2 1001", "bfloat16", None),
        ("0.1 0.1001 0.7", "bfloat16", None),
    ],
)
@pytest.mark.parametrize("words", [["t.csv"], ["t=t.csv"], ["t=t.csv:t,t"]])
def test_a_dtype_that_blurs_dates_or_whole_numbers_gets_a_note(read, cells, dtype, note, words):
    read("\n".join(["t", *cells.split()]), "t - min(t)", *words, "--dtype", dtype)
    assert note in read.notes["rounded"] if note else not read.notes


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("t,y\n0,7\n#1,5\n2,8\n", "left-out"),
        ("t,y\n#A1,5\n\n0,7\n2,8\n", "left-out"),
        ("t y\n0 7\n2 8\n# 3 5\n", "left-out"),
        ("n,y,z\na,7,1\n#2,5,\nb,8,1\n", "left-out"),
        ("t,y\n0,7\n# run 2, by hand\n2,8\n# Total,15\n", None),
        ("t,rate,y\ns,1/s,1\n0,2.5,7\n1,3.5,8\n", "left-out"),
        ("t y\n% 1e-3\n0 7\n1 8\n", "left-out"),
        ("t,y\n(5),(6)\n0,7\n1,8\n", "left-out"),
        (",t,y\n,0,7\n,1,8\n,,\n,measured by AB,\n", None),
        (",t,y\n,0,7\n,1,8\nmeasured by AB,,\n", None),
        ("n,y\na,7\nb,8\n\nmeasured by AB\nin Bern\n", None),
        ("n,y\na,7\nb,8\n,\nmeasured by AB,\n", "left-out"),
    ],
)
def test_what_is_left_out_gets_a_note_if_it_may_be_data(read, text, note):
    for options in ((), ("--missing", "nan")):
        assert_array_equal(read(text, "y", "t.csv", *options), [7, 8])
        assert list(read.notes) == [note] * bool(note)


def test_a_one_is_a_unit_only_beside_another_unit(read):
    assert_array_equal(read("t,rate,y\ns,1/s,1\n0,2,7\n1,3,8\n", "a", "a=t.csv:1"), [2, 3])
    for first in ("m,0,1", "m,-,1", "m,(5),1", "m,NA,1"):
        assert_array_equal(read(f"sex,t,y\n{first}\nf,2,7\nf,3,8\n", "y"), [1, 7, 8])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,y\n#1,5\n#2,6\n3,7\n", "line 2: is this a comment"),
        ("id,y\n#1,5\n\nb,7\n", "line 2: is this a comment"),
        ("x,y\n1,2\n3,4\nAverage of runs,3\n", "line 4.*summary"),
        ("x,y\n1,2\n3,4\nColumn median,3\n", "line 4.*summary"),
        ("n,y\na,2\nb,4\nTotal (kg),6\n", "line 4.*summary"),
    ],
)
def test_a_row_that_may_or_may_not_count_is_refused(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text, "y")


def test_a_label_that_only_hints_at_a_summary_gets_a_note(read):
    assert_array_equal(read("n,y\nAlbumin,2\nUrea,4\nTotal protein,6\n", "y"), [2, 4, 6])
    assert "line 4" in read.notes["summary"]
