"""Run the real machines in a seeded fake world, and check every history."""

import argparse
import gc
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.histories import histories, play
from tests.simulation.survey import Survey, survey
from tests.simulation.world import BLOWS

BATCH = 250
MOST_SHOWN = 20


def blows(text):
    pairs = [] if text == "none" else [part.split("@") for part in text.split(",")]
    if any(blow not in BLOWS for blow, _ in pairs):
        raise ValueError(text)
    return {int(position): blow for blow, position in pairs}


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def one_seed(seed, given):
    played = histories(seed, sweep=True) if given is None else [play(seed, given)]
    for count, history in enumerate(played, 1):  # noqa: B007
        if history.violation or given is not None:
            print(history.tell())
        if history.violation:
            return 1
    print(f"Seed {seed}: nothing broke. Histories played: {count}.")
    return 0


def many_seeds(seeds, sweep_every, jobs):
    batches = [seeds[at : at + BATCH] for at in range(0, len(seeds), BATCH)]
    total = Survey()
    with ProcessPoolExecutor(jobs) as pool:
        for found in pool.map(partial(survey, sweep_every=sweep_every), batches):
            for seed, broken, command in found.failures[: max(MOST_SHOWN - len(total.failures), 0)]:
                print(f"Seed {seed} broke {broken}\n    {command}", flush=True)
            total.add(found)
            if sys.stderr.isatty():
                print(f"{total.counts['seeds']:,} seeds", end="\r", file=sys.stderr)
    summary = (
        "{seeds:,} seeds, {histories:,} histories, {positions:,} positions, {blows:,} blows, "
        "{seconds:.0f} CPU-seconds"
    )
    print(f"{summary.format_map(total.counts)}: {len(total.failures):,} seeds failed.")
    return 1 if total.failures else 0


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=positive, default=1000, metavar="N", help="how many seeds to play")
    add("--first", type=int, default=0, metavar="S", help="the first of them")
    add("--sweep-every", type=positive, default=500, metavar="N", help="strike at every position")
    add("--jobs", type=positive, default=os.cpu_count(), metavar="N", help="processes to use")
    add("--seed", type=int, metavar="S", help="play this seed only, struck at every position")
    add("--blows", type=blows, help="with --seed, tell one history: kill@40,stop@52, or none")
    options = parser.parse_args(argv)
    if options.seed is not None:
        return one_seed(options.seed, options.blows)
    if options.blows is not None:
        parser.error("--blows needs --seed")
    seeds = range(options.first, options.first + options.seeds)
    return many_seeds(seeds, options.sweep_every, options.jobs)


if __name__ == "__main__":
    gc.set_threshold(50_000)  # At the usual 700, collections take a tenth of the time.
    sys.exit(main())
