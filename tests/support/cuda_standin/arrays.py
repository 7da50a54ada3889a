"""A device array as CuPy has it, held in NumPy: it never mixes with host arrays, and has only what gradcli uses."""

from types import SimpleNamespace

import numpy as np

OPERATORS = "add radd sub rsub mul rmul truediv rtruediv pow and lt gt eq ne abs neg len getitem"
METHODS = "reshape transpose swapaxes copy astype conj diagonal all any max sum fill"
DISPATCHED = "matmul multiply broadcast_to zeros_like concatenate unique array_equal"  # by NumPy, to CuPy's own


def unwrapped(value):
    if isinstance(value, list | tuple):
        return type(value)(map(unwrapped, value))
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value.held if isinstance(value, DeviceArray) else value


def wrapped(value, sources=()):
    if isinstance(value, tuple):
        return tuple(map(wrapped, value))
    if not isinstance(value, np.ndarray | np.generic):
        return value
    viewed = (x for x in sources if isinstance(x, DeviceArray) and np.may_share_memory(x.held, value))
    return DeviceArray(np.asarray(value), next((x if x.base is None else x.base for x in viewed), None))


def on_device(function):
    """A NumPy function as CuPy's: of device arrays only, and with no floating-point flags."""

    def call(*args, **keywords):
        with np.errstate(all="ignore"):
            return wrapped(function(*unwrapped(args), **keywords), args)

    return call


class DeviceArray:
    __cuda_array_interface__ = {}
    __hash__ = None

    def __init__(self, held, base=None):
        self.held, self.base = held, base

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides"):
            return getattr(self.held, name)
        if name in ("real", "imag"):
            return wrapped(getattr(self.held, name), [self])
        raise AttributeError(name)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.held.ctypes.data)

    @property
    def flags(self):
        return SimpleNamespace(c_contiguous=self.held.flags.c_contiguous, f_contiguous=self.held.flags.f_contiguous)

    def get(self):
        return self.held.copy()

    def __array__(self, *args, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *args, **keywords):
        if (ufunc, method) == (np.add, "at") and self.dtype.kind != "c":
            return on_device(np.add.at)(*args)
        return self.__array_function__(ufunc, None, args, keywords) if method == "__call__" else NotImplemented

    def __array_function__(self, function, types, args, keywords):
        if function.__name__ == "matmul":
            assert args[0].dtype.char in "fdFD", "CuPy would multiply these in another dtype"
        return on_device(function)(*args, **keywords) if function.__name__ in DISPATCHED.split() else NotImplemented

    def __setitem__(self, key, value):
        self.held[unwrapped(key)] = unwrapped(value)

    def __bool__(self):
        return bool(self.held)

    def __int__(self):
        return int(self.held)

    def __float__(self):
        return float(self.held)


for _name in [*METHODS.split(), *(f"__{name}__" for name in OPERATORS.split())]:
    setattr(DeviceArray, _name, on_device(getattr(np.ndarray, _name)))
