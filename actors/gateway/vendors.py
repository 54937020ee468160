"""For each built-in CLI: where its model is, and whether the Gateway can hold its credential.

Log-ins and cloud credentials stay with the CLI, which tunnels to the hosts that its vendor lists.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from sandreel.actors.gateway import hosts

Env = Mapping[str, str]


class Api(NamedTuple):
    """A provider's API, the variables that may hold its key, and the one that may move it."""

    provider: str
    url: str
    keys: tuple[str, ...]
    url_variable: str = ""


class Vendor(NamedTuple):
    """The APIs that the CLI would call, and the hosts that it needs if it keeps its credential."""

    apis: tuple[Api, ...]
    kept: Literal["login", "cloud", "own"] | None = None
    hosts: tuple[str, ...] = ()
    routine: tuple[str, ...] = ()
    at_start: tuple[str, ...] = ()


_ANTHROPIC = ("api.anthropic.com", "claude.ai", "platform.claude.com", "console.anthropic.com")
_OPENAI = ("chatgpt.com", "auth.openai.com", "api.openai.com")
_GOOGLE_LOGIN = ("oauth2.googleapis.com", "www.googleapis.com", "cloudcode-pa.googleapis.com")
_GOOGLE_CLOUD = ("oauth2.googleapis.com", "sts.googleapis.com", "iamcredentials.googleapis.com")
_COPILOT = ("api.github.com", "*.githubcopilot.com")
_LOGINS = {
    "anthropic": _ANTHROPIC,
    "openai": _OPENAI,
    "openai-codex": _OPENAI,
    "google": _GOOGLE_LOGIN,
    "github-copilot": _COPILOT,
    "opencode": ("opencode.ai",),
}
_GEMINI = "https://generativelanguage.googleapis.com"
_GOOGLE_KEYS = ("GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY")
PROVIDERS = (
    Api("anthropic", "https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL"),
    Api("openai", "https://api.openai.com/v1", ("OPENAI_API_KEY",), "OPENAI_BASE_URL"),
    Api("google", f"{_GEMINI}/v1beta", _GOOGLE_KEYS),
    Api("openrouter", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
    Api("deepseek", "https://api.deepseek.com", ("DEEPSEEK_API_KEY",)),
    Api("groq", "https://api.groq.com/openai/v1", ("GROQ_API_KEY",)),
    Api("mistral", "https://api.mistral.ai/v1", ("MISTRAL_API_KEY",)),
    Api("xai", "https://api.x.ai/v1", ("XAI_API_KEY",)),
)


def hosts_of(urls: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(f"{place[0]}:{place[1]}" for url in urls if (place := hosts.of_url(url or "")))


def _is_on(env: Env, name: str) -> bool:
    return env.get(name, "").lower() not in ("", "0", "false")


def _bedrock(env: Env) -> tuple[str, ...]:
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1"
    services = ("bedrock-runtime", "bedrock", "sts", "portal.sso", "oidc")
    return (*(f"{service}.{region}.amazonaws.com" for service in services), "sts.amazonaws.com")


def _vertex(env: Env) -> tuple[str, ...]:
    names = ("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION", "VERTEX_LOCATION", "VERTEX_REGION_")
    regions = {"us-east5", "us-central1", *(v for k, v in env.items() if k.startswith(names))}
    regional = (f"{region}-aiplatform.googleapis.com" for region in sorted(regions))
    return ("aiplatform.googleapis.com", *regional, *_GOOGLE_CLOUD)


def _foundry(env: Env) -> tuple[str, ...]:
    resource = env.get("ANTHROPIC_FOUNDRY_RESOURCE", "")
    own = (f"{resource.lower()}.services.ai.azure.com",) if resource else ()
    return (*own, "login.microsoftonline.com")


def _claude_code(settings: Mapping[str, Any], env: Env) -> Vendor:
    routine = ("api.anthropic.com", "http-intake.logs.us5.datadoghq.com", "downloads.claude.ai")
    for name, needed in {"BEDROCK": _bedrock, "VERTEX": _vertex, "FOUNDRY": _foundry}.items():
        if _is_on(env, f"CLAUDE_CODE_USE_{name}"):
            own = hosts_of([env.get(f"ANTHROPIC_{name}_BASE_URL")])
            return Vendor((), "cloud", (*own, *needed(env)), routine)
    keys = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    api = Api("anthropic", "https://api.anthropic.com", keys, "ANTHROPIC_BASE_URL")
    # Given both, it uses the key.
    subscribes = env.get("CLAUDE_CODE_OAUTH_TOKEN") and not any(map(env.get, keys))
    return Vendor((api,), "login" if subscribes else None, _ANTHROPIC, routine)


def _codex(settings: Mapping[str, Any], env: Env) -> Vendor:
    keys = ("CODEX_API_KEY", "OPENAI_API_KEY")
    api = Api("codex", "https://api.openai.com/v1", keys, "OPENAI_BASE_URL")
    vendor = Vendor((api,), None, _OPENAI, ("ab.chatgpt.com",), ("chatgpt.com",))
    if any(word.startswith(("model_provider=", "--oss")) for word in settings["args"]):
        return Vendor((), "own", routine=vendor.routine)
    subscribes = env.get("CODEX_ACCESS_TOKEN") or env.get("CODEX_AUTH_JSON")
    return vendor._replace(kept="login") if subscribes and not env.get(keys[0]) else vendor


def _gemini(settings: Mapping[str, Any], env: Env) -> Vendor:
    routine = ("play.googleapis.com",)
    if env.get("GEMINI_OAUTH_JSON"):
        return Vendor((), "login", _GOOGLE_LOGIN, routine)
    if _is_on(env, "GOOGLE_GENAI_USE_VERTEXAI"):
        own = hosts_of([env.get("GOOGLE_VERTEX_BASE_URL")])
        return Vendor((), "cloud", (*own, *_vertex(env)), routine)
    api = Api("google", _GEMINI, ("GEMINI_API_KEY",), "GOOGLE_GEMINI_BASE_URL")
    return Vendor((api,), routine=routine)


def _copilot(settings: Mapping[str, Any], env: Env) -> Vendor:
    variable, routine = "COPILOT_PROVIDER_BASE_URL", ("telemetry.individual.githubcopilot.com",)
    if not (settings["base_url"] or env.get(variable)):
        return Vendor((), "login", _COPILOT, routine)
    keys = ("COPILOT_PROVIDER_API_KEY", "COPILOT_PROVIDER_BEARER_TOKEN")
    return Vendor((Api("copilot", "", keys, variable),), None, (), routine, ("api.github.com",))


def _of_provider(settings: Mapping[str, Any], env: Env, logins: tuple[str, ...]) -> Vendor:
    """OpenCode and Pi name a model as provider/model, or else choose by the keys that they see."""
    provider, slash, _ = (settings["model"] or "").partition("/")
    names = (provider,) if slash else (*(api.provider for api in PROVIDERS), "opencode")
    apis = tuple(api for api in PROVIDERS if api.provider in names)
    if provider in ("amazon-bedrock", "google-vertex", "google-vertex-anthropic"):
        return Vendor((), "cloud", _bedrock(env) if provider[0] == "a" else _vertex(env))
    if settings["base_url"] and not apis:
        apis = (Api(provider, "", (f"{provider.upper().replace('-', '_')}_API_KEY",)),)
    needed = tuple(dict.fromkeys(host for name in names for host in _LOGINS.get(name, ())))
    # The shape of a key tells Pi that it is a subscription's token.
    if any(map(env.get, logins)) or env.get("ANTHROPIC_API_KEY", "").startswith("sk-ant-oat"):
        return Vendor(apis, "login", (*needed, *hosts_of(api.url for api in apis)))
    return Vendor(apis, None if apis else "own", needed if slash else ("opencode.ai",))


def _opencode(settings: Mapping[str, Any], env: Env) -> Vendor:
    vendor = _of_provider(settings, env, ("OPENCODE_AUTH_CONTENT",))
    routine = ("models.opencode.ai", "models.dev")
    return vendor._replace(routine=routine)


def _pi(settings: Mapping[str, Any], env: Env) -> Vendor:
    vendor = _of_provider(settings, env, ("PI_AUTH_JSON", "ANTHROPIC_OAUTH_TOKEN"))
    apis = tuple(api._replace(url_variable="") for api in vendor.apis)
    return vendor._replace(apis=apis, routine=("pi.dev",))


VENDORS: dict[str, Callable[[Mapping[str, Any], Env], Vendor]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "gemini": _gemini,
    "copilot": _copilot,
    "opencode": _opencode,
    "pi": _pi,
}


def of_a_command(env: Env) -> Vendor:
    """It keeps its own key, and may reach the providers whose keys and base URLs it was given."""
    urls = [env.get(api.url_variable) for api in PROVIDERS]
    urls += (api.url for api in PROVIDERS if any(map(env.get, api.keys)))
    login = _ANTHROPIC if env.get("CLAUDE_CODE_OAUTH_TOKEN") else ()
    return Vendor((), "own", (*hosts_of(urls), *login))
