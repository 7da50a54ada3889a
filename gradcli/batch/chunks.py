"""Answers in the jobs' order, from chunks that run elsewhere, with a bounded number in flight."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from queue import Queue
from typing import Any

from gradcli.batch.answers import Answer


def in_order(chunks: Iterator[Iterable[Answer]], in_flight: int) -> Iterator[Answer]:
    """Taking an item from `chunks` starts that chunk's jobs, and iterating over the item waits for their answers.

    The items are taken on another thread, so waiting for the next line of input never holds back an answer.
    """
    queue: Queue[Any] = Queue(in_flight)

    def feed() -> None:
        try:
            for chunk in chunks:
                queue.put(chunk)
            queue.put(None)
        except Exception as error:
            queue.put(error)

    threading.Thread(target=feed, daemon=True).start()
    while (chunk := queue.get()) is not None:
        if isinstance(chunk, Exception):
            raise chunk
        yield from chunk


class ChunkSizer:
    """Sizes chunks to take about `seconds`: quick jobs travel in bulk, and slow ones spread over the workers."""

    MOST = 500

    def __init__(self, seconds: float) -> None:
        self.seconds, self.size = seconds, 1

    def record(self, jobs: int, seconds: float) -> None:
        fitting = int(jobs * self.seconds / max(seconds, 1e-6))
        self.size = max(1, min(fitting, 4 * self.size, self.MOST))
