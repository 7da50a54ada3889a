"""A stand-in for CuPy and a GPU, on which the real back end runs its real kernels, built for the host.

It is as unhelpful as CuPy may be: fresh memory is garbage, a kernel gets only addresses, a failed solver is silent
unless asked, and eigenvectors and singular vectors come with any phase.
"""

import sys
from collections import Counter
from contextlib import contextmanager
from math import prod
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import scipy.special

from gradcli.backends.cuda import device
from tests.support.cuda_standin.arrays import DeviceArray, on_device
from tests.support.cuda_standin.compilers import HOST_COMPILER, Kernels

PLAIN = "arange argsort broadcast_to concatenate cumprod cumsum exp eye isfinite sin where zeros"
GARBAGE, FENCE = 0xF7, 64


class OutOfMemoryError(MemoryError):
    pass


class CompileException(Exception):
    pass


def _any_phases(like):
    turns = np.arange(1, like.shape[-1] + 1)
    return np.exp(1j * turns) if like.dtype.kind == "c" else (-1.0) ** turns


def _eigh(a):
    values, vectors = np.linalg.eigh(a)
    return values, vectors * _any_phases(vectors)


def _svd(a, full_matrices):
    u, s, vh = np.linalg.svd(a, full_matrices)
    return u * _any_phases(u), s, vh * _any_phases(u).conj()[:, None]


def _solve(a, b):
    assert a.shape[:-1] == b.shape[:-1], "CuPy does not broadcast stacks"
    return np.linalg.solve(a, b)


def _solve_triangular(a, b, lower):
    assert a.ndim == 2
    return scipy.linalg.solve_triangular(a, b, lower=lower, check_finite=False)


class Gpu:
    """`events` counts launches, uploads, downloads and solver calls. Lower `free` or `largest` to run out of memory."""

    def __init__(self, kernels):
        self.kernels, self.events, self.raising = kernels, Counter(), False
        self.free = self.largest = 1 << 40
        self.capability = "75"
        solvers = {"solve": _solve, "eigh": _eigh, "svd": _svd}
        solvers |= {name: getattr(np.linalg, name) for name in ("cholesky", "slogdet", "qr")}
        pool = SimpleNamespace(free_bytes=lambda: 0, used_bytes=lambda: 0, get_limit=lambda: 0)
        cuda = SimpleNamespace(
            runtime=SimpleNamespace(
                getDeviceCount=lambda: 1,
                getDevice=lambda: 0,
                getDeviceProperties=lambda number: {"name": b"Stand-in"},
                memGetInfo=lambda: (self.free, 1 << 40),
            ),
            compiler=SimpleNamespace(compile_using_nvrtc=self.compile, CompileException=CompileException),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            nvrtc=SimpleNamespace(getVersion=lambda: (0, 0)),
            Device=lambda: SimpleNamespace(compute_capability=self.capability),
            Module=self.module,
        )
        self.cupy = SimpleNamespace(
            **{name: on_device(getattr(np, name)) for name in PLAIN.split()},
            asarray=self.upload,
            asnumpy=self.download,
            empty=self.empty,
            ascontiguousarray=on_device(np.ascontiguousarray),
            get_default_memory_pool=lambda: pool,
            linalg=SimpleNamespace(**{name: self.solver(function) for name, function in solvers.items()}),
            fft=SimpleNamespace(fft=on_device(np.fft.fft), ifft=on_device(np.fft.ifft)),
            cuda=cuda,
        )
        special = {name: on_device(getattr(scipy.special, name)) for name in ("digamma", "zeta")}
        self.modules = {
            "cupy": self.cupy,
            "cupyx": SimpleNamespace(errstate=self.errstate),
            "cupyx.scipy.special": SimpleNamespace(**special),
            "cupyx.scipy.linalg": SimpleNamespace(solve_triangular=self.solver(_solve_triangular)),
        }

    def upload(self, array):
        if isinstance(array, DeviceArray):
            return array
        self.events["upload"] += 1
        return DeviceArray(np.array(array))

    def download(self, array):
        self.events["download"] += 1
        return array.get()

    def empty(self, shape, dtype):
        size = prod(np.atleast_1d(shape).astype(int)) * np.dtype(dtype).itemsize
        if size > self.largest:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        memory = np.full(size + 2 * FENCE, GARBAGE, np.uint8)
        array = DeviceArray(memory[FENCE:-FENCE].view(dtype).reshape(shape))
        array.fences = memory[:FENCE], memory[-FENCE:]
        return array

    @contextmanager
    def errstate(self, linalg):
        before, self.raising = self.raising, linalg == "raise"
        try:
            yield
        finally:
            self.raising = before

    def solver(self, function):
        def call(a, *args, **keywords):
            assert a.dtype.char in "dD" and np.isfinite(a).all()
            self.events["solver"] += 1
            try:
                return function(a, *args, **keywords)
            except np.linalg.LinAlgError:
                if self.raising:
                    raise
                return np.ones_like(args[0] if args else a)

        return on_device(call)

    def compile(self, source, options):
        self.events["compile"] += 1
        return source.encode(), None

    def module(self):
        def load(binary):
            module.source = binary.decode()
            self.kernels.add(module.source)

        def get_function(name):
            assert name in module.source
            return lambda grid, block, args: self.launch(name, *grid, *block, args)

        module = SimpleNamespace(load=load, get_function=get_function)
        return module

    def launch(self, name, blocks, threads, args):
        assert type(args) is tuple and all(isinstance(array, DeviceArray) for array in args)
        assert 8 * len(args) <= 4096, "NVRTC 12.0 allows no more parameters"
        self.events["launch"] += 1
        self.kernels.launch(name, blocks, threads, [array.held.ctypes.data for array in args])
        fences = [fence for array in args for fence in getattr(array, "fences", ())]
        assert all((fence == GARBAGE).all() for fence in fences), "a kernel wrote outside a buffer"


_kernels = []


@contextmanager
def standing_in(tmp_path_factory):
    if not HOST_COMPILER:
        pytest.skip("needs Linux and a C++ compiler")
    if not _kernels:
        _kernels.append(Kernels(tmp_path_factory.mktemp("kernels")))
    gpu = Gpu(*_kernels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADCLI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        for name, module in gpu.modules.items():
            patch.setitem(sys.modules, name, module)
        device.cupy.cache_clear()
        try:
            yield gpu
        finally:
            device.cupy.cache_clear()
