"""What a user asked for, as one value."""

from __future__ import annotations

from typing import Any

from gradcli.backends.interface import Settings
from gradcli.files.input_file import TableOptions


class Request:
    """A command with its options, which `options.py` declares and `words.py` reads."""

    command: str
    program: str = ""
    inputs: tuple[Any, ...] = ()  # words, or (name, array) pairs
    file: str | None = None
    # inputs
    stdin_taken: bool = False  # by the program, or by a batch's jobs
    dtype: str | None = None
    seed: int = 0
    skip_rows: int = 0
    delimiter: str | None = None
    decimal: str | None = None
    # derivatives
    wrt: tuple[str, ...] | None = None
    order: int = 1
    cotangent: tuple[str, ...] = ()
    tangent: tuple[str, ...] = ()
    batched: bool = False
    index: str | None = None
    diagonal: bool = False
    sparse: bool = False
    vmap: tuple[tuple[str, int], ...] = ()
    out_axis: int | None = None
    # formula
    hessian: bool = False
    notation: str = "text"
    # minimize
    method: str = "lbfgs"
    steps: int | None = None
    lr: float | None = None
    # trust
    check: bool = False
    expect: tuple[str, ...] = ()
    rtol: float | None = None
    atol: float | None = None
    strict: bool = False
    precise: bool = False
    digits: int | None = None
    # output
    only: tuple[str, ...] | None = None
    output: str | None = None
    format: str | None = None
    json: bool = False
    force: bool = False
    quiet: bool = False
    # running
    mode: str = "graph"
    backend: str = "auto"
    threads: int | None = None
    max_memory: int | None = None
    # batch
    jobs: int | None = None
    scheduler: str | None = None
    resume: bool = False
    timeout: float | None = None

    def __init__(self, command: str, **options: Any) -> None:
        self.command = command
        self.__dict__.update(options)

    def replace(self, **changes: Any) -> Request:
        return Request(**{**self.__dict__, **changes})

    @property
    def settings(self) -> Settings:
        first_order = self.order == 1 and self.command in ("eval", "grad", "vjp", "jvp", "minimize")
        return Settings(self.backend, self.mode, self.threads, exact=first_order)

    @property
    def table_options(self) -> TableOptions:
        return TableOptions(self.skip_rows, self.delimiter, self.decimal)
