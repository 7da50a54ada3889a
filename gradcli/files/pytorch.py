"""Tensors that `torch.save` wrote. PyTorch loads them with `weights_only`, so nothing in the file is run."""

from __future__ import annotations

import os
import pickle
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from typing import IO, Any

import numpy as np

from gradcli import dtypes, limits
from gradcli.errors import ComputeError, UsageError
from gradcli.files.input_file import InputFile, Members
from gradcli.files.validation import require_room

_DEEPEST = 32
_SAVE_TENSORS = "save only tensors, as in torch.save({'x': x, 'dy': dy}, PATH) or with a model's state_dict()"


def read_pytorch(file: InputFile) -> Members:
    """A lone tensor goes by the file's stem. The keys and positions of nested dicts and lists are joined by dots."""
    named = [(".".join(keys) or file.stem, value) for keys, value in _entries(_load(file), (), set())]
    loaders = {name: partial(_array, value, f"{file.where}:{name}") for name, value in named}
    if len(loaders) < len(named):
        raise UsageError(f"{file.where} has two entries of one name, once nested keys are joined by dots")
    return Members(file, loaders)


def _load(file: InputFile) -> Any:
    where, stream = file.where, file.seekable
    try:
        import torch
    except ImportError:
        hint = "pip install torch, or save the tensors with safetensors.torch.save_file"
        raise ComputeError(f"reading {where} needs PyTorch, which is not installed", hint=hint) from None
    try:
        limits.require_memory(_unpacked_size(stream), f"reading {where}", "use .safetensors, or raise --max-memory")
        stream.seek(0)
        with warnings.catch_warnings(action="ignore"), torch.sparse.check_sparse_tensor_invariants():
            return torch.load(stream, map_location="cpu", weights_only=True)
    except (ComputeError, MemoryError):
        raise
    except pickle.UnpicklingError:
        message = f"{where} is damaged, or holds Python objects other than tensors, which are never loaded"
        raise UsageError(message, hint=_SAVE_TENSORS) from None
    except Exception:  # What PyTorch raises depends on where the damage lies.
        raise UsageError(f"{where} is damaged, truncated, or not a file of torch.save", hint=_SAVE_TENSORS) from None


def _unpacked_size(stream: IO[bytes]) -> int:
    if not zipfile.is_zipfile(stream):
        return stream.seek(0, os.SEEK_END)
    return sum(member.file_size for member in zipfile.ZipFile(stream).infolist())


def _entries(value: Any, keys: tuple[str, ...], seen: set[int]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each container is entered once, since it may hold itself."""
    if _holds_numbers(value):
        yield keys, value
    elif isinstance(value, Mapping | list | tuple) and id(value) not in seen and len(keys) < _DEEPEST:
        seen.add(id(value))
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _entries(item, (*keys, str(key)), seen)


def _holds_numbers(value: Any) -> bool:
    """Whether it is a tensor, a number, or a list of numbers, such as a shape."""
    import torch

    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(item, int | float | complex) for item in value)
    return isinstance(value, torch.Tensor | int | float | complex)


def _array(value: Any, where: str) -> np.ndarray:
    import torch

    if not isinstance(value, torch.Tensor):
        return np.array(value, dtypes.promote(*map(dtypes.python_dtype, np.array(value, object).flat)))
    name = str(value.dtype).removeprefix("torch.")
    if name not in dtypes.NAMES:
        raise UsageError(f"{where} has the dtype {name}, which is not supported", hint="save it as bfloat16 or float32")
    if value.is_meta or value.is_nested:
        raise UsageError(f"{where} is a {'meta' if value.is_meta else 'nested'} tensor, which is no array of numbers")
    require_room(tuple(value.shape), dtypes.named(name), where)
    return np.asarray(dtypes.from_torch(value.detach().to_dense()), order="C")
