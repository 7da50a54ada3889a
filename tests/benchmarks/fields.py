"""Programs from users' fields, each beside a version in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from tests.benchmarks.program import Program, gradient

KALMAN = """
gain(P) = solve(H@P@H.T + diag(exp(r)), H@P).T
score(P, v) = v@solve(H@P@H.T + diag(exp(r)), v) + slogdet(H@P@H.T + diag(exp(r)))[1]
predict(x, P, y) = (F@(x + gain(P)@(y - H@x)), F@(P - gain(P)@H@P)@F.T + 0.1*eye(4))
step(s, y) = (predict(s[0], s[1], y), score(s[1], y - H@s[0]))
grad(sum(scan(step, (zeros(4), eye(4)), ys)[1]), (F, r))
"""


def kalman_inputs(random):
    shapes = {"H": (2, 4), "r": 2, "ys": (5000, 2)}
    return {"F": random.uniform(-0.4, 0.4, (4, 4))} | {name: random.normal(size=n) for name, n in shapes.items()}


def kalman(F, H, r, ys):
    def step(state, y):
        x, P = state
        S, v = H @ P @ H.T + jnp.diag(jnp.exp(r)), y - H @ x
        K = jnp.linalg.solve(S, H @ P).T
        score = v @ jnp.linalg.solve(S, v) + jnp.linalg.slogdet(S)[1]
        return (F @ (x + K @ v), F @ (P - K @ H @ P) @ F.T + 0.1 * jnp.eye(4)), score

    return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), ys)[1].sum()


TABLE = """
put(u, i) = (u.at[i].set(0.5*u[i - 1] + sin(k[i]*u[i])), i)
grad(sum(scan(put, u0, arange(1, 2000))[0]**2), (k, u0))
"""


def table(k, u0):
    return (lax.fori_loop(1, 2000, lambda i, u: u.at[i].set(0.5 * u[i - 1] + jnp.sin(k[i] * u[i])), u0) ** 2).sum()


HOLOGRAM = "field = a*exp(1j*phase); grad(sum((abs(field*(0.3 + 0.4j) + conj(field)**2)**2 - target)**2), phase)"


def hologram(phase, a, target):
    field = a * jnp.exp(1j * phase)
    return ((abs(field * (0.3 + 0.4j) + field.conj() ** 2) ** 2 - target) ** 2).sum()


RENDER = """
alpha = 1 - exp(-softplus(density)*0.05)
grad(sum((sum(cumprod(1 - alpha, axis=1)*alpha*colour, axis=1) - pixel)**2), (density, colour))
"""


def render_inputs(random, shape=(20_000, 128)):
    return {"density": random.normal(size=shape), "colour": random.random(shape), "pixel": random.random(shape[0])}


def render(density, colour, pixel):
    alpha = 1 - jnp.exp(-jax.nn.softplus(density) * 0.05)
    return (((jnp.cumprod(1 - alpha, 1) * alpha * colour).sum(1) - pixel) ** 2).sum()


GAUSSIANS = """
L = cholesky(B@B.mT + eye(5))
grad(sum(solve_triangular(L, y, lower=True)**2) + 2*sum(log(diagonal(L, axis1=1, axis2=2))), B)
"""


def gaussians(B, y):
    L = jnp.linalg.cholesky(B @ B.mT + jnp.eye(5))
    return (solve_triangular(L, y, lower=True) ** 2).sum() + 2 * jnp.log(jnp.diagonal(L, axis1=1, axis2=2)).sum()


FIELDS = [
    Program("kalman", KALMAN, kalman_inputs, gradient(kalman, "F", "r")),
    Program(
        "tridiagonal-table",
        TABLE,
        lambda random: {"k": random.random(2000), "u0": random.normal(size=2000)},
        gradient(table, "k", "u0"),
    ),
    Program(
        "hologram",
        HOLOGRAM,
        lambda random: {"phase": random.normal(size=10**6), "a": random.random(10**6), "target": random.random(10**6)},
        gradient(hologram, "phase"),
    ),
    Program("volume-render", RENDER, render_inputs, gradient(render, "density", "colour")),
    Program(
        "batched-cholesky",
        GAUSSIANS,
        lambda random: {"B": random.normal(size=(50_000, 5, 5)), "y": random.normal(size=(50_000, 5, 1))},
        gradient(gaussians, "B"),
    ),
]

# The programs below were held out: written before the compiler was tuned on those above, and first timed afterwards.

ELO = """
lead(r, g) = r[g[0]] - r[g[1]] + home
shift(r, g) = k*(g[2] - sigmoid(lead(r, g)))
play(r, g) = (r.at[g[0]].add(shift(r, g)).at[g[1]].add(-shift(r, g)), softplus(lead(r, g)) - g[2]*lead(r, g))
grad(sum(scan(play, start, (first, second, won))[1]), (start, k, home))
"""


def elo_inputs(random, players=3000, games=20_000):
    pairs = {name: random.integers(0, players, games) for name in ("first", "second")}
    start, won = random.normal(size=players), random.integers(0, 2, games) * 1.0
    return pairs | {"start": start, "won": won, "k": np.array(0.1), "home": np.array(0.2)}


def elo(start, k, home, first, second, won):
    def play(r, game):
        a, b, result = game
        lead = r[a] - r[b] + home
        shift = k * (result - jax.nn.sigmoid(lead))
        return r.at[a].add(shift).at[b].add(-shift), jax.nn.softplus(lead) - result * lead

    return lax.scan(play, start, (first, second, won))[1].sum()


EPIDEMIC = """
moved(s, new) = (s[0] - new, s[1] + new - 0.1*recovery*s[1], s[2])
tenth(s) = moved(s, 0.1*s[2]*s[0]*(contact@s[1]))
closed(before, after) = ((after[0], after[1]), before[0] - after[0])
day(s, rate) = closed(s, iterate(tenth, (s[0], s[1], exp(rate)), 10))
expected = 1e5*scan(day, (1 - seed, seed), rates)[1]
grad(sum(expected - cases*log(expected)), (rates, contact, recovery))
"""


def epidemic_inputs(random, groups=16, days=730):
    return {
        "rates": random.normal(-2, 0.2, days),
        "contact": random.uniform(0, 2 / groups, (groups, groups)),
        "recovery": np.array(0.11),
        "seed": random.uniform(1e-4, 1e-3, groups),
        "cases": random.poisson(30, (days, groups)) * 1.0,
    }


def epidemic(rates, contact, recovery, seed, cases):
    def day(state, rate):
        def tenth(_, state):
            healthy, ill = state
            new = 0.1 * jnp.exp(rate) * healthy * (contact @ ill)
            return healthy - new, ill + new - 0.1 * recovery * ill

        after = lax.fori_loop(0, 10, tenth, state)
        return after, state[0] - after[0]

    expected = 1e5 * lax.scan(day, (1 - seed, seed), rates)[1]
    return (expected - cases * jnp.log(expected)).sum()


COATING = """
film(n, p) = array([[cos(p), 1j*sin(p)/n], [1j*n*sin(p), cos(p)]])
coat(M, layer) = (M@film(layer[0], layer[0]*layer[1]), layer[1])
fields(k) = scan(coat, eye(2) + 0j, (index - 1j*loss, k*depth))[0]@array([1, 1.52])
reflected(v) = abs((v[0] - v[1])/(v[0] + v[1]))**2
spectrum(k) = reflected(fields(k))
grad(sum((vmap(spectrum)(2*pi/wavelength) - wanted)**2), (depth, index))
"""


def coating_inputs(random, layers=60, colours=1000):
    return {
        "depth": random.uniform(40, 120, layers),
        "index": random.uniform(1.4, 2.3, layers),
        "loss": random.uniform(0, 0.01, layers),
        "wavelength": np.linspace(400, 800, colours),
        "wanted": random.random(colours),
    }


def coating(depth, index, loss, wavelength, wanted):
    def coat(M, layer):
        n, p = layer[0], layer[0] * layer[1]
        return M @ jnp.array([[jnp.cos(p), 1j * jnp.sin(p) / n], [1j * n * jnp.sin(p), jnp.cos(p)]]), None

    def spectrum(k):
        v = lax.scan(coat, jnp.eye(2) + 0j, (index - 1j * loss, k * depth))[0] @ jnp.array([1, 1.52])
        return abs((v[0] - v[1]) / (v[0] + v[1])) ** 2

    return ((jax.vmap(spectrum)(2 * np.pi / wavelength) - wanted) ** 2).sum()


SURVIVAL = """
order = argsort(-time); risk = (X@beta)[order]
grad(-sum(died[order]*(risk - log(cumsum(exp(risk))))), beta)
"""


def survival_inputs(random, patients=200_000):
    return {
        "beta": random.normal(0, 0.1, 12),
        "X": random.normal(size=(patients, 12)),
        "time": random.exponential(size=patients),
        "died": random.integers(0, 2, patients) * 1.0,
    }


def survival(beta, X, time, died):
    order = jnp.argsort(-time)
    risk = (X @ beta)[order]
    return -(died[order] * (risk - jnp.log(jnp.cumsum(jnp.exp(risk))))).sum()


ATTENTION = """
heads(W) = swapaxes((x@W).reshape(8, 256, 4, 32), 1, 2)
scores = where(arange(256)[:, None] >= arange(256), heads(Q)@heads(K).mT/sqrt(32), -1e9)
mixed = swapaxes(softmax(scores, axis=-1)@heads(V), 1, 2).reshape(8, 256, 128)
grad(mean((x + mixed - y)**2), (Q, K, V))
"""


def attention_inputs(random):
    weights = {name: random.normal(0, 0.1, (128, 128)) for name in "QKV"}
    data = {name: random.normal(size=(8, 256, 128)) for name in "xy"}
    return {name: array.astype(np.float32) for name, array in (weights | data).items()}


def attention(Q, K, V, x, y):
    q, k, v = ((x @ W).reshape(8, 256, 4, 32).swapaxes(1, 2) for W in (Q, K, V))
    scores = jnp.where(jnp.arange(256)[:, None] >= jnp.arange(256), q @ k.mT / 32**0.5, -1e9)
    mixed = (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(8, 256, 128)
    return ((x + mixed - y) ** 2).mean()


HELD_OUT = [
    Program("elo-ratings", ELO, elo_inputs, gradient(elo, "start", "k", "home")),
    Program("epidemic", EPIDEMIC, epidemic_inputs, gradient(epidemic, "rates", "contact", "recovery")),
    Program("optical-coating", COATING, coating_inputs, gradient(coating, "depth", "index")),
    Program("cox-survival", SURVIVAL, survival_inputs, gradient(survival, "beta")),
    Program("attention", ATTENTION, attention_inputs, gradient(attention, "Q", "K", "V")),
]
