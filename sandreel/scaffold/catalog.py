"""The templates and trackers that `init` offers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Template:
    summary: str
    prompts: tuple[str, ...] = ()


TEMPLATES = {
    "blank": Template("one prompt, and a script to build on"),
    "simple-loop": Template("does the tasks one after another", ("implement", "merge")),
    "sequential-reviewer": Template(
        "the same, and a second agent reviews each", ("implement", "review", "merge")
    ),
    "parallel-planner": Template(
        "a planner picks tasks to do side by side", ("plan", "implement", "merge")
    ),
    "parallel-planner-with-review": Template(
        "the same, and a second agent reviews each", ("plan", "implement", "review", "merge")
    ),
}


@dataclass(frozen=True)
class TrackerKind:
    summary: str
    add_a_task: str
    """What the user has to do."""
    list_tasks: str = ""
    close: str = ""
    debian: tuple[str, ...] = ()
    npm: tuple[str, ...] = ()
    token: str | None = None
    forge: str | None = None


TRACKERS = {
    "folder": TrackerKind(
        "Markdown files in .sandreel/tasks/",
        "Write a task in a file such as .sandreel/tasks/first.md.",
    ),
    "github": TrackerKind(
        "GitHub issues with the label sandreel",
        "Install gh, run `gh auth login`, and give an issue the label sandreel.",
        forge="github",
        debian=("gh",),
        token="GH_TOKEN",
    ),
    "gitlab": TrackerKind(
        "GitLab issues with the label sandreel",
        "Install glab, run `glab auth login`, and give an issue the label sandreel.",
        forge="gitlab",
        debian=("glab",),
        token="GITLAB_TOKEN",
    ),
    "gitea": TrackerKind(
        "Gitea or Forgejo issues with the label sandreel",
        "Export GITEA_TOKEN, and give an issue the label sandreel.",
        forge="gitea",
    ),
    "beads": TrackerKind(
        "the issues that Beads says are ready",
        "Install Beads, run `bd init`, and add a task with `bd create`.",
        "bd ready --json --limit 100",
        'bd close "$TASK_ID"',
        npm=("@beads/bd",),
    ),
    "custom": TrackerKind("two commands of your own", "Add a task to your tracker."),
}
