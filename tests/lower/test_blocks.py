"""Blocks, lambda and functions as values; and the hints for what does not parse."""

import pytest

from gradcli.errors import ComputeError, UsageError
from gradcli.lower.program import source_of
from tests.support.helpers import results, run


@pytest.mark.parametrize(
    ("program", "value", "slope"),
    [
        ("f(a) = { b = a*a; g(c) = c + b; g(1)*b }; f(x)", 20, 36),
        ("f(a) =\n{\n  b = (a +\n 1)  # A comment.\n\n  b*b\n}\nf(x)", 9, 6),
        ("b = 5; c = { b = x; { b = b*b; b } + b }; c + b", 11, 5),
        ("b = x; f = lambda u: u*b; b = 7; f(b)", 14, 7),
        ("(lambda u, v: u*v**2)(3, v=x)", 12, 12),
        ("adder(a) = lambda b: a*a + b; adder(x)(x)", 6, 5),
        ("twice(f, a) = f(f(a)); twice(square, x) + twice(lambda u: u + x, 0)", 20, 34),
        ("slope(f) = lambda u: grad(f(u), u); slope(slope(lambda t: t**4))(x)", 48, 48),
        ("{ u = x*x; grad(u**2, u) }", 8, 8),
        ("lambda = 3; sum(vmap(lambda s: { t = s*lambda; t*x })([1, 2]))", 18, 9),
        ("lambda = 1; [5, x][lambda:][0]", 2, 1),
        ("2^{x + 1 - x}*x", 4, 2),
        ("root = x; quad(a) = a*root; beta = quad(3); beta", 6, 3),
    ],
)
def test_programs_have_these_values_and_pass_the_check(program, value, slope):
    outcome = run("grad", program, "x=2", "--check")
    assert (outcome.results["value"], outcome.results["grad_x"]) == pytest.approx((value, slope))
    assert outcome.meta()["check"]["status"] == "passed"


@pytest.mark.parametrize(
    ("program", "required"),
    [
        ("{ a = 1; a } + a", ["a"]),
        ("f = lambda a: a*b; f(c)", ["b", "c"]),
        ("f(a) = a*x; g = gamma; f(g) + f(sum)", ["x", "gamma", "sum"]),
        ("f(a) = gamma; f(1)*2", ["gamma"]),
        ("same(a) = a; g = gamma; same(g)(same(x))", ["x"]),
        ("iterate(f=sin, init=x, n=2)", ["x"]),
    ],
)
def test_a_functions_name_is_an_input_unless_it_reaches_a_call(program, required):
    assert source_of(program).required == required


@pytest.mark.parametrize(
    ("program", "message", "marked"),
    [
        ("f(a) = { b = a; b + nope(b) }; f(x)", "unknown function nope", "nope"),
        ("vmap(lambda a: a@[1, 2, 3])([[x, x]])", "shape", "a@[1, 2, 3]"),
        ("x + {}", "the block is empty", "}"),
        ("{ x; 2 }", "never used", "x"),
        ("{ f(a) = x }", "ends with a function definition", "f(a)"),
        ("{ x", "never closed", "{"),
        ("(lambda a, a: a)(x, x)", "distinct", "lambda a, a"),
        ("(lambda a: a)(x, x)", "called with 2 arguments", "(lambda a: a)(x, x)"),
        ("(lambda f: f(f))(lambda f: f(f)) + x", "nest deeper", "f"),
    ],
)
def test_errors_point_inside(program, message, marked):
    with pytest.raises(UsageError, match=message) as caught:
        results("eval", program, "x=2")
    assert caught.value.span.text == marked


@pytest.mark.parametrize(
    ("program", "hint"),
    [
        ("sin x", "write sin(x)"),
        ("sin x + 1", "write sin(x)"),
        ("sin 2x", "write sin(...)"),
        ("sin x/2", "write sin(...)"),
        ("f(a) = a; f x", "write f(x)"),
        ("sum = 2; sum x", "for a product, write sum*x"),
        ("gamma x", "for a product, write gamma*x; for the function, write gamma(x)"),
        ("sin^2(x)", "write sin(x)^2"),
        ("cos**2 x", "write cos(x)**2"),
        ("sin^2(x + 1)", "write sin(...)^2"),
        ("sin^-1(x)", "for the inverse function, write arcsin(x); for the reciprocal, write 1/sin(x)"),
        ("x^2(x)", "for a product, write x^2*(...)"),
        ("e^x sin x", "for a product, write e^x*sin(x)"),
        ("e^-2x", "for a product, write e^-2*x, or e^(-2*x)"),
        ("x cos 2x", "for a product, write x*cos(...)"),
        ("sinx", "for sinx, write sin(x)"),
        ("x + pix", "for pix, write pi*x; or give it as pix=VALUE"),
        ("2 sin(x)", "for a product, write 2*sin(...)"),
        ("[1 2]*x", "separate items with commas; for a product, write 1*2"),
        ("|x|", "write abs(x)"),
        ("1 + |x - 1|", "write abs(...)"),
        ("2|x|", "for an absolute value, write abs(x)"),
        ("||x||", "for a norm, write norm(x)"),
        ("x || x", "write (a) | (b)"),
        ("|x", None),
        ("iterate(lambda: x, 1, 2)", "write lambda a, b: expression, with one parameter or more"),
        ("(a = x; a)", "to compare, write =="),
    ],
)
def test_hints_are_true(program, hint):
    with pytest.raises(UsageError) as caught:
        results("eval", program, "x=2")
    assert caught.value.hint == hint


@pytest.mark.parametrize(
    ("first", "double"),
    [("(x, x)", "({0}, {0})"), ("()", "({0}, {0})"), ("[x]", "[{0}, {0}]"), ("(1, 1)", "{0} + {0}")],
)
def test_doubling_tuples_and_lists_are_refused(first, double):
    lines = [f"t0 = {first}", *(f"t{n + 1} = {double.format(f't{n}')}" for n in range(40)), "t40, x"]
    with pytest.raises(ComputeError, match="limit"):
        results("eval", ";".join(lines), "x=1")


@pytest.mark.parametrize("program", ["xy", "xy + x", "xy + x + y"])
def test_inputs_that_are_run_together_are_shown_as_a_product(program):
    with pytest.raises(UsageError) as caught:
        results("grad", program, "x=1", "y=2")
    assert "write x*y" in caught.value.hint
