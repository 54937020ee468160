"""What a check's own workspace and sandbox add to a run, in a small repository with no hooks.

python -m benchmarks.check [--sandbox none bubblewrap docker] [--image IMAGE] [--repeats 11]
"""

import argparse
import statistics
from pathlib import Path

import sandreel
from benchmarks.common import make_repo, scratch
from sandreel.actors.sandbox.backends.catalog import FACTORIES
from sandreel.events.checks import DefinitionRequested
from sandreel.events.landing import CheckFinished


def seconds_for_the_check(repo: Path, sandbox: sandreel.Sandbox) -> float:
    """From the candidate to the verdict, with the check `true`."""
    clocks = []

    def watch(record: sandreel.Record) -> None:
        if isinstance(record.event, DefinitionRequested | CheckFinished):
            clocks.append(record.clock)

    agent = sandreel.command("echo more >> work && git add work && git commit -qm Work")
    sandreel.run_sync(
        agent=agent, sandbox=sandbox, cwd=repo, prompt="Go.", check="true", on_event=watch
    )
    began, ended = clocks
    return ended - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandbox", nargs="+", default=["none", "bubblewrap"])
    parser.add_argument("--image", help="for a container; it needs git")
    parser.add_argument("--repeats", type=int, default=11)
    options = parser.parse_args()
    with scratch() as folder:
        repo = make_repo(folder / "repo")
        for name in options.sandbox:
            in_container = name in ("docker", "podman")
            settings = {"image": options.image, "network": False} if in_container else {}
            sandbox = FACTORIES[name](**settings)
            times = [seconds_for_the_check(repo, sandbox) for _ in range(options.repeats)]
            print(f"a check under {name}: {statistics.median(times):.2f} s")


if __name__ == "__main__":
    main()
