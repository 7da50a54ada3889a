"""The formula command: textbook cases letter for letter, the notations, and what it says of its limits."""

import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from gradcli.errors import UsageError
from gradcli.files.json_output import to_json
from gradcli.lower.program import source_of
from tests.support.formula_laws import assert_same, check_formulas, evaluated, imported
from tests.support.helpers import results, run

TEXTBOOK = {
    '"sum((A@x - b)**2)" --wrt x': "2*A.T@(A@x - b)",
    '"sum((A@x - b)**2)" --wrt A': "2*outer(A@x - b, x)",
    '"sum((A@x - b)**2)" --wrt x A=ones((4,3)) x=ones((3,1)) b=ones((4,1))': "2*A.T@(A@x - b)",
    '"mean((A@x - b)**2)" --wrt x --hessian': "2*A.T@A/A.shape[0]",
    '"sum((A@X - B)**2)" --wrt X --hessian': "2*kron(A.T@A, eye(X.shape[1]))",
    '"x@A@x" --wrt x': "A@x + A.T@x",
    '"x@A@x" --wrt x --hessian': "A + A.T",
    '"a@X@b" --wrt X': "outer(a, b)",
    '"trace(A@X)" --wrt X': "A.T",
    '"trace(inv(X)@A)" --wrt X': "-inv(X).T@A.T@inv(X).T",
    '"slogdet(X)[1]"': "inv(X).T",
    '"det(X)"': "det(X)*inv(X).T",
    '"c@solve(A, b)" --wrt A': "-outer(solve(A.T, c), solve(A, b))",
    '"eigvalsh(A)[-1]"': "t1 = eigh((A + A.T)/2)[1][:, -1]\nouter(t1, t1)",
    '"norm(x)"': "x/norm(x)",
    '"norm(x)" --hessian': "eye(x.shape[0])/norm(x) - outer(x, x)/norm(x)**3",
    '"var(x)"': "2*(x - mean(x))/x.shape[0]",
    '"logsumexp(x)"': "softmax(x)",
    '"logsumexp(x)" --hessian': "diag(softmax(x)) - outer(softmax(x), softmax(x))",
    '"p = sigmoid(X@w); -sum(y*log(p) + (1 - y)*log(1 - p))" --wrt w': "X.T@(sigmoid(X@w) - y)",
    '"sum(softplus(-y*(X@w)))" --wrt w --hessian': "t1 = sigmoid(-y*(X@w))\nX.T@((y**2*t1*(1 - t1))[:, None]*X)",
    '"sum(cross_entropy(Z, y))" Z=ones((3,4)) y=0,1,3': "softmax(Z, axis=1) - one_hot(y, Z.shape[1])",
    '"sum(x[i]**2)" x=1,2,3 i=0,0,2': "zeros(x.shape[0]).at[i].add(2*x[i])",
    '"sum(x[x > 0]**2)" x=1,-2,3,4': "zeros(x.shape[0]).at[x > 0].add(2*x[x > 0])",
    '"sum(tril(A, -1)**2)"': "tril(2*A, -1)",
    '"where(x > 0, sqrt(x), x**2)"': "where(x > 0, 1/(2*sqrt(x)), 2*x)",
    '"x*sin(x)"': "x*cos(x) + sin(x)",
    '"x*sin(x)" --order 100 --only grad100_x': "x*sin(x) - 100*cos(x)",
    '"sin(x)/x"': "(x*cos(x) - sin(x))/x**2",
    '"x/(1 + x**2)" --order 2 --only grad2_x': "2*x*(x**2 - 3)/(1 + x**2)**3",
    '"x**n" --wrt x --order 3 --only grad3_x': "n*(n - 1)*(n - 2)*x**(n - 3)",
    '"exp(-x**2/2)" --order 4 --only grad4_x': "exp(-x**2/2)*(x**4 - 6*x**2 + 3)",
    '"tanh(x)"': "1 - tanh(x)**2",
    '"erf(x)"': "2*exp(-x**2)/sqrt(pi)",
    '"0.3*x**2 + 1e-8*x"': "0.6*x + 1e-8",
    '"[r*cos(t), r*sin(t)]" --jacobian': "[[cos(t), -r*sin(t)], [sin(t), r*cos(t)]]",
    '"(x[0]*x[1], sin(x[2]))" x=1,2,3 --jacobian': "[[x[1], x[0], 0], [0, 0, cos(x[2])]]",
    '"[[cos(t), -sin(t)], [sin(t), cos(t)]]@[a, 1]" a=1 t=2 --jacobian': (
        "[[cos(t), -a*sin(t) - cos(t)], [sin(t), a*cos(t) - sin(t)]]"
    ),
    '"tanh(A@x)" --wrt x --jacobian': "(1 - tanh(A@x)**2)[:, None]*A",
    '"softmax(x)" --jacobian': "diag(softmax(x)) - outer(softmax(x), softmax(x))",
    '"A@x" --wrt A --cotangent dy': "outer(dy, x)",
    '"r = A@x - b; sum(r**2)" --wrt x': "2*A.T@(A@x - b)",
    '"r = A@x - b; sum(r**2)" --wrt x --keep r': "r = A@x - b\n2*A.T@r",
    '"k = 2; k*x**2" --keep k': "k = 2\n2*k*x",
    '"p = sigmoid(X@w); -sum(y*log(p) + (1 - y)*log(1 - p))" --wrt w --keep p': "p = sigmoid(X@w)\nX.T@(p - y)",
    '"x**(1/5)"': "1/(5*x**(4/5))",
    '"x**(1/5)" --order 2 --only grad2_x': "-4/(25*x**(9/5))",
    '"x**1.3"': "1.3*x**0.3",
    '"abs(z)**2" z=1+2j': "2*z",
    '"a*x**2 + b*x" --wrt x --order 3 --only grad3_x': "0",
}
VECTOR, OTHER = np.array([0.3, -0.7, 0.55, 0.2]), np.array([0.9, 0.4, -0.2, 0.6, -0.8, 0.1, 0.35])
MATRIX = np.sin(np.arange(16.0) ** 1.3).reshape(4, 4)


def written(*words, **arrays):
    return run("formula", *words, **arrays).document


@pytest.mark.parametrize("words", TEXTBOOK)
def test_textbook_cases(words):
    assert written(*shlex.split(words)) == TEXTBOOK[words]


def test_results_are_strings_and_include_the_value():
    found = json.loads(to_json(run("formula", "x*y**2", "--order", "2", "--wrt", "y")))
    del found["_meta"]
    assert found == {"value": "x*y**2", "grad_y": "2*x*y", "grad2_y": "2*x"}


def test_several_results_are_one_program():
    program, inputs = "sum(tanh(A@x + b)**2)", {"A": MATRIX, "x": VECTOR, "b": -VECTOR}
    text = written(program, **inputs)
    assert text.count("tanh") == 1
    for found, expected in zip(evaluated(text, inputs).values(), list(results("grad", program, **inputs).values())[1:]):
        assert_same(found, expected, text)


def test_a_note_names_the_guessed_shapes():
    assert "A as a matrix, x as a vector" in run("formula", "sum(A@x)").remarks[0]
    assert not run("formula", "sum(A@x)", A=MATRIX, x=VECTOR).remarks


def test_sizes_that_are_equal_by_chance_stay_apart():
    program = "mean((A@x - b)**2) + 4*sum(A[1:]**3)/len(x)"
    wide = {"A": np.cos(np.arange(28.0)).reshape(4, 7), "x": OTHER, "b": VECTOR}
    assert not check_formulas(program, {"A": MATRIX, "x": VECTOR, "b": VECTOR}, others=[wide])


@pytest.mark.parametrize(
    "program",
    [
        "mean(x[::2]**3) + sum(x[1::3]*x[1::3][::-1])",
        "mean(concatenate([x, x[1:]**2])**3)",
        "var(outer(x, x[:-1]), ddof=1)",
        "mean(x[x > 0]**3)",
        "sum(100*(x[1:] - x[:-1]**2)**2 + (1 - x[:-1])**2)",
        "x[0]**2*x[-1]",
        "sum(x[:len(x)//2]**3)",
        "f(c, r) = (sin(c*r) + c*r, c); sum(scan(f, 1, x, reverse=True)[1]**2)",
        "g(c, r) = (sin(c*r), c); f(c, r) = (scan(g, c, c*x)[0]*r, None); scan(f, x[0], x)[0]",
    ],
)
@pytest.mark.parametrize("options", [("--order", "2"), ("--hessian",)])
def test_other_sizes(program, options):
    assert not check_formulas(program, {"x": VECTOR}, *options, others=[{"x": OTHER}, {"x": OTHER[:5]}])


def test_sizes_too_small_to_show_the_pattern():
    assert not check_formulas("mean(diff(x)**3)", {"x": VECTOR[:2]}, others=[{"x": OTHER}])


def test_an_input_that_is_a_size():
    program = "f(s) = s + sin(s); sum(iterate(f, x*arange(n), n))"
    first, second = ({"x": np.array(0.4), "n": np.array(count)} for count in (3.0, 6.0))
    assert not check_formulas(program, first, others=[second])


@pytest.mark.parametrize(
    ("program", "said"),
    [
        ("median(x**3)", "depend on how those compare or divide"),
        ("sum(x.reshape(2, -1)[0]**2)", "multiples of the sizes given"),
        ("sum(randn(len(x))*x)", "only for the sizes given"),
        ("x@[1, 2, 3, 4]", "sizes of x that the program ties down"),
        ("sum(x[: sum(x > 0)])", "only for the given value of x"),
        ("prod(x)", "no factor may be 0"),
    ],
)
def test_a_note_says_where_a_formula_holds(program, said):
    check_formulas(program, {"x": VECTOR})
    assert said in " ".join(note.message for note in run("formula", program, x=VECTOR).notes)


@pytest.mark.parametrize(
    "program",
    [
        "sum(where(x > 0, log(x), 0)*y)",
        "sum(where(x == 0.3, y, x*y))",
        "sum(maximum(x, x)*y)",
        "A = outer(x, y); sum(A.ravel()[(A > 0).ravel()]**2)",
        "sum(2.0**-arange(4)*x*y) + x@(y > 0)",
        "sum(-(x//0.21)*y - y % 0.3 + (x - y)**-2)",
        "sum(sqrt(astype(x, 'complex128'))*y).real",
        "sum(x.at[[0, 0, 2]].set(y[:3]**2)*y)",
    ],
)
def test_masks_integers_and_signs(program):
    check_formulas(program, {"x": VECTOR, "y": OTHER[:4]}, "--order", "2")


@pytest.mark.parametrize("options", [("--order", "2"), ("--hessian",)])
def test_complex_programs(options):
    check_formulas("sum(exp(A@z)*z) + z@z", {"z": VECTOR + 0.5j * OTHER[:4], "A": MATRIX * (1 - 0.2j)}, *options)


@pytest.mark.parametrize(
    "name", ["lambda_", "np", "scipy", "class", "inputs", "float", "pi", "t1", "row", "sin", "ﬁ", "x₁"]
)
def test_awkward_names(name):
    program = f"f(c, r) = (sin(c*r)*({name})[0]*np.pi, c); erf(scan(f, 1, ({name}).T)[0])*sum(({name})**2 + 1)**2"
    check_formulas(program, {name: VECTOR})


def test_a_deep_program_names_its_parts():
    program = "h = x\n" + "h = sin(h)*0.9 + h*0.1\n" * 120 + "h"
    check_formulas(program, {"x": np.array(0.5)})


def test_the_numpy_module_needs_no_gradcli(tmp_path):
    (tmp_path / "loss.py").write_text(written("sum(softplus(A@x))", "--as", "numpy"))
    script = "import sys, loss; print(loss.grad_x(A=[[0, 2]], x=[0, 0]), loss.value(A=[[1]], x=[-1e9]), loss.grad_A.__name__, 'gradcli' in sys.modules)"  # noqa: E501
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert printed.stdout == "[0. 1.] 0.0 grad_A False\n"


def test_each_numpy_result_is_a_whole_module():
    assert imported(results("formula", "x*y", "--as", "numpy")["grad_y"])["grad_y"](x=3, y=4) == 3


@pytest.mark.parametrize(
    ("words", "latex"),
    [
        ('"sum((A@x - b)**2)" --wrt x', r"2\, A^{\top} \left(A x - b\right)"),
        ('"slogdet(X)[1]"', r"X^{-\top}"),
        ('"[a*b, a]" --jacobian', r"\begin{pmatrix} b & a \\ 1 & 0 \end{pmatrix}"),
        ('"alpha*θ**2*learning_rate*w1" --wrt θ', r"2\, \alpha\, \theta\, \mathit{learning\_rate}\, w_{1}"),
    ],
)
def test_latex(words, latex):
    assert written(*shlex.split(words), "--as", "latex") == latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    others = [
        '"a__b*_c*é*中*x_1*x1*ω_2**2"',
        '"f(s) = s + sin(s); iterate(f, x, 4)"',
        '"sum(qr(A)[1]**2)"',
        '"(a*b)**3" --hessian',
    ]
    pieces = [written(*shlex.split(words), "--as", "latex") for words in [*TEXTBOOK, *others]]
    body = "\n".join(rf"\[{piece}\]" for piece in pieces)
    (tmp_path / "all.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout[-800:]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ('"sin(x)" x=1,2 --hessian', "a Hessian needs a scalar"),
        ('"x**3" --hessian --order 2', "--order"),
        ('"x**3" --jacobian --cotangent dy', "--jacobian and --cotangent"),
        ('"x**3" --cotangent 1,2', "takes a name"),
        ('"x*y" --cotangent y', "that the program does not use"),
        ('"(x, x*x)" --cotangent dy', "2 outputs"),
        ('"rate = x*x; rate" --keep rat', "--keep names rat"),
        ('"x**3" --name f', "--name names the function in C"),
        ('"j0(x)" --as torch', "no function for j0"),
        ('"abs(z)**3" z=1j --hessian', "without abs, conj, real or imag"),
        ('"digamma(z)" z=1+1j --as numpy', "SciPy has no polygamma"),
        ('"x*randn(20000)" x=1', "limit of 10,000"),
        ('"x**2" --only grad_y', "there is no result grad_y"),
    ],
)
def test_refusals(words, said):
    with pytest.raises(UsageError, match=said):
        run("formula", *shlex.split(words))


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ('grad "x**3" --order 2', {"grad_x": "3*x**2", "grad2_x": "6*x"}),
        ('jacobian "tanh(A@x)" --wrt x', {"jacobian": "(1 - tanh(A@x)**2)[:, None]*A"}),
        ('hessian "x@A@x" --wrt x', {"hessian": "A + A.T"}),
        ('jvp "sin(x)"', {"jvp": "cos(x)"}),
        ('grad "gamma(x)*sin(x)**x" --order 5 --only grad5_x', {}),
        ('grad "x**3" x=2', {}),
    ],
)
def test_a_run_without_inputs_shows_short_formulas(words, shown):
    assert run(*shlex.split(words)).formulas == shown


@pytest.mark.parametrize(
    "program", ["mean(x[:1000])", "sum(x[:10**4]**2)", "k = 90; mean(x[-k*k:])", "mean(x[::2000])"]
)
@pytest.mark.parametrize("size", [3, 20_000])
def test_a_formula_that_changes_at_a_large_size_says_so(program, size):
    others = [{"x": np.cos(np.arange(n))} for n in (5, 10_003)]
    check_formulas(program, {"x": np.ones(size)}, others=others)


def test_a_large_number_alone_makes_no_note():
    assert not run("formula", "1000*sum(x[1:]**2)", x=VECTOR).notes


@pytest.mark.parametrize(
    "program",
    [
        "[norm(x), a*arctan2(x[1], x[0])]",
        "(x@x*a, a**3)",
        "a*exp(-x*a)",
        "cross([a, 1, a*a], x[:3])",
        "solve([[a, 1], [2, a]], [1, a])",
        "f(s) = [s[1], sin(s[0])*a]; iterate(f, [a, 1], 3)",
        "array([a, a*a, pi])[[2, 0, 0]].at[[1, 1]].add(a)",
    ],
)
def test_jacobians(program):
    first, second = (
        {"a": np.array(0.7), "x": x} if "x" in source_of(program).required else {"a": np.array(x[0])}
        for x in (VECTOR, OTHER)
    )
    check_formulas(program, first, "--jacobian", others=[second])


def test_definitions_name_the_shared_parts():
    program, inputs = "r = sqrt(x**2 + y**2); 1/r", {"x": np.array(0.3), "y": np.array(0.9)}
    assert written(program, "--hessian").startswith("r = sqrt(x**2 + y**2)\n")
    assert "**(5/2)" in written("1/sqrt(x**2 + y**2)", "--hessian")
    check_formulas(program, inputs, "--hessian")


@pytest.mark.parametrize("name", ["u", "np", "torch", "class", "pi", "t1", "grad_x", "sum", "row"])
def test_kept_definitions(name):
    program = (
        f"{name} = 2*x[::-1] + 1; g = 9.81; f(c, r) = (sin(c*r)*g*sum({name}), c); scan(f, np.pi, x)[0]*({name})@x"
    )
    check_formulas(program, {"x": VECTOR}, f"--keep={name},g", others=[{"x": OTHER}])


def test_a_named_cotangent_is_a_new_input():
    program, inputs = "(tanh(A@x), x@x)", {"A": MATRIX, "x": VECTOR}
    formulas = run("formula", program, "--cotangent", "u", "--cotangent", "w", "--check", **inputs)
    expected = results("vjp", program, "--cotangent", "1,2,3,4", "--cotangent", "5", **inputs)
    assert formulas.status == 0 and list(formulas.results) == list(expected)
    for name, text in formulas.results.items():
        assert_same(
            evaluated(text, inputs | {"u": np.arange(1.0, 5), "w": np.array(5.0)})["value"], expected[name], text
        )


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_torch_keeps_the_dtype_and_the_device(dtype, device):
    torch = pytest.importorskip("torch")
    module = imported(
        written("sum(maximum(x[i], 0)*arange(3)/2)*sqrt(pi) + a", "x=1,2,3", "i=0,0,2", "a=1", "--as", "torch")
    )
    x = torch.ones(3, dtype=getattr(torch, dtype), device=device)
    for name in ("value", "grad_x", "grad_a"):
        found = module[name](x=x, i=torch.tensor([0, 0, 2], device=device), a=0.5)
        assert (found.dtype, found.device) == (x.dtype, x.device)


@pytest.mark.parametrize(
    "program",
    [
        "where(x == 0, a*a, a)",
        "where(x, a*a, a)",
        "where(~(x != 0) & (a > 0), a*a, a)",
        "where((x == 0) | (x == 2), a*a, a)",
        "(a*a).masked_fill(x == 0, 2.0)",
        "vmap(lambda u, b: where(u == 0, b*b, b))(x, a)",
        "scan(lambda c, u: (where(u == 0, c*a, c + 1), c), a, x)[0]",
        "grad(sum(where(x == 0, a**3, a*a)), a)",
        "heaviside(x, a)*a",
        "cross_entropy(outer(a, a), x, ignore_index=0)",
    ],
)
def test_a_test_for_equality_that_the_program_means_is_not_dropped_as_a_guard(program):
    check_formulas(program, {"x": np.array([0.0, 1, 2, 0]), "a": np.array([0.3, 0.4, 0.5, 0.6])}, "--wrt", "a")
