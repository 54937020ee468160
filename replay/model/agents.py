"""What a log's settings say of an agent. It loads no adapter, so that `ls` starts quickly."""

from sandreel.events.spec import AgentSpec


def stream_format(agent: AgentSpec) -> str | None:
    """A built-in agent's name, `text`, or None for an agent of the user's own."""
    if agent.settings is None:
        return None
    return str(agent.settings.get("format", "text")) if agent.name == "command" else agent.name


def model_of(agent: AgentSpec) -> str | None:
    model = (agent.settings or {}).get("model")
    return model if isinstance(model, str) else None
