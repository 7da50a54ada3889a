"""Derivatives of any order, from an expression or from Python."""

from importlib import import_module as _import

# Each name is imported from its module on first use, so that the command line pays for none of them.
_HOMES = {
    "errors": ("Error", "UsageError", "ComputeError"),
    "api.arrays": ("NumericalWarning",),
    "api.compiled": ("compile",),
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return _import("gradcli.version").VERSION
    for module, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(_import(f"gradcli.{module}"), name))
    raise AttributeError(f"module 'gradcli' has no attribute {name!r}")
