"""The laws of derivatives, on seeded random programs."""

import pytest

from tests.support.derivative_laws import Subject, assert_close
from tests.support.numpy_reference import evaluate
from tests.support.random_programs import random_inputs, random_program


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
