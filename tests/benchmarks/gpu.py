"""The workloads on a CUDA device: gradcli.compile, jax.jit and PyTorch side by side, as a Markdown table.

    python tests/benchmarks/gpu.py [NAME...] [--alone] [--seconds S]

Needs CuPy and, unless --alone, builds of JAX and PyTorch for CUDA. Inputs and results stay on the device, each timing
ends when the device is done, and float32 products are in full precision everywhere.
"""

import os

import numpy as np
import workloads

from gradcli.backends.cuda.device import cupy, obstacle, to_device, to_host


def finished(run):
    def wait():
        result = run()
        cupy().cuda.runtime.deviceSynchronize()
        return result

    return wait


def in_gradcli(workload, arrays):
    return finished(workloads.in_gradcli(workload, {name: to_device(x) for name, x in arrays.items()}, "cuda"))


def in_jax(workload, arrays):
    import jax

    if jax.default_backend() != "gpu":
        raise SystemExit("this JAX does not use the GPU")
    jax.config.update("jax_default_matmul_precision", "highest")
    return workloads.in_jax(workload, arrays)


def in_torch(workload, arrays):
    return finished(workloads.in_torch(workload, arrays, "cuda"))


def fetch(result):
    return np.asarray(result) if hasattr(result, "block_until_ready") else to_host(result)


if __name__ == "__main__":
    if reason := obstacle():
        raise SystemExit(reason)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the card's memory
    runtime = cupy().cuda.runtime
    print(runtime.getDeviceProperties(runtime.getDevice())["name"].decode(), end="\n\n")
    workloads.main((in_gradcli, in_jax, in_torch), fetch)
