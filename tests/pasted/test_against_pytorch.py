"""Each supported name under `torch.` and `F.`, and each method, on the samples of PyTorch's own operator tests.

A call gives PyTorch's values and derivatives, or is refused. GRADCLI_ALL_SAMPLES=1 takes every sample.
"""

import pytest

from gradcli.errors import UsageError
from gradcli.pasted.host import Table
from gradcli.pasted.reader import table_of
from gradcli.pasted.torch_shapes import METHODS
from tests.functions.test_against_pytorch import (
    CONSTANT_WEIGHTS,
    KEPT,
    OPERATORS,
    compare_sample,
    samples_compared,
    torch,
)
from tests.support.pytorch_translations import Name, call


def _paths(table, prefix=""):
    for name, entry in table.items():
        if isinstance(entry, Table):
            yield from _paths(entry, f"{prefix}{name}.")
        elif callable(entry):
            yield prefix + name


PATHS = set(_paths(table_of("torch")))
# Their samples all have an argument that is refused, or a dtype too narrow for the comparison.
NOT_COMPARED = {"to", "half", "bfloat16", "softmax.with_dtype", "log_softmax.with_dtype"}
# The operators under each of their names. Those that have no derivative are in test_programs.py.
CASES = [
    (path, key)
    for key, op in OPERATORS.items()
    for path in (op.name, *(alias.name for alias in op.aliases))
    if (path in PATHS or path in METHODS) and torch.float64 in op.supported_backward_dtypes("cpu")
    if op.supports_autograd and key not in NOT_COMPARED
]
UP_TO_SIGNS = {
    "linalg.eigh": "w, V = {}; (w, abs(V))",
    "linalg.svd": "U, s, Vh = {}; k = s.shape[-1]; (s, U[..., :k]@Vh[..., :k, :])",
}


@pytest.mark.parametrize(("path", "key"), CASES)
def test_operator(path, key):
    def translate(*args, **keywords):
        if key in CONSTANT_WEIGHTS:
            keywords |= {k: Name(f"{x}.detach()", ()) for k, x in keywords.items() if k.endswith("weight") and x}
        if key.endswith(("einsum", "embedding")) or "polygamma" in key:
            args = (args[1], args[0])  # The samples have their tensors first.
        if path in METHODS and (path not in PATHS or path == "where"):
            return call(f"{args[0]}.{path}", *args[1:], **keywords)
        return UP_TO_SIGNS.get(key, "{}").format(call(f"torch.{path}", *args, **keywords))

    def compare(sample):
        try:
            return compare_sample(key, sample, translate, KEPT[key] if key in UP_TO_SIGNS else lambda whole: whole)
        except UsageError:
            return False

    assert samples_compared(key, compare)
