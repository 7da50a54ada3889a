from typing import Any

MATRIX_KERNELS: dict[str, Any] = {}
