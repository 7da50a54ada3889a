"""What a person sees of a fit, and of a matrix's variables: the report, the tables and the pictures."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gradcli.cli.fit_report import quoted
from gradcli.commands.command_line import parse_words
from gradcli.commands.deliver import deliver, require_deliverable
from gradcli.errors import UsageError
from gradcli.files.pictures import panels_of
from tests.cli.test_terminal import table_of
from tests.fitting.test_minimize import COUNTS, T, minimize
from tests.support.helpers import run

MODEL, LSQ = "a*exp(-k*t) + c", "a=1 k=1 c=1 --wrt a,k,c --method lsq"


def fitted(program=f"{MODEL} - y", words="", **more):
    return minimize(program, f"{LSQ} {words}", t=T, y=COUNTS, **more)


def written(outcome, path):
    deliver(outcome, parse_words(["eval", "0", "-o", str(path)]))
    return path.read_bytes()


@pytest.mark.parametrize(
    "value, error, texts",
    [
        (100.778, 0.7597, ("100.78", "0.76")),
        (0.50455, 0.0996, ("0.50", "0.10")),
        (-1e-9, 2, ("0.0", "2.0")),
        (-1.4825e-5, 1.32e-6, ("-1.48e-05", "0.13e-05")),
        (30137453, 447037, ("3.014e+07", "0.045e+07")),
        (3.0, 1e-20, ("3.0", "1.0e-20")),
    ],
)
def test_a_value_is_rounded_to_its_error(value, error, texts):
    assert quoted(value, error) == texts


def test_the_report_is_short_and_puts_each_error_beside_its_variable():
    shown = table_of(fitted(words="--bounds c=0.6: --errors"))
    assert re.match(r"a +2\.9\d+ +± 0\.0\d\d *\nk .*±.*\nc +0\.6 +at its lower bound", shown)
    assert re.search(r"degrees of freedom +23", shown) and re.search(r"│ +a +│ +k +│ +c +│", shown)
    assert len(shown.splitlines()) < 20
    assert re.search(r"strong correlations +\+0\.9\d+ +k and c", table_of(fitted()))


@pytest.mark.parametrize("words", ["x=ones((9,9))", "x=1j --method adam --steps 0", "x=1,2 --dtype float16"])
def test_any_fit_has_a_report(words):
    assert "verified minimum" in table_of(minimize("sum(abs(x - 2)**2)", words), width=60)


def test_matrices_are_labelled_by_their_variables():
    inputs = ("x=1,2", "y=3")
    assert re.search(r"(?s)x\[0\] │ +x\[1\] │ +y │.*value_1 ", table_of(run("jacobian", "(x*y, y)", *inputs)))
    assert re.search(r"│ +y │ +12", table_of(run("hessian", "sum(x**3)*y", *inputs, "--index", "1:,1")))
    assert re.search(r"x\[1\] +│ +y +│ +12", table_of(run("hessian", "sum(x**3)*y", *inputs, "--sparse")))


@pytest.mark.parametrize(
    ("words", "file"),
    [
        ("minimize a*t+b-y t=1,2,4 y=1,2,3 a=0 b=0 --wrt a,b --method lsq --errors", "fit.csv"),
        ("minimize a*t-y t=1,2,4 y=1,2,3 a=0 --wrt a --method lsq", "fit.csv"),
        ("jacobian t**2 t=1,2", "matrix.csv"),
        ("grad t**2 t=1,2", "array.npy"),
    ],
)
def test_a_file_without_the_input_of_against_gets_a_note(words, file, tmp_path):
    written(outcome := run(*words.split(), "--against", "t"), tmp_path / file)
    assert [note.code for note in outcome.notes if "leaves out t," in note.message] == ["left-out"]


def test_a_csv_leaves_out_what_would_have_had_it_refused(tmp_path):
    assert written(fitted(words="--errors"), tmp_path / "a.csv").startswith(b"a,k,c,value,stderr_a,stderr_k,stderr_c\n")
    assert written(minimize("(x - 1)**2", "x=0"), tmp_path / "b.csv") == b"x\n1.0\n"
    assert written(run("grad", "x**3", "x=1,2", "--against", "x"), tmp_path / "c.csv").startswith(b"x,value,grad_x\n")


@pytest.mark.parametrize("program", [f"{MODEL} - y", "y - a*exp(-k*t) - c", f"r = y - ({MODEL}); -r/(1 + t)*2"])
def test_a_picture_tells_the_data_from_the_model(program):
    outcome = fitted(program, "--against t")
    (panel,), (a, k, c) = panels_of(outcome), (outcome.results[name] for name in "akc")
    assert (panel.label, panel.name, len(panel.curve[0]) > 300) == ("t", "y", True)
    assert_allclose(panel.data, COUNTS)
    assert_allclose(panel.curve[1], a * np.exp(-k * panel.curve[0]) + c)
    assert panel.errors is None if "r" not in program else np.allclose(panel.errors, (1 + T) / 2)


def test_no_curve_is_invented():
    assert not panels_of(fitted(f"{MODEL}*u - y", "--against t", u=np.cos(9 * T)))[0].is_function
    outcome = fitted(f"log(({MODEL})/y)", "--against t")
    assert panels_of(outcome)[0].data is None and "alone" in outcome.notes[0].message


def test_a_fit_is_drawn_in_every_form(tmp_path):
    pytest.importorskip("plotext"), pytest.importorskip("matplotlib")
    from gradcli.files.plot_terminal import terminal_picture

    outcome = fitted(words="--against t --log xy")
    assert "residual" in terminal_picture(outcome, False) and "leaves out 1 value" in outcome.notes[0].message
    assert b">residual<" in written(outcome, tmp_path / "p.svg") and written(outcome, tmp_path / "p.pdf")[:4] == b"%PDF"


def test_against_takes_an_input_that_the_program_does_not_read():
    outcome = run("grad", "x**2", "x=1,2,3", "day=30,10,20", "--against", "day", "--only", "grad_x")
    (panel,) = panels_of(outcome)
    assert list(outcome.results) == ["day", "grad_x"] and panel.ys["grad_x"].tolist() == [4, 6, 2]
    with pytest.raises(UsageError, match="not an input"):
        run("eval", "x", "x=1,2", "--against", "t")
    with pytest.raises(UsageError, match="picture"):
        require_deliverable(parse_words(["eval", "x", "--log", "y"]))
