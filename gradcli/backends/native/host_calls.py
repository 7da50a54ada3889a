"""Calling Python from a compiled loop: for an operation that has no machine code, and to let signals through."""

from __future__ import annotations

import ctypes
from collections.abc import Generator, Sequence
from math import prod
from typing import Any

import numpy as np

from gradcli.backends.native.builder import Builder
from gradcli.backends.native.driver import KERNEL_PARAMETERS, flags_as_report
from gradcli.backends.native.jit import Function, Machine
from gradcli.errors import Error
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel, Type

FAILED = 32  # The loop reports this, and stops, when Python has raised an exception.
NO_OPERATION = -1
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)


def gate_function(machine: Machine) -> Function:
    """Calls `sizes` with `buffers`. NumPy clears the floating-point flags, so they are turned into a report first."""

    def module() -> str:
        builder = Builder(*KERNEL_PARAMETERS)
        words, callback, _, _ = builder.parameters
        report = flags_as_report(builder, machine) | callback.invoke(words)
        flags_as_report(builder, machine)
        return builder.module(report)

    return Function("gate", module, machine)


def _array_at(address: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * (prod(shape) * dtype.itemsize)).from_address(address)))


def result_types(node: Node) -> Sequence[Type]:
    return [(node.shape, node.dtype)] if node.parts is None else node.parts


class Host:
    """Serves a loop until it fails. The loop sends the number of an operation, and the addresses of its arrays."""

    def __init__(self, operations: Sequence[tuple[Node, Kernel]]) -> None:
        self.errors: list[BaseException] = []
        server = _serve(operations, self.errors)
        next(server)
        self.callback = _CALLBACK(server.send)
        self.address = ctypes.cast(self.callback, ctypes.c_void_p).value


def _serve(operations: Sequence[tuple[Node, Kernel]], errors: list[BaseException]) -> Generator[int, Any, None]:
    """A generator resumes inside its `try`. A function would meet Ctrl-C before that, where ctypes drops it."""
    known: dict[int, tuple[list[int], list[np.ndarray]]] = {}
    node = None
    try:
        while True:
            message = yield 0
            if (number := ctypes.c_int64.from_address(message).value) == NO_OPERATION:
                node = None
                continue
            node, kernel = operations[number]
            count = len(node.args)
            addresses = (ctypes.c_int64 * (1 + count + len(result_types(node)))).from_address(message)[1:]
            if number not in known or known[number][0] != addresses:
                types = [*((arg.shape, arg.dtype) for arg in node.args), *result_types(node)]
                known[number] = addresses, [_array_at(at, *kind) for at, kind in zip(addresses, types)]
            arrays = known[number][1]
            results = kernel(*arrays[:count])
            for target, result in zip(arrays[count:], [results] if node.parts is None else results):
                target[...] = result
    except GeneratorExit:
        return
    except BaseException as error:
        if isinstance(error, Error) and node:
            error.span = error.span or node.span
        errors.append(error)
    yield FAILED
