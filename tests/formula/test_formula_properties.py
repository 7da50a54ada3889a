"""Formulas give the engine's numbers: for every function, for random programs, and at other sizes."""

import re

import numpy as np
import pytest

from gradcli.errors import Error
from gradcli.functions.registry import FUNCTIONS
from gradcli.lower.program import source_of
from tests.support.formula_laws import check_formulas
from tests.support.helpers import results
from tests.support.numpy_reference import INPUTS
from tests.support.random_programs import random_inputs, random_program

EXAMPLES = list(dict.fromkeys(example for function in FUNCTIONS.values() for example in function.examples))
# At these inputs the textbook formula divides by 0, as a note says; or SciPy lacks the function, which is refused.
ONLY_THE_VALUE = {"prod(x - 0.3)", "cumprod(x - 0.55)", "det(R.T@R)", "polygamma(0, z)"}
ONLY_THE_VALUE |= {"gammainc(3*a, 5*p)", "gammaincc(a, 5*p)", "betainc(3*a, x + 1, p)", "stdtr(5*a, 4*x)"}


def used(program, inputs):
    return {name: array for name, array in inputs.items() if name in source_of(program).required}


def resized(inputs, sizes):
    """Inputs of other sizes, with values near the old ones. Square matrices stay positive definite."""
    generator = np.random.default_rng(0)
    new = {}
    for name, array in inputs.items():
        shape = tuple(sizes.get(size, size) for size in array.shape)
        new[name] = np.resize(array, shape)
        if array.dtype.kind != "i" and shape:
            new[name] = new[name] * generator.uniform(0.8, 1, shape)
        if name == "S":
            new[name] = new[name] @ new[name].T + np.eye(len(new[name]))
    return new


def where_it_runs(program, *points):
    """Those of the points whose shapes the program takes."""
    kept = []
    for point in points:
        try:
            results("eval", program, **point)
        except Error:
            continue
        kept.append(point)
    return kept


def without_literal_sizes(program):
    for fixed, free in {
        "eye(3)": "eye(len(x))",
        "[0, 0.1, 0.23]": "0.11*arange(len(x))",
        "[3, 0, 0]": "3",
        "[-6, 0, 6]": "6*arange(len(x))",
        "[4, 10, 16]": "4 + 6*arange(len(x))",
        "[[2, 0, 0]]": "[arange(len(x))//2]",
    }.items():
        program = program.replace(fixed, free)
    return program


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_function(example):
    inputs = used(example, INPUTS)
    if refused := re.search(r"\b(eig|eigvals|while_loop|root|odeint|quad)\(", example):
        with pytest.raises(Error, match=f"{refused[1]} cannot be written"):
            results("formula", example, **inputs)
        return
    others = where_it_runs(example, resized(inputs, {2: 3, 3: 6, 4: 5}), resized(inputs, {3: 4, 4: 7}))
    options = ("--only", "value") if example in ONLY_THE_VALUE else ("--order", "2")
    check_formulas(example, inputs, *options, others=others)


@pytest.mark.parametrize("seed", range(36))
def test_random_programs(seed):
    program = without_literal_sizes(random_program(seed, result="svm"[seed % 3], depth=3))
    inputs = used(program, random_inputs(seed))
    check_formulas(
        program, inputs, "--order", str(1 + seed % 2), others=where_it_runs(program, resized(inputs, {3: 5}))
    )


@pytest.mark.parametrize("seed", range(100, 112))
def test_hessians_of_random_programs(seed):
    program = without_literal_sizes(random_program(seed, depth=3))
    inputs = used(program, random_inputs(seed))
    check_formulas(program, inputs, "--hessian", others=where_it_runs(program, resized(inputs, {3: 4})))


@pytest.mark.parametrize("seed", range(200, 206))
def test_jacobians_of_random_programs(seed):
    program = without_literal_sizes(random_program(seed, result="v", depth=2))
    inputs = used(program, random_inputs(seed))
    check_formulas(program, inputs, "--jacobian", others=where_it_runs(program, resized(inputs, {3: 4})))
