"""Jobs on a Dask cluster. Each Dask thread keeps a child process, so a job can be timed out, and can crash alone."""

from __future__ import annotations

import logging
import pickle
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any

from gradcli.batch.answers import Answer, failure
from gradcli.batch.chunks import ChunkSizer, in_order
from gradcli.batch.lines import Line
from gradcli.batch.packing import PackedJob, pack, unpack
from gradcli.batch.worker import Worker
from gradcli.errors import ComputeError, UsageError
from gradcli.version import VERSION

CONNECT_SECONDS = 5
NO_WORKER_SECONDS = 60  # how long a cluster may have no worker at all before the batch gives up
CHUNK_BYTES = 8 << 20
_this_thread = threading.local()


def run_chunk(pickled: bytes) -> bytes:
    """From pickled jobs and their timeout, the replies and the seconds that they took."""
    packed_jobs, timeout = pickle.loads(pickled)
    if not hasattr(_this_thread, "worker"):
        _this_thread.worker = Worker({"threads": 1}, timeout)
    _this_thread.worker.timeout = timeout
    began = time.monotonic()
    return pickle.dumps((list(_this_thread.worker.run(packed_jobs)), time.monotonic() - began))


def _task(version: str) -> Callable[..., bytes]:
    """What Dask runs. A scheduler or worker that cannot unpickle a task fails badly, so it holds nothing of ours.

    A nested function travels as its code, and the jobs as bytes. With no jobs, it only tests the worker.
    """

    def task(pickled: bytes = b"") -> bytes:
        import importlib

        try:
            found = importlib.import_module("gradcli.version").VERSION
        except ImportError:
            raise RuntimeError("a worker has no gradcli") from None
        if found != version:
            raise RuntimeError(f"a worker has gradcli {found}, but the client has {version}")
        return pickled and importlib.import_module("gradcli.batch.cluster").run_chunk(pickled)

    return task


def _unfit(error: Exception) -> ComputeError:
    return ComputeError(f"the cluster cannot run jobs: {error}", hint=f"install gradcli {VERSION} on every worker")


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError:
        hint = 'install gradcli with its extra "cluster", here and on the workers'
        raise ComputeError("--scheduler needs Dask distributed", hint=hint) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it would log the tracebacks of what we report
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError:
        hint = "start one with `dask scheduler`, and its workers with `dask worker ADDRESS`"
        raise ComputeError(f"cannot reach a Dask scheduler at {address}", hint=hint) from None
    except ValueError as error:
        raise UsageError(f"{address!r} is not a scheduler's address: {error}", hint="write tcp://HOST:8786") from None


class _Cluster:
    def __init__(self, address: str, timeout: float | None) -> None:
        self.address, self.timeout = address, timeout
        self.client = _connect(address)
        self.sizer = ChunkSizer(0.5)

    def threads(self) -> int:
        return sum(self.client.nthreads().values())

    def start_chunk(self, jobs: list[PackedJob | Answer]) -> Iterator[Answer]:
        packed_jobs = [job for job in jobs if isinstance(job, PackedJob)]
        answers = self._answers(packed_jobs, self._submit(packed_jobs)) if packed_jobs else iter(())
        return (next(answers) if isinstance(job, PackedJob) else job for job in jobs)

    def _submit(self, packed_jobs: list[PackedJob]) -> Any:
        return self.client.submit(_task(VERSION), pickle.dumps((packed_jobs, self.timeout)), pure=False)

    def _answers(self, packed_jobs: list[PackedJob], future: Any) -> Iterator[Answer]:
        from distributed import KilledWorker

        try:
            replies, seconds = pickle.loads(self._result(future))
        except KilledWorker:
            if len(packed_jobs) == 1:
                yield failure(packed_jobs[0].line, ComputeError("the job's Dask worker died each time that it ran"))
            else:  # find the job that is to blame
                for packed in packed_jobs:
                    yield from self._answers([packed], self._submit([packed]))
            return
        except (OSError, CancelledError):
            raise ComputeError(f"lost the Dask scheduler at {self.address}", hint="go on with --resume") from None
        except (ImportError, RuntimeError) as error:
            if isinstance(error, ComputeError):
                raise
            raise _unfit(error) from None
        self.sizer.record(len(packed_jobs), seconds)
        yield from map(unpack, packed_jobs, replies)

    def _result(self, future: Any) -> Any:
        worker_seen = time.monotonic()
        while True:
            try:
                return future.result(timeout=2)
            except TimeoutError:
                worker_seen = time.monotonic() if self.threads() else worker_seen
                if time.monotonic() - worker_seen > NO_WORKER_SECONDS:
                    hint = f"start one with: dask worker {self.address}"
                    raise ComputeError(f"the cluster has had no worker for {NO_WORKER_SECONDS} s", hint=hint) from None


def on_cluster(
    groups: Iterable[list[Line]], defaults: dict[str, Any], address: str, timeout: float | None
) -> Generator[Answer, None, None]:
    cluster = _Cluster(address, timeout)

    def started_chunks() -> Iterator[Iterator[Answer]]:
        for lines in groups:
            chunk: list[PackedJob | Answer] = []
            size = 0
            for line in lines:
                chunk.append(job := pack(line, {"threads": 1} | defaults))
                size += job.nbytes if isinstance(job, PackedJob) else 0
                if len(chunk) >= cluster.sizer.size or size >= CHUNK_BYTES or line is lines[-1]:
                    yield cluster.start_chunk(chunk)
                    chunk, size = [], 0

    with cluster.client:
        for reply in cluster.client.run(_task(VERSION), on_error="return").values():
            if isinstance(reply, RuntimeError):
                raise _unfit(reply)
        yield from in_order(started_chunks(), max(8, 3 * cluster.threads()))
