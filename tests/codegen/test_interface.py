"""The form of generated code, and what is refused."""

import shlex

import pytest

from gradcli.codegen import elementwise, lowering
from gradcli.commands.command_line import parse_words
from gradcli.errors import UsageError
from gradcli.functions.registry import load_all
from gradcli.graph.node import PRIMITIVES
from tests.support.helpers import run


def written(words):
    return run("formula", *shlex.split(words)).document


@pytest.mark.parametrize(
    ("language", "head"),
    [
        ("c", "void f(const int64_t *i, const double *x, double *value, double *grad_x)\n"),
        ("fortran", "subroutine f(i, x, value, grad_x)\n"),
        ("julia", "function f(i, x)\n"),
        ("matlab", "function [value, grad_x] = f(i, x)\n"),
    ],
)
def test_inputs_come_in_the_order_given(language, head):
    source = written(f'"sum(x[i]**2)" i=0,1 x=1,2,3 --as {language} --name f')
    comment, found, _ = source.partition(head)
    assert found and "sum(x[i]**2)" in comment and "shape (3,)" in comment


@pytest.mark.parametrize(("ending", "notation"), [("c", "c"), ("f90", "fortran"), ("jl", "julia"), ("m", "matlab")])
def test_an_ending_chooses_the_language(ending, notation):
    assert parse_words(["formula", "x", "-o", f"out.{ending}"]).notation == notation


def test_work_is_asked_for_only_above_64_kib():
    at_limit, above = (written(f'"cumsum(x)" "x=ones({n})" --only value --as c') for n in (8192, 8193))
    assert "work" not in at_limit.lower() and "double w1[8192];" in at_limit
    assert "#define derivatives_WORK 8193\n" in above and "double *value, double *work)" in above


def test_shared_parts_are_named_once_and_as_the_program_names_them():
    source = written('"r = sqrt(x**2 + y**2); exp(-r)/r" x=1 y=2 --as fortran')
    body = source.partition("subroutine")[2]
    assert "    r = sqrt(x * x + y * y)\n" in body and body.count("sqrt") == body.count("exp") == 1


def test_each_result_is_a_whole_function():
    assert "(const double *x, double *grad_x)" in run("formula", "x**3", "x=1", "--as", "c").results["grad_x"]


def test_a_note_says_that_a_size_is_fixed():
    [note] = run("formula", "iterate(sin, x, n)", "x=1", "n=3", "--as", "c").notes
    assert "only for the given value of n" in note.message


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ('"eigvalsh(A)" "A=eye(2)"', "eigvalsh cannot be written in C"),
        ('"j0(x)" x=1', "j0 cannot"),
        ('"sinc(x)" "x=ones(99)" --order 13', "the derivative of order 13 of sinc"),
        ('"z*z" z=1j', "the complex input z cannot"),
        ('"abs(fft(x))" x=1,2', "complex numbers cannot"),
        ('"sum(x[x > 0])" x=1,-2', "nonzero cannot"),
        ('"astype(x, float32)" x=1', "a conversion to float32 cannot"),
        ('"det(A)" "A=eye(17)"', "only up to 16 rows"),
        ('"x*randn(200000)" x=1', "limit of 100,000"),
        ("x x=1 --name 'a b'", "--name takes an ASCII letter"),
        ("x x=1 --name double", "--name cannot be double"),
        ("x x=1 --name y1", "--name cannot be y1"),
        ("x x=1 --check", "--check cannot run code"),
    ],
)
def test_refusals(words, said):
    with pytest.raises(UsageError, match=said):
        written(words + " --as c")


def test_every_rule_is_for_a_primitive():
    load_all()
    assert set(elementwise.ON_BOOLEANS) <= {name for name, op in PRIMITIVES.items() if op.elementwise}
    assert not any(op.composite for op in lowering.RULES)
