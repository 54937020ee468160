"""Sandreel and Sandcastle in turn, each through its library, on the same agent.

python -m benchmarks.compare [--repeats 5] [--only WORD] [--base-image IMAGE]

It needs npm. The Docker cases need an engine, and an image with git to build on.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.common import AGENT, Timing, make_repo, scratch, timed

SANDCASTLE = "@ai-hero/sandcastle@0.13"
DRIVERS = Path(__file__).with_name("drivers").resolve()
IMAGE = "sandreel-benchmark"
LIMIT = 120
# Sandcastle runs the image's own entry point, and expects this home.
DOCKERFILE = """
FROM {base}
COPY claude /usr/local/bin/claude
RUN mkdir -p /home/agent && chown {user} /home/agent
USER {user}
ENTRYPOINT ["sleep", "infinity"]
"""


@dataclass(frozen=True)
class Case:
    title: str
    prompt: str = "nothing"
    iterations: int = 1
    runs: int = 1
    image: str | None = None


CASES = (
    Case("one empty run"),
    Case("20 iterations", iterations=20),
    Case("200 runs at once", runs=200),
    Case("200,000 tool results", "results 200000"),
    Case("10,000 text lines", "words 10000"),
    Case("Docker, 5 iterations", iterations=5, image=IMAGE),
    Case("Docker, 20 runs at once", runs=20, image=IMAGE),
)


def install(folder: Path, base_image: str | None) -> dict[str, list[str | Path]]:
    """The command of each side."""
    npm = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", str(folder), SANDCASTLE]
    subprocess.run(npm, check=True)
    # The PATH has these and the system's own, so that no real agent can be started.
    (folder / "bin").mkdir()
    shutil.copy(AGENT, folder / "bin/claude")
    for name in ("git", "node", "docker"):
        if found := shutil.which(name):
            (folder / "bin" / name).symlink_to(found)
    if base_image:
        context = folder / "image"
        context.mkdir()
        shutil.copy(AGENT, context / "claude")
        user = f"{os.getuid()}:{os.getgid()}"
        (context / "Dockerfile").write_text(DOCKERFILE.format(base=base_image, user=user))
        build = [sys.executable, "-m", "sandreel", "build-image", "--sandbox", "docker"]
        build += ["--dockerfile", str(context / "Dockerfile"), "--image", IMAGE]
        subprocess.run(build, cwd=make_repo(folder / "builder"), check=True, capture_output=True)
    return {
        "Sandcastle": [folder / "bin/node", shutil.copy(DRIVERS / "theirs.mjs", folder)],
        "Sandreel": [sys.executable, DRIVERS / "ours.py"],
    }


def measure(command: list[str | Path], case: Case, folder: Path) -> tuple[Timing, int]:
    """In a fresh repository and HOME. Also how many runs failed."""
    with tempfile.TemporaryDirectory(dir=folder) as place:
        repo, home = make_repo(Path(place, "repo")), Path(place, "home")
        home.mkdir()
        for own in (".sandreel", ".sandcastle"):  # A secret, so that masking is measured too.
            (repo / own).mkdir()
            (repo / own / ".env").write_text("API_KEY=sk-0123456789abcdef\n")
        env = {"HOME": str(home), "PATH": f"{folder}/bin:/usr/bin:/bin"}
        env |= {name: os.environ[name] for name in ("DOCKER_HOST",) if name in os.environ}
        timing = timed([*command, json.dumps(asdict(case))], repo, env, LIMIT)
    return timing, case.runs if timing.status else int(timing.output.split()[-1])


def summary(tries: list[tuple[Timing, int]]) -> tuple[float, str]:
    seconds = statistics.median(timing.seconds for timing, _ in tries)
    megabytes = statistics.median(timing.megabytes for timing, _ in tries)
    failed = max(failed for _, failed in tries)
    return seconds, f"{seconds:.2f} s, {megabytes:.0f} MB, {failed} failed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", default="")
    parser.add_argument("--base-image", default=os.environ.get("SANDREEL_TEST_IMAGE"))
    options = parser.parse_args()
    with scratch() as folder:
        sides = install(folder, options.base_image)
        print("| Case | Sandcastle | Sandreel | Times faster |\n|---|---|---|---|")
        for case in (case for case in CASES if options.only in case.title):
            if case.image and not options.base_image:
                print(f"| {case.title} | not run, as there is no --base-image | | |")
                continue
            rounds = [
                [measure(command, case, folder) for command in sides.values()]
                for _ in range(options.repeats)
            ]
            theirs, ours = (summary(list(tries)) for tries in zip(*rounds, strict=True))
            ratio = theirs[0] / ours[0]
            print(f"| {case.title} | {theirs[1]} | {ours[1]} | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    main()
