"""The eager tensor, and applying an operation to tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from gradcli.api.arrays import host_array, is_function, is_python_number, require_flags, warn
from gradcli.api.detached import conversions, note_conversion, note_outside_number
from gradcli.api.operation import Operation, Spec, overflow_trap, spec_of
from gradcli.api.signatures import KEPT_CALLS, Static, static, static_key, traced
from gradcli.api.tape import Entry, current_mode, in_mode, next_serial, refuse_in_trace
from gradcli.api.trees import flatten
from gradcli.dtypes import is_inexact, is_integer, keeps_kind, kind
from gradcli.errors import UsageError
from gradcli.functions.indexing import add_at, index, set_at
from gradcli.functions.registry import FUNCTIONS
from gradcli.graph.node import Shape
from gradcli.lower import operators
from gradcli.lower.attributes import METHODS, PROPERTIES

Build = Callable[..., Any]
Binary = Callable[["Tensor", Any], "Tensor"]
_LONG_AXIS = 64
_ARRAY_LIKE = (np.ndarray, np.generic, list, tuple, range, int, float, complex)
_new = object.__new__
_fast_operations: dict[Any, Operation] = {}
_WEAK_FLOAT = spec_of(np.float64(0), weak=True)


def _operators(symbol: str) -> tuple[Binary, Binary]:
    """An operator and its reflection."""
    build = operators.BINARY[symbol]
    # A number that is an argument, and no part of the signature, may change without another trace.
    takes_numbers = symbol in ("+", "-", "*", "/", "<", "<=", ">", ">=")

    def operate(a: Any, b: Any) -> Any:
        if type(a) is Tensor is type(b):
            result = _apply_fast((build, a._spec, b._spec), (a, b))
            return call_on(symbol, build, a, b) if result is None else result
        own, other = (a, b) if isinstance(a, Tensor) else (b, a)
        if type(other) is float or (type(other) is int and abs(other) < 1 << 53):
            if takes_numbers and is_inexact(own._spec.dtype) and current_mode().trace is None:
                if conversions and type(other) is float:
                    note_outside_number(other)
                other = make(np.float64(other), _WEAK_FLOAT)
                return call_on(symbol, build, a, other) if own is a else call_on(symbol, build, other, b)
        elif symbol in ("==", "!=") and not isinstance(other, (Tensor, *_ARRAY_LIKE)):
            return NotImplemented
        return call(symbol, build, a, b)

    return operate, lambda self, other: operate(other, self)


def _unary(symbol: str) -> Callable[[Tensor], Tensor]:
    build = partial(operators.unary, symbol)
    return lambda self: call_on(symbol, build, self)


def _updating(operate: Binary) -> Binary:
    """`w -= step` changes a parameter itself under `no_grad`. Anywhere else it makes a new tensor."""

    def update(self: Tensor, other: Any) -> Tensor:
        result = operate(self, other)
        if current_mode().recording or not self._keeps_grad or self._entry:
            return result
        refuse_in_trace("changing a parameter", "return the new value")
        if result.shape != self.shape or kind(result.dtype) != kind(self.dtype):
            raise UsageError(f"an update would turn {self.dtype}{self.shape} into {result.dtype}{result.shape}")
        self._data = result._data.astype(self.dtype, copy=False)
        return self

    return update


class Tensor:
    """An array that records what is computed from it. Make one with `gradcli.tensor`."""

    __slots__ = ("_data", "_spec", "_serial", "_requires", "_entry", "_keeps_grad", "_grad", "__weakref__")
    _data: Any  # Other tensors and the tape share it, so it is never written to.
    _spec: Spec
    _serial: int
    _requires: bool
    _entry: Entry | None
    _keeps_grad: bool
    _grad: Tensor | None

    def __new__(cls, data: Any, dtype: Any = None, requires_grad: bool = False) -> Tensor:
        return tensor(data, dtype, requires_grad)

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def dtype(self) -> np.dtype:
        return self._spec.dtype

    @property
    def ndim(self) -> int:
        return len(self._spec.shape)

    @property
    def size(self) -> int:
        return prod(self._spec.shape)

    @property
    def is_sparse(self) -> bool:
        """Whether this is a gradient that is stored as its touched `rows` and their `values`."""
        return False

    @property
    def at(self) -> At:
        """`x.at[key].set(v)` and `.add(v)` give an updated copy."""
        return At(self)

    @property
    def requires_grad(self) -> bool:
        return self._requires

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        require_flags(requires_grad=wanted)
        if wanted and not is_inexact(self.dtype):
            raise UsageError(f"a tensor of {self.dtype} cannot require a gradient", hint='give it dtype="float64"')
        if wanted != self._requires:
            if self._entry and not wanted and not self._keeps_grad:
                raise UsageError("a computed tensor cannot stop requiring a gradient", hint="use .detach()")
            self._requires = self._keeps_grad = bool(wanted)

    @property
    def grad(self) -> Any:
        """What `backward` has added up: zeros until it gets here. None if this tensor keeps no gradient."""
        refuse_in_trace(".grad", "use gradcli.grad, or pass the gradient in")
        if self._grad is None and self._keeps_grad:
            return zeros_like(self)
        return self._grad

    @grad.setter
    def grad(self, value: Any) -> None:
        refuse_in_trace(".grad", "return the gradient")
        if value is not None:
            value = as_tensor(value, "a gradient")
            if value.shape != self.shape or not keeps_kind(value.dtype, self.dtype):
                raise UsageError(f"{value.dtype}{value.shape} cannot be the gradient of {self.dtype}{self.shape}")
            value = value if value.dtype == self.dtype else value.astype(self.dtype)
        self._grad = value

    def retain_grad(self) -> None:
        """Have `backward` fill the `.grad` of this computed tensor too."""
        if not self._requires:
            raise UsageError("this tensor does not require a gradient, so it has none to retain")
        self._keeps_grad = True

    def detach(self) -> Tensor:
        """The same values, as a constant to every derivative."""
        return call_on("detach", FUNCTIONS["stop_gradient"], self)

    def _read(self) -> Any:
        """The value, for Python code. A graph being traced then holds only while the value stays."""
        data = self._data
        if trace := current_mode().trace:
            trace.reads.append((self, data))
        return data

    def numpy(self) -> np.ndarray:
        """The values, as a new array."""
        return np.array(self._read(), order="C")

    def tolist(self) -> Any:
        return self._read().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise UsageError(f"a tensor of shape {self.shape} is not one number", hint="use any, all, sum or an index")
        return self._read().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._requires and current_mode().recording:
            refuse_in_trace("a tensor's conversion to NumPy", "use gradcli's functions; .numpy() drops the gradient")
            note_conversion(self)
        if copy is False:
            raise UsageError("a tensor does not share its memory")
        return np.asarray(self.numpy(), dtype)

    def _converted(self) -> Any:
        """For `math.sin(x)` and `array[i] = x`, which would drop a transform's derivative without a word."""
        recording, trace = current_mode()
        while trace and self._requires and recording:
            if trace.name != "jit":
                hint = "use gradcli's functions; .item() gives the number, without its derivative"
                raise UsageError(f"a tensor cannot become a Python number inside {trace.name}", hint=hint)
            trace = trace.outer
        return self.item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self._converted())

    def __complex__(self) -> complex:
        return complex(self._converted())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __index__(self) -> int:
        if not is_integer(self.dtype) or self.shape:
            raise TypeError(f"a tensor of {self.dtype}{self.shape} is not an integer")
        return int(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        details = [f"dtype={self.dtype}"] * (self.dtype != np.float64) + ["requires_grad=True"] * self._requires
        values = np.array2string(np.asarray(self._data), separator=", ", prefix="tensor(")
        return f"tensor({', '.join([values, *details])})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        if type(key) is int and self.shape and _LONG_AXIS < len(self) > abs(key) and current_mode().trace is None:
            key = as_tensor(np.int64(key), "an index")  # Then a loop over the rows is traced once.
        return call("indexing", index, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise UsageError("a tensor's elements cannot be assigned to", hint="write x = x.at[key].set(value)")

    def __reduce__(self) -> tuple[Any, ...]:
        if self._entry and self._requires:
            raise UsageError("a computed tensor cannot be copied or pickled with its history", hint="use .detach()")
        return tensor, (self.numpy(), None, self._requires)

    __add__, __radd__ = _operators("+")
    __sub__, __rsub__ = _operators("-")
    __mul__, __rmul__ = _operators("*")
    __truediv__, __rtruediv__ = _operators("/")
    __floordiv__, __rfloordiv__ = _operators("//")
    __mod__, __rmod__ = _operators("%")
    __pow__, __rpow__ = _operators("**")
    __matmul__, __rmatmul__ = _operators("@")
    __and__, __rand__ = _operators("&")
    __or__, __ror__ = _operators("|")
    __lt__, __le__, __gt__, __ge__ = (_operators(symbol)[0] for symbol in ("<", "<=", ">", ">="))
    __eq__, __ne__ = _operators("==")[0], _operators("!=")[0]  # type: ignore[assignment]
    __iadd__, __isub__, __imul__, __itruediv__ = map(_updating, (__add__, __sub__, __mul__, __truediv__))
    __neg__, __pos__, __invert__ = _unary("-"), _unary("+"), _unary("~")
    __hash__ = object.__hash__

    def __abs__(self) -> Tensor:
        return call_on("abs", FUNCTIONS["abs"], self)

    if TYPE_CHECKING:  # The end of this file adds the language's methods, and `api.tensor` adds `backward`.

        def __getattr__(self, name: str) -> Any: ...


class AbstractTensor(Tensor):
    """A tensor that stands for every case of a map or every step of a loop, and so has no one value."""

    __slots__ = ()

    @property
    def _data(self) -> Any:
        hint = "choose with where(...), not with `if`; and return what is needed outside"
        raise UsageError("a tensor that changes inside a loop, a solver or vmap has no single value", hint=hint)

    @_data.setter
    def _data(self, _: None) -> None:
        pass

    def __repr__(self) -> str:
        return f"tensor(<mapped>, shape={self.shape}, dtype={self.dtype})"


class At:
    def __init__(self, array: Tensor, key: Any = ...) -> None:
        self._array, self._key = array, key

    def __getitem__(self, key: Any) -> At:
        return At(self._array, key)

    def set(self, values: Any) -> Tensor:
        return call("at[].set", set_at, self._array, self._key, values)

    def add(self, values: Any) -> Tensor:
        return call("at[].add", add_at, self._array, self._key, values)


def make(data: Any, spec: Spec, entry: Entry | None = None, requires: bool = False, cls: Any = Tensor) -> Any:
    """A tensor that shares `data`, with no check. With None for data it is abstract."""
    made = _new(AbstractTensor if data is None else cls)
    made._data, made._spec, made._entry, made._requires = data, spec, entry, requires
    made._serial = entry.serial if entry else next_serial()
    made._keeps_grad, made._grad = False, None
    return made


def zeros_like(x: Tensor) -> Tensor:
    zeros = np.broadcast_to(x.dtype.type(0), x.shape)
    return make(zeros, spec_of(zeros))


def known_data(x: Tensor) -> Any:
    return None if type(x) is AbstractTensor else x._data


def as_tensor(value: Any, what: str) -> Tensor:
    """A tensor as it is, and anything else as a constant that later changes to the original cannot reach."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in flatten(value)[1]):
        return call("array", FUNCTIONS["array"], value)
    array = host_array(value, what).copy(order="K")
    if conversions and is_inexact(array.dtype):
        note_outside_number(value)
    return make(array, spec_of(array, is_python_number(value)))


def tensor(data: Any, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """A new tensor with a copy of `data`, and no history. Integers become float64 if they require a gradient."""
    made = as_tensor(data, "the data of a tensor")
    if dtype is None and requires_grad and is_integer(made.dtype):
        dtype = "float64"
    computed = made is data or made._entry is not None
    with in_mode(False, current_mode().trace if computed else None):
        if computed or dtype is not None or made._spec.weak:
            made = call("tensor", FUNCTIONS["array"], made, dtype)
    made.requires_grad = requires_grad
    return made


def record(op: Operation, inputs: Sequence[Tensor], arrays: list[Any], results: Sequence[Any]) -> list[Tensor]:
    """The results of an operation as tensors, put on the tape if a derivative or a trace may need them."""
    recording, trace = current_mode()
    needs = tuple([x._requires and flows for x, flows in zip(inputs, op.flows)]) if recording else None
    if trace is None and not (needs and True in needs):
        return [make(result, spec) for result, spec in zip(results, op.specs)]
    entry = Entry(op, tuple(inputs), [*arrays, *results], needs)
    if trace:
        trace.entries.append(entry)
    needed = sum([1 << place for place, flag in enumerate(needs or ()) if flag])
    outputs = [make(y, spec, entry, bool(needed & bits)) for y, spec, bits in zip(results, op.specs, op.sources)]
    for place in range(1, len(outputs)):
        outputs[place]._serial += place
    return outputs


def apply(op: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
    trace = current_mode().trace
    arrays = list(map(known_data, inputs)) if trace else [x._data for x in inputs]
    if trace and any(array is None for array in arrays):
        return record(op, inputs, arrays, [None] * len(op.specs))
    if op.settings is None:
        try:
            return record(op, inputs, arrays, overflow_trap().run(op.plan, arrays))
        except FloatingPointError:
            if trace:
                trace.overflowed = True
    results, notices = op.run_checked(arrays, explain=trace is None)  # A traced graph warns when it runs.
    if notices:
        warn(notices)
    return record(op, inputs, arrays, results)


def signature_of(leaves: Sequence[Any], tensors: list[Tensor], what: str) -> tuple[Spec | Static, ...]:
    """A signature for a library function's arguments. The arrays among them are added to `tensors`."""
    signature: list[Spec | Static] = []
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            if isinstance(leaf, type | np.dtype):
                leaf = np.dtype(leaf).name
            if leaf is None or leaf is ... or isinstance(leaf, str) or is_python_number(leaf):
                signature.append(static(leaf))
                continue
            leaf = as_tensor(leaf, f"an argument of {what}")
        tensors.append(leaf)
        signature.append(leaf._spec)
    return tuple(signature)


def _traced_call(name: str, build: Build, args: Any, keywords: Any, key: Any) -> Any:
    """The slow path of a call. Its operation is kept under the fast path's `key`, unless it depends on values."""
    treedef, leaves = flatten((args, keywords))
    inputs: list[Tensor] = []
    signature = signature_of(leaves, inputs, name)
    found, reusable = traced(name, build, treedef, signature, list(map(known_data, inputs)))
    if key and reusable and found.treedef is None and found.op.specs:
        if len(_fast_operations) >= KEPT_CALLS:
            _fast_operations.clear()
        _fast_operations[key] = found.op
    return found.arranged(apply(found.op, inputs))


def _apply_fast(key: Any, inputs: tuple[Tensor, ...]) -> Tensor | None:
    """`apply` for one or two tensors, without its loops, since most operations come this way. None if it cannot."""
    op = _fast_operations.get(key)
    recording, trace = current_mode()
    if op is None or trace:
        return None
    if len(inputs) == 1:
        (a,) = inputs
        arrays, needs = [a._data], (a._requires and op.flows[0],)
    else:
        (a, b), flows = inputs, op.flows
        arrays, needs = [a._data, b._data], (a._requires and flows[0], b._requires and flows[1])  # type: ignore[assignment]
    try:
        result = overflow_trap().run(op.kernel, arrays)
    except FloatingPointError:
        return None
    if recording and True in needs:
        arrays.append(result)
        return make(result, op.specs[0], Entry(op, inputs, arrays, needs), True)
    return make(result, op.specs[0])


def call(name: str, build: Build, /, *args: Any, **keywords: Any) -> Any:
    """A function of nodes, applied to tensors and static values."""
    key = None
    if conversions:
        for number in flatten((args, keywords))[1]:
            if isinstance(number, float | complex):
                note_outside_number(number)
    if args and type(first := args[0]) is Tensor:
        inputs = args[:2] if len(args) > 1 and type(args[1]) is Tensor else args[:1]
        rest = (args[len(inputs) :], *keywords, *keywords.values())
        if (rest_key := static_key(rest)) is not None:
            key = (build, first._spec, inputs[-1]._spec, len(inputs), len(keywords), rest_key)
            if (result := _apply_fast(key, inputs)) is not None:
                return result
    return _traced_call(name, build, args, keywords, key)


def call_on(name: str, build: Build, *inputs: Tensor) -> Any:
    """`call` for one or two tensors and nothing else."""
    key = (build, inputs[0]._spec, inputs[1]._spec) if len(inputs) == 2 else (build, inputs[0]._spec)
    result = _apply_fast(key, inputs)
    return _traced_call(name, build, inputs, {}, key) if result is None else result


def eager(name: str, build: Build, higher_order: Build = call) -> Build:
    """A function of nodes as a function of tensors. `higher_order` replaces `call` if a function comes first."""

    def function(*args: Any, **keywords: Any) -> Any:
        if len(args) == 1 and type(args[0]) is Tensor and not keywords:
            result = _apply_fast((build, args[0]._spec), args)
            return call_on(name, build, *args) if result is None else result
        takes_function = callable(args[0]) if args else any(map(is_function, keywords.values()))
        return (higher_order if takes_function else call)(name, build, *args, **keywords)

    function.__name__ = function.__qualname__ = name
    return function


for _name, _build in (PROPERTIES | METHODS).items():
    if not hasattr(Tensor, _name):
        setattr(Tensor, _name, property(eager(_name, _build)) if _name in PROPERTIES else eager(_name, _build))
