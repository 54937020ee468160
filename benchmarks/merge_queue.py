"""Whether the merge queue keeps up with a fleet.

python -m benchmarks.merge_queue [checks] [night] [ratio] [--runs N] [--max-checks N] [--seeds 10]

checks: 40 runs, 20 at a time, with a check of `sleep 5`.
night: in the simulation, 200 runs, 20 at a time, with a five-minute check and some bad work.
ratio: 200 runs with no check on one branch, against the same on a branch each.
"""

import argparse
import statistics

from benchmarks.fleet import land
from tests.simulation.night import play_night


def checks(options: argparse.Namespace) -> None:
    flags = ["--sandbox", options.sandbox, "--check", "sleep 5"]
    flags += ["--max-checks", str(options.max_checks)] if options.max_checks else []
    landed = land(options.runs or 40, 20, flags)
    print(f"with a check of 5 s: {landed}, in {landed.moves} batches")


def night(options: argparse.Namespace) -> None:
    """The simulation raises if anything lands on which the check has not passed."""
    runs = options.runs or 200
    mornings = [play_night(seed, runs, 20, options.max_checks) for seed in range(options.seeds)]
    hours = [one.hours for one in mornings]
    print(
        f"simulated, {options.seeds} seeds: median {statistics.median(hours):.2f} h, longest "
        f"{max(hours):.2f} h; {statistics.median(one.checks for one in mornings):.0f} checks "
        f"begun; all {runs} runs completed, and at most "
        f"{max(one.told for one in mornings)} were told of a failure"
    )


def ratio(options: argparse.Namespace) -> None:
    runs, flags = options.runs or 200, ["--sandbox", options.sandbox]
    apart = land(runs, 50, [*flags, "--branch", "agent/{{FILE}}"])
    together = land(runs, 50, flags)
    print(f"on a branch each: {apart}")
    print(f"on one branch: {together}, in {together.moves} batches")
    print(
        f"ratio: {together.seconds / apart.seconds:.2f} "
        f"({together.cpu_seconds / apart.cpu_seconds:.2f} in CPU time)"
    )


CASES = {"checks": checks, "night": night, "ratio": ratio}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--runs", type=int)
    parser.add_argument("--max-checks", type=int)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--sandbox", default="none")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    for name in options.cases or CASES:
        CASES[name](options)


if __name__ == "__main__":
    main()
