from sandreel.replay.prompts import prompts_of
from tests.replay.recorded import STORED, command, report
from tests.support.scenario import run


async def test_show_prints_the_bytes_that_the_agent_got(repo, tmp_path):
    prompt = "Tab\there,\r\nan é, \x1b[1mbold\x1b[0m and no end of line"
    await run(repo, f"cat > {tmp_path}/got", prompt=prompt)
    shown = command("show", "--prompt", 1, cwd=repo)[0]
    assert shown.encode() == (tmp_path / "got").read_bytes() == prompt.encode()


def test_an_iteration_may_have_several_prompts(checkout):
    log = STORED / "cb46bd5f68/events.jsonl"
    prompts = list(prompts_of(log))
    assert [(one.iteration, one.attempt) for one in prompts] == [(1, 1), (1, 2), (2, 1)]
    assert command("show", log, "--prompt", 2)[0] == prompts[2].text
    assert "does not pass the check" in prompts[2].text
    assert "last of 2 prompts" in command("show", log, "--prompt", 1)[1]
    assert report("show", log, "--prompt", 1, "--attempt", 1)["seq"] == prompts[0].seq
    assert report("show", "bdd", "--prompt", 1, cwd=checkout)["log"].endswith(".2/events.jsonl")
    for args, said in (
        (("cb4", "--prompt", 3), "the last that did is 2"),
        (("cb4", "--prompt", 1, "--attempt", 3), "had 2 prompts"),
        (("cb4", "--attempt", 1), "--prompt N"),
        (("aba", "--prompt", 1), "Only a run"),
    ):
        assert said in command("show", *args, cwd=checkout, status=2)[1]
