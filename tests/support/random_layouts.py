"""Seeded programs of views, reductions, gathers and loops, for comparing one back end with another."""

import numpy as np

SIZES = (1, 2, 3, 5, 8, 19, 37, 70)
MOST_ELEMENTS = 30_000


class RandomProgram:
    """`text` defines t0, t1... and gives a few of them. `inputs` are its arrays, of which `variables` hold floats."""

    def __init__(self, seed, steps=9, dtype=np.float64):
        self.random, self.dtype = np.random.default_rng(seed), dtype
        self.inputs, self.shapes, self.lines = {}, {}, []
        self.latest = self.given(self.shape(self.random.integers(1, 4)))
        moves = [getattr(self, name) for name in dir(self) if name.startswith("by_")]
        while len(self.lines) < steps:
            source = self.latest if self.random.random() < 0.8 else self.pick(list(self.shapes))
            made = self.pick(moves)(source, self.shapes[source])
            if made and 0 < np.prod(made[1]) <= MOST_ELEMENTS and len(made[1]) <= 4:
                self.latest = f"t{len(self.lines)}"
                self.shapes[self.latest] = tuple(map(int, made[1]))
                self.lines.append(f"{self.latest} = {made[0]}")
        total = " + ".join(f"sum(sin(t{n}))" for n in {steps - 1, int(self.random.integers(steps))})
        used = " ".join(self.lines).replace("(", " ").replace("[", " ")
        self.inputs = {name: x for name, x in self.inputs.items() if f"{name}" in used}
        self.variables = [name for name, x in self.inputs.items() if x.dtype.kind == "f"]
        results = [self.latest, "loss", *(f"grad(loss, {name})" for name in self.variables[:3])]
        self.text = "; ".join([*self.lines, f"loss = {total}", ", ".join(results)])

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def shape(self, ndim):
        while np.prod(shape := tuple(self.pick(SIZES) for _ in range(ndim))) > MOST_ELEMENTS // 4:
            pass
        return shape

    def given(self, shape, below=None):
        name = f"x{len(self.inputs)}_"
        if below:
            self.inputs[name] = self.random.integers(-below, below, shape).astype(self.pick([np.int64, np.int32]))
        else:
            self.inputs[name], self.shapes[name] = self.random.uniform(-1, 1, shape).astype(self.dtype), shape
        return name

    def partner(self, shape):
        """An array that broadcasts to this shape."""
        alike = [name for name, other in self.shapes.items() if other == shape]
        if alike and self.random.random() < 0.6:
            return self.pick(alike)
        return self.given(tuple(self.pick([size, size, 1]) for size in shape[self.random.integers(len(shape) + 1) :]))

    def along(self, shape, size):
        """An axis, what indexes the axes before it, and the shape with `size(old)` there."""
        axis = int(self.random.integers(len(shape)))
        return axis, ":, " * axis, (*shape[:axis], size(shape[axis]), *shape[axis + 1 :])

    def by_function(self, x, shape):
        return self.pick(["tanh({})", "exp(-{}**2)", "sin({})", "softplus({})", "{}/3", "erf({})"]).format(x), shape

    def by_arithmetic(self, x, shape):
        forms = [
            "{0} + {1}",
            "{0}*{1}",
            "{0}/(2 + {1}**2)",
            "where({0} > 0.123, {1}, 2*{0})",
            "maximum({0}, 0.3 - {1})",
        ]
        return self.pick(forms).format(x, self.partner(shape)), shape

    def by_outer(self, x, shape):
        size = self.pick(SIZES)
        return f"{x}[..., None] - {self.given((size,))}", (*shape, size)

    def by_slicing(self, x, shape):
        if shape:
            start, stop, step = self.pick([(1, None, 1), (None, -1, 1), (2, -2, 1), (None, None, -1), (1, None, 2)])
            _, before, new = self.along(shape, lambda size: len(range(size)[start:stop:step]))
            return f"{x}[{before}{start}:{stop}:{step}]", new

    def by_stencil(self, x, shape):
        if shape:
            _, before, new = self.along(shape, lambda size: max(0, size - 2))
            return f"{x}[{before}2:]*{x}[{before}:-2] - {x}[{before}1:-1]", new

    def by_rolling(self, x, shape):
        if shape:
            return f"roll({x}, {self.pick([1, -1, 2, 7])}, axis={self.along(shape, int)[0]})", shape

    def by_padding(self, x, shape):
        if shape:
            return f"pad({x}, (1, 2))", tuple(size + 3 for size in shape)

    def by_joining(self, x, shape):
        if shape:
            axis, _, new = self.along(shape, lambda size: 2 * size)
            return f"concatenate([{x}, cos({x})], axis={axis})", new
        return f"stack([{x}, 2*{x}, {x}**2])", (3,)

    def by_transposing(self, x, shape):
        order = self.random.permutation(len(shape)).tolist()
        return (f"transpose({x}, {order})", [shape[axis] for axis in order]) if len(shape) > 1 else None

    def by_reshaping(self, x, shape):
        if len(shape) > 1:
            return f"{x}.reshape({(-1, *shape[2:])})", (shape[0] * shape[1], *shape[2:])
        if shape and shape[0] % 2 == 0:
            return f"{x}.reshape(-1, 2)", (shape[0] // 2, 2)

    def by_reducing(self, x, shape):
        axes = tuple(axis for axis in range(len(shape)) if self.random.random() < 0.5)
        if axes:
            text = f"{self.pick(['mean', 'mean', 'max', 'min', 'logsumexp'])}({x}, axis={axes}, keepdims="
            if self.random.random() < 0.5:
                return f"{x}*cos({text}True))", shape
            return f"{text}False)", [size for axis, size in enumerate(shape) if axis not in axes]

    def by_normalising(self, x, shape):
        if shape:
            return f"softmax({x}, axis={self.along(shape, int)[0]})", shape

    def by_gathering(self, x, shape):
        if shape:
            count = self.pick(SIZES)
            axis, before, new = self.along(shape, lambda _: count)
            return f"{x}[{before}{self.given((count,), below=shape[axis])}]", new

    def by_scattering(self, x, shape):
        if shape:
            size = self.pick(SIZES)
            places = self.given(shape[:1], below=size)
            return f"{self.given((size, *shape[1:]))}.at[{places}].add({x}/{shape[0]})", (size, *shape[1:])

    def by_multiplying(self, x, shape):
        if shape:
            columns = self.pick([(), (2,), (8,)])
            return f"{x}@{self.given((shape[-1], *columns))}/{shape[-1]}", (*shape[:-1], *columns)

    def by_scanning(self, x, shape):
        if shape:
            steps = ["tanh(0.5*h + r)", "sin(h)*0.5 + r*mean(h*r)"]
            if len(shape) > 1:
                steps += [f"tanh(h@{self.given(shape[-1:] * 2)}/{shape[-1]} + r)", "softmax(roll(h, 1, axis=0) + r)"]
            name = f"step{len(self.lines)}"
            rows = f"scan({name}, {x}[0], {x})[1]"
            return f"{x}; {name}(h, r) = ({self.pick(steps)}, h*r); t{len(self.lines)} = {rows}", shape
