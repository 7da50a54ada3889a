"""`embedding`, which looks up rows of a table, and can ask for a row-sparse gradient."""

from functools import partial
from typing import Any

from gradcli.api.arrays import require_flags
from gradcli.api.eager import as_tensor, call
from gradcli.api.tensor import Tensor
from gradcli.functions.registry import FUNCTIONS

# This is `embedding` under another identity, so that its operations are not shared with the dense ones.
_looked_up = partial(FUNCTIONS["embedding"])


def embedding(table: Any, ids: Any, sparse: bool = False) -> Tensor:
    """The rows of a table that the ids name. With `sparse`, the table's `.grad` costs only those rows."""
    require_flags(sparse=sparse)
    build = _looked_up if sparse else FUNCTIONS["embedding"]
    rows = call("embedding", build, as_tensor(table, "the table"), as_tensor(ids, "the ids"))
    if sparse and rows._entry:
        rows._entry.op.looks_up_rows = True
    return rows
