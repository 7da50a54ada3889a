import os
import signal
from pathlib import Path

# Tests keep their compiled kernels out of the home folder, and leave the cores to parallel test processes.
os.environ.setdefault("GRADCLI_CACHE_DIR", str(Path(__file__).parent.parent / ".pytest_cache" / "kernels"))
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A run in the background inherits an ignored Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
