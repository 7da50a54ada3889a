"""The GPU back end: fused groups printed as CUDA C++, with CuPy for memory, products and decompositions.

Start at `runner`. A graph goes through `rewrites` and `backends.fusion`; `stages` cuts each fused kernel into launches,
which `printing` writes out; `runner` binds each node to those, to one of CuPy's `routines`, or to the host.
"""
