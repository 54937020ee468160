"""Tell an agent's command where its routes are, and give it placeholders for their keys."""

from collections.abc import Mapping

from sandreel.actors.job import Job
from sandreel.actors.sandbox.protocol import Box
from sandreel.events.access import stand_in


def routed(
    job: Job, agent: int, box: Box, argv: tuple[str, ...], env: Mapping[str, str]
) -> tuple[tuple[str, ...], dict[str, str]]:
    env = dict(env)
    for number, held in enumerate(job.routes):
        if held.route.agent == agent:
            mark, url = stand_in(number), held.url(getattr(box, "gateway_port"))  # noqa: B009
            argv = tuple(word.replace(mark, url) for word in argv)
            env = {name: value.replace(mark, url) for name, value in env.items()}
            env |= held.placeholders
            # A proxy that the user has given the CLI would not find our loopback port.
            if any(name.upper() in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY") for name in env):
                direct = env.get("no_proxy") or env.get("NO_PROXY")
                if direct != "*":
                    env["no_proxy"] = env["NO_PROXY"] = f"{direct or 'localhost'},127.0.0.1"
    return argv, env
