"""All that an adapter made of a stream, for tests to look at."""

from dataclasses import dataclass

from sandreel.actors.agent.meter import Meter
from sandreel.actors.agent.protocol import Conversation, Finished, Metered, Turn, Words


@dataclass
class Reading:
    items: list
    exit_code: int | None
    stdout: bytes
    stderr: str

    def all(self, kind):
        return [item for item in self.items if isinstance(item, kind)]

    @property
    def messages(self):
        joined = "".join(words.text + "\0" * words.ends for words in self.all(Words))
        return joined.split("\0")[:-1]

    @property
    def usage(self):
        meter = Meter()
        for item in self.all(Metered):
            meter.take(item)
        return meter.usage

    @property
    def conversation(self):
        return self.all(Conversation)[-1].id

    @property
    def failure(self):
        return self.all(Finished)[-1].failure


def read(agent, stdout, exit_code=0, stderr="", turn=None):
    parser = agent.parser(turn or Turn())
    items = [item for line in stdout.split(b"\n") for item in parser.parse(line)]
    return Reading([*items, *parser.close(exit_code, stderr)], exit_code, stdout, stderr)
