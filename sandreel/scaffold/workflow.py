"""The scheduled workflow that `init --ci github` writes."""

import json
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from urllib.parse import urlsplit

from sandreel.actors.agent.protocol import Agent
from sandreel.actors.errors import UsageError

PATH = ".github/workflows/sandreel.yml"


def require_fit_for_ci(template: str, tracker: str, sandbox: str, pull_request: bool) -> None:
    if template == "blank" or tracker != "github" or not pull_request:
        raise UsageError(
            "The workflow turns GitHub's issues into pull requests, so it needs a template other "
            "than blank, `--tracker github` and `--pull-request`."
        )
    if sandbox not in ("auto", "docker"):
        raise UsageError("The workflow runs its agents in Docker; choose that sandbox.")


def workflow(agent: Agent) -> str:
    text = (Path(__file__).parent / "workflows/github.yml").read_text(encoding="utf-8")
    source = json.dumps(url) if (url := _installed_from()) else "${{ vars.SANDREEL_SOURCE }}"
    return text.replace("%CREDENTIAL%", _credential(agent)).replace("%SOURCE%", source)


def workflow_steps(agent: Agent) -> list[str]:
    """What the user has to do on GitHub."""
    source = "Say where pip finds Sandreel: gh variable set SANDREEL_SOURCE --body git+https://…"
    return [
        f"Give the workflow the agent's key: gh secret set {_credential(agent)}",
        "Make its own key, and keep a copy: openssl rand -hex 32, then gh secret set SANDREEL_KEY",
        *([] if _installed_from() else [source]),
        "In the repository's settings, allow GitHub Actions to create pull requests.",
        f"Commit .sandreel/ and {PATH}, and push them to the default branch.",
    ]


def _credential(agent: Agent) -> str:
    return next(iter(agent.traits.credentials), "AGENT_API_KEY")


def _installed_from() -> str | None:
    """The very commit, if pip has this copy from a git URL that a runner could read too."""
    with suppress(PackageNotFoundError, KeyError):
        noted = json.loads(distribution("sandreel").read_text("direct_url.json") or "{}")
        url = urlsplit(noted["url"])
        if url.scheme == "https" and "@" not in url.netloc:
            return f"git+{noted['url']}@{noted['vcs_info']['commit_id']}"
    return None
