"""The table of file formats.

A command line is read before NumPy loads, so each record reaches its reader and writer through a function that imports
them when it is called.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from gradcli.errors import ComputeError, UsageError
from gradcli.files.input_file import NPY_MAGIC, ZIP_MAGIC, Contents, InputFile, reading, require_reader

if TYPE_CHECKING:
    from gradcli.files.destination import Sink
    from gradcli.results import Outcome


class Format(NamedTuple):
    name: str
    endings: tuple[str, ...]
    read: Callable[[InputFile], Contents] | None
    write: Callable[[Sink, Outcome], None] | None  # It may add to the outcome's notes and remarks.
    recognises: Callable[[InputFile], bool] | None = None  # An input that no format recognises is read as text.
    variety_of: str | None = None  # The --format that covers it. Only its ending chooses the variety itself.
    is_binary: bool = False
    holds_formulas: bool = False
    holds_one_array: bool = False
    picture_library: str | None = None

    def require_library(self) -> None:
        if self.picture_library and find_spec(self.picture_library) is None:
            hint = 'pip install "gradcli[plot]"'
            raise ComputeError(f"this picture needs {self.picture_library}, which is not installed", hint=hint)


def _read_text(file: InputFile) -> Contents:
    from gradcli.files.text_input import read_text

    return read_text(file)


def _write_text(sink: Sink, outcome: Outcome) -> None:
    from gradcli.files.text_output import write_text

    write_text(sink, outcome)


def _write_csv(sink: Sink, outcome: Outcome, name: str = "csv", separator: str = ",") -> None:
    from gradcli.files.text_output import write_csv

    write_csv(sink, outcome, name, separator)


def _is_json(file: InputFile) -> bool:
    text = file.text
    return file.ending == ".json" or text[:100].lstrip()[:1] + text[-100:].rstrip()[-1:] in ("{}", "[]")


def _read_json(file: InputFile) -> Contents:
    from gradcli.files.json_input import read_json

    return read_json(file)


def _write_json(sink: Sink, outcome: Outcome) -> None:
    from gradcli.files.json_output import to_json

    sink.write(to_json(outcome) + "\n")


def _is_npy(file: InputFile) -> bool:
    return file.start.startswith(NPY_MAGIC) or file.ending in (".npy", ".npz")


def _read_npy(file: InputFile) -> Contents:
    from gradcli.files.npy import read_npy

    return read_npy(file)


def _write_npy(sink: Sink, outcome: Outcome) -> None:
    from gradcli.files.npy import write_npy

    write_npy(sink, outcome)


def _read_npz(file: InputFile) -> Contents:
    from gradcli.files.npy import read_npz

    return read_npz(file)


def _write_npz(sink: Sink, outcome: Outcome) -> None:
    from gradcli.files.npy import write_npz

    write_npz(sink, outcome)


def _is_safetensors(file: InputFile) -> bool:
    """It starts with the length of its header, in eight bytes."""
    has_length = len(file.start) == 8 and 1 < int.from_bytes(file.start, "little") < 1 << 27
    return has_length or file.ending == ".safetensors"


def _read_safetensors(file: InputFile) -> Contents:
    from gradcli.files.safetensors import read_safetensors

    return read_safetensors(file)


def _write_safetensors(sink: Sink, outcome: Outcome) -> None:
    from gradcli.files.safetensors import write_safetensors

    write_safetensors(sink, outcome)


def _read_pytorch(file: InputFile) -> Contents:
    from gradcli.files.pytorch import read_pytorch

    return read_pytorch(file)


def _read_gzip(file: InputFile) -> Contents:
    import gzip

    file.seekable.seek(0)
    with reading(file.where, ".gz"):
        stream: Any = gzip.GzipFile(fileobj=file.seekable)
        inner = InputFile(stream, re.sub(r"(?i)\.gz$", "", file.path), file.where, file.options, file.notes)
        is_json = _is_json(inner)  # This unpacks all of it, within the memory budget.
    return _read_json(inner) if is_json else _read_text(inner)


def _read_xlsx(file: InputFile) -> Contents:
    require_reader("openpyxl", file.where)
    from gradcli.files.workbook import Workbook

    return Workbook(file)


def _read_parquet(file: InputFile) -> Contents:
    require_reader("pyarrow", file.where)
    from gradcli.files.parquet import Parquet

    return Parquet(file)


def _read_mat(file: InputFile) -> Contents:
    from gradcli.files.matlab import read_mat

    return read_mat(file)


def _read_hdf5(file: InputFile) -> Contents:
    require_reader("h5py", file.where)
    from gradcli.files.hdf5 import Hdf5

    return Hdf5(file)


def _input(name: str, endings: tuple[str, ...], read: Callable[[InputFile], Contents], *magic: bytes) -> Format:
    """A binary format that is only read. Its ending or its first bytes tell it."""
    return Format(name, endings, read, None, lambda f: f.ending in endings or f.start.startswith(magic), is_binary=True)


def _refuse_mtx(file: InputFile) -> bool:
    """Its line of sizes would pass for a row of a text table."""
    if file.text.startswith("%%MatrixMarket"):
        hint = "use .npz for a sparse matrix"
        raise UsageError(f"{file.where} is a Matrix Market file, which is not read", hint=hint)
    return False


def _write_mtx(sink: Sink, outcome: Outcome) -> None:
    from gradcli.files.matrix_market import write_mtx

    write_mtx(sink, outcome)


def _write_plot(sink: Sink, outcome: Outcome) -> None:
    from gradcli.files.plot_terminal import terminal_picture

    sink.write(terminal_picture(outcome, colour=False) + "\n")


def _write_image(name: str, sink: Sink, outcome: Outcome) -> None:
    from gradcli.files.plot_image import render

    sink.write(render(outcome, name))


_image = partial(Format, variety_of="plot", picture_library="matplotlib")
_TABLE = (
    TEXT := Format("text", (".txt", ".dat"), _read_text, _write_text, holds_formulas=True),
    JSON := Format("json", (".json",), _read_json, _write_json, _is_json, holds_formulas=True),
    Format("csv", (".csv",), _read_text, _write_csv),
    Format("tsv", (".tsv",), _read_text, partial(_write_csv, name="tsv", separator="\t"), variety_of="csv"),
    Format("npy", (".npy",), _read_npy, _write_npy, _is_npy, is_binary=True, holds_one_array=True),
    Format("npz", (".npz",), _read_npz, _write_npz, lambda file: file.start.startswith(ZIP_MAGIC), is_binary=True),
    Format("safetensors", (".safetensors",), _read_safetensors, _write_safetensors, _is_safetensors, is_binary=True),
    Format("pytorch", (".pt", ".pth"), _read_pytorch, None, lambda f: f.ending in (".pt", ".pth"), is_binary=True),
    _input("xlsx", (".xlsx",), _read_xlsx),
    _input("parquet", (".parquet",), _read_parquet, b"PAR1\x15"),
    _input("mat", (".mat",), _read_mat, b"MATLAB 5", b"MATLAB 7"),
    _input("hdf5", (".h5", ".hdf5"), _read_hdf5, b"\x89HDF"),
    _input("gzip", tuple(f".{text}.gz" for text in ("csv", "tsv", "txt", "dat", "json")), _read_gzip, b"\x1f\x8b\x08"),
    Format("mtx", (".mtx",), None, _write_mtx, _refuse_mtx, holds_one_array=True),
    PLOT := Format("plot", (), None, _write_plot, picture_library="plotext"),
    _image("png", (".png",), None, partial(_write_image, "png"), is_binary=True),
    _image("svg", (".svg",), None, partial(_write_image, "svg")),
    _image("pdf", (".pdf",), None, partial(_write_image, "pdf"), is_binary=True),
)
FORMATS = {form.name: form for form in _TABLE}
FORMAT_CHOICES = tuple(form.name for form in _TABLE if form.write and not form.variety_of)  # what --format offers
INPUT_ENDINGS = tuple(ending for form in _TABLE if form.read for ending in form.endings)
# The endings that settle an output's format. Those of text do not: they give way to --format.
FORMAT_OF_ENDING = {ending: form for form in _TABLE if form.write and form is not TEXT for ending in form.endings}


def contents_of(file: InputFile) -> Contents:
    """Binary formats are asked first, so that their bytes are never taken as text, and later records before earlier."""
    candidates = sorted(_TABLE, key=lambda form: form.is_binary)[::-1]
    readers = (form.read for form in candidates if form.recognises and form.recognises(file))
    return (next(readers, None) or _read_text)(file)
