"""The Python interface: compiled programs, eager tensors, transforms and optimisers."""

from gradcli.api import backward, library, tensor

# These methods are written in terms of tensors, in modules that import the class, so they are attached to it here.
tensor.Tensor.backward = backward.backward  # type: ignore[attr-defined]
tensor.Tensor.__array_ufunc__ = library.numpy_ufunc  # type: ignore[attr-defined]
tensor.Tensor.__array_function__ = library.numpy_function  # type: ignore[attr-defined]
