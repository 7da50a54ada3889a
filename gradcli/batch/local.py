"""Jobs on local worker processes, which share the memory and thread budgets."""

from __future__ import annotations

import threading
import time
from collections.abc import Generator, Iterable, Iterator
from queue import SimpleQueue
from typing import Any

from gradcli import limits
from gradcli.backends.threads import default_threads
from gradcli.batch.answers import Answer, failure
from gradcli.batch.chunks import ChunkSizer, in_order
from gradcli.batch.lines import Line
from gradcli.batch.worker import Worker


def on_local_workers(
    groups: Iterable[list[Line]], defaults: dict[str, Any], count: int, timeout: float | None
) -> Generator[Answer, None, None]:
    shared = defaults | {
        "threads": max(1, (defaults.get("threads") or default_threads()) // count),
        "max_memory": max(1, (defaults.get("max_memory") or limits.memory_budget()) // count),
    }
    workers = [Worker(shared, timeout) for _ in range(count)]
    waiting: SimpleQueue[tuple[list[Line], SimpleQueue[Answer]]] = SimpleQueue()
    sizer, closing = ChunkSizer(0.05), threading.Event()

    def drive(worker: Worker) -> None:
        while True:
            chunk, answers = waiting.get()
            began, done = time.monotonic(), 0
            try:
                for done, answer in enumerate(worker.run(chunk), 1):  # noqa: B007
                    if closing.is_set():
                        return
                    answers.put(answer)
            except OSError as error:  # no process could be started
                for line in chunk[done:]:
                    answers.put(failure(line, error))
            sizer.record(len(chunk), time.monotonic() - began)

    def start_chunk(chunk: list[Line]) -> Iterator[Answer]:
        answers: SimpleQueue[Answer] = SimpleQueue()
        waiting.put((chunk, answers))
        return (answers.get() for _ in chunk)

    def started_chunks() -> Iterator[Iterator[Answer]]:
        for lines in groups:
            while lines:
                size = sizer.size
                yield start_chunk(lines[:size])
                lines = lines[size:]

    for worker in workers:
        threading.Thread(target=drive, args=(worker,), daemon=True).start()
    try:
        yield from in_order(started_chunks(), 4 * count)
    finally:
        closing.set()
        for worker in workers:
            worker.stop()
