"""Four `minimize` jobs at once, with their own threads and with one each: `python tests/benchmarks/side_by_side.py`."""

import subprocess
import sys
import tempfile
import time

import numpy as np

NETWORK = "mean((tanh(tanh(X@W)@V)@u - y)**2)"
JOB = [sys.executable, "-m", "gradcli", "minimize", NETWORK, "data.npz", "--wrt", "W,V,u", "--method", "adam"]


def four_at_once(folder, *flags):
    start = time.perf_counter()
    jobs = [subprocess.Popen([*JOB, *flags, "-o", f"{n}.npz"], cwd=folder, stderr=subprocess.DEVNULL) for n in range(4)]
    assert not any([job.wait() for job in jobs])  # noqa: C419  (Each must be waited for.)
    return time.perf_counter() - start


def main():
    print("| Four jobs at once | Steps | Default threads | `--threads 1` | Ratio |")
    print("| --- | ---: | ---: | ---: | ---: |")
    random = np.random.default_rng(0)
    for rows, width, steps in ((256, 64, 2000), (2048, 128, 200)):
        shapes = {"X": (rows, width), "y": rows, "W": (width, width), "V": (width, width), "u": width}
        with tempfile.TemporaryDirectory() as folder:
            np.savez(f"{folder}/data.npz", **{name: random.normal(0, 0.2, shape) for name, shape in shapes.items()})
            for backend in ("auto", "numpy"):
                flags = ["--steps", str(steps), "--backend", backend]
                runs = [[four_at_once(folder, *flags, *more) for more in ([], ["--threads", "1"])] for _ in range(2)]
                own, one = np.min(runs, 0)
                cells = f"{steps} | {own:.2f} s | {one:.2f} s | {own / one:.2f}"
                print(f"| {rows} rows, two layers of {width}, `{backend}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
