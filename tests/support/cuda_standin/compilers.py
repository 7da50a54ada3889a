"""Compiling each kernel twice: by the real NVRTC, to show that it is valid, and for the host, to run it."""

import ctypes
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import scipy.special

from gradcli.backends.cuda.device import OPTIONS
from gradcli.backends.cuda.module import prelude

HERE = Path(__file__).parent
HOST_COMPILER = shutil.which("c++") if sys.platform == "linux" else None
FUNCTION = re.compile(r'^(?:INLINE int|extern "C" __global__ void) ((?:stage|kernel)_\w+)\(.*?^}\n', re.M | re.S)


@cache
def nvrtc():
    """The library from the package nvidia-cuda-nvrtc, or None."""
    spec = find_spec("nvidia")
    for folder in spec.submodule_search_locations if spec else ():
        for library in Path(folder).glob("cu1*/lib/libnvrtc.so.*"):
            for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(str(builtins))
            return ctypes.CDLL(str(library))
    return None


def compile_for_device(source, architecture=None):
    """The PTX. For an architecture such as "sm_90" it is optimised and assembled too, which takes far longer."""
    library, program = nvrtc(), ctypes.c_void_p()
    options = [*OPTIONS, *([f"-arch={architecture}"] if architecture else ["-arch=compute_75", "--Ofast-compile=max"])]
    assert not library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    failed = library.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * 9)(*map(str.encode, options)))
    what, size = "ProgramLog" if failed else "PTX", ctypes.c_size_t()
    getattr(library, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(library, f"nvrtcGet{what}")(program, text)
    library.nvrtcDestroyProgram(ctypes.byref(program))
    assert not failed, "\n".join(re.findall(r"^.*error.*\n?.*", text.value.decode(), re.M)[:9])
    return text.value.decode()


@ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_char_p, ctypes.c_double)
def _from_scipy(name, x):
    with np.errstate(all="ignore"):
        return getattr(scipy.special, name.decode())(x)


class Kernels:
    """Every kernel met so far, by name. Many in one call to `add` compile far faster than one at a time."""

    def __init__(self, folder):
        self.folder, self.entries = folder, {}
        self.threads = self._build((HERE / "threads.cpp").read_text(), ctypes.RTLD_GLOBAL)
        self.threads.launch.restype = ctypes.c_bool
        ctypes.c_void_p.in_dll(self.threads, "scipy_callback").value = ctypes.cast(_from_scipy, ctypes.c_void_p).value

    def _build(self, source, mode=ctypes.RTLD_LOCAL):
        target = self.folder / f"{len(list(self.folder.iterdir()))}.so"
        flags = ["-std=c++17", "-O0", "-w", "-ffp-contract=off", "-shared", "-fPIC", "-pipe", "-x", "c++", "-"]
        done = subprocess.run([HOST_COMPILER, *flags, "-o", target], input=source, capture_output=True, text=True)
        assert not done.returncode, done.stderr[:3000]
        return ctypes.CDLL(str(target), mode)

    def add(self, source):
        functions = {match[1]: match[0] for match in FUNCTION.finditer(source)}
        new = {name: text for name, text in functions.items() if name[0] == "k" and name not in self.entries}
        if not new:
            return
        stages = dict.fromkeys(re.findall(r"stage_\w+", "".join(new.values())))
        source = prelude() + "".join([*map(functions.get, stages), *new.values()])
        counts, callers = {}, []
        for name, text in new.items():
            types = re.findall(r"[(,] ?([\w ]+\*)", text.partition("\n")[0])
            args = ", ".join(f"({kind})a[{place}]" for place, kind in enumerate(types))
            callers.append(f'extern "C" void call_{name}(void** a) {{ {name}({args}); }}\n')
            counts[name] = len(types)
        with ThreadPoolExecutor(1) as pool:
            building = pool.submit(self._build, (HERE / "shim.h").read_text() + source + "".join(callers) + "}")
            if nvrtc():
                compile_for_device(source)
        self.entries |= {name: (getattr(building.result(), "call_" + name), counts[name]) for name in new}

    def launch(self, name, blocks, threads, addresses):
        function, count = self.entries[name]
        assert len(addresses) == count
        assert 1 <= blocks < 2**31 and 1 <= threads <= 1024
        met = self.threads.launch(function, (ctypes.c_void_p * count)(*addresses), blocks, threads)
        assert met, "the threads of a block did not all reach the same barriers"
