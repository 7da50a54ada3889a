"""The back end that compiles fused kernels to machine code with LLVM, and runs them on threads."""
