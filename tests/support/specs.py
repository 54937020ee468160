"""The least that a machine or a log needs, for tests that start no run."""

from sandreel.events.spec import GitSpec, PromptSpec, RunSpec, SandboxSpec


def run_spec():
    return RunSpec(
        run_id="a1",
        repository="/repo",
        agents=(),
        sandbox=SandboxSpec(name="none", settings=None),
        git=GitSpec(
            strategy="merge",
            base="0" * 40,
            branch="main",
            ahead=False,
            source_branch="sandreel/a1",
            target_branch="main",
        ),
        prompt=PromptSpec(text="Go."),
        nonce="0000",
    )
