"""The Dockerfile for an agent, a tracker and a repository's toolchains."""

from collections.abc import Iterable, Sequence

from sandreel.actors.agent.adapters.catalog import CLIS
from sandreel.scaffold.catalog import TRACKERS
from sandreel.scaffold.git_hooks import GitHooks
from sandreel.scaffold.toolchains import Toolchain

BASE_IMAGE = "node:22-trixie-slim"
_ALWAYS = ("ca-certificates", "curl", "git", "jq", "procps", "ripgrep")
_OPENING = """\
# The agent's sandbox. After a change, run `sandreel build-image`.
# It runs under your uid, with a HOME of its own, so install everything system-wide.

# Any Debian 13 image with Node 22 or later will do: --build-arg BASE_IMAGE=..."""
_PINNED = "# Sandreel is tested with this version of the agent. To upgrade, change it and rebuild."


def dockerfile(
    agents: Iterable[str],
    tracker: str,
    toolchains: Sequence[Toolchain],
    git_hooks: Sequence[GitHooks] = (),
) -> str:
    kind = TRACKERS[tracker]
    tools: list[Toolchain | GitHooks] = [*toolchains, *git_hooks]
    stages = dict(toolchain.image for toolchain in toolchains if toolchain.image)
    debian = sorted({*_ALWAYS, *kind.debian, *(p for each in tools for p in each.packages)})
    pinned = (f"{CLIS[name].package}@{CLIS[name].version}" for name in agents if name in CLIS)
    npm = [*kind.npm, *dict.fromkeys(pinned)]
    blocks: list[Sequence[str]] = [
        [
            _OPENING,
            f"ARG BASE_IMAGE={BASE_IMAGE}",
            *(f"ARG {name.upper()}_IMAGE={image}" for name, image in stages.items()),
        ],
        [
            *(f"FROM ${{{name.upper()}_IMAGE}} AS {name}-tools" for name in stages),
            "FROM ${BASE_IMAGE}",
            "USER root",
        ],
        [
            "RUN apt-get update \\",
            "    && apt-get install --yes --no-install-recommends \\",
            *(f"        {package} \\" for package in debian),
            "    && rm -rf /var/lib/apt/lists/*",
        ],
        *([f"# {each.name}", *each.steps] for each in tools if each.steps),
    ]
    if npm:
        install = f"RUN npm install --global {' '.join(npm)} && npm cache clean --force"
        blocks.append([_PINNED, install])
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"
