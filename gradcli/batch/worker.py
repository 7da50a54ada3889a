"""A child process that answers jobs, and can be killed when one overruns."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any

from gradcli.batch.answers import Answerer, failure
from gradcli.batch.lines import Line
from gradcli.batch.packing import PackedJob, answer_packed
from gradcli.errors import ComputeError
from gradcli.limits import blas_environment

_GONE = None  # what a pipe's relay posts when the other side has ended


def _relay(pipe: IO[bytes], queue: SimpleQueue[Any]) -> None:
    with suppress(EOFError, OSError, pickle.UnpicklingError), pipe:
        while True:
            queue.put(pickle.load(pipe))
    queue.put(_GONE)


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


class Worker:
    """The parent's side. It starts its child when first needed, and again after a loss."""

    def __init__(self, defaults: dict[str, Any], timeout: float | None) -> None:
        self.defaults, self.timeout = defaults, timeout
        self.child: subprocess.Popen[bytes] | None = None
        self.replies: SimpleQueue[Any] = SimpleQueue()

    def _start(self) -> subprocess.Popen[bytes]:
        threads = blas_environment(self.defaults.get("threads"))
        command = [sys.executable, "-P", "-c", "from gradcli.batch.worker import serve; serve()"]
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | threads)
        self.replies = SimpleQueue()
        threading.Thread(target=_relay, args=(child.stdout, self.replies), daemon=True).start()
        self.replies.get()  # start-up does not count against the first job's time
        return child

    def run(self, jobs: Sequence[Line | PackedJob]) -> Iterator[Any]:
        """A reply for each job, as it is ready."""
        done = 0
        while done < len(jobs):
            if self.child is not None and self.child.poll() is not None:
                self.stop()
            child = self.child = self.child or self._start()
            with suppress(OSError):  # a dead child shows in its replies
                _send(child.stdin, (self.defaults, jobs[done:]))  # type: ignore[arg-type]
            for job in jobs[done:]:
                done += 1
                reply = self._reply(child)
                if isinstance(reply, ComputeError):
                    self.stop()
                    yield failure(job.line if isinstance(job, PackedJob) else job, reply)
                    break
                yield reply

    def _reply(self, child: subprocess.Popen[bytes]) -> Any:
        try:
            reply = self.replies.get(timeout=self.timeout and min(self.timeout, threading.TIMEOUT_MAX))
        except Empty:
            return ComputeError(f"the job timed out: it passed the --timeout of {self.timeout:g} s")
        if reply is _GONE:
            return ComputeError(f"the job's worker process died (status {child.wait()}), perhaps for lack of memory")
        return reply

    def stop(self) -> None:
        child, self.child = self.child, None
        if child is not None:
            child.kill()
            child.wait()
            with suppress(OSError):
                child.stdin.close()  # type: ignore[union-attr]


def serve() -> None:
    """The child's side."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing a library prints can garble the replies
    chunks: SimpleQueue[Any] = SimpleQueue()

    def listen() -> None:
        _relay(sys.stdin.buffer, chunks)
        os._exit(0)  # the parent is gone, even if a job is still running

    threading.Thread(target=listen, daemon=True).start()
    answerer = Answerer({})
    with suppress(BrokenPipeError):
        _send(replies, "ready")
        while (chunk := chunks.get()) is not _GONE:
            answerer.defaults, jobs = chunk
            for job in jobs:
                _send(replies, answer_packed(job, answerer) if isinstance(job, PackedJob) else answerer(job))
    os._exit(0)
