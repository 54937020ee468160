"""The providers' APIs and hosts, from which each built-in CLI's `vendor` method chooses.

Log-ins and cloud credentials stay with the CLI, which tunnels to the hosts that its vendor lists.
"""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from sandreel.actors.gateway import hosts

Env = Mapping[str, str]


class Api(NamedTuple):
    """A provider's API, the variables that may hold its key, and the one that may move it."""

    provider: str
    url: str
    keys: tuple[str, ...]
    url_variable: str = ""
    url_in_arguments: bool = False
    """The CLI gets the Gateway's URL on its command line, which every local user can read. The
    Gateway then serves only requests that also carry the key's placeholder."""


class Vendor(NamedTuple):
    """The APIs that the CLI would call, and the hosts that it needs if it keeps its credential."""

    apis: tuple[Api, ...]
    kept: Literal["login", "cloud", "own"] | None = None
    hosts: tuple[str, ...] = ()
    routine: tuple[str, ...] = ()
    at_start: tuple[str, ...] = ()


ANTHROPIC_HOSTS = ("api.anthropic.com", "claude.ai", "platform.claude.com", "console.anthropic.com")
OPENAI_HOSTS = ("chatgpt.com", "auth.openai.com", "api.openai.com")
GOOGLE_LOGIN_HOSTS = ("oauth2.googleapis.com", "www.googleapis.com", "cloudcode-pa.googleapis.com")
_GOOGLE_CLOUD = ("oauth2.googleapis.com", "sts.googleapis.com", "iamcredentials.googleapis.com")
COPILOT_HOSTS = ("api.github.com", "*.githubcopilot.com")
_LOGINS = {
    "anthropic": ANTHROPIC_HOSTS,
    "openai": OPENAI_HOSTS,
    "openai-codex": OPENAI_HOSTS,
    "google": GOOGLE_LOGIN_HOSTS,
    "github-copilot": COPILOT_HOSTS,
    "opencode": ("opencode.ai",),
}
GEMINI_URL = "https://generativelanguage.googleapis.com"
_GOOGLE_KEYS = ("GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY")
PROVIDERS = (
    Api("anthropic", "https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL"),
    Api("openai", "https://api.openai.com/v1", ("OPENAI_API_KEY",), "OPENAI_BASE_URL"),
    Api("google", f"{GEMINI_URL}/v1beta", _GOOGLE_KEYS),
    Api("openrouter", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
    Api("deepseek", "https://api.deepseek.com", ("DEEPSEEK_API_KEY",)),
    Api("groq", "https://api.groq.com/openai/v1", ("GROQ_API_KEY",)),
    Api("mistral", "https://api.mistral.ai/v1", ("MISTRAL_API_KEY",)),
    Api("xai", "https://api.x.ai/v1", ("XAI_API_KEY",)),
)


def hosts_of(urls: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(f"{place[0]}:{place[1]}" for url in urls if (place := hosts.of_url(url or "")))


def is_on(env: Env, name: str) -> bool:
    return env.get(name, "").lower() not in ("", "0", "false")


def bedrock_hosts(env: Env) -> tuple[str, ...]:
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1"
    services = ("bedrock-runtime", "bedrock", "sts", "portal.sso", "oidc")
    return (*(f"{service}.{region}.amazonaws.com" for service in services), "sts.amazonaws.com")


def vertex_hosts(env: Env) -> tuple[str, ...]:
    names = ("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION", "VERTEX_LOCATION", "VERTEX_REGION_")
    regions = {"us-east5", "us-central1", *(v for k, v in env.items() if k.startswith(names))}
    regional = (f"{region}-aiplatform.googleapis.com" for region in sorted(regions))
    return ("aiplatform.googleapis.com", *regional, *_GOOGLE_CLOUD)


def foundry_hosts(env: Env) -> tuple[str, ...]:
    resource = env.get("ANTHROPIC_FOUNDRY_RESOURCE", "")
    own = (f"{resource.lower()}.services.ai.azure.com",) if resource else ()
    return (*own, "login.microsoftonline.com")


def of_provider(
    model: str | None, base_url: str | None, env: Env, logins: tuple[str, ...]
) -> Vendor:
    """OpenCode and Pi name a model as provider/model, or else choose by the keys that they see."""
    provider, slash, _ = (model or "").partition("/")
    names = (provider,) if slash else (*(api.provider for api in PROVIDERS), "opencode")
    apis = tuple(api for api in PROVIDERS if api.provider in names)
    if provider in ("amazon-bedrock", "google-vertex", "google-vertex-anthropic"):
        return Vendor((), "cloud", bedrock_hosts(env) if provider[0] == "a" else vertex_hosts(env))
    if base_url and not apis:
        apis = (Api(provider, "", (f"{provider.upper().replace('-', '_')}_API_KEY",)),)
    needed = tuple(dict.fromkeys(host for name in names for host in _LOGINS.get(name, ())))
    # The shape of a key tells Pi that it is a subscription's token.
    if any(map(env.get, logins)) or env.get("ANTHROPIC_API_KEY", "").startswith("sk-ant-oat"):
        return Vendor(apis, "login", (*needed, *hosts_of(api.url for api in apis)))
    return Vendor(apis, None if apis else "own", needed if slash else ("opencode.ai",))


def of_a_command(env: Env) -> Vendor:
    """It keeps its own key, and may reach the providers whose keys and base URLs it was given."""
    urls = [env.get(api.url_variable) for api in PROVIDERS]
    urls += (api.url for api in PROVIDERS if any(map(env.get, api.keys)))
    login = ANTHROPIC_HOSTS if env.get("CLAUDE_CODE_OAUTH_TOKEN") else ()
    return Vendor((), "own", (*hosts_of(urls), *login))
