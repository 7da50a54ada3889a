"""Every function of the registry, on each of its own examples."""

import os
from pathlib import Path

import numpy as np
import pytest

from gradcli import dtypes
from gradcli.errors import UsageError
from gradcli.functions.reference import markdown
from gradcli.functions.registry import FUNCTIONS
from tests.support.derivative_laws import Subject, assert_close
from tests.support.numpy_reference import INPUTS, evaluate

EXAMPLES = list(dict.fromkeys(example for function in FUNCTIONS.values() for example in function.examples))
CLOSED_FORMS = {
    "grad(exp(x*y), x, order=3)": "y**3*exp(x*y)",
    "jacobian(a*x, (a, x))": "column_stack([x, a*eye(4)])",
    "hessian(a*(v@v), (a, v))": "2*block([[zeros((1, 1)), v[None]], [v[:, None], a*eye(3)]])",
    "laplacian(exp(a*(v@v)), v)": "exp(a*(v@v))*(6*a + 4*a*a*(v@v))",
    "divergence(sin(A@v), v)": "cos(A@v)@diag(A)",
    "root(lambda u: u*u - p, p)": "sqrt(p)",
    "root(lambda u: S@(exp(u) - p[:3]), 0*v)": "log(p[:3])",
    "root(lambda u: exp(u) - p, bracket=(-9, 0))": "log(p)",
    "quad(lambda t: exp(x*t), 0, a)": "expm1(a*x)/x",
    "quad(lambda t: exp(-a*t*t), -inf, inf)": "sqrt(pi/a)",
    "odeint(lambda u, t: -t*u, a, x[2:], rtol=1e-13, atol=1e-14)": "a*exp((x[2]**2 - x[2:]**2)/2)",
    "grad(sin(x*y), x)": "y*cos(x*y)",
    "h = x*x; grad(h**3 + x, h)": "3*x**4",
    "vjp(R@sin(x), x, v)": "v@R*cos(x)",
    "jvp(R@sin(x), x, y)": "R@(cos(x)*y)",
    "jacobian(R@sin(x), x)": "R*cos(x)",
    "hessian(logsumexp(R@x), x)": "q = softmax(R@x); R.T@(diag(q) - outer(q, q))@R",
}
NOT_BY_DIFFERENCES = {"x*stop_gradient(y)"}
ANY_PHASE_IF_COMPLEX = {"svd(R).Vh**2", "qr(R.T, 'complete')"}
MAKE_FLOAT64 = ["zeros(", "ones(", "eye(", "arange(", "rand", "one_hot", "astype", "arg", "searchsorted"]
COMPLEX_INPUTS = {name: x + 0.3j * np.cos(5 * x + 1) if x.dtype.kind == "f" else x for name, x in INPUTS.items()}
THOROUGH = bool(os.environ.get("GRADCLI_ALL_SAMPLES"))
each_example = pytest.mark.parametrize("example", EXAMPLES)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_has_a_summary_and_an_example(name):
    function = FUNCTIONS[name]
    assert function.summary.endswith(".")
    assert any(f"{function.name}(" in example for example in function.examples)


@each_example
def test_value_is_numpys(example):
    got, wanted = Subject(example, INPUTS).values(), evaluate(CLOSED_FORMS.get(example, example), INPUTS)
    assert_close(got, wanted, 1e-13)
    assert [x.dtype for x in got] == [x.dtype for x in wanted]


@each_example
def test_derivatives_and_batching(example):
    subject = Subject(example, INPUTS)
    if example not in NOT_BY_DIFFERENCES:
        subject.check_orders()
        subject.check_gradient_of_gradient()
    if not subject.space.guards:
        subject.check_batching()


@pytest.mark.parametrize("name", sorted({function.name for function in FUNCTIONS.values()}))
def test_back_ends_agree(name):
    pytest.importorskip("llvmlite")
    for example in FUNCTIONS[name].examples[: None if THOROUGH else 1]:
        Subject(example, INPUTS).check_backend("native", THOROUGH)


@each_example
def test_a_discarded_case_makes_no_nan(example):
    subject = Subject(example, INPUTS)
    if subject.function.variables and not subject.space.guards and "interp" not in example:  # it refuses such knots
        subject.check_discarding(np.nan)
        if THOROUGH:
            subject.check_discarding(np.inf)


@each_example
def test_complex_inputs_work_or_are_refused(example):
    try:
        subject = Subject(example, COMPLEX_INPUTS)
    except UsageError as error:
        assert "complex" in error.message or "real" in error.message
        return
    if example not in CLOSED_FORMS:
        assert_close(subject.values(), evaluate(example, COMPLEX_INPUTS), 1e-13)
    if example not in NOT_BY_DIFFERENCES | ANY_PHASE_IF_COMPLEX:
        subject.check_orders(2)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float16", 0.05), ("bfloat16", 0.3)])
@each_example
def test_narrow_floats(example, dtype, tolerance):
    kinds = {"f": dtypes.named(dtype), "c": "complex64"}
    narrow = {name: x.astype(kinds.get(x.dtype.kind, x.dtype)) for name, x in INPUTS.items()}
    subject, wide = Subject(example, narrow), Subject(example, INPUTS)
    assert_close(subject.values(), wide.values(), tolerance)
    gradients = [each.compiled(each.pulled_back(each.function.outputs))(each.arrays) for each in (subject, wide)]
    assert_close(*gradients, tolerance)
    if subject.arrays and not any(maker in example for maker in MAKE_FLOAT64):
        assert all(x.dtype.name in (dtype, "float32", "complex64") for x in subject.values())


def test_reference_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "functions.md"
    assert page.read_text("utf-8") == markdown() + "\n", (
        "run: python -m gradcli.functions.reference > docs/functions.md"
    )
