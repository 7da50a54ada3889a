"""How often the screen is right: `python -m tests.benchmarks.screen [--programs N] [--first SEED] [OPTION...]`.

It prints each miss and each false alarm, then both rates. Other options, such as `--backend native`, go to each job.
"""

import argparse
from collections import Counter
from itertools import count

from tests.support.cancelling import random_job, verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0)
    arguments, options = parser.parse_known_args()
    tally, judged, seeds = Counter(), 0, count(arguments.first)
    while judged < arguments.programs:
        job = random_job(seed := next(seeds))
        found = verdicts(job, *options)
        judged += found is not None
        for name, (lost, warned) in (found or {}).items():
            tally[lost, warned] += 1
            if lost != warned:
                print("miss" if lost else "false alarm", seed, name, job.dtype, job.command, job.program, flush=True)
    print(f"{judged:,} programs, and {next(seeds) - arguments.first - judged} left out for another warning or an error")
    for lost, kind in ((True, "that lost over half of their digits"), (False, "that are sound")):
        total = tally[lost, True] + tally[lost, False]
        print(f"Of {total:,} results {kind}, {tally[lost, True]:,} were warned: {tally[lost, True] / total:.2%}")


if __name__ == "__main__":
    main()
