"""`gradcli.compile`: a program as a Python function of arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.api.arrays import host_array, is_python_number, is_torch_tensor, is_usable, unshared, warn
from gradcli.api.operation import remember
from gradcli.backends.cuda.device import to_host
from gradcli.backends.interface import Settings
from gradcli.control.chunks import retried_in_chunks
from gradcli.errors import UsageError
from gradcli.graph.node import Workspace
from gradcli.graph.primitive import leaf
from gradcli.locks import ForkSafeLock
from gradcli.lower.program import source_of
from gradcli.screen.screened import Screened

BACKENDS = ("auto", "numpy", "native", "cuda")
EXPECTED_CALLS = 1000


def settings_for(backend: Any, threads: Any, screen: Any = False) -> Settings:
    """The settings for a function that will be called many times."""
    if not isinstance(backend, str) or backend not in BACKENDS:
        raise UsageError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
    if threads is not None and (type(threads) is not int or not 1 <= threads <= 1024):
        raise UsageError(f"threads must be a whole number from 1 to 1024, not {threads!r}")
    if not isinstance(screen, bool):
        raise UsageError(f"screen must be True or False, not {screen!r}")
    return Settings(backend, threads=threads, repeats=EXPECTED_CALLS, exact=False, screen=screen)


class _HostValues(dict[Any, Any]):
    """Inputs' values, fetched from a device only if a shape depends on them."""

    def __getitem__(self, node: Any) -> Any:
        return to_host(super().__getitem__(node))


class Compiled:
    """A program, lowered once for each set of input shapes and dtypes. Call it with its inputs by name."""

    def __init__(self, program: str, settings: Settings, seed: int) -> None:
        self.program = program
        self._source, self._settings, self._seed = source_of(program), settings, seed
        self._cache: dict[Any, list[tuple[Screened, bool]]] = {}
        self._lock = ForkSafeLock()  # A runner may reuse its buffers.

    def __repr__(self) -> str:
        return f"gradcli.compile({self.program!r}, backend={self._settings.backend!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.program, self._settings, self._seed)

    def __call__(self, /, *unnamed: Any, **inputs: Any) -> Any:
        if unnamed:
            raise UsageError(f"give the inputs by name: {', '.join(f'{name}=...' for name in self._source.required)}")
        arrays, types = [], []
        for name, value in inputs.items():
            array = value if type(value) is np.ndarray and is_usable(value.dtype) else self._array(name, value)
            arrays.append(array)
            types.append((name, array.shape, array.dtype, array is not value and is_python_number(value)))
        key = tuple(types)
        with self._lock:
            if self._lock.was_abandoned:
                self._cache, self._lock.was_abandoned = {}, False
            for variant in self._cache.get(key, ()):
                if not variant[0].guards or variant[0].fits(list(map(to_host, arrays))):
                    break
            else:
                variant = retried_in_chunks(lambda: self._lowered(key, arrays))
                remember(self._cache, key, variant)
            executable, several = variant
            results, notices = executable(arrays)
            results = unshared(results)
        if notices:
            warn(notices)
        return tuple(results) if several else results[0]

    def _array(self, name: str, value: Any) -> Any:
        # PyTorch's and JAX's arrays are copied from their devices. CuPy's stay where they are.
        if is_torch_tensor(value) or hasattr(value, "devices") or not hasattr(value, "__cuda_array_interface__"):
            return host_array(value, f"the input {name}")
        if self._settings.backend != "cuda" or not is_usable(value.dtype):
            raise UsageError(f"the input {name} is on a GPU", hint='pass a CuPy array of numbers, with backend="cuda"')
        return value

    def _lowered(self, types: tuple[Any, ...], arrays: list[Any]) -> tuple[Screened, bool]:
        given, reads = [name for name, *_ in types], self._source.names.reads
        self._source.require_used(given)
        if missing := [name for name in self._source.required if name not in given]:
            raise UsageError(f"no value was given for {', '.join(missing[:8])}", reads[missing[0]])
        with Workspace(self._seed) as space:
            leaves = {spec[0]: leaf(*spec) for spec in types}
            space.values = _HostValues(zip(leaves.values(), arrays))
            tree, outputs = self._source.lower_tree(leaves)
            several = isinstance(tree, tuple)
            named = {f"output {place}" if several else "the result": y for place, y in enumerate(outputs)}
            executable = Screened(list(leaves.values()), named, self._settings)
            space.values = {}
        return executable, several


def compile(
    program: str, backend: str = "auto", *, threads: int | None = None, seed: int = 0, screen: bool = False
) -> Compiled:
    """A program of the command line's language, as a function of named arrays of any shapes that fit.

    Each call returns a new ndarray, or a tuple of them for several outputs. With `screen`, a call warns of digits lost
    to rounding, as the commands do.
    """
    if not isinstance(program, str):
        raise UsageError(f"the program must be a string, not {type(program).__name__}", hint="for a function use jit")
    if type(seed) is not int or seed < 0:
        raise UsageError(f"seed must be a whole number, 0 or more, not {seed!r}")
    return Compiled(program, settings_for(backend, threads, screen), seed)
