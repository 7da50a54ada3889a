"""Seeded random programs that rearrange, select, contract and reduce arrays."""

import re
from math import prod

import numpy as np

from tests.support.helpers import results


class RandomProgram:
    """`text` maps the input `x` to one array of `shape`; `inputs` holds `x` and the data that it is mixed with."""

    def __init__(self, seed, steps=5):
        self.random = np.random.default_rng(seed)
        shape = tuple(self.random.integers(1, 5, self.random.integers(1, 4)).tolist())
        self.inputs = {"x": self.random.uniform(-1, 1, shape)}
        self.values, lines = [("x", shape)], []
        while len(lines) < steps:
            name, shape = self.values[-1] if self.random.random() < 0.8 else self.pick(self.values)
            text, shape = self.pick(STEPS)(self, name, shape)
            if 0 < prod(shape) <= 100 and 0 < len(shape) <= 4:
                lines.append(f"t{len(lines)} = {text}")
                self.values.append((f"t{len(lines) - 1}", tuple(shape)))
        self.definitions = "\n".join(lines) + "\n"
        self.output, self.shape = self.values[-1]
        self.text = self.definitions + self.output
        self.scalar = f"{self.definitions}sum(sin({self.output})*{self.data(self.shape)})"

    def derivative(self, command, *words, **changed):
        """The Jacobian of `text`, or a result of another command on `scalar`."""
        text = self.text if command == "jacobian" else self.scalar
        read = {name: (self.inputs | changed)[name] for name in re.findall(r"\b(x|d[0-9]+)\b", text)}
        return list(results(command, text, "--wrt", "x", "--backend", "numpy", *words, **read).values())[-1]

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def bind(self, array):
        name = f"d{len(self.inputs)}"
        self.inputs[name] = array
        return name

    def data(self, shape):
        return self.bind(self.random.uniform(0.5, 1.5, shape))

    def axis(self, shape):
        return int(self.random.integers(len(shape)))


def resized(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def elementwise(p, t, shape):
    return p.pick([f"sin({t})", f"{t}**2", f"-{t}/{p.data(shape[-1:])}", f"{t}/(2 + cos({t}))"]), shape


def combined(p, t, shape):
    other = p.pick([name for name, own in p.values if own == shape])
    mask = f"{p.data(shape)} > 1"
    return p.pick([f"{t}*{other}", f"{t} - tanh({other})", f"where({mask}, {t}, cos({other}))"]), shape


def sliced(p, t, shape):
    axis, part = p.axis(shape), slice(p.pick([None, 1, -2]), p.pick([None, None, -1]), p.pick([1, 1, 2, -1]))
    key = ":," * axis + f"{part.start}:{part.stop}:{part.step}"
    return f"{t}[{key}]", resized(shape, axis, len(range(shape[axis])[part]))


def stencil(p, t, shape):
    front = ":," * (axis := p.axis(shape))
    return f"{t}[{front}1:]*{t}[{front}:-1]", resized(shape, axis, shape[axis] - 1)


def gathered(p, t, shape):
    axis, sizes = p.axis(shape), p.pick([(3,), (2, 2), ()])
    return f"{t}[{':,' * axis}{p.bind(p.random.integers(0, shape[axis], sizes))}]", resized(shape, axis, *sizes)


def scattered(p, t, shape):
    places, target = p.bind(p.random.integers(0, 3, shape[0])), (3, *shape[1:])
    return f"{p.data(target)}.at[{places}].{p.pick(['add', 'set'])}({t})", target


def diagonal(p, t, shape):
    return (f"diagonal({t})", (*shape[2:], min(shape[:2]))) if len(shape) > 1 else (t, ())


def reshaped(p, t, shape):
    first = p.pick([n for n in range(1, prod(shape) + 1) if prod(shape) % n == 0])
    shape = p.pick([(prod(shape),), (first, prod(shape) // first)])
    return f"reshape({t}, {shape})", shape


def transposed(p, t, shape):
    order = p.random.permutation(len(shape)).tolist()
    return f"transpose({t}, {order})", [shape[axis] for axis in order]


def reduced(p, t, shape):
    axis = p.axis(shape)
    if p.random.random() < 0.5:
        return f"{p.pick(['sum', 'logsumexp'])}({t}, axis={axis})", resized(shape, axis)
    return p.pick([f"{t}*mean({t}, axis={axis}, keepdims=True)", f"softmax({t}, axis={axis})"]), shape


def pairwise(p, t, shape):
    return f"{t}[:, None] - {t}[None]", (shape[0], *shape)


def contracted(p, t, shape):
    if len(shape) == 2 and p.random.random() < 0.5:
        return f"{t}@{t}.T", (shape[0], shape[0])
    return f"{t}@{p.data((shape[-1], 3))}", (*shape[:-1], 3)


def joined(p, t, shape):
    axis = p.axis(shape)
    return f"concatenate([{t}, {p.data(shape)}, cos({t})], axis={axis})", resized(shape, axis, 3 * shape[axis])


STEPS = [
    *(elementwise, combined, sliced, stencil, gathered, scattered, diagonal),
    *(reshaped, transposed, reduced, pairwise, contracted, joined),
]
