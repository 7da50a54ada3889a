"""The laws of derivatives, on seeded random programs."""

import pytest

from tests.support.checking import assert_exactly_right
from tests.support.derivative_laws import Subject, assert_close
from tests.support.numpy_reference import evaluate
from tests.support.random_programs import FAMILIES_ON_REQUEST, random_inputs, random_program


@pytest.mark.parametrize("seed", range(60))
def test_random_program(seed):
    program, inputs = random_program(seed, result="svm"[seed % 3]), random_inputs(seed)
    subject = Subject(program, inputs)
    if ".at[" not in program:  # NumPy has no such syntax
        assert_close(subject.values(), evaluate(program, inputs), 1e-12)
    subject.check_orders()
    subject.check_gradient_of_gradient()
    if seed % 4 == 0:
        subject.check_batching()
    if seed % 4 == 1:
        subject.check_discarding(float("nan"))


@pytest.mark.parametrize("seed", range(100, 106))
def test_back_ends_agree(seed):
    pytest.importorskip("llvmlite")
    Subject(random_program(seed, result="svm"[seed % 3]), random_inputs(seed)).check_backend("native")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", FAMILIES_ON_REQUEST)
def test_the_rest_of_the_language(family, seed):
    program, inputs = random_program(seed + 1, (family, "products"), "svm"[seed], depth=2), random_inputs(seed)
    assert_exactly_right("grad", program, **inputs)
    subject = Subject(program, inputs)
    subject.check_orders(2)
    subject.check_gradient_of_gradient()
    if seed == 0:
        subject.check_batching()
