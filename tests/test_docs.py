"""The manual is run: every ```console and ```python block of each page, in order, in one scratch folder a page.

In a console block, `$ ` starts a command, and the lines under it, if any, are its standard output and error.
Numbers match to the digits shown, `...` matches anything, and spacing is free. A command may fail only if its shown
output has the error, or if it, or the next command, reads `$?`.
"""

import doctest
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OPTIONAL_TOOLS = ("jq", "awk", "pdflatex", "hyperfine", "dask", "column", "xargs")
BLOCK = re.compile(r"^( *)```(\w+)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
TOKEN = re.compile(r"\.\.\.|-?(?:\d+\.\d+|\d+|\.\d+)(?:[eE][-+]?\d+)?|[^\W\d]\w*|\S")
NOISE = 1e-12  # numbers this small are rounding errors, which differ from one machine to the next
END_OF_COMMAND = "\x1e"


def is_complete(command):
    if heredoc := re.search(r"<<-? ?['\"]?([A-Za-z_]+)", command.replace("<<<", "")):
        return command.splitlines()[-1].strip() == heredoc[1]
    try:
        words = shlex.split(command, comments=True)
    except ValueError:
        return False
    return not command.rstrip().endswith(("|", "&&")) and words.count("do") <= words.count("done")


def commands_of(block):
    """[command, shown output] pairs."""
    pairs = []
    for line in block.splitlines():
        if pairs and not is_complete(pairs[-1][0]):
            pairs[-1][0] += "\n" + line.removeprefix("> ")
        elif line.startswith("$ "):
            pairs.append([line[2:], ""])
        else:
            assert pairs, f"a console block must start with '$ ', not {line!r}"
            pairs[-1][1] += line + "\n"
    return pairs


def same_token(shown, got):
    if shown == got or not (shown[-1].isdigit() and got[-1].isdigit()):
        return shown == got
    try:
        a, b = float(shown), float(got)
    except ValueError:
        return False
    last_place = 0 if shown.lstrip("-").isdigit() else 10.0 ** Decimal(shown).as_tuple().exponent
    return math.isclose(a, b, rel_tol=1e-6, abs_tol=max(NOISE, min(last_place, abs(a) / 100)))


def matches(shown, got):
    tokens = TOKEN.findall(got)
    reached = {0}  # how many tokens the pattern so far can have consumed
    for pattern in TOKEN.findall(shown):
        if pattern == "...":
            reached = set(range(min(reached), len(tokens) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(tokens) and same_token(pattern, tokens[at])}
        if not reached:
            return False
    return len(tokens) in reached


def console_faults(block, folder):
    pairs = commands_of(block)
    # Printing each status must leave $? as it was, for the next command.
    report = f"\n_status=$?; printf '{END_OF_COMMAND}%d{END_OF_COMMAND}' $_status; (exit $_status)\n"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-c", "".join(command + report for command, _ in pairs)],
        cwd=folder,
        env={**os.environ, "PATH": path, "COLUMNS": "80"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        timeout=600,
    )
    pieces = done.stdout.split(END_OF_COMMAND)
    if len(pieces) != 2 * len(pairs) + 1:
        yield f"the block stopped early:\n{block}\n{pieces[-1]}"
        return
    following = [command for command, _ in pairs[1:]] + [""]
    for (command, shown), after, got, status in zip(pairs, following, pieces[::2], pieces[1::2]):
        may_fail = "$?" in command + after or "error" in shown
        if status != "0" and not may_fail:
            yield f"$ {command}\nexited with {status}:\n{got[-2000:]}"
        elif shown.strip() and not matches(shown, got):
            yield f"$ {command}\nthe page shows:\n{shown}but it printed:\n{got[:2000]}"


def python_faults(block, namespace, where):
    if not block.startswith(">>>"):
        exec(compile(block, where, "exec"), namespace)
        return []
    checker, faults = doctest.OutputChecker(), []
    checker.check_output = lambda shown, got, flags: matches(shown, got)
    test = doctest.DocTestParser().get_doctest(block, namespace, where, where, 0)
    doctest.DocTestRunner(checker, verbose=False).run(test, out=faults.append, clear_globs=False)
    namespace.update(test.globs)
    return faults


@pytest.mark.skipif(not shutil.which("bash"), reason="the examples are written for bash")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs_as_shown(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    namespace, faults, absent = {"__name__": "__main__"}, [], set()
    for found in BLOCK.finditer(text):
        block = re.sub(rf"(?m)^{found[1]}", "", found[3])
        where = f"{page.name}, line {text.count(chr(10), 0, found.start()) + 1}"
        if found[2] in ("python", "pycon"):
            faults += python_faults(block, namespace, where)
        elif found[2] == "console":
            words = set(re.findall(r"\w+", " ".join(command for command, _ in commands_of(block))))
            missing = {tool for tool in words.intersection(OPTIONAL_TOOLS) if not installed(tool)}
            absent |= missing
            faults += [] if missing else [f"{where}: {fault}" for fault in console_faults(block, tmp_path)]
    if faults:
        pytest.fail("\n\n".join(faults), pytrace=False)
    if absent:
        pytest.skip(f"the rest passed, but some blocks need {', '.join(sorted(absent))}")


def installed(tool):
    return shutil.which(tool) or shutil.which(tool, path=Path(sys.executable).parent)


def test_every_sample_is_used():
    readers = [*PAGES, *(ROOT / "tests").glob("*.py")]
    text = "\n".join(path.read_text("utf-8") for path in readers)
    samples = [path for path in (ROOT / "samples").rglob("*") if path.is_file() and path.name != "README.md"]
    assert samples
    assert [path.name for path in samples if path.name not in text] == []


@pytest.mark.parametrize(
    ("shown", "got", "expected"),
    [
        ("12.0", "12.000000000000002\n", True),
        ("12.0", "12.5", False),
        ("0.333", "0.33333333", True),
        ("0.333", "0.335", False),
        ("1.0", "-1.0", False),
        ("line 3", "line 4", False),
        ("error 1.1e-16", "error 0", True),
        ("a\n...\nz", "a\nb\nc\nz", True),
        ("a\n...\nz", "a\nb\nc", False),
        ("grad_x", "grad_y", False),
        ("1", "1\n2", False),
    ],
)
def test_comparison_of_output(shown, got, expected):
    assert matches(shown, got) == expected


def test_a_wrong_page_is_caught(tmp_path):
    assert not list(console_faults("$ cat <<EOF\nb\nEOF\nb\n$ false\n$ echo $?\n1\n", tmp_path))
    assert len(list(console_faults("$ echo 1\n2\n$ false\n$ echo 3\n3\n", tmp_path))) == 2
