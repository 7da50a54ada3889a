import os
from pathlib import Path

# Tests keep their compiled kernels out of the home folder, and leave the cores to parallel test processes.
os.environ.setdefault("GRADCLI_CACHE_DIR", str(Path(__file__).parent.parent / ".pytest_cache" / "kernels"))
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
