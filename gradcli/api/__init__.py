"""The Python interface: compiled programs, eager tensors, transforms and optimisers."""
