"""How an agent is given what people have told it."""

from collections.abc import Sequence

from sandreel.events.outcome import Message

GO_ON = (
    "Your commits and files are as you left them, but any command that was running has been ended. "
    "Go on with the task from where you stopped, and end as it says."
)


def after_the_prompt(messages: Sequence[Message]) -> str | None:
    """For a new conversation, which knows neither the questions nor the answers."""
    if not messages:
        return None
    told = ["You have been told this about the task, and it overrides what is said above."]
    for message in messages:
        if message.question:
            told.append(f"An earlier attempt stopped with these words:\n\n{message.question}")
        told.append(_words(message))
    return "\n\n".join(told)


def in_conversation(messages: Sequence[Message]) -> str | None:
    return "\n\n".join(map(_words, messages)) or None


def _words(message: Message) -> str:
    return f"A message from {message.sender}:\n\n{message.text}"
