"""Building and running the code that `formula` writes, many functions at a time, against the numeric commands."""

import ctypes
import os
import re
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pytest

from tests.support.helpers import results, run

GCC = ["gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
TOOLS = {"c": "gcc", "fortran": "gfortran", "julia": "julia", "matlab": "octave"}
LANGUAGES = [
    pytest.param(language, marks=pytest.mark.skipif(not shutil.which(tool), reason=f"needs {tool}"))
    for language, tool in TOOLS.items()
]


class Case(NamedTuple):
    label: str
    name: str
    source: str
    arguments: list
    expected: dict


def expected_of(program, inputs, options):
    """What the numeric command for these options of formula gives."""
    command = next((flag[2:] for flag in options if flag in ("--jacobian", "--hessian")), "grad")
    return results(command, program, *[word for word in options if word != f"--{command}"], "--no-screen", **inputs)


def case(language, number, program, inputs, *options, at=None, expected=None):
    """The code for these inputs, to be run on them, or `at` others."""
    name = f"function{number}"
    source = run("formula", program, *options, "--as", language, "--name", name, **inputs).document
    point = at or inputs
    listed = source.split("Inputs")[-1].split("Results")[0].splitlines()[1:]
    arguments = [np.asarray(x, np.int64 if "whole" in line else float) for x, line in zip(point.values(), listed)]
    return Case(f"{program} {options}", name, source, arguments, expected or expected_of(program, point, options))


def _succeeded(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[:4000]
    return done.stdout


def _through_library(cases, folder, compiler, file, suffix, order):
    (folder / file).write_text("\n".join(each.source for each in cases), encoding="utf-8")
    _succeeded([*compiler, "-shared", "-fPIC", file, "-o", "functions.so", "-lm"], folder)
    library = ctypes.CDLL(os.fspath(folder / "functions.so"))
    for each in cases:
        outputs = [np.full(np.shape(y), 777.0, order=order) for y in each.expected.values()]
        work = [np.full(int(size), np.nan) for size in re.findall(r"#define \w+_WORK (\d+)", each.source)]
        arrays = [*(np.array(x, order=order) for x in each.arguments), *outputs, *work]
        getattr(library, each.name + suffix)(*[ctypes.c_void_p(x.ctypes.data) for x in arrays])
        yield outputs


def _through_script(cases, folder, command, file, lines):
    (folder / file).write_text("\n".join(lines), encoding="utf-8")
    printed = iter(_succeeded([*command, file], folder).splitlines())
    for each in cases:
        yield [np.array(next(printed).split(), float).reshape(np.shape(y), order="F") for y in each.expected.values()]


def _numbers(x):
    return ", ".join(map(repr, x.ravel("F").tolist())).replace("nan", "NaN").replace("inf", "Inf")


def _in_julia(cases, folder):
    def spelled(x):
        return f"reshape({x.dtype.name.title()}[{_numbers(x)}], {x.shape})" if x.shape else _numbers(x)

    lines = [each.source for each in cases]
    for each in cases:
        lines.append(f'for y in {each.name}({", ".join(map(spelled, each.arguments))}) println(join(y, " ")) end')
    return _through_script(cases, folder, ["julia", "--startup-file=no", "-O0"], "main.jl", lines)


def _in_octave(cases, folder):
    lines = []
    for each in cases:
        (folder / f"{each.name}.m").write_text(each.source, encoding="utf-8")
        arguments = ", ".join(f"reshape([{_numbers(x)}], {[*x.shape, 1, 1]})" for x in each.arguments)
        lines.append(f"y = cell(1, {len(each.expected)}); [y{{:}}] = {each.name}({arguments});")
        lines.append("for k = 1:numel(y), assert(isreal(y{k})); printf('%.17g ', y{k}); printf('\\n'); end")
    return _through_script(cases, folder, ["octave", "--no-gui", "--norc", "--quiet"], "main.m", lines)


def outputs_of(language, cases, folder, optimise="-O0"):
    if language == "c":
        return _through_library(cases, folder, [*GCC, optimise], "functions.c", "", "C")
    if language == "fortran":
        compiler = ["gfortran", "-std=f2008", "-fcheck=bounds", optimise]
        return _through_library(cases, folder, compiler, "functions.f90", "_", "F")
    return (_in_julia if language == "julia" else _in_octave)(cases, folder)


def assert_agree(language, cases, folder, optimise="-O0", floor=1e-4):
    """Each entry must be right to 1e-9 of its own size, or of `floor` times the largest if it is smaller than that."""
    wrong = []
    for each, outputs in zip(cases, outputs_of(language, cases, folder, optimise), strict=True):
        for found, (name, expected) in zip(outputs, each.expected.items()):
            expected = np.asarray(expected, float)
            slack = 1e-9 * floor * np.abs(expected[np.isfinite(expected)]).max(initial=1)
            if not np.allclose(found, expected, rtol=1e-9, atol=slack, equal_nan=True):
                wrong.append(f"{each.label}: {name} is {found.ravel()[:8]}, not {expected.ravel()[:8]}")
    assert not wrong, "\n".join(wrong[:20])
