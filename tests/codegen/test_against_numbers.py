"""Generated code gives the numeric commands' numbers. Each test builds all its functions at once."""

import numpy as np
import pytest

from gradcli.codegen import function
from gradcli.errors import UsageError
from gradcli.functions.registry import FUNCTIONS
from gradcli.lower.program import source_of
from tests.support.generated_code import LANGUAGES, assert_agree, case, expected_of
from tests.support.helpers import results
from tests.support.numpy_reference import INPUTS
from tests.support.random_programs import random_inputs, random_program

C_ONLY = LANGUAGES[:1]
RANDOM = np.random.default_rng(0)
VECTOR, MATRIX = INPUTS["x"], INPUTS["A"]


def used(program, inputs):
    return {name: array for name, array in inputs.items() if name in source_of(program).required}


def supported(language, jobs):
    """A case for each (program, inputs, *options) that can be written. The rest must be refused by name."""
    cases = []
    for program, inputs, *options in jobs:
        try:
            cases.append(case(language, len(cases), program, used(program, inputs), *options))
        except UsageError as error:
            what, refused, _ = error.message.partition(" cannot be written in ")
            is_called = f"{what.split()[-1]}(" in program  # It is never an operation inside that function.
            assert refused and (is_called or "complex" in what or "conversion" in what), error.message
    return cases


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_function(language, tmp_path):
    """The languages differ only in their scalars, so C alone runs the functions of arrays."""
    families = ("elementwise", "special", "control")
    chosen = [each for each in FUNCTIONS.values() if language == "c" or each.family in families]
    examples = dict.fromkeys(example for each in chosen for example in each.examples)
    cases = supported(language, [(example, INPUTS) for example in examples])
    assert len(cases) >= (260 if language == "c" else 70)
    assert_agree(language, cases, tmp_path)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("unrolled", [True, False])
def test_random_programs(language, unrolled, tmp_path, monkeypatch):
    if not unrolled:  # This is how large arrays are written.
        monkeypatch.setattr(function, "_ATTEMPTS", function._ATTEMPTS[-1:])
    families = ("elementwise", "selection", "reduce", "shape", "products", "matrices", "control")
    kinds = [("s", "--hessian"), ("v", "--jacobian"), ("m", "--order", "2")]
    seeds = range(100 * unrolled, 100 * unrolled + (15 if language == "c" else 6))
    jobs = [(random_program(s, families, kinds[s % 3][0], 3), random_inputs(s), *kinds[s % 3][1:]) for s in seeds]
    cases = supported(language, jobs)
    assert len(cases) >= len(jobs) // 2
    assert_agree(language, cases, tmp_path)


TAILS = {
    "sigmoid(x)": [-700, -40, 0, 40],
    "tanh(x)": [-300, 1e-200, 25],
    "softplus(x)": [-700, 0, 800],
    "expm1(x) + log1p(x)": [1e-300, -1e-9, 0.4, 3],
    "cbrt(x)": [-1e300, 8, 1e-90],
    "sinc(x)": [0, 1e-9, 0.3, 0.64, -7.3],
    "ndtr(x)": [-30, -1, 6],
    "log_ndtr(x)": [-1e5, -30, -19, -2.1, -1.9, 0, 8, 30],
    "erfinv(x)": [-1 + 1e-15, -0.6, 1e-30, 0, 0.49, 0.999],
    "ndtri(x)": [1e-140, 1e-9, 0.3, 0.5 + 1e-12, 1 - 1e-15],
    "erfcinv(x)": [1e-100, 0.6, 1.7],
    "gammaln(x)": [-20.3, -0.5, 1e-9, 1.4616321449683, 3, 1e12],
    "gamma(x)": [-2.5, 0.01, 100],
    "logaddexp(x, 2*x)": [-800, 0, 900],
    "x*(x % 0.7) + x*(x//-0.3) + x*round(x) + x*ceil(x)": [-2.5, -1.5, 0.5, 2.11],
    "where(x > 0, sqrt(x)*log(x) + x**1.5, x**2)": [-1, 0, 2],
    "where(abs(x) < 1, arcsin(x) + arctanh(x), arccosh(abs(x)))": [-3, 0.5, 2],
    "sqrt(x)[1:]": [-1, 4],
    "log(x)": [-1, 2],
    "maximum(x, 1)**2 + max(x)**2": [1, 2, 2],
    "norm(x)": [0, 0],
    "norm(x*1)": [3e-170, 4e-170],
    "sort(x)*arange(4)": [2, 1, 2, 0],
}


@pytest.mark.parametrize("language", LANGUAGES)
def test_tails_ties_and_untaken_branches(language, tmp_path):
    """Each entry is judged by its own size, however small."""
    inputs = {program: {"x": np.array(x, float)} for program, x in TAILS.items()}
    cases = [case(language, n, program, inputs[program], "--order", "2") for n, program in enumerate(TAILS)]
    assert_agree(language, cases, tmp_path, floor=0)


@pytest.mark.parametrize("language", LANGUAGES)
def test_matrices(language, tmp_path):
    five, singular = RANDOM.normal(size=(5, 5)), np.arange(16.0).reshape(4, 4) ** 2
    graded = np.array([[1e-20, 1, 2], [1e20, 3e20, -1e20], [1, 0, 1]])
    jobs = [
        ("det(A)", {"A": five if language == "c" else five[1:, 1:]}, "--hessian"),
        ("det(A)", {"A": singular / 100}, "--order", "2"),
        ("det(A)", {"A": five[:1, :1]}, "--hessian"),
        ("solve(A, b)", {"A": graded, "b": np.array([1, 2e20, 3])}, "--wrt", "b"),
        ("solve(A, b)", {"A": np.eye(3)[::-1], "b": VECTOR[:3]}, "--jacobian"),
        ("sum(inv(A)**2) + slogdet(A)[1]", {"A": five}, "--hessian"),
        ("cholesky(A@A.T + eye(20))**3", {"A": RANDOM.normal(size=(20, 20))}),
    ]
    assert_agree(language, supported(language, jobs), tmp_path)


@pytest.mark.parametrize("language", LANGUAGES)
def test_indices_are_read_when_the_code_runs(language, tmp_path):
    program, logits = "sum(x[i]**2) + sum(cross_entropy(Z, y)) + sum(x.at[i].set(Z[0])**3) + x[k + 1]", MATRIX
    first = {"x": VECTOR, "i": np.array([0, 1, 2]), "Z": logits, "y": np.array([0.0, 0, 1]), "k": np.array(0.0)}
    second = first | {"i": np.array([-1, 3, 0]), "y": np.array([2.0, 1, 2]), "k": np.array(2.0)}
    written = case(language, 0, program, first, at=second)
    assert [x.dtype == np.int64 for x in written.arguments] == [False, True, False, True, True]
    assert_agree(language, [written], tmp_path)


@pytest.mark.parametrize("language", LANGUAGES)
def test_what_the_commands_refuse_gives_nan(language, tmp_path):
    jobs = [
        ("sum(x[i])", {"x": VECTOR, "i": np.array([0, 1])}, {"i": np.array([0, 4])}),
        ("sum(inv(A))", {"A": MATRIX}, {"A": np.arange(1.0, 10).reshape(3, 3)}),
        ("sum(cholesky(A))", {"A": np.eye(3)}, {"A": np.diag([1.0, 1, -1])}),
        ("while_loop(lambda s: s < 9, lambda s: s*x, x, max_steps=5)", {"x": np.array(2.0)}, {"x": np.array(1.1)}),
        ("iterate(sin, x, n)", {"x": np.array(1.0), "n": np.array(3.0)}, {"n": np.array(4.0)}),
    ]
    cases = []
    for program, inputs, changed in jobs:
        nans = {name: y * np.nan for name, y in expected_of(program, inputs, ()).items()}
        cases.append(case(language, len(cases), program, inputs, at=inputs | changed, expected=nans))
        cases.append(case(language, len(cases), program, inputs))
    assert_agree(language, cases, tmp_path)


@pytest.mark.parametrize("language", LANGUAGES)
def test_awkward_names_and_comments(language, tmp_path):
    names = ["double", "int", "end", "a", "A", "θ", "theta", "中", "_u", "value", "t1", "sin", "NAN", "work", "x" * 70]
    names += ["grad_a", "function0", "w1", "i1", "failed", "x" * 71, "INT8_MAX"]
    terms = " + ".join(f"sin({name})*{n}" for n, name in enumerate(names, 2))
    program = f"# */ /* ??/\n# \\\n#= %{{ \u202e \x0c !$omp\ndo = {terms}\ndo*do*sum(solve(do*eye(3), ones(3)))"
    inputs = {name: np.array(0.1 * n) for n, name in enumerate(names)}
    assert_agree(language, [case(language, 0, program, inputs)], tmp_path)


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_named_cotangent_is_the_last_input(language, tmp_path):
    inputs, dy = {"x": np.array([0.0, 1, 4])}, np.array([0.0, 2, -1])
    expected = results("vjp", "sqrt(x)", "--cotangent", "0,2,-1", **inputs)
    written = case(language, 0, "sqrt(x)", inputs, "--cotangent", "dy", at=inputs | {"dy": dy}, expected=expected)
    assert_agree(language, [written], tmp_path)


@pytest.mark.parametrize("language", C_ONLY)
def test_large_arrays_and_long_loops(language, tmp_path):
    inputs = {"W": RANDOM.normal(size=(70, 70)) / 9, "X": RANDOM.normal(size=(200, 70)), "x": RANDOM.normal(size=90)}
    jobs = [
        ("f(h, row) = (tanh(W@h + row), h[0]); sum(scan(f, zeros(70), X)[1]**2)", inputs),
        ("f(s) = (s[1][::-1], s[0] + sin(s[1])); iterate(f, (x, x*x), 5)[0]", inputs),
        ("sum(100*(x[1:] - x[:-1]**2)**2 + (1 - x[:-1])**2)", inputs, "--hessian"),
        ("sum(logsumexp(X@W, axis=1)) + sum(X.reshape(140, 100)[::-3, 1::7]**3)", inputs),
        ("f(s) = s + sin(s)/1e4; iterate(f, x[0], 10000)", inputs),
    ]
    cases = supported(language, jobs)
    assert all(each.source.count("\n") < 260 for each in cases)
    assert ["double *work" in each.source for each in cases] == [True, False, True, True, True]
    assert_agree(language, cases, tmp_path, "-O2")


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_while_loop_runs_as_long_as_its_inputs_ask(language, tmp_path):
    program = "while_loop(lambda s: s@s < 50, lambda s: s*(1 + a*a) + sin(s[::-1])/90, x)[0]"
    first, second = {"x": VECTOR, "a": np.array(3.0)}, {"x": VECTOR, "a": np.array(0.6)}
    kinds = [(), ("--hessian",)] if language == "c" else [()]
    cases = [case(language, n, program, first, *options, at=second) for n, options in enumerate(kinds)]
    assert_agree(language, cases, tmp_path)
