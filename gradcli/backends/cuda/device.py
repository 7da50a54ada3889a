"""The device itself: finding it, moving arrays, loading code, and its memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache as remembered
from typing import Any

import numpy as np

from gradcli import limits
from gradcli.errors import ComputeError, Error

# A value may be computed in two kernels and then compared with itself, so a*b + c is never contracted.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false")
_INSTALL = 'install it with pip install "gradcli[cuda12]", or "gradcli[cuda13]" for CUDA 13'
_LESS_MEMORY = "use smaller arrays or --dtype float32, or another --backend"


def _first_line(error: Exception) -> str:
    return next((line for line in map(str.strip, str(error).splitlines()) if line.strip("=")), type(error).__name__)


@remembered
def cupy() -> Any:
    """The CuPy module, or an error unless it has a device."""
    try:
        import cupy as module
    except (ImportError, OSError) as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        cause = "is not installed" if absent else f"does not load: {_first_line(error)}"
        raise ComputeError(f"the cuda back end needs CuPy, which {cause}", hint=_INSTALL) from None
    try:
        cause = "" if module.cuda.runtime.getDeviceCount() else "there is none"
    except (RuntimeError, OSError) as error:
        cause = _first_line(error)
    if cause:
        hint = "it needs an NVIDIA GPU and driver, and the CuPy that suits them: gradcli[cuda12] or gradcli[cuda13]"
        raise ComputeError(f"CuPy finds no CUDA device: {cause}", hint=hint)
    return module


def require_capability() -> None:
    """Refuse the current device if it cannot add float64 atomically."""
    cuda = cupy().cuda
    capability = cuda.Device().compute_capability
    if int(capability) < 60:
        name = cuda.runtime.getDeviceProperties(cuda.runtime.getDevice())["name"].decode()
        message = f"{name} has compute capability {capability[:-1]}.{capability[-1]}, and the cuda back end needs 6.0"
        raise ComputeError(message, hint="choose another device with CUDA_VISIBLE_DEVICES, or another --backend")


def obstacle() -> str | None:
    """Why this back end cannot run here, if it cannot."""
    try:
        with failing_clearly():
            require_capability()
    except ComputeError as error:
        return error.message
    return None


@contextmanager
def failing_clearly() -> Iterator[None]:
    """Turn the failures of CuPy and of CUDA's libraries into errors of ours."""
    compile_error = cupy().cuda.compiler.CompileException
    try:
        yield
    except Error:
        raise
    except cupy().cuda.memory.OutOfMemoryError as error:
        raise ComputeError(f"the GPU ran out of memory: {_first_line(error)}", hint=_LESS_MEMORY) from None
    except (RuntimeError, ImportError, OSError, compile_error) as error:
        hint = 'if a CUDA library is missing: pip install "cupy-cuda12x[ctk]", or "cupy-cuda13x[ctk]" for CUDA 13'
        raise ComputeError(f"CuPy failed: {_first_line(error)}", hint=hint) from error


def is_on_device(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def to_device(array: Any) -> Any:
    """A CuPy array on the current device, copied only if it is not there."""
    with failing_clearly():
        return cupy().asarray(array if is_on_device(array) else np.asarray(array))


def to_host(array: Any) -> Any:
    """A NumPy array. One that is on the host already is returned as it is, and then CuPy is not needed."""
    return cupy().asnumpy(array) if is_on_device(array) else array


def load(source: str) -> Any:
    """Compile for the current device. RawModule would do, but it always flushes float32's subnormals to zero."""
    from gradcli.backends import cache  # It is slow to import, and `to_host` is on paths that compile nothing.

    cuda = cupy().cuda
    key = cache.key_of("cuda", source, OPTIONS, cuda.Device().compute_capability, cuda.nvrtc.getVersion())
    binary = cache.read(key)
    if binary is None:
        binary, _ = cuda.compiler.compile_using_nvrtc(source, OPTIONS)
        cache.write(key, binary)
    module = cuda.Module()
    module.load(binary)
    return module


def require_memory(size: int) -> None:
    """Refuse, before it is allocated, what would not fit on the device."""
    pool = cupy().get_default_memory_pool()
    free = cupy().cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    if pool.get_limit():
        free = min(free, pool.get_limit() - pool.used_bytes())
    if size > free:
        needs, has = map(limits.format_bytes, (size, free))
        raise ComputeError(f"this job needs {needs} of GPU memory, and {has} is free", hint=_LESS_MEMORY)
