"""What generated code may assume of a processor."""

from __future__ import annotations

from typing import NamedTuple


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: str  # as LLVM spells them: "+avx2,-avx512f"

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or self.has("fma")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16
