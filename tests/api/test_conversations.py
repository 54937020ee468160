"""Going on with a conversation. The real CLIs are tried in tests/real."""

import pytest

from sandreel import RunError, UsageError, no_sandbox, open_sandbox
from sandreel.actors.agent.protocol import Conversation, Launch, Traits, Words
from tests.support.repos import git
from tests.support.scenario import DONE, failed, logs, run


class Diarist:
    """Keeps each prompt in a file, and answers with all of them."""

    env = {}  # noqa: RUF012
    traits = Traits(
        "diarist",
        save_conversation='cp "$SANDREEL_SCRATCH/diary" "$2/"',
        load_conversation='cp "$2/diary" "$SANDREEL_SCRATCH/"',
    )

    def launch(self, turn):
        script = 'd=$SANDREEL_SCRATCH/diary; p=$(cat); echo "$p" >> $d; cat $d; eval "$p"'
        return Launch(("sh", "-c", script))

    def parser(self, turn):
        return self

    def parse(self, line):
        return [Conversation("c1"), Words(line.decode())]

    def close(self, exit_code, stderr):
        return []


async def test_forks_share_a_past_that_is_kept_masked_and_get_branches_of_their_own(repo):
    options = {"env": {"MY_TOKEN": "token-0123456789"}, "commit_leftovers": True}
    first = await run(repo, "", agent=Diarist(), prompt="touch a # token-0123456789", **options)
    assert "[secret:MY_TOKEN" in (first.log.parent / "conversation/diary").read_text()
    whole = 'grep -q "$MY_TOKEN" $d && touch left'
    left, right = await first.fork(whole), await first.fork("touch right")
    assert len({first.run_id, left.run_id, right.run_id}) == 3
    for fork, prompt in ((left, whole), (right, "touch right")):
        past, own = fork.text.splitlines()
        assert past.startswith("touch a # [secret:MY_TOKEN") and own == prompt
    assert git(repo, "ls-tree", "--name-only", right.branch).split() == ["README.md", "a", "right"]
    assert git(repo, "ls-files").split() == ["README.md", "a"]


async def test_a_failed_runs_conversation_goes_on_with_its_saved_work(repo):
    first = await failed(repo, "", "agent", agent=Diarist(), prompt="touch a; false")
    await first.resume(f"test -e a && echo '{DONE}'")
    assert (repo / "a").exists()


async def test_the_answer_to_a_question_lands_the_work_that_was_held(repo):
    prompt, env = "touch a; echo Which name? # token-0123456789", {"MY_TOKEN": "token-0123456789"}
    first = await run(repo, "", agent=Diarist(), prompt=prompt, env=env)
    second = await first.resume(f"""grep -q "${{MY_TOKEN:?}}" $d && touch b; echo '{DONE}'""")
    assert second.text.startswith("touch a; echo Which name? # [secret:MY_TOKEN")
    assert second.run_id != first.run_id
    assert git(repo, "ls-files").split() == ["README.md", "a", "b"]


async def test_an_agent_that_cannot_says_so_before_anything_starts(repo):
    result = await run(repo, ":")
    with pytest.raises(UsageError, match="keeps none"):
        await result.resume("More.")
    assert len(logs(repo)) == 1


async def test_going_back_to_a_failed_run_undoes_nothing_that_landed_since(repo):
    async with open_sandbox(cwd=repo, sandbox=no_sandbox(), agent=Diarist()) as box:
        with pytest.raises(RunError) as caught:
            await box.run(prompt="touch a; false")
        await box.run(prompt="touch b", commit_leftovers=True)
        again = await caught.value.result.resume("test -e a", commit_leftovers=True)
    assert git(repo, "ls-files").split() == ["README.md", "a", "b"] and again.warnings == []
