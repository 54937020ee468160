"""The tests that a check's output names as failed, in the summaries of the common runners."""

from sandreel.events.patterns import lazy_pattern

MOST_TESTS = 200
_LONGEST_LINE = 1000
_COLOUR = lazy_pattern(r"\x1b\[[0-9;]*m")
_TIME = r"(?: \([\d.]+ ?m?s\))?"
_BY_RUNNER = {
    "pytest": r"(?:FAILED|ERROR) ([^\s\[(:]+(?:\.py|::[^\s\[]+)(?:\[.*?\])?)(?: - .*)?",
    "unittest": r"(?:FAIL|ERROR): (\w+ \([\w.]+\)).*",
    "go": r"\s*--- FAIL: (\S+) \(.*",
    "cargo": r"test (.+) \.\.\. FAILED",
    "jest": r"  ● (?!Console$|Test suite failed)(.+)",
    "vitest": r" FAIL  (\S+ > .+)",
    "node": rf"✖ (?!failing tests:)(?!\d+ problems? )(.+?){_TIME}",
    "tap": r"\s*not ok \d+ (?!.*# (?i:todo|skip))(?:- )?(.+)",
    "rspec": r"rspec (\S+ # .+)",
    "surefire": r"\[ERROR\] (\S+) +(?:-- )?Time elapsed: .*<<< (?:FAILURE|ERROR)!",
    "gradle": r"(\w[\w.]* > .+) FAILED",
    "dotnet": r"  Failed (.+) \[[^\]]*\]",
}
_FAILED = lazy_pattern("|".join(_BY_RUNNER.values()))


class FailingTests:
    """Give it one command's output as it was read. `names` are in order, each once."""

    def __init__(self) -> None:
        self._found: dict[str, None] = {}
        self._partial: dict[str, str] = {}

    def feed(self, text: str, stream: str = "") -> None:
        *lines, rest = (self._partial.get(stream, "") + text).split("\n")
        self._partial[stream] = rest[:_LONGEST_LINE]
        for line in lines:
            match = _FAILED.fullmatch(_COLOUR.sub("", line[:_LONGEST_LINE]).rstrip())
            if match and len(self._found) < MOST_TESTS:
                self._found[match[match.lastindex or 0]] = None

    @property
    def names(self) -> list[str]:
        for stream in list(self._partial):
            self.feed("\n", stream)
        return list(self._found)


def failing_tests(output: str) -> list[str]:
    found = FailingTests()
    found.feed(output)
    return found.names
