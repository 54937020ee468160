"""Work that was done before a fault of the provider's is not done again."""

import pytest

import sandreel
from sandreel import Supervision
from sandreel.actors.supervisor.attempt import TAKE_OVER
from tests.support.repos import git
from tests.support.scenario import cli_json, events, failed, run, scripted

QUICK = Supervision(backoff=0.01)


def subjects(repo):
    return git(repo, "log", "--format=%s", "--grep=Work on").split("\n")[::-1]


def prompts(result):
    return [event["text"] for event in events(result.log, "PromptExpanded")]


async def test_commits_and_files_outlast_a_rate_limit_and_an_overload(repo):
    script = """case $(start) in
        1) work a; work b; echo x > draft; fail 429 ;;
        2) fail 529 ;;
        3) work draft; fin "$DONE" ;;
    esac"""
    result = await run(repo, script, supervision=QUICK)
    assert subjects(repo) == ["Work on a", "Work on b", "Work on draft"]
    assert (repo / "draft").read_text() == "x\ndraft\n"
    assert (len(result.commits), result.warnings, result.saved_ref) == (3, [], None)
    assert [TAKE_OVER in prompt for prompt in prompts(result)] == [False, True, True]


async def test_a_crash_after_that_goes_back_only_as_far_as_the_rate_limit(repo):
    script = """case $(start) in
        1) work a; fail 429 ;;
        2) work bad; exit 1 ;;
        3) work c; fin "$DONE" ;;
    esac"""
    await run(repo, script, supervision=Supervision(backoff=0, restart_on=("rate_limit", "agent")))
    assert subjects(repo) == ["Work on a", "Work on c"]


async def test_a_fallback_takes_over_the_work_of_an_account_with_no_credit(repo):
    policy = Supervision(fallback=scripted('work b; fin "$DONE"'))
    result = await run(repo, "work a; fail 402", supervision=policy)
    assert subjects(repo) == ["Work on a", "Work on b"]
    assert TAKE_OVER in prompts(result)[1]


async def test_a_retry_goes_on_from_the_work_once_there_is_credit(repo, tmp_path):
    script = f'if [ -e {tmp_path}/paid ]; then work b; fin "$DONE"; else work a; fail 402; fi'
    first = await failed(repo, script, "auth")
    assert not (repo / "a").exists()
    (tmp_path / "paid").touch()
    again = cli_json(repo, "resume", first.run_id, "--retry-failed")
    assert (again["status"], len(again["iterations"])) == ("completed", 1)
    assert subjects(repo) == ["Work on a", "Work on b"]


async def test_a_run_that_is_stopped_while_it_waits_is_resumed_with_its_work(repo):
    script = 'if [ -e a ]; then work b; fin "$DONE"; else work a; fail 429; fi'

    def stop(record):
        if type(record.event).__name__ == "RestartScheduled":
            [log] = repo.glob(".sandreel/runs/*/events.jsonl")
            log.with_name("stop").touch()

    with pytest.raises(sandreel.RunCancelled) as stopped:
        await run(repo, script, supervision=Supervision(backoff=300), on_event=stop)
    assert cli_json(repo, "resume", stopped.value.result.run_id)["status"] == "completed"
    assert subjects(repo) == ["Work on a", "Work on b"]


async def test_a_full_context_ends_only_its_iteration(repo):
    script = 'if [ $(start) = 1 ]; then work a; echo x > b; fail 413; else work b; fin "$DONE"; fi'
    result = await run(repo, script, max_iterations=2)
    assert [one.error and one.error.kind for one in result.iterations] == ["context", None]
    assert subjects(repo) == ["Work on a", "Work on b"] and len(result.commits) == 2
    assert (repo / "b").read_text() == "x\nb\n"
    assert prompts(result)[1].endswith(TAKE_OVER) and "check" not in prompts(result)[1]


async def test_with_no_iteration_left_its_work_is_saved_and_does_not_land(repo):
    result = await failed(repo, "work a; fail 413", "context")
    assert git(repo, "show", f"{result.saved_ref}:a") == "a" and not (repo / "a").exists()


async def test_a_prompt_that_is_itself_too_long_is_named_as_the_cause(repo):
    result = await failed(repo, "fail 413", "context", max_iterations=9, max_stalled=2)
    assert len(result.iterations) == 2
