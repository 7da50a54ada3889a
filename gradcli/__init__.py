"""Derivatives of any order, from an expression or from Python.

Besides the names listed here, every function of the language is `gradcli.NAME`, on tensors.
"""

import typing as _typing
from importlib import import_module as _import
from importlib.machinery import PathFinder as _PathFinder

if _typing.TYPE_CHECKING:
    from gradcli.api.arrays import NumericalWarning as NumericalWarning
    from gradcli.api.backward import grad as grad
    from gradcli.api.compiled import compile as compile
    from gradcli.api.control import iterate as iterate
    from gradcli.api.control import scan as scan
    from gradcli.api.control import vmap as vmap
    from gradcli.api.control import while_loop as while_loop
    from gradcli.api.matrices import Hessian as Hessian
    from gradcli.api.matrices import Jacobian as Jacobian
    from gradcli.api.matrices import divergence as divergence
    from gradcli.api.matrices import hessian as hessian
    from gradcli.api.matrices import jacobian as jacobian
    from gradcli.api.matrices import laplacian as laplacian
    from gradcli.api.optimizers import SGD as SGD
    from gradcli.api.optimizers import Adam as Adam
    from gradcli.api.rows import embedding as embedding
    from gradcli.api.signatures import seed as seed
    from gradcli.api.tape import no_grad as no_grad
    from gradcli.api.tensor import Tensor as Tensor
    from gradcli.api.tensor import tensor as tensor
    from gradcli.api.transforms import jit as jit
    from gradcli.api.transforms import jvp as jvp
    from gradcli.api.transforms import value_and_grad as value_and_grad
    from gradcli.api.transforms import vjp as vjp
    from gradcli.commands.python_call import run as run
    from gradcli.errors import CheckError as CheckError
    from gradcli.errors import ComputeError as ComputeError
    from gradcli.errors import Error as Error
    from gradcli.errors import UsageError as UsageError

# Each name is imported from its module on first use, so that the command line pays for none of them.
_HOMES = {
    name: module
    for module, names in {
        "errors": "Error UsageError ComputeError CheckError",
        "api.arrays": "NumericalWarning",
        "api.backward": "grad",
        "api.compiled": "compile",
        "api.control": "vmap scan iterate while_loop",
        "api.matrices": "Jacobian Hessian jacobian hessian laplacian divergence",
        "api.optimizers": "SGD Adam",
        "api.rows": "embedding",
        "api.signatures": "seed",
        "api.tape": "no_grad",
        "api.tensor": "Tensor tensor",
        "api.transforms": "vjp jvp value_and_grad jit",
        "commands.python_call": "run",
    }.items()
    for name in names.split()
}


def __getattr__(name: str) -> _typing.Any:
    if name == "__version__":
        return _import("gradcli.version").VERSION
    if name == "__all__":  # `import *` leaves sum, max, compile and their like to Python
        return [name for name in __dir__() if not hasattr(_import("builtins"), name) and name != "__version__"]
    if name in _HOMES:
        return globals().setdefault(name, getattr(_import(f"gradcli.{_HOMES[name]}"), name))
    # `from gradcli import limits` asks here first, and must not load the library.
    if not name.startswith("_") and not _PathFinder.find_spec(f"gradcli.{name}", __path__):
        library = _import("gradcli.api.library")
        if name in library.FUNCTIONS:
            return globals().setdefault(name, library.function_named(name))
        if name in library.CONSTANTS:
            return library.CONSTANTS[name]
    raise AttributeError(f"module 'gradcli' has no attribute {name!r}")


def __dir__() -> list[str]:
    library = _import("gradcli.api.library")
    return sorted({*_HOMES, *library.FUNCTIONS, *library.CONSTANTS, "__version__"})
