"""The registry's examples with `jnp.` before each function: they give JAX's values and gradients, or are refused."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gradcli.functions.registry import FUNCTIONS
from gradcli.pasted.reader import table_of
from tests.support.derivative_laws import Subject
from tests.support.numpy_reference import INPUTS

jax = pytest.importorskip("jax")
JNP = table_of("jnp")
PATHS = {
    name: f"jnp.{module}{name}"
    for module, table in (("fft.", JNP["fft"]), ("linalg.", JNP["linalg"]), ("", JNP))
    for name, entry in table.items()
    if callable(entry)
}
# Each name that has a translation of its own, and the arguments that JAX takes by position.
OTHERS = """jnp.max(T, 1), jnp.amin(T, (0, 2), keepdims=True); jnp.add(x, y), jnp.subtract(x, a), jnp.multiply(x, y)
    jnp.divide(x, y), jnp.true_divide(i, 2), jnp.negative(x), jnp.reciprocal(i + 1); jnp.identity(3, jnp.float32)
    jnp.linalg.eigvalsh(A), jnp.linalg.eigh(A)[1]**2; jnp.clip(x, min=0.1), jnp.pi*jnp.take(x, i)
    jnp.var(T, 1), jnp.std(T, ddof=1), x*jnp.finfo(x.dtype).eps; jax.lax.rsqrt(p)*jax.lax.stop_gradient(x)
    jax.nn.relu(x), jax.nn.sigmoid(x), jax.nn.log_sigmoid(x), jax.nn.softplus(x), jax.nn.silu(x), jax.nn.swish(x)
    jax.nn.softmax(R), jax.nn.log_softmax(R, 0), jax.nn.gelu(x), jax.nn.gelu(x, False), jax.nn.elu(x, 2), jax.nn.tanh(x)
    jax.nn.leaky_relu(x, 0.2), jax.nn.logsumexp(R, 1, keepdims=True), jax.nn.one_hot(i, 4)*jax.numpy.sin(x)"""
REFUSED_BY_ONE = {"jnp.sign(z)", "jnp.identity(3, 4, k=1)*R", "jnp.linalg.norm(x, 1 + a)"}


def prefixed(example):
    return re.sub(r"(?<![\w.])(\w+)\(", lambda call: PATHS.get(call[1], call[1]) + "(", example)


def examples_of(name):
    function = FUNCTIONS.get(name)
    for example in function.examples if function else ():
        program = prefixed(re.sub(rf"\b{function.name}\(", f"{name}(", example))
        if program in REFUSED_BY_ONE:
            continue
        if not re.search(r"(?<![\w.])\w+\(|;", program):  # Else it needs a function that JAX lacks.
            yield program


PROGRAMS = [*dict.fromkeys(each for name in PATHS for each in examples_of(name)), *re.split(r"; |\n +", OTHERS)]


def test_each_name_is_jaxs_and_is_tried():
    for path in PATHS.values():
        assert callable(eval(path, {"jnp": jax.numpy}))
    assert [path for path in PATHS.values() if not any(f"{path}(" in program for program in PROGRAMS)] == []


@pytest.mark.parametrize("program", PROGRAMS)
def test_example(program):
    subject = Subject(program, INPUTS)
    names = [x.params["name"] for x in subject.leaves if x.is_inexact]

    def theirs(*arrays):
        given = {name: jax.numpy.asarray(x) for name, x in INPUTS.items()} | dict(zip(names, arrays))
        return jax.tree.leaves(eval(program, {"jax": jax, "jnp": jax.numpy, "inf": np.inf, "pi": np.pi, **given}))

    with jax.enable_x64():
        arrays = [INPUTS[name] for name in names]
        try:
            values, tangents = jax.jvp(theirs, arrays, subject.direction)
        except (TypeError, NotImplementedError) as error:
            pytest.skip(f"JAX does not take this call: {error}")
    ours = [subject.compiled(nodes)(subject.arrays) for nodes in subject.along(subject.function.outputs, 1)]
    for value, tangent, their_value, their_tangent in zip(*ours, values, tangents, strict=True):
        assert_allclose(value, their_value, 1e-10, 1e-12, strict=value.dtype.kind != "i")
        if value.dtype.kind in "fc":
            assert_allclose(tangent, their_tangent, 1e-9, 1e-11)
