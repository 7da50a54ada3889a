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
# Not every notation has these, so a test asks for them by name.
FAMILIES_ON_REQUEST = {
    "library": """e: sech(<e>); e: sec(tanh(<e>)); e: log(2 + sin(<e>), 3 + cos(<s>)); e: polyval(<v>, tanh(<e>));
        e: erfcx(tanh(<e>)); e: ndtri(0.5 + 0.3*sin(<e>)); e: betaln(2 + sin(<e>), 2 + cos(<s>)); e: i1e(2 + sin(<e>));
        e: gammainc(2.5, 2 + sin(<e>)); e: stdtr(4, <e>); e: jv(1.5, 2 + sin(<e>)); e: ellipk(sin(<e>)/2);
        e: lambertw(1 + sin(<e>)); v: hstack([<s>, <v>[:2]]); m: column_stack([<v>, <v>, y]); m: cov(<m>);
        m: meshgrid(<v>, <v>)[1]; s: nanmean(<m>); s: quantile(<v> + [0, 0.1, 0.23], 0.3);
        v: (real(eigvals(tanh(<m>) + diag([-6, 0, 6])))/6); m: sqrtm(tanh(<m>) + 4*eye(3));
        m: logm(tanh(<m>) + 4*eye(3)); v: lstsq(vstack([tanh(<m>), eye(3)]), append(<v>, <v>))[0];
        m: solve_sylvester(tanh(<m>) + 4*eye(3), tanh(<m>) + 4*eye(3), <m>)""",
    "layers": """m: linear(<m>, <m>/2, <v>); m: conv1d(<m>, <m>[:, None]/2, padding=1, groups=3);
        m: conv2d(<m>[None], <m>[None, None]/3, padding=1)[0]; m: avg_pool2d(<m>[None], 3, 1, 1)[0];
        s: max_pool2d((<m> + arange(9).reshape(3, 3)/37)[None], 3)[0, 0, 0]; m: layer_norm(<m>, (3,), <v>, eps=0.5);
        v: rms_norm(<v>, (3,), eps=0.5); m: scaled_dot_product_attention(<m>, <m>, <m>, is_causal=True);
        s: topk(<v> + [0, 0.1, 0.23], 2)[0][1]; v: cross_entropy(<m>, [2, 0, 1], ignore_index=0)""",
    "pasted": """v: <m>.sum(dim=1); m: <m>.permute(1, 0); v: <m>.view(9)[2:5]; s: torch.var(<v>);
        m: F.softmax(<m>, dim=0); s: F.cross_entropy(<m>, [1, 0, 2]); e: (<e>).tanh().pow(2); e: jnp.sin(<e>);
        v: torch.cat([<v>, <v>], dim=0)[1:4]; m: (<v>.unsqueeze(1)*<m>.mean(dim=0, keepdim=True))""",
    "functions": """v: twice(lambda w: sin(w*a + y), <v>); s: twice(scaled(<s>), <s>); v: settle(<v>);
        m: vmap(settle)(<m>); s: curvature(<v>); v: slope(<v>); s: spread(<v>)""",
    "solvers": """s: kepler(<s>); v: kepler(<v>); v: cubic(<v>); v: flow(<v>); s: area(<s>); v: area(<v>);
        v: vmap(area)(<v>)""",
}
_DEFINITIONS = {
    "step": "step(h) = h + a*sin(h[::-1])/2",
    "cell": "cell(h, row) = (tanh(h*row + a), sin(h))",
    "energy": "energy(row) = cos(row@x)",
    "twice": "twice(f, h) = { once = f(h); f(once) }",
    "scaled": "scaled(k) = lambda h: sin(k*h)",
    # The number of steps depends on the data, but only on signs, so a small move does not change it.
    "settle": "settle(h) = while_loop(lambda c: c[0] < 1 + sum(y > 0), lambda c: (c[0] + 1, cos(c[1]*x)), (0, h))[1]",
    "curvature": "curvature(h) = laplacian(cos(h@x), h)",
    "slope": "slope(h) = grad(sin(h*a), h, order=2)",
    "spread": "spread(h) = divergence(sin(A@h), h)",
    "kepler": "kepler(h) = root(lambda r: r - a*sin(r)/2 - h, h)",
    "cubic": "cubic(h) = root(lambda r: r**3 + r - tanh(h), bracket=(-1, 1))",
    "flow": "flow(h) = odeint(lambda r, t: a*sin(r[::-1] + t), h, [0, 0.5], rtol=1e-13, atol=1e-14)[1]",
    "area": "area(h) = quad(lambda t: cos(h*t), 0, a)",
}


def random_inputs(seed):
    generator = np.random.default_rng(seed)
    return {name: np.asarray(generator.uniform(-1, 1, shape)) for name, shape in SHAPES.items()}


def random_program(seed, families=tuple(FAMILIES), result="s", depth=4):
    """`result` is "s", "v" or "m"."""
    generator = random.Random(seed)
    texts = FAMILIES | FAMILIES_ON_REQUEST
    forms = [form.strip().split(": ", 1) for family in families for form in texts[family].split(";")]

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
