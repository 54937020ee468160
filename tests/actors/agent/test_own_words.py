from datetime import UTC, datetime
from types import SimpleNamespace

from sandreel.actors.agent.protocol import Words
from sandreel.actors.agent.stream import Stream
from sandreel.events.commands import CommandOutput
from sandreel.events.spec import Rules


def test_an_adapters_own_kind_of_words_is_heard():
    class Quoted(Words, frozen=True):
        pass

    parser = SimpleNamespace(parse=lambda line: [Quoted(line.decode())])
    stream = Stream(SimpleNamespace(rules=Rules(), output=None), parser, meter=None)
    stream.read(CommandOutput.of("agent-1", "stdout", b"hello\n", role="agent"), datetime.now(UTC))
    assert stream.text == "hello\n"
