"""Values, vjps, jvps and second derivatives against PyTorch, on the samples of its own operator tests.

It needs torch and expecttest. Each operator gets an even spread of its samples; GRADCLI_ALL_SAMPLES=1 takes them all.
"""

import os
import warnings

import numpy as np
import pytest

from gradcli.backends.interface import Settings
from gradcli.derive.transforms import Differentiable
from gradcli.ops.constants import constant
from gradcli.runtime.executable import Executable
from tests.support.derivative_laws import Subject, assert_close, inner
from tests.support.pytorch_translations import TRANSLATIONS, Name

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")
op_db = pytest.importorskip("torch.testing._internal.common_methods_invocations").op_db
SDPBackend, sdpa_kernel = torch.nn.attention.SDPBackend, torch.nn.attention.sdpa_kernel

OPERATORS = {".".join(filter(None, (op.name, op.variant_test_name))): op for op in op_db}
SAMPLES_EACH = 10**6 if os.environ.get("GRADCLI_ALL_SAMPLES") else 6
OF_HERMITIAN_PART = ("linalg.cholesky", "linalg.eigh", "linalg.eigvalsh", "linalg.pinv.hermitian")
CONSTANT_WEIGHTS = [
    f"nn.functional.{loss}" for loss in ("cross_entropy", "nll_loss", "binary_cross_entropy_with_logits")
]
# What the translation gives, where that is not the operator's whole result.
KEPT = {
    "sort": lambda result: result.values,
    "linalg.eigh": lambda result: (result[0], result[1].abs()),
    "linalg.eigvals": lambda values: values.gather(-1, _ascending(values)),
    "linalg.eig": lambda r: (r[0].gather(-1, k := _ascending(r[0])), r[1].abs().take_along_dim(k[..., None, :], -1)),
    "linalg.lstsq": lambda result: result[0],
    "linalg.lstsq.grad_oriented": lambda result: result[0],
    "linalg.svd": lambda r: (r.S, r.U[..., : r.S.shape[-1]] @ r.Vh[..., : r.S.shape[-1], :]),
}


def _whole(result):
    return result


def _ascending(values):
    return torch.as_tensor(np.argsort(values.numpy(force=True)))


def _rebuilt(value, convert):
    if isinstance(value, torch.Tensor):
        return convert(value)
    if isinstance(value, dict):
        return {key: _rebuilt(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_rebuilt(item, convert) for item in value)
    return value


def _numpy(tensors):
    return [x.numpy(force=True) for x in tensors]


def _pulled_back(outputs, variables, cotangents):
    pairs = [(y, torch.as_tensor(v)) for y, v in zip(outputs, cotangents) if y.requires_grad]
    if not pairs:
        return [torch.zeros_like(x) for x in variables]
    outputs, cotangents = zip(*pairs)
    return torch.autograd.grad(outputs, variables, cotangents, create_graph=True, materialize_grads=True)


def compare_sample(name, sample, translate, kept):
    """Whether the sample could be compared. `kept` picks what is compared from the operator's result."""
    tensors = {}

    def named(x):
        x = x.double() if x.dtype == torch.float32 else x  # PyTorch would round the product of cov's weights.
        tensors[f"x{len(tensors)}"] = x.detach().clone().requires_grad_(x.is_floating_point() or x.is_complex())
        return Name(f"x{len(tensors) - 1}", x.shape)

    call = [sample.input, *sample.args], sample.kwargs
    args, keywords = _rebuilt(call, named)
    program = None if "dtype" in keywords else translate(*args, **keywords)
    if program is None:
        return False
    fresh = iter(tensors.values())
    args, keywords = _rebuilt(call, lambda _: next(fresh))
    if name in OF_HERMITIAN_PART and (translate is TRANSLATIONS.get(name) or name == "linalg.cholesky"):
        args[0] = (args[0] + args[0].mH) / 2
    if name in CONSTANT_WEIGHTS:
        keywords = {key: x.detach() if key.endswith("weight") and x is not None else x for key, x in keywords.items()}
    result = kept(OPERATORS[name](*args, **keywords))
    outputs = [result] if isinstance(result, torch.Tensor) else list(result)

    subject = Subject(program, dict(zip(tensors, _numpy(tensors.values()))))
    function, variables = subject.function, [tensors[x.params["name"]] for x in subject.leaves if x.is_inexact]

    def ours(nodes):
        with subject.space:
            return Executable(subject.leaves, dict(enumerate(nodes)), Settings("numpy"))(subject.arrays)

    def agree(nodes, theirs):
        got, notices = ours(nodes)
        if notices:  # at a kink or a NaN the conventions differ, and have tests of their own
            return False
        assert_close(got, _numpy(theirs), 1e-7)
        return True

    for got, wanted in zip(ours(function.outputs)[0], _numpy(outputs), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-8, 1e-9, strict=True, err_msg=program)
    gradient, their_gradient = (
        subject.pulled_back(function.outputs),
        _pulled_back(outputs, variables, subject.cotangents),
    )
    if not agree(gradient, their_gradient):
        return False
    tangents = ours(subject.along(function.outputs, 1)[1])[0]
    assert_close([inner(tangents, subject.cotangents)], [inner(_numpy(their_gradient), subject.direction)], 1e-7)
    if not OPERATORS[name].supports_gradgrad:
        return True
    with subject.space:
        second = Differentiable(gradient, function.variables).vjp(list(map(constant, subject.direction)))
    return agree(second, _pulled_back(their_gradient, variables, subject.direction))


def samples_compared(name, compare):
    torch.manual_seed(0)
    operator, compared = OPERATORS[name], 0
    for dtype in (torch.float64, torch.complex128):
        if dtype in operator.supported_backward_dtypes("cpu"):
            with warnings.catch_warnings(), sdpa_kernel(SDPBackend.MATH):  # The fused attention has one order only.
                warnings.simplefilter("ignore")
                samples = list(operator.sample_inputs("cpu", dtype, requires_grad=True))
                for sample in samples[:: max(1, len(samples) // SAMPLES_EACH)]:
                    compared += compare(sample)
    return compared


@pytest.mark.parametrize("name", TRANSLATIONS)
def test_operator(name):
    assert samples_compared(
        name, lambda sample: compare_sample(name, sample, TRANSLATIONS[name], KEPT.get(name, _whole))
    )
