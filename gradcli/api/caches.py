"""Bounded caches of graphs. A signature may have several variants, told apart by their guards."""

from __future__ import annotations

from threading import Lock
from typing import Any

KEPT_SIGNATURES, KEPT_VARIANTS = 64, 8
_lock = Lock()


def remember(cache: dict[Any, list[Any]], key: Any, variant: Any, signatures: int = KEPT_SIGNATURES) -> None:
    """Keep a variant for a signature. The oldest variants and signatures make room."""
    with _lock:
        cache[key] = [variant, *cache.pop(key, [])][:KEPT_VARIANTS]
        if len(cache) > signatures:
            del cache[next(iter(cache))]
