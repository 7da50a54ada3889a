"""Random programs of loops in loops, whose state is a vector v, a matrix M and a table T."""

import numpy as np

# Each is the next state from the last (v, M, T), a row x and two indices i and j. All of them keep it bounded.
STEPS = [
    "(tanh(M@v + x), M, T)",
    "(v, tanh(M@M.T/{n} + outer(v, x)), T)",
    "(x*v[::-1], M.T, T)",
    "(M[j % {n}], M.at[:, i % {n}].set(v), T)",
    "(tanh(solve(M + {n2}*eye({n})[::-1], v)), M, T)",
    "(v, inv(M@M.T + eye({n})), T)",
    "(sin(solve_triangular(cholesky(M@M.T + eye({n})), x, lower=True)), M, T)",
    "(v*sin(slogdet(M + {n2}*eye({n}))[1]), M*cos(det(M/{n})), T)",
    "(sin(T[i] + x), M, T.at[j].set(v))",
    "(v, M, T.at[i].add(0.1*v*T[j]).at[j, 0].set(sin(T[i, -1])))",
    "(sin(T[j] + T[0]), M, T.at[stack([i, j, i]), 1].set(x[0]*v[:3]))",
    "(v, M, T.at[:, j % {n}].add(0.1*v[0]))",
    "(T[i], M, sin(T + roll(T, 1, axis=0)*x))",
    "(real(exp(1j*v)*(x + 1j)/(2 + 1j*v)), sin(imag((M + 1j*M.T)@(M*1j + 1))), T)",
    "(sin(cumsum(v*x)), tanh(cumprod(M, axis={axis})), T)",
    "(sort(v + x)/2, softmax(M), T)",
    "(v*v[argmax(x)], sin(M.T.reshape(-1) + arange({n}*{n})).reshape({n}, {n}), T)",
    "(v, tanh(T.T@T/9), T)",
]
LOOPS = [
    "scan(lambda s, r: ({f}(s, r[0]*x, r[1], i), 0), s, (X[:{count}], I[:{count}]))[0]",
    "iterate(lambda s: {f}(s, x, j, i), s, {count})",
    "while_loop(lambda c: c[0] < {count} + i % 2, lambda c: (c[0] + 1, {f}(c[1], x, i, j)), (0, s))[1]",
    "blend(scan(lambda s, r: ({f}(s, r, i, j), s[0]), s, X[:{count}]))",
]


class RandomLoops:
    def __init__(self, seed, steps=STEPS):
        self.random, self.steps = np.random.default_rng(seed), steps
        self.n, rows = int(self.random.choice([3, 4, 5, 9])), int(self.random.choice([3, 12, 40]))
        shapes = {"v0": self.n, "M0": (self.n, self.n), "T0": (rows, self.n), "X": (5, self.n)}
        self.inputs = {name: self.random.uniform(-1, 1, shape) for name, shape in shapes.items()}
        self.inputs |= {name: self.random.integers(-rows, rows, 5) for name in "IJ"}
        self.lines = ["blend(r) = (r[0][0]*cos(sum(r[1], axis=0)), r[0][1], r[0][2])"]
        step = self._body(depth=int(self.random.integers(1, 3)))
        self.lines.append(f"end, ys = scan(lambda s, r: ({step}(s, r[0], r[1], r[2]), s[0]), (v0, M0, T0), (X, I, J))")
        self.lines.append("out = sum(sin(end[0])) + sum(sin(end[1])) + sum(sin(end[2])) + sum(ys*X)")
        self.text = "\n".join(self.lines)

    def _define(self, result):
        self.lines.append(f"f{len(self.lines)}(s, x, i, j) = {{ v, M, T = s; {result} }}")
        return f"f{len(self.lines) - 1}"

    def _body(self, depth):
        """The name of a function that takes some steps, among them a loop if `depth` is left."""
        sizes = {"n": self.n, "n2": 2 * self.n, "axis": self.random.integers(2)}
        parts = [step.format(**sizes) for step in self.random.choice(self.steps, 2)]
        if depth:
            loop = self.random.choice(LOOPS).format(f=self._body(depth - 1), count=self.random.integers(1, 5))
            parts.insert(self.random.integers(3), loop)
        state = "s"
        for part in parts:
            state = f"{self._define(part)}({state}, x, i, j)"
        return self._define(state)
