"""The record of a whole program to benchmark."""

from collections.abc import Callable
from typing import NamedTuple

import jax

jax.config.update("jax_enable_x64", True)


class Program(NamedTuple):
    name: str
    text: str  # in gradcli's language, giving the derivatives
    inputs: Callable  # from a random generator to the arrays, by name
    peer: Callable  # the same results in JAX, from those arrays


def gradient(function, *names):
    """`jax.grad` of a function of named arrays, by some of those names."""

    def derivative(**arrays):
        by = jax.grad(lambda chosen: function(**arrays | dict(zip(names, chosen))))
        return by(tuple(arrays[name] for name in names))

    return derivative
