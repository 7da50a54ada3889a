"""gradcli as a user meets it: through `python -m gradcli` and `import gradcli`, and no internal name.

The files in `recorded/` hold what these functions gave at the first release, and that release wrote the files in
`stored/`. Add to them at a later release, but never change what they hold.
"""

import inspect
import json
import os
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import gradcli

STORED = Path(__file__).parent / "stored"
_NOT_OURS = {*dir(object), *dir(Exception), "__module__", "__dict__", "__slots__", "__annotations__", "__weakref__"}
_NOT_OURS -= {"__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"}


def recorded(name):
    return json.loads((Path(__file__).parent / "recorded" / f"{name}.json").read_text())


def exit_status(line):
    """Run a command line in this process, which `main` would otherwise tune and then end."""
    with (
        mock.patch("sys.argv", ["gradcli", *shlex.split(line)]),
        mock.patch("os._exit", sys.exit),
        mock.patch("atexit._run_exitfuncs"),
        mock.patch("gc.set_threshold"),
        mock.patch.dict(os.environ),
    ):
        try:
            runpy.run_module("gradcli", run_name="__main__")
        except SystemExit as stop:
            return stop.code or 0
    return 0


def key_paths(document, prefix=""):
    """Every key of a JSON document, such as `_meta.warnings.code`."""
    if isinstance(document, list):
        return {path for item in document for path in key_paths(item, prefix)}
    if not isinstance(document, dict):
        return set()
    return {path for key, item in document.items() for path in (prefix + key, *key_paths(item, f"{prefix}{key}."))}


def parameters(function):
    """A signature's text, without annotations."""
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return str(inspect.Signature(bare))


def _described(value):
    if isinstance(value, type) and issubclass(value, Warning):
        return "class"
    return parameters(value) if callable(value) else "value"


def examples():
    """An object of each class that users get hold of."""
    table = gradcli.tensor([[1.0], [2.0]], requires_grad=True)
    gradcli.embedding(table, [1], sparse=True).sum().backward()
    return {
        "Tensor": table,
        "Tensor.at": table.at[0],
        "sparse Tensor": table.grad,
        "Jacobian": gradcli.Jacobian(gradcli.sin, table),
        "Hessian": gradcli.Hessian(gradcli.sum, table),
        "SGD": gradcli.SGD(table, 0.1),
        "Adam": gradcli.Adam(table),
        "compile()": gradcli.compile("x"),
        "Error": gradcli.Error("message"),
        "UsageError": gradcli.UsageError("message"),
        "ComputeError": gradcli.ComputeError("message"),
        "NumericalWarning": gradcli.NumericalWarning("message"),
    }


def members(example):
    """An object's public attributes and special methods. Only the former have arguments that can be named."""
    found = {}
    for name in set(dir(example)) - _NOT_OURS:
        if name.startswith("__"):
            found[name] = "special"
        elif not name.startswith("_"):
            is_method = inspect.isfunction(inspect.getattr_static(example, name))
            found[name] = parameters(getattr(example, name)) if is_method else "value"
    return dict(sorted(found.items()))


def python_names():
    return {name: _described(getattr(gradcli, name)) for name in dir(gradcli)}
