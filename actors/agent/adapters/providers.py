"""Model providers, for the agents whose models are named `provider/model`."""

from sandreel.actors.errors import UsageError

PROVIDER_KEYS = {
    "anthropic": "ANTHROPIC_API_KEY",
    "openai": "OPENAI_API_KEY",
    "google": "GEMINI_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
    "opencode": "OPENCODE_API_KEY",
    "deepseek": "DEEPSEEK_API_KEY",
    "groq": "GROQ_API_KEY",
    "mistral": "MISTRAL_API_KEY",
    "xai": "XAI_API_KEY",
}


def provider_of(model: str | None) -> str | None:
    return model.partition("/")[0] if model and "/" in model else None


def keys_for(model: str | None) -> tuple[str, ...]:
    """The keys that this model may need. The sandbox gets no other provider's from the host."""
    provider = provider_of(model)
    if provider is None:
        return PROVIDER_KEYS["anthropic"], PROVIDER_KEYS["openai"], PROVIDER_KEYS["google"]
    return (PROVIDER_KEYS[provider],) if provider in PROVIDER_KEYS else ()


def base_urls(model: str | None, base_url: str | None, routes: dict[str, str]) -> dict[str, str]:
    """By provider: the Gateway's routes, or else the user's own address."""
    return routes or ({provider_of(model) or "": base_url} if base_url else {})


def needs_key(model: str | None) -> bool:
    # OpenCode's own service has models that are free.
    return provider_of(model) in PROVIDER_KEYS.keys() - {"opencode"}


def check_gateway(agent: str, model: str | None, base_url: str | None) -> None:
    if base_url is not None and provider_of(model) is None:
        raise UsageError(
            f"The agent {agent} needs to know which provider base_url stands in for. "
            "Name the model as provider/model."
        )
