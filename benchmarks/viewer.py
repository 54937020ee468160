"""How the viewer does on a run of 100,000 events, in headless Chromium.

python -m benchmarks.viewer [--events 100000]
"""

import argparse
import shlex
import statistics
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.common import SANDREEL, make_repo, must, scratch, timed
from tests.support.browser import chromium

OPENINGS = 5
# Each round is a message, a tool call and its result, and gives two events.
AGENT = r"""
BEGIN {
  for (n = 1; n <= rounds; n++) {
    head = "{\"type\":\"assistant\",\"message\":{\"content\":[{\"type\":"
    print head "\"text\",\"text\":\"Now I will look at module " n " and run its tests.\"}]}}"
    print head "\"tool_use\",\"id\":\"t" n "\",\"name\":\"Bash\"," \
      "\"input\":{\"command\":\"pytest tests/test_" n ".py\"}}]}}"
    print "{\"type\":\"user\",\"message\":{\"content\":[{\"type\":\"tool_result\"," \
      "\"tool_use_id\":\"t" n "\",\"content\":\"12 passed in 0.31s\"}]}}"
  }
  print "{\"type\":\"result\"}"
}
"""

# The milliseconds from the start of navigation to the frame after both are in the page.
FIRST_SCREEN = """window.firstScreen = new Promise((shown) => {
  const look = () => document.querySelector(".outcome") && document.querySelector(".entry.tool")
    ? requestAnimationFrame(() => shown(performance.now())) : requestAnimationFrame(look);
  look();
});"""

# Does something before each of 120 frames, and gives the milliseconds between them.
FRAMES = """async (what) => {
  const scrubber = document.querySelector(".scrubber");
  const list = document.querySelector("#panel-transcript .long");
  const acts = {
    scrubbing(frame) {
      scrubber.value = (scrubber.max * frame) / 120;
      scrubber.dispatchEvent(new Event("input"));
    },
    stepping: () => document.querySelector("[aria-label='Previous event']").click(),
    scrolling: () => (list.scrollTop -= 120),
    zooming: (frame) => document.querySelector(`[aria-label='Zoom ${frame & 4 ? "out" : "in"}']`)
      .click(),
  };
  const gaps = [];
  for (let frame = 0, last = performance.now(); frame < 120; frame++) {
    acts[what](frame);
    await new Promise(requestAnimationFrame);
    gaps.push(performance.now() - last);
    last = performance.now();
  }
  return gaps;
}"""


def make_run(repo: Path, events: int) -> None:
    agent = f"awk -v rounds={events // 2} {shlex.quote(AGENT)}"
    flags = ("--agent-command", agent, "--agent-format", "claude-code", "--sandbox", "none")
    must(timed([*SANDREEL, "run", "--prompt", "Go.", *flags], repo))


def first_screen(browser, url: str):
    """Gives the page, and the seconds until it showed the outcome and the transcript."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(300_000)
    page.add_init_script(FIRST_SCREEN)
    page.goto(url)
    return page, page.evaluate("window.firstScreen") / 1000


def measure(page, rounds: int) -> None:
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(one["value"] for one in metrics if one["name"] == "TaskDuration")

    page.keyboard.press("t")
    page.wait_for_selector(".where:not(:empty)")
    seconds = page.evaluate("performance.now()") / 1000
    print(f"  all of it read, with its seal and timeline: {seconds:.1f} s")
    for what in ("scrubbing", "stepping", "scrolling", "zooming"):
        before = busy()
        gaps = sorted(page.evaluate(FRAMES, what))
        print(
            f"  {what}: a frame every {statistics.median(gaps):.0f} ms, 95% within "
            f"{gaps[113]:.0f} ms, {(busy() - before) / 120 * 1000:.1f} ms of script and layout each"
        )
    began = time.perf_counter()
    page.fill("input.search", f"test_{rounds}.py")
    page.wait_for_selector("mark.current")
    print(f"  a search of all of it: {time.perf_counter() - began:.1f} s")
    print(f"  elements in the page: {page.locator('main *').count():,}")
    page.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    events = parser.parse_args().events
    with scratch() as folder, chromium() as browser:
        repo = make_repo(folder / "repo")
        make_run(repo, events)
        argv, quiet = [*SANDREEL, "ui", "last", "--no-browser"], subprocess.DEVNULL
        openings = []
        for number in range(OPENINGS):  # Each time with a new server, which has read nothing.
            with subprocess.Popen(argv, cwd=repo, stdout=subprocess.PIPE, stderr=quiet) as server:
                try:
                    url = server.stdout.readline().decode().strip()
                    page, seconds = first_screen(browser, url)
                    openings.append(seconds)
                    if number < OPENINGS - 1:
                        page.close()
                        continue
                    middle, worst = statistics.median(openings), max(openings)
                    print(f"Served:\n  first screen: {middle:.2f} s, at worst {worst:.2f} s")
                    measure(page, events // 2)
                    process = psutil.Process(server.pid)
                    cpu, memory = sum(process.cpu_times()[:2]), process.memory_info().rss / 1e6
                    print(f"  the server: {cpu:.1f} CPU-seconds in all, {memory:.0f} MB")
                finally:
                    server.terminate()
        file = folder / "run.html"
        export = must(timed([*SANDREEL, "export", "--format", "html", "-o", file], repo))
        print(f"One file of {file.stat().st_size / 1e6:.0f} MB, written in {export.seconds:.1f} s:")
        page, seconds = first_screen(browser, file.as_uri())
        print(f"  first screen: {seconds:.2f} s")
        measure(page, events // 2)


if __name__ == "__main__":
    main()
