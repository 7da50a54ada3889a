"""What a person sees: tables, colour, progress and pictures."""

import contextlib
import io
import os
import re
import subprocess
import time
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rich.console import Console

from gradcli.cli import progress_bar
from gradcli.cli.display import show_results
from gradcli.commands.command_line import parse_words
from gradcli.commands.deliver import deliver, require_deliverable
from gradcli.errors import ComputeError, UsageError
from gradcli.files import formats, pictures, plot_terminal
from gradcli.results import Outcome, Sparse
from tests.files.test_outputs import ARRAYS, SPARSE, THIRDS
from tests.support.helpers import run
from tests.support.shell import ENVIRONMENT, GRADCLI


def on_terminal(*words, **env):
    """All that a command writes to a terminal of 80 columns."""
    ours, theirs = pytest.importorskip("pty").openpty()
    env = {**ENVIRONMENT, "TERM": "xterm-256color", "COLUMNS": "80", **env}
    shown = b""
    with subprocess.Popen([*GRADCLI, *words], stdin=theirs, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 1 << 16):
                shown += chunk
    os.close(ours)
    return shown.decode()


def outcome_of(command="grad", **results):
    outcome = Outcome(command)
    outcome.results = results
    return outcome


def table_of(outcome, width=80):
    console = Console(file=io.StringIO(), width=width, markup=False)
    show_results(console, outcome)
    return console.file.getvalue()


def test_colour_unless_no_color():
    for words in (["grad", "abs(x)", "x=0,1"], ["--help"]):
        assert re.search(r"\x1b\[[0-9;]*m", on_terminal(*words))
        assert not re.search(r"\x1b\[[0-9;]*m", on_terminal(*words, NO_COLOR="1"))


def test_users_text_is_no_markup_and_no_escape_code():
    shown = on_terminal("eval", "x", "x=[bold]:smile:\x1b[2J\x07.csv")
    assert "[bold]:smile:\\x1b[2J\\x07.csv" in shown and "\x1b[2J" not in shown and "\x07" not in shown


def test_binary_is_not_written_to_a_terminal():
    assert "-o FILE.npy" in on_terminal("eval", "1", "--format", "npy")


@pytest.mark.parametrize("width", [40, 80])
def test_every_kind_of_result_fits(width):
    big = np.random.default_rng(0).normal(size=(7, 50, 60))
    for result in [*ARRAYS, SPARSE, THIRDS, big, big * 1j, big.ravel(), np.array(True)]:
        lines = table_of(outcome_of(value=np.array(0.5), grad_x=result), width).splitlines()
        assert max(map(len, lines)) <= width and len(lines) < 50
        assert any(line.startswith("grad_x") for line in lines)


def test_long_arrays_show_their_ends_and_say_so():
    outcome = outcome_of(grad_x=np.arange(1000.0) + 0.25)
    shown = table_of(outcome)
    assert " 0.25" in shown and "999.25" in shown and "500.25" not in shown and "⋮" in shown
    assert "shortened" in outcome.remarks[0]


def test_formulas_stand_beside_the_numbers():
    outcome = outcome_of(grad_x=np.array(12.0), grad_v=np.ones(2))
    outcome.formulas = {"grad_x": "3*x**2", "grad_v": "v[i]"}
    assert re.search(r"(?s)grad_x +12.0 += 3\*x\*\*2.*grad_v = v\[i\]", table_of(outcome))


def test_progress_shows_only_for_work_that_lasts(capsys, monkeypatch):
    display = progress_bar.ProgressBar()
    with display("quick", 2) as report:
        report(1, "")
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress_bar, "_DELAY", 0)
    shown = ""
    with display("outer", None), display("fitting [x]", 4) as report:
        report(1, "loss 2.5")
        for _ in range(3000):
            if "loss 2.5" in (shown := shown + capsys.readouterr().err):
                break
            time.sleep(0.01)
    assert re.search(r"fitting \[x\].*25%.*loss 2.5", shown)
    assert capsys.readouterr().err.endswith("\r\x1b[2K")


def test_curves_are_drawn_against_their_variable():
    (panel,) = pictures.panels_of(run("grad", "x**2", "x=3,1,2"))
    assert (panel.label, panel.x.tolist()) == ("x", [1, 2, 3])
    assert {name: y.tolist() for name, y in panel.ys.items()} == {"value": [1, 4, 9], "grad_x": [2, 4, 6]}


def test_shrinking_keeps_spikes_and_thin_bands():
    spike = np.zeros(100_000)
    spike[54_321] = -7
    (panel,) = pictures.panels_of(outcome_of(grad_x=spike))
    assert len(panel.x) < 5000 and panel.x[panel.ys["grad_x"].argmin()] == 54_321
    assert_allclose(pictures.HeatMap("", -np.eye(1000)).pooled(10, 10), -np.eye(10))
    places = np.arange(1000)
    assert_allclose(pictures.Pattern("", Sparse((1000, 1000), places, places, places)).occupancy(10, 10), np.eye(10))


PICTURED = {
    "grad_x": outcome_of(value=np.array([1, np.nan, np.inf, 2]), grad_x=np.ones(4) * 1j),
    "hessian": outcome_of(value=np.array(1.0), hessian=np.array([[1, -2], [np.nan, 1e308]])),
    "3 entries": outcome_of(hessian=SPARSE),
    "loss": outcome_of("minimize", x=np.ones(3), history=np.logspace(2, -9, 30)),
    "stacked": outcome_of(jacobian=np.zeros((2, 1, 3))),
    "value": outcome_of(value=np.array([np.nan])),
}


@pytest.mark.parametrize("label", PICTURED)
def test_pictures(label, tmp_path):
    pytest.importorskip("plotext"), pytest.importorskip("matplotlib")
    for name in ("p.txt", "p.svg"):
        deliver(PICTURED[label], parse_words(["grad", "x", "--format", "plot", "-o", str(tmp_path / name)]))
    characters = (tmp_path / "p.txt").read_text("utf-8")
    assert label in characters and "┌" in characters and "\x1b" not in characters
    assert label in "".join(ElementTree.parse(tmp_path / "p.svg").getroot().itertext())
    assert "\x1b[" in plot_terminal.terminal_picture(PICTURED[label], colour=True)


def test_a_terminal_curve_is_drawn_to_its_ends():
    pytest.importorskip("plotext")
    spike = np.zeros(39)
    spike[-1] = -29.9  # past the last round tick of both axes
    rows = [
        line
        for line in plot_terminal.terminal_picture(outcome_of(value=spike), False).splitlines()
        if line.endswith("│")
    ]
    assert rows[-1][-2] != " " and sum(row[-2] != " " for row in rows) < len(rows)


def test_png(tmp_path):
    image = pytest.importorskip("matplotlib.image")
    deliver(run("hessian", "sum(x**3)", "x=1,2"), parse_words(["grad", "x", "-o", str(tmp_path / "p.png")]))
    assert image.imread(tmp_path / "p.png")[..., :3].std() > 0.1


def test_what_cannot_be_pictured(monkeypatch):
    with pytest.raises(UsageError, match="linspace"):
        pictures.panels_of(run("grad", "x**2", "x=1"))
    monkeypatch.setattr(formats, "find_spec", lambda name: None)
    with pytest.raises(ComputeError, match=r"gradcli\[plot\]"):
        require_deliverable(parse_words(["grad", "x", "-o", "p.png"]))
