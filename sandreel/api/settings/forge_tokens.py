"""A forge's token is for the host. With it an agent could push past the guards and the check."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sandreel.actors.errors import UsageError
from sandreel.api.settings.environment import DOTENV, Environment
from sandreel.events.spec import ForkPoint, GitSpec

TOKENS = (
    *("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"),
    *("GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN", "GITEA_TOKEN"),
)


def host_tokens() -> dict[str, str]:
    return {name: os.environ[name] for name in TOKENS if os.environ.get(name)}


def descends_from_pull_request(git: GitSpec, point: ForkPoint | None) -> bool:
    """Whether a run is for a pull request, or is a fork of one, at any remove."""
    return bool(git.pull_request or (point and point.no_forge_token))


def without_tokens(
    environment: Environment, given: Sequence[Mapping[str, str]]
) -> tuple[Environment, list[str]]:
    """Returns warnings too. `given` are the variables that were named for the sandbox itself."""
    values = set(host_tokens().values())

    def tokens_in(env: Mapping[str, str]) -> list[str]:
        return [name for name, value in env.items() if name in TOKENS or value in values]

    if named := [name for env in (*given, environment.agents_only) for name in tokens_in(env)]:
        raise UsageError(
            f"{named[0]} is a forge's token, and with pull requests none enters a sandbox. "
            "Leave it out, or give a token of the agent's own under another name."
        )
    layers = (environment.common, *environment.per_agent)
    withheld = sorted({name for env in layers for name in tokens_in(env)})
    common, *own = ({k: v for k, v in env.items() if k not in withheld} for env in layers)
    warnings = [
        f"{name} is a forge's token, so the sandbox does not get it, even from {DOTENV}."
        for name in withheld
    ]
    return replace(environment, common=common, per_agent=tuple(own)), warnings
