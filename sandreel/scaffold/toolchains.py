"""What a repository is built with: its tools for the image, its set-up and its likely check."""

import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass

from sandreel.actors.git.repository import Repository

_PYTHON_FILES = {"pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "uv.lock"}
_PYTHON_PACKAGES = ("build-essential", "python3", "python3-dev", "python3-pip", "python3-venv")
_PYTHON_MADE = (".venv", "*.egg-info", "__pycache__")
_FOR_TESTS = ("dev", "test", "tests", "testing")
"""The usual names of the extra, group or list that has what a project's tests need."""


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    name: str
    install: str
    check: str
    made: tuple[str, ...] = ()
    """Patterns for what installing and testing leave in the workspace."""
    home: str | None = None
    """The folder that it installs into. In place that is the user's own, and is left alone."""
    packages: tuple[str, ...] = ()
    """Debian's."""
    image: tuple[str, str] | None = None
    """The name of a stage to copy from, and its default image."""
    steps: tuple[str, ...] = ()


async def detect(repository: Repository) -> list[Toolchain]:
    """By the committed files at the root, since a workspace has no others."""
    names = set((await repository.run("ls-tree", "-z", "--name-only", "HEAD")).fields)
    found = []
    if names & _PYTHON_FILES:
        shown = await repository.run("cat-file", "blob", "HEAD:pyproject.toml", accept=(128,))
        found.append(_python(names, shown.text))
    if "package.json" in names:
        found.append(_node(names))
    if "go.mod" in names:
        found.append(_GO)
    if "Cargo.toml" in names:
        found.append(_rust(names))
    return found


def _python(names: Collection[str], pyproject: str) -> Toolchain:
    def has(table: str) -> bool:
        return bool(re.search(rf"(?m)^\W*\[{re.escape(table)}[].]", pyproject))

    made: tuple[str, ...] = _PYTHON_MADE
    if "uv.lock" in names:
        tool, install = "uv", "uv sync --frozen"
    elif "poetry.lock" in names or has("tool.poetry"):
        tool, install = "poetry", "env POETRY_VIRTUALENVS_IN_PROJECT=true poetry install -n"
        made += () if "poetry.lock" in names else ("/poetry.lock",)
    else:
        packaged = "setup.py" in names or has("project") or has("build-system")
        tool, install = "pip", _pip_install(names, packaged, _dependency_groups(pyproject))
    step = (
        f"RUN python3 -m venv /opt/{tool} && /opt/{tool}/bin/pip install --no-cache-dir {tool} \\\n"
        f"    && ln -s /opt/{tool}/bin/{tool} /usr/local/bin/"
    )
    return Toolchain(
        name=f"Python ({tool})",
        install=install,
        check=".venv/bin/python -m pytest",
        made=made,
        home=".venv",
        packages=_PYTHON_PACKAGES,
        steps=() if tool == "pip" else (step,),
    )


def _dependency_groups(pyproject: str) -> Collection[str]:
    try:
        groups = tomllib.loads(pyproject.removeprefix("\ufeff")).get("dependency-groups")
    except tomllib.TOMLDecodeError:  # pip will say what is wrong with it.
        return ()
    return groups if isinstance(groups, dict) else ()


def _pip_install(names: Collection[str], packaged: bool, groups: Collection[str]) -> str:
    lists = ["requirements.txt", *(f"requirements-{name}.txt" for name in _FOR_TESTS)]
    wanted = [f"-r {name}" for name in lists if name in names]
    if packaged:
        wanted.append(f'-e ".[{",".join(_FOR_TESTS)}]"')  # pip only warns of a missing extra.
    by_group = [f"--group {name}" for name in _FOR_TESTS if name in groups]
    if wanted := wanted + by_group:
        wanted.append("--no-compile")  # Each run installs afresh, and imports little of it.
    installs = [
        '"pip>=25.1"' if by_group else "",  # The first that has --group.
        " ".join(wanted),
        "pytest",  # For the check. By itself, since a list with hashes allows nothing beside it.
    ]
    steps = ["python3 -m venv .venv", *(f".venv/bin/pip install {x}" for x in installs if x)]
    return f"sh -c '{' && '.join(steps)}'"


def _node(names: Collection[str]) -> Toolchain:
    made: tuple[str, ...] = ("node_modules",)
    if "pnpm-lock.yaml" in names:
        tool, install = "pnpm", "pnpm install --frozen-lockfile"
        made += (".pnpm-store",)
    elif "yarn.lock" in names and ".yarnrc.yml" in names:
        tool, install = "yarn", "yarn install --immutable"
        made += (".pnp.*", ".yarn/install-state.gz", ".yarn/unplugged")
    elif "yarn.lock" in names:
        tool, install = "yarn", "yarn install --frozen-lockfile"
    elif "package-lock.json" in names or "npm-shrinkwrap.json" in names:
        tool, install = "npm", "npm ci"
    else:
        tool, install = "npm", "npm install --no-package-lock"
    corepack = ("ENV COREPACK_ENABLE_DOWNLOAD_PROMPT=0", "RUN corepack enable")
    return Toolchain(
        name=f"Node ({tool})",
        install=install,
        check=f"{tool} test",
        made=made,
        home="node_modules",
        packages=("build-essential", "python3"),  # For native modules.
        steps={"npm": (), "pnpm": ("RUN npm install --global pnpm",), "yarn": corepack}[tool],
    )


# Tools are linked into /usr/local/bin, since a login shell resets the image's PATH.
_GO = Toolchain(
    name="Go",
    install="go mod download",
    check="go test ./...",
    packages=("build-essential",),
    image=("go", "golang:1"),
    steps=(
        "COPY --from=go-tools /usr/local/go /usr/local/go",
        "RUN ln -s /usr/local/go/bin/* /usr/local/bin/",
    ),
)


def _rust(names: Collection[str]) -> Toolchain:
    locked = "Cargo.lock" in names
    return Toolchain(
        name="Rust",
        install="cargo fetch --locked" if locked else "cargo fetch",
        check="cargo test",
        made=("/target",) if locked else ("/target", "/Cargo.lock"),
        packages=("build-essential", "libssl-dev", "pkg-config"),
        image=("rust", "rust:1-slim"),
        steps=(
            "COPY --from=rust-tools /usr/local/rustup /usr/local/rustup",
            "COPY --from=rust-tools /usr/local/cargo/bin /usr/local/bin",
            "ENV RUSTUP_HOME=/usr/local/rustup",
        ),
    )
