"""Say which hook the check's sandbox lacks, from what is known of the agent's."""

from sandreel.actors.watch import brief
from sandreel.events.checks import SetupSurveyed

_VENV = "python3 -m venv .venv && .venv/bin/pip install"
# For each language, the files that say how its dependencies are installed. The first found counts.
_INSTALLERS = (
    {
        "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
        "yarn.lock": "yarn install",
        "package-lock.json": "npm ci",
        "package.json": "npm install",
    },
    {
        "uv.lock": "uv sync",
        "poetry.lock": "poetry install",
        "requirements.txt": f"{_VENV} -r requirements.txt",
        "pyproject.toml": f"{_VENV} -e .",
    },
    {"Gemfile": "bundle install"},
    {"composer.json": "composer install"},
)
MANIFESTS = tuple(name for installers in _INSTALLERS for name in installers)


def likely_hooks(survey: SetupSurveyed, hooks: tuple[str, ...]) -> list[str]:
    """The usual installers for the project's files, less those that a hook calls already."""
    found = (
        next((hook for name, hook in installers.items() if name in survey.manifests), None)
        for installers in _INSTALLERS
    )
    return [hook for hook in found if hook and not any(hook.split()[0] in one for one in hooks)]


def advice(survey: SetupSurveyed, hooks: tuple[str, ...]) -> str:
    sentences = []
    if survey.ignored:
        sentences.append(f"The agent's workspace has these ignored: {', '.join(survey.ignored)}.")
    if survey.execs:
        commands = ", ".join(f"`{brief(script, 100)}`" for script in survey.execs)
        sentences.append(f"What `exec` did ({commands}) is not in the check's sandbox.")
    likely = " and ".join(f"`{hook}`" for hook in likely_hooks(survey, hooks))
    example = f", such as {likely}" if likely else ""
    sentences.append(f"Add a set-up hook that installs what is missing to `hooks`{example}.")
    if hooks:
        sentences.append("If a hook should have installed it, the work does not declare it.")
    return " ".join(sentences)
