"""The eleven evals of GradBench (github.com/gradbench/gradbench), restated, each beside a version in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp, multigammaln

from tests.benchmarks.program import Program, gradient

GMM = """
n, d = x.shape; col, row = triu_indices(d, 1)
Q = zeros((len(alpha), d, d)).at[:, row, col].set(l) + exp(q)[:, :, None]*eye(d)
spread = sum(einsum('kij,nkj->nki', Q, x[:, None, :] - mu)**2, axis=2)
likelihood = sum(logsumexp(alpha + sum(q, axis=1) - spread/2, axis=1)) - n*logsumexp(alpha) - n*d*log(2*pi)/2
dof = d + m + 1
normaliser = dof*d*log(g/sqrt(2)) - d*(d - 1)*log(pi)/4 - sum(gammaln((dof - arange(d))/2))
grad(likelihood + len(alpha)*normaliser + m*sum(q) - g**2*sum(Q**2)/2, (alpha, mu, q, l))
"""


def gmm_inputs(random):
    shapes = {"alpha": 50, "q": (50, 64), "l": (50, 2016), "x": (1000, 64)}
    drawn = {name: random.normal(size=shape) for name, shape in shapes.items()}
    return drawn | {"mu": random.random((50, 64)), "m": np.array(0.0), "g": np.array(1.0)}


def gmm(alpha, mu, q, l, x, m, g):  # noqa: E741
    n, d = x.shape
    col, row = np.triu_indices(d, 1)
    Q = jnp.zeros((len(alpha), d, d)).at[:, row, col].set(l) + jnp.exp(q)[:, :, None] * jnp.eye(d)
    spread = (jnp.einsum("kij,nkj->nki", Q, x[:, None, :] - mu) ** 2).sum(2)
    likelihood = (
        logsumexp(alpha + q.sum(1) - spread / 2, 1).sum() - n * logsumexp(alpha) - n * d * np.log(2 * np.pi) / 2
    )
    dof = d + m + 1
    normaliser = dof * d * jnp.log(g / 2**0.5) - multigammaln(dof / 2, d)
    return likelihood + len(alpha) * normaliser + m * q.sum() - g**2 * (Q**2).sum() / 2


BA = """
c = cams[cam_of]; p = X[point_of]; r = c[:, :3]; v = p - c[:, 3:6]
a2 = sum(r**2, axis=1, keepdims=True); a = sqrt(where(a2 > 0, a2, 1)); k = r/a
turned = where(a2 > 0, v*cos(a) + cross(k, v)*sin(a) + k*sum(k*v, axis=1, keepdims=True)*(1 - cos(a)), v + cross(r, v))
flat = turned[:, :2]/turned[:, 2:]; s = sum(flat**2, axis=1, keepdims=True)
pixel = flat*(1 + c[:, 9:10]*s + c[:, 10:]*s**2)*c[:, 6:7] + c[:, 7:9]
miss = w[:, None]*(pixel - seen)
cx, px, wx = grad(miss[:, 0], (c, p, w)); cy, py, wy = grad(miss[:, 1], (c, p, w))
(cx, px, wx, cy, py, wy, grad(1 - w**2, w))
"""


def ba_inputs(random, cameras=539, points=65_220, views=277_273):
    return {
        "cams": random.uniform(0.1, 0.5, (cameras, 11)),
        "X": random.uniform(3, 5, (points, 3)),
        "w": random.random(views),
        "seen": random.normal(size=(views, 2)),
        "cam_of": np.arange(views) % cameras,
        "point_of": np.arange(views) % points,
    }


def ba(cams, X, w, seen, cam_of, point_of):
    def miss(c, p, w, seen):
        r, v = c[:3], p - c[3:6]
        a2 = r @ r
        a = jnp.sqrt(jnp.where(a2 > 0, a2, 1))
        k = r / a
        rotated = v * jnp.cos(a) + jnp.cross(k, v) * jnp.sin(a) + k * (k @ v) * (1 - jnp.cos(a))
        turned = jnp.where(a2 > 0, rotated, v + jnp.cross(r, v))
        flat = turned[:2] / turned[2]
        s = flat @ flat
        return w * (flat * (1 + c[9] * s + c[10] * s**2) * c[6] + c[7:9] - seen)

    blocks = jax.vmap(jax.jacrev(miss, (0, 1, 2)))(cams[cam_of], X[point_of], w, seen)
    return *(block[:, axis] for axis in (0, 1) for block in blocks), jax.vmap(jax.grad(lambda w: 1 - w**2))(w)


HT = """
fingers = theta[6:].reshape(5, 4); knuckle = 2 + 4*arange(5)
bend = zeros(22).at[knuckle[:, None] + arange(3)].set(fingers[:, array([0, 2, 3])])
splay = zeros(22).at[knuckle].set(fingers[:, 1])
about_x(t) = array([[1, 0, 0, 0], [0, cos(t), -sin(t), 0], [0, sin(t), cos(t), 0], [0, 0, 0, 1]])
about_z(t) = array([[cos(t), -sin(t), 0, 0], [sin(t), cos(t), 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
local = rest@vmap(about_z)(splay)@vmap(about_x)(bend)
link(W, b) = (W.at[b].set(where(parents[b] < 0, local[b], W[parents[b]]@local[b])), b)
world = scan(link, zeros((22, 4, 4)), arange(22))[0]
skin = einsum('vb,bij,vj->vi', weights, (world@unbind)[:, :3], verts)
a = norm(theta[:3]); k = theta[:3]/a; K = array([[0, -k[2], k[1]], [k[2], 0, -k[0]], [-k[1], k[0], 0]])
R = where(a < 1e-4, eye(3), eye(3) + sin(a)*K + (1 - cos(a))*K@K)
corners = (skin@R.T + theta[3:6])[triangles[match]]
out = points - (u[:, :1]*corners[:, 0] + u[:, 1:]*corners[:, 1] + (1 - u[:, :1] - u[:, 1:])*corners[:, 2])
(jacobian(out, theta), jvp(out, u, ones_like(u)*[1, 0]), jvp(out, u, ones_like(u)*[0, 1]))
"""


def ht_inputs(random):
    def rigid():
        top = np.concatenate([np.linalg.qr(random.normal(size=(22, 3, 3)))[0], random.normal(size=(22, 3, 1))], 2)
        return np.concatenate([top, np.tile([[[0, 0, 0, 1.0]]], (22, 1, 1))], 1)

    return {
        "theta": random.uniform(-1, 1, 26),
        "u": random.uniform(0, 0.5, (12_800, 2)),
        "points": random.normal(size=(12_800, 3)),
        "match": random.integers(0, 1084, 12_800),
        "triangles": random.integers(0, 544, (1084, 3)),
        "parents": np.array([-1] + [0 if bone % 4 == 1 else bone - 1 for bone in range(1, 22)]),
        "rest": rigid(),
        "unbind": rigid(),
        "verts": np.c_[random.normal(size=(10_000, 3)), np.ones(10_000)],
        "weights": random.multinomial(3, np.ones(22) / 22, size=10_000) / 3,
    }


def ht(theta, u, points, match, triangles, parents, rest, unbind, verts, weights):
    def about_x(t):
        return jnp.array([[1, 0, 0, 0], [0, jnp.cos(t), -jnp.sin(t), 0], [0, jnp.sin(t), jnp.cos(t), 0], [0, 0, 0, 1]])

    def about_z(t):
        return jnp.array([[jnp.cos(t), -jnp.sin(t), 0, 0], [jnp.sin(t), jnp.cos(t), 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])

    def miss(theta, u):
        fingers, knuckle = theta[6:].reshape(5, 4), 2 + 4 * np.arange(5)
        bend = jnp.zeros(22).at[knuckle[:, None] + np.arange(3)].set(fingers[:, np.array([0, 2, 3])])
        splay = jnp.zeros(22).at[knuckle].set(fingers[:, 1])
        local = rest @ jax.vmap(about_z)(splay) @ jax.vmap(about_x)(bend)

        def link(W, b):
            return W.at[b].set(jnp.where(parents[b] < 0, local[b], W[parents[b]] @ local[b])), None

        world = lax.scan(link, jnp.zeros((22, 4, 4)), jnp.arange(22))[0]
        skin = jnp.einsum("vb,bij,vj->vi", weights, (world @ unbind)[:, :3], verts)
        a = jnp.linalg.norm(theta[:3])
        k = theta[:3] / a
        K = jnp.array([[0, -k[2], k[1]], [k[2], 0, -k[0]], [-k[1], k[0], 0]])
        R = jnp.where(a < 1e-4, jnp.eye(3), jnp.eye(3) + jnp.sin(a) * K + (1 - jnp.cos(a)) * K @ K)
        corners = (skin @ R.T + theta[3:6])[triangles[match]]
        return points - (
            u[:, :1] * corners[:, 0] + u[:, 1:] * corners[:, 1] + (1 - u[:, :1] - u[:, 1:]) * corners[:, 2]
        )

    along = [jax.jvp(lambda u: miss(theta, u), (u,), (jnp.ones_like(u) * axis,))[1] for axis in np.eye(2)]
    return jax.jacfwd(miss)(theta, u), *along


LSTM = """
P = main.reshape(-1, 2, 4, text.shape[1]); S = state.reshape(-1, 2, text.shape[1])
memory(p, h, c, x) = c*sigmoid(x*p[0, 0] + p[1, 0]) + sigmoid(h*p[0, 1] + p[1, 1])*tanh(h*p[0, 3] + p[1, 3])
emit(p, c, x) = (sigmoid(x*p[0, 2] + p[1, 2])*tanh(c), c); cell(p, h, c, x) = emit(p, memory(p, h, c, x), x)
pass_up(hc) = (hc[0], hc); layer(x, row) = pass_up(cell(row[0], row[1], row[2], x))
swap(pair) = (pair[1], pair[0]); tick(hc, x) = swap(scan(layer, x, (P, hc[0], hc[1])))
y = scan(tick, (S[:, 0], S[:, 1]), text[:-1]*extra[0])[1]*extra[1] + extra[2]
grad(-mean(text[1:]*(y - log(2 + sum(exp(y), axis=1, keepdims=True)))), (main, extra))
"""


def lstm_inputs(random):
    drawn = {"main": random.random((8, 28)), "extra": random.random((3, 7)), "state": random.random((8, 7))}
    return drawn | {"text": random.integers(0, 2, (4096, 7)) * 1.0}


def lstm(main, extra, state, text):
    P, S = main.reshape(-1, 2, 4, text.shape[1]), state.reshape(-1, 2, text.shape[1])

    def layer(x, row):
        (w, b), h, c = row
        c = c * jax.nn.sigmoid(x * w[0] + b[0]) + jax.nn.sigmoid(h * w[1] + b[1]) * jnp.tanh(h * w[3] + b[3])
        h = jax.nn.sigmoid(x * w[2] + b[2]) * jnp.tanh(c)
        return h, (h, c)

    top = lax.scan(lambda hc, x: lax.scan(layer, x, (P, *hc))[::-1], (S[:, 0], S[:, 1]), text[:-1] * extra[0])[1]
    y = top * extra[1] + extra[2]
    return -(text[1:] * (y - jnp.log(2 + jnp.exp(y).sum(1, keepdims=True)))).mean()


KMEANS = """
slope = grad(sum(min(sum(points**2, axis=1)[:, None] - 2*points@C.T + sum(C**2, axis=1), axis=1)), C)
slope/jvp(slope, C, ones_like(C))
"""


def kmeans_inputs(random):
    points = random.random((10_000, 16))
    return {"points": points, "C": points[-1000:].copy()}


def kmeans(points, C):
    def cost(C):
        return ((points**2).sum(1)[:, None] - 2 * points @ C.T + (C**2).sum(1)).min(1).sum()

    slope, curvature = jax.jvp(jax.grad(cost), (C,), (jnp.ones_like(C),))
    return slope / curvature


def lse(x):
    return x.max() + jnp.log(jnp.exp(x - x.max()).sum())


def llsq(x, t):
    return ((jnp.sign(t) - (t[:, None] ** jnp.arange(len(x))) @ x) ** 2).sum() / 2


ODE = """
h = 2/100; rate(y) = x*concatenate([ones(1), y[:-1]])
k2(y) = rate(y + h/2*rate(y)); k3(y) = rate(y + h/2*k2(y)); k4(y) = rate(y + h*k3(y))
step(y) = y + h/6*(rate(y) + 2*k2(y) + 2*k3(y) + k4(y))
grad(sum(iterate(step, zeros_like(x), 100)), x)
"""


def ode(x, h=2 / 100):
    def rate(y):
        return x * jnp.concatenate([jnp.ones(1), y[:-1]])

    def step(_, y):
        k1 = rate(y)
        k2 = rate(y + h / 2 * k1)
        k3 = rate(y + h / 2 * k2)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + rate(y + h * k3))

    return lax.fori_loop(0, 100, step, jnp.zeros_like(x)).sum()


DET = f"""
others(m) = arange(m - 1) + (arange(m - 1) >= arange(m)[:, None])
minors(M, m) = swapaxes(M[:, 1:, others(m)], 1, 2).reshape(-1, m - 1, m - 1)
expand(M, m, below) = (M[:, 0]*below.reshape(-1, m))@(1.0 - 2*(arange(m) % 2))
det1(M) = M[:, 0, 0]
{"; ".join(f"det{m}(M) = expand(M, {m}, det{m - 1}(minors(M, {m})))" for m in range(2, 11))}
grad(det10(A[None])[0], A)
"""


def by_minors(M):
    """The determinants of a stack of matrices, expanded along their first rows."""
    m = M.shape[-1]
    if m == 1:
        return M[:, 0, 0]
    others = np.arange(m - 1) + (np.arange(m - 1) >= np.arange(m)[:, None])
    below = by_minors(M[:, 1:, others].swapaxes(1, 2).reshape(-1, m - 1, m - 1))
    return (M[:, 0] * below.reshape(-1, m)) @ (1.0 - 2 * (np.arange(m) % 2))


DESCEND = """
descend(f, x0) = {
    slope(x) = grad(f(x), x)
    step(s) = {
        x, fx, g, rate, run = s; t = x - rate*g; ft = f(t); wins = ft < fx
        (where(wins, t, x), where(wins, ft, fx), where(wins, slope(t), g),
         where(wins, where(run == 9, 2*rate, rate), rate/2), where(wins, (run + 1) % 10, 0))
    }
    moving(s) = (sum(s[2]**2) > 1e-10) & (sum((s[3]*s[2])**2) > 1e-10)
    while_loop(moving, step, (x0, f(x0), slope(x0), 1e-5, 0))[0]
}
"""
SADDLE = """
payoff(x, y) = sum(x**2) - sum(y**2)
reply(x) = descend(lambda y: -payoff(x, y), start)
best = descend(lambda x: payoff(x, reply(x)), start)
concatenate([best, reply(best)])
"""
PARTICLE = """
miss(w) = {
    force(x) = -grad(1/norm(x - [10, 10 - w]) + 1/norm(x - [10, 0]), x)
    fly(s) = (s[0] + 0.1*s[1], s[1] + 0.1*force(s[0]))
    x, v = while_loop(lambda s: s[0][1] + 0.1*s[1][1] > 0, fly, ([0, 8.0], [0.75, 0]))
    (x[0] - x[1]/v[1]*v[0])**2
}
descend(miss, w0)
"""


def descend(f, x0):
    slope = jax.jacfwd(f)  # JAX has no reverse mode through a while_loop.

    def step(state):
        x, fx, g, rate, run = state
        t = x - rate * g
        ft = f(t)
        won = t, ft, slope(t), jnp.where(run == 9, 2 * rate, rate), (run + 1) % 10
        return jax.tree.map(lambda a, b: jnp.where(ft < fx, a, b), won, (x, fx, g, rate / 2, 0))

    def moving(state):
        return ((state[2] ** 2).sum() > 1e-10) & (((state[3] * state[2]) ** 2).sum() > 1e-10)

    return lax.while_loop(moving, step, (x0, f(x0), slope(x0), 1e-5, 0))[0]


def saddle(start):
    def payoff(x, y):
        return (x**2).sum() - (y**2).sum()

    def reply(x):
        return descend(lambda y: -payoff(x, y), start)

    best = descend(lambda x: payoff(x, reply(x)), start)
    return jnp.concatenate([best, reply(best)])


def particle(w0):
    def miss(w):
        def potential(x):
            return 1 / jnp.linalg.norm(x - jnp.array([10, 10 - w])) + 1 / jnp.linalg.norm(x - jnp.array([10, 0]))

        x, v = lax.while_loop(
            lambda s: s[0][1] + 0.1 * s[1][1] > 0,
            lambda s: (s[0] + 0.1 * s[1], s[1] - 0.1 * jax.grad(potential)(s[0])),
            (jnp.array([0, 8.0]), jnp.array([0.75, 0])),
        )
        return (x[0] - x[1] / v[1] * v[0]) ** 2

    return descend(miss, w0)


EVALS = [
    Program("gmm", GMM, gmm_inputs, gradient(gmm, "alpha", "mu", "q", "l")),
    Program("ba", BA, ba_inputs, ba),
    Program("ht", HT, ht_inputs, ht),
    Program("lstm", LSTM, lstm_inputs, gradient(lstm, "main", "extra")),
    Program("kmeans", KMEANS, kmeans_inputs, kmeans),
    Program(
        "lse",
        "top = max(x); grad(top + log(sum(exp(x - top))), x)",
        lambda random: {"x": random.random(1_280_000)},
        gradient(lse, "x"),
    ),
    Program(
        "llsq",
        "grad(sum((sign(t) - (t[:, None]**arange(len(x)))@x)**2)/2, x)",
        lambda random: {"x": random.random(128), "t": np.linspace(-1, 1, 16_392)},
        gradient(llsq, "x"),
    ),
    Program("ode", ODE, lambda random: {"x": random.random(100_000)}, gradient(ode, "x")),
    Program("det", DET, lambda random: {"A": random.random((10, 10))}, gradient(lambda A: by_minors(A[None])[0], "A")),
    Program("saddle", DESCEND + SADDLE, lambda random: {"start": np.ones(2)}, saddle),
    Program("particle", DESCEND + PARTICLE, lambda random: {"w0": np.array(0.0)}, particle),
]
