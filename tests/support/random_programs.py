"""Seeded random programs, for property tests.

`random_program(seed)` gives the text of a program that is smooth, finite and of moderate size on `random_inputs(seed)`:
the scalar `a`, the vectors `x` and `y` of 3 elements and the 3 by 3 matrices `A` and `B`, all float64 in (-1, 1).
It reads `x`, and perhaps not the others. `families` limits what it is built from; `result` is the output's kind.
"""

import random
import re

import numpy as np

SHAPES = {"a": (), "x": (3,), "y": (3,), "A": (3, 3), "B": (3, 3)}
_LEAVES = {"s": ["a", "a", "0.7", "x[1]"], "v": ["x", "x", "y"], "m": ["A", "B"]}

# Each form is "KIND: text". <s>, <v> and <m> are a scalar, a vector and a matrix; <e> is of the result's own kind, and
# a form of kind e serves for any. Kinks are met with probability zero, since no form compares a value with itself.
FAMILIES = {
    "elementwise": """e: (<e> + <e>); e: (<e> - <s>); e: (<e>*<e>); e: (<e>/(2 + sin(<e>))); e: sin(<e>); e: cos(<e>);
        e: tanh(<e>); e: exp(-<e>**2); e: log(2 + cos(<e>)); e: sqrt(1 + <e>**2); e: arctan(<e>); e: sigmoid(<e>);
        e: softplus(<e>); e: ((2 + tanh(<e>))**tanh(<s>)); e: expm1(tanh(<e>)); e: hypot(<e>, 1); e: arcsinh(<e>);
        e: logaddexp(<e>, <s>); e: arctan2(<e>, 3); e: sinc(<e>/2); e: silu(<e>)""",
    "selection": """e: abs(<e> + 0.137); e: maximum(<e>, -0.213); e: relu(<e> + 0.411); e: clip(<e>, -0.77, 0.83);
        v: where(y > 0, <v>, <v>); m: where(B > 0.1, <m>, <v>); s: max(<v> + [0, 0.1, 0.23]);
        v: sort(<v> + [0, 0.1, 0.23])""",
    "special": "e: erf(<e>); e: gammaln(3 + sin(<e>)); e: log_ndtr(<e>); e: gelu(<e>); e: j0(<e>); e: i1(tanh(<e>))",
    "reduce": """s: sum(<v>); s: mean(<m>); v: sum(<m>, axis=0); v: mean(<m>, axis=1); s: logsumexp(<v>);
        v: softmax(<v>); m: log_softmax(<m>, axis=0); s: prod(tanh(<v>)); v: cumsum(<v>); m: cumprod(tanh(<m>), axis=1);
        s: var(<v>); s: norm(<v> + [3, 0, 0])""",
    "shape": """s: <v>[2]; v: <m>[1]; v: <m>[:, 0]; m: transpose(<m>); v: <v>[::-1]; v: <v>[[2, 0, 0]]; v: roll(<v>, 1);
        m: diag(<v>); v: diagonal(<m>); m: tril(<m>); m: stack([<v>, <v>, y]); v: concatenate([<v>[1:], [<s>]]);
        v: <v>.at[1].set(<s>); v: <v>.at[[0, 0]].add(<v>[:2]); m: (<m> + <v>)""",
    "products": """s: (<v>@<v>); v: (<m>@<v>); v: (<v>@<m>); m: (<m>@<m>/2); m: outer(<v>, <v>); s: trace(<m>);
        v: cross(<v>, <v>); v: einsum('ij,ij->j', <m>, <m>)""",
    "matrices": """v: solve(tanh(<m>) + 4*eye(3), <v>); m: inv(tanh(<m>) + 4*eye(3)); s: det(tanh(<m>));
        s: slogdet(tanh(<m>) + 4*eye(3))[1]; m: cholesky(tanh(<m>) + 4*eye(3)); m: expm(tanh(<m>)/2);
        v: (eigvalsh(tanh(<m>) + diag([-6, 0, 6]))/6); v: (svdvals(tanh(<m>) + diag([4, 10, 16]))/9);
        v: real(ifft(fft(<v>)**2))""",
    "control": """v: iterate(step, <v>, 3); v: scan(cell, <v>, <m>)[0]; m: scan(cell, <v>, <m>)[1];
        v: vmap(energy)(<m>)""",
}
_DEFINITIONS = {
    "step": "step(h) = h + a*sin(h[::-1])/2",
    "cell": "cell(h, row) = (tanh(h*row + a), sin(h))",
    "energy": "energy(row) = cos(row@x)",
}


def random_inputs(seed):
    generator = np.random.default_rng(seed)
    return {name: np.asarray(generator.uniform(-1, 1, shape)) for name, shape in SHAPES.items()}


def random_program(seed, families=tuple(FAMILIES), result="s", depth=4):
    """`result` is "s", "v" or "m"."""
    generator = random.Random(seed)
    forms = [form.strip().split(": ", 1) for family in families for form in FAMILIES[family].split(";")]

    def expression(kind, depth):
        fitting = [text for gives, text in forms if gives in (kind, "e")]
        if not depth or not fitting:
            return generator.choice(_LEAVES[kind])

        def part(hole):
            return expression(kind if hole[1] == "e" else hole[1], depth - generator.choice([1, 1, min(2, depth)]))

        return re.sub("<([svme])>", part, generator.choice(fitting))

    # The named value is read twice, so that cotangents have to be added up.
    shared = f"u = {expression('v', depth - 1)} + x"
    output = f"{expression(result, depth)}*cos(u[0]) + sum(sin(u))"
    return "; ".join([*(text for name, text in _DEFINITIONS.items() if name in shared + output), shared, output])
