"""Pasted forward passes: prefixes, keywords and methods, under --check too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gradcli.errors import UsageError
from gradcli.functions.registry import FUNCTIONS
from gradcli.lower.program import source_of
from gradcli.pasted.reader import table_of
from tests.support.checking import assert_exactly_right
from tests.support.helpers import results, run
from tests.support.numpy_reference import INPUTS

# Each is valid PyTorch, and is followed by the same in our own words.
PASTED = {
    "h = T.float(); (h*torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(torch.float64)*x": (
        "h = astype(T, float32); h*rsqrt(mean(h**2, -1, keepdims=True) + 1e-6)*x"
    ),
    "s = T@T.transpose(-2, -1)/math.sqrt(T.size(-1)); m = torch.ones(3, 3, device=T.device).tril(); "
    "F.softmax(s.masked_fill(m == 0, float('-inf')), dim=-1)@T": (
        "scaled_dot_product_attention(T, T, T, is_causal=True)"
    ),
    "B, L, C = T.size(); T.view(B, L, 2, C//2).permute(0, 2, 1, 3).contiguous().flatten(2)": (
        "T.reshape(2, 3, 2, 2).transpose(0, 2, 1, 3).reshape(2, 2, 6)"
    ),
    "u, g = T.chunk(2, dim=-1); torch.cat((-g, F.silu(u)), dim=-1)": (
        "concatenate([-T[..., 2:], silu(T[..., :2])], -1)"
    ),
    "torch.add(x > 0, y > 0)*x, x.sub(y, alpha=2)": "((x > 0) | (y > 0))*x, x - 2*y",
    "torch.var(x), T.var(dim=1), T.std(1, unbiased=False), torch.var(T, False)": (
        "var(x, ddof=1), var(T, 1, ddof=1), std(T, 1), var(T)"
    ),
    "R - R.max(dim=-1, keepdim=True).values, torch.min(R, 0)[1], torch.max(x, y), torch.max(R)": (
        "R - max(R, axis=-1, keepdims=True), argmin(R, 0), maximum(x, y), max(R)"
    ),
    "F.cross_entropy(R, i), F.cross_entropy(R, i, ignore_index=0), F.cross_entropy(T, i[:2, None].expand(-1, 4))": (
        "c = cross_entropy(R, i); mean(c), (c[0] + c[2])/2, mean(cross_entropy(T.mT, i[:2, None] + 0*arange(4)))"
    ),
    "F.embedding(i, R), F.one_hot(i), F.pad(R, (1, -1)), F.normalize(R), F.mse_loss(x, y)": (
        "R[i], eye(3)[i], pad(R, ((0, 0), (1, 0)))[:, :-1], R/norm(R, axis=1, keepdims=True), mean((x - y)**2)"
    ),
    "x.split(3, dim=0)[1], R.sort(dim=0, descending=True).values, R.gather(1, i.unsqueeze(1)).squeeze(-1)": (
        "x[3:], -sort(-R, 0), R[arange(3), i]"
    ),
    "x.clamp(min=0)*y.detach(), x.where(y > 0, p), x.softmax(-1), R.norm(p=1, dim=1), R.transpose(dim0=0, dim1=1)": (
        "relu(x)*stop_gradient(y), where(y > 0, x, p), softmax(x), sum(abs(R), 1), R.T"
    ),
    "torch.arange(4)*x + torch.tensor([1., 2, 3, 4]) + torch.full((4,), 0.5) + torch.eye(4)[0]*torch.pi*x": (
        "arange(4)*x + [1, 2, 3, 4] + 0.5 + eye(4)[0]*astype(pi, float32)*x"
    ),
    "R.argmax(dim=1), R.argsort(dim=1, descending=True), (R > 0).any(dim=0), R.ge(0).all(1), R.numel() + R.dim()": (
        "argmax(R, 1), argsort(-R, 1), any(R > 0, 0), all(R >= 0, 1), 14"
    ),
    "R.logsumexp(-1, True), R.sum(-1, True), R.mean(0, True), R.var(1, False, True), R.max(1, True).values": (
        "logsumexp(R, -1)[:, None], sum(R, 1)[:, None], mean(R, 0)[None], var(R, 1)[:, None], max(R, axis=1)[:, None]"
    ),
    "R.amax(-1), R.norm(p=2), R.flip(0, 1), x.tile(2, 1), A.cross(S, 0), R.argsort(1, True), R.triu(diagonal=1)": (
        "max(R, axis=1), sqrt(sum(R**2)), R[::-1, ::-1], [x, x], cross(A, S, axis=0), argsort(-R), triu(R, 1)"
    ),
    "x.masked_fill(x < 0, torch.finfo(x.dtype).min).softmax(0), x*torch.finfo(torch.bfloat16).eps": (
        "softmax(where(x < 0, -inf, x)), x/128"
    ),
    "torch.linalg.cholesky(S + torch.triu(A, 1).detach())": "cholesky(S)",
}


def values(program):
    read = {name: x for name, x in INPUTS.items() if name in source_of(program).required}
    return list(results("eval", program, **read).values())


@pytest.mark.parametrize("pasted", PASTED)
def test_a_pasted_program_has_its_meaning(pasted):
    for got, wanted in zip(values(pasted), values(PASTED[pasted]), strict=True):
        assert got.shape == wanted.shape
        assert_allclose(got, wanted, 1e-13, 1e-15)


@pytest.mark.parametrize("pasted", PASTED)
def test_pytorch_agrees(pasted):
    torch = pytest.importorskip("torch")
    names = {"torch": torch, "F": torch.nn.functional, "math": __import__("math")}
    names |= {name: torch.tensor(x) for name, x in INPUTS.items()}
    *statements, output = pasted.split("; ")
    exec("\n".join(statements), names)
    wanted = eval(output, names)
    for got, each in zip(values(pasted), wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        assert_allclose(got, np.asarray(each), 1e-6 if ".float()" in pasted else 1e-12, 1e-15, strict=True)


@pytest.mark.parametrize(
    "pasted", [*PASTED, "jax.nn.gelu(x), jnp.max(jnp.sin(T), 1)*jnp.pi, cat([x, v]), sum(R, dim=1), (x**3).grad(x)"]
)
def test_the_check_follows(pasted):
    if ".float()" in pasted or "torch.pi" in pasted:
        assert run("grad", pasted, "--check", **{n: INPUTS[n] for n in source_of(pasted).required}).status == 0
    else:
        assert_exactly_right("grad", pasted, **INPUTS)


@pytest.mark.parametrize("prefix", ["torch", "F", "jnp"])
def test_a_function_that_is_not_listed_is_refused_with_ours(prefix):
    unlisted = [name for name in FUNCTIONS if name not in table_of(prefix)]
    assert len(unlisted) > 20
    for name in unlisted:
        with pytest.raises(UsageError) as caught:
            run("eval", f"{prefix}.{name}(x)", "x=1,2")
        assert caught.value.hint, name


def test_each_function_of_an_array_is_a_method():
    tried = 0
    for function in FUNCTIONS.values():
        head, _, rest = function.examples[0].partition("(")
        if head == function.name and rest[0] in INPUTS and rest[1] in ",)" and head != "where":
            method = f"{rest[0]}.{head}({rest[1:].removeprefix(', ')}"
            for got, wanted in zip(values(method), values(function.examples[0]), strict=True):
                np.testing.assert_array_equal(got, wanted)
            tried += 1
    assert tried > 100


@pytest.mark.parametrize(
    ("program", "required"),
    [
        ("F.relu(x) + torch.sum(y) + jnp.dot(x, y) + torch.nn.functional.gelu(x)", "x y"),
        ("jax.nn.softmax(x) + nn.functional.relu(y)", "x y"),
        ("nn.dot(x) + jax.T", "nn x jax"),
        ("F.T@x", "F x"),
        ("F.sum() + x", "F x"),
        ("F.dot(x)", "F x"),
        ("F.reshape(2, 2)", "F"),
        ("F.softmax(dim=0)", "F"),
        ("F*F.relu(x)", "F x"),
        ("f(F) = F.T; f(F.relu(x))", "x"),
        ("vmap(torch.sin)(x)", "x"),
    ],
)
def test_a_prefix_needs_no_input(program, required):
    assert source_of(program).required == required.split()


def test_an_input_or_a_definition_keeps_its_name():
    assert results("eval", "F.sum(0) + torch.max()", "F=1,2", "torch=4,5")["value"] == 8
    assert results("eval", "F = [1, 2]; jnp = F; F.dot(jnp)")["value"] == 5
    assert results("eval", "var(x, dim) = x + dim; cat = 1; var(cat, dim=2)")["value"] == 3


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("torch.median(R)", "lower"),
        ("median(R, dim=0)", "lower"),
        ("np.sum(R, dim=0)", "axis"),
        ("torch.randn(2)*R", "input"),
        ("F.dropout(R, 0.1)", "mask"),
        ("F.relu(R, inplace=True)", "name"),
        ("F.cross_entropy(R, [0, 1, 2], None, True)", "ignore_index"),
        ("R.repeat(1, 1, 2)", "tile"),
        ("R.max(1).values", "dim="),
        ("torch.autograd.grad(R, R)", "grad(y, x)"),
        ("torch.sqr(R)", "sqrt"),
        ("torch.sum(R, dim=0, keepdims=True)", "keepdim"),
    ],
)
def test_refusals_say_what_to_write(program, words):
    with pytest.raises(UsageError) as caught:
        run("eval", program, R=INPUTS["R"])
    assert words in caught.value.hint


@pytest.mark.parametrize(
    ("program", "same", "noted"),
    [
        ("R.transpose(0, 1)", "R", True),
        ("R.transpose(-2, -1)", "R", True),
        ("R.transpose(1, 0)", "R.T", False),
        ("R.transpose((0, 1))", "R", False),
        ("R[None].transpose(1, 2)", "R.T[None]", False),
        ("R.var(1)", "var(R, 1)", False),
        ("R.var(1) + torch.zeros(3)", "var(R, 1)", True),
        ("R.max(1)[0] + R.sum(dim=0)[0]*0", "max(R[0])", True),
        ("R.norm(2, (0, 1))", "norm(R, 2)", True),
        ("R.norm(2, 1, True)", "norm(R, 2, 1, True)", False),
        ("R.split(3)[0]", "R[:1]", True),
    ],
)
def test_a_method_keeps_numpys_meaning_with_a_note_where_pytorchs_may_be_meant(program, same, noted):
    outcome = run("eval", program, "--check", R=INPUTS["R"])
    assert_allclose(outcome.results["value"], values(same)[0], strict=True)
    assert ([note.code for note in outcome.notes], outcome.status) == (["numpy-meaning"] * noted, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("limit", ["min", "max", "eps", "tiny"])
def test_finfo_follows_the_dtype_under_the_check_too(dtype, limit):
    outcome = run("eval", f"x*torch.finfo(x.dtype).{limit}", "--check", x=np.ones(2, dtype))
    assert_allclose(outcome.results["value"], np.full(2, getattr(np.finfo(dtype), limit)), strict=True)
    assert outcome.status == 0
