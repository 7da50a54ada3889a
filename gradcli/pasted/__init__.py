"""What code pasted from PyTorch or JAX means, in terms of our own functions.

A call has its library's meaning or is refused: only what a table lists is accepted. Like the parser, this package only
says what a program means, so the engine and the check share it, and each gives it a `Host`.
"""
