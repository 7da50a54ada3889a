"""The whole trial of --expect, at full size. It needs PyTorch.

python -m tests.benchmarks.verdicts [--seed N] [--width N] [--dtype NAME] [--all] [KERNEL...]
"""

import argparse
import time
from collections import Counter

from tests.support.kernel_trial import DTYPES, KERNELS, trial


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", help="by default, all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--width", type=int, default=2048, help="of a row")
    parser.add_argument("--dtype", action="append", choices=DTYPES)
    parser.add_argument("--all", action="store_true", help="list the right verdicts too")
    options = parser.parse_args()
    names = options.kernels or list(KERNELS)
    for dtype in options.dtype or DTYPES:
        counts, slowest = Counter(), (0, "")
        for name in names:
            start = time.process_time()
            for case in trial(name, dtype, options.width, options.seed):
                slowest, start = max(slowest, (time.process_time() - start, case.name)), time.process_time()
                kind = "sound" if case.is_sound else "bugs"
                counts.update([kind, f"{kind} judged rightly"] if case.is_right else [kind])
                faults = ["within rounding" if case.is_excused else "wrong verdict"] * (not case.is_right)
                faults += ["false cause"] * (not case.cause_is_true)
                faults += ["no cause"] * case.cause_is_missing
                counts.update(faults + ["causes"] * bool(case.cause))
                if faults or options.all:
                    said = case.cause if case.is_right else case.message
                    print(f"{dtype} {case.name} ({case.size:.2g} roundings): {', '.join(faults)}: {said}", flush=True)
        print(f"{dtype}: {dict(counts)}; at most {slowest[0]:.1f} s of CPU, for {slowest[1]}", flush=True)


if __name__ == "__main__":
    main()
