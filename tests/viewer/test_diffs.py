import io
import shutil
from contextlib import suppress
from types import SimpleNamespace

import pytest

import sandreel
from sandreel.viewer import diffs
from sandreel.viewer.changes import Changes
from sandreel.viewer.html_export import write_html
from tests.support.repos import commit, git, write
from tests.support.scenario import events, failed, logs, run, scripted
from tests.viewer.conftest import documents, lines_of

KEY = "sk-live-5f1d0c9e7a3b"
ADDED = '+"},"harmless"'


def diff_of(repo, commit):
    """Its `files`, the `lines` of all of them, and their `note`."""
    differ, change = Changes().differ(repo, shared=False), diffs.Change(commit, 0)
    found = differ.commit(change)
    each = [differ.diff(change, file.number) for file in found.files]
    lines = [line for diff in each for line in lines_of(diff.patch)]
    note = " ".join(one.note for one in (found, *each) if one.note)
    return SimpleNamespace(files=found.files, lines=lines, note=note)


def html_of(log):
    write_html([log], out := io.BytesIO())
    return out.getvalue().decode()


def shown(get, run_id):
    changes = get(f"run/{run_id}")["changes"]
    for change in changes:
        path = f"run/{run_id}/commit/{change['commit']}"
        change |= get(path)
        each = (get(f"{path}/{file['number']}")["patch"] for file in change["files"])
        change["lines"] = [line for patch in each for line in lines_of(patch)]
    return changes


def test_landed_kept_and_uncommitted_work_are_told_apart(story):
    get = documents(story.repo)
    first, second = shown(get, story.rounding.run_id)
    assert (first["message"], first["landed"], second["landed"]) == ("Add to_cents", True, True)
    assert "+def to_cents(price):" in first["lines"]
    [kept], [left] = shown(get, story.conflict.run_id), shown(get, story.hanging.run_id)
    assert not kept["landed"] and '+DEFAULT = "de"' in kept["lines"]
    assert left["uncommitted"] and "+payments>=4.2" in left["lines"]


def test_a_log_without_its_commits_says_so(story, repo):
    log = repo / "theirs.jsonl"
    shutil.copy(story.rounding.log, log)
    for change in shown(documents(repo, [log]), story.rounding.run_id):
        assert "does not have the commit" in change["note"] and not change["lines"]


def test_git_runs_no_program_of_the_repositorys_and_takes_only_ids(repo):
    made = commit(repo, {".gitattributes": "* diff=x\n", "a": "plain\n"})
    for key in ("diff.external", "diff.x.textconv", "diff.x.command", "core.fsmonitor"):
        git(repo, "config", key, f"touch {repo}/ran; cat")
    assert "+plain" in diff_of(repo, made).lines
    for name in (f"--output={repo}/ran", "HEAD", f"{made}\n"):
        assert "no commit's id" in diff_of(repo, name).note
    assert not list(repo.glob("ran*"))


def test_each_kind_of_change_is_listed_with_its_own_diff_and_generated_files_come_last(repo):
    text = "".join(f"line {number}\n" for number in range(20))
    attributes = "made.py linguist-generated\nown.lock -linguist-generated\n"
    commit(repo, {".gitattributes": attributes, "old": text, "becomes": "file\n", "run": "x\n"})
    git(repo, "rm", "-q", "old", "becomes")
    files = {"new": text + "more\n", "becomes/folder": "in\n", "image": b"\0\1", "made.py": "1\n"}
    write(repo, files | {"a.lock": "2\n", "own.lock": "3\n", "*\t:(x)": "--- odd\n"})
    (repo / "run").chmod(0o755)
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "All kinds")
    found = diff_of(repo, git(repo, "rev-parse", "HEAD"))
    assert [(f.path, f.was, f.added, f.removed, f.generated) for f in found.files] == [
        ("*\t:(x)", None, 1, 0, False),
        ("becomes", None, 0, 1, False),
        ("becomes/folder", None, 1, 0, False),
        ("image", None, None, None, False),
        ("new", "old", 1, 0, False),
        ("own.lock", None, 1, 0, False),
        ("run", None, 0, 0, False),
        ("a.lock", None, 1, 0, True),
        ("made.py", None, 1, 0, True),
    ]
    assert [line for line in found.lines if line[0] not in "@ "] == [
        *("+--- odd", "-file", "+in", "Binary files /dev/null and b/image differ", "+more", "+3"),
        *("old mode 100644", "new mode 100755", "+2", "+1"),
    ]


def test_a_diff_is_bounded_and_never_ends_in_half_a_secret(repo, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    many = diff_of(repo, commit(repo, {"many": "x\n" * 6000, "a": "y" * 9000}))
    assert len(many.lines) == 3 + diffs.MOST_LINES and "cut short" in many.note
    assert max(map(len, many.lines)) < diffs.LONGEST_LINE + 100
    made = commit(repo, {"keys": f"{KEY}\n" * 50})
    for limit in range(300, 300 + len(KEY) + 2, 5):
        monkeypatch.setattr(diffs, "MOST_BYTES", limit)
        cut = diff_of(repo, made)
        assert cut.lines[-1] == "+[secret:SHOP_TOKEN:diff]" and "cut short" in cut.note


def test_the_start_of_a_secret_is_not_in_a_hunks_heading(repo, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", long := KEY + "0123456789" * 9)
    settings = f"token = {long}\n" + "\n" * 9
    commit(repo, {"settings": settings})
    lines = diff_of(repo, commit(repo, {"settings": settings + "debug = 1\n"})).lines
    assert "+debug = 1" in lines and KEY not in "".join(lines)


async def test_a_secret_in_a_landed_diffs_context_stays_out_of_the_file(repo):
    commit(repo, {"settings": f"key = {KEY}\n"})
    write(repo, {".sandreel/.env": f"API_KEY={KEY}\n"})
    log = (await run(repo, "work settings harmless")).log
    html = html_of(log)
    assert KEY not in html and ADDED in html and "key = [secret:API_KEY:diff]" in html
    (repo / ".sandreel/.env").unlink()
    html = html_of(log)
    assert KEY not in html and ADDED not in html and "API_KEY is not at hand" in html


async def test_a_secret_in_work_that_did_not_land_stays_out_of_the_file(repo):
    write(repo, {".sandreel/.env": f"API_KEY={KEY}\n"})
    result = await failed(repo, 'work a "$API_KEY"; echo "$API_KEY" > b; exit 1', "agent")
    for now, line in ((KEY, "+[secret:API_KEY:diff]"), ("sk-live-another-by-now", f"+{KEY}")):
        write(repo, {".sandreel/.env": f"API_KEY={now}\n"})
        html = html_of(result.log)
        assert KEY not in html and html.count("The diff is left out of this file") == 2, now
        lines = [change["lines"][-1] for change in shown(documents(repo), result.run_id)]
        assert lines == [line] * 2


@pytest.mark.parametrize("allowed", [False, True])
async def test_a_committed_secret_that_has_been_replaced_since_stays_out_of_the_file(repo, allowed):
    write(repo, {".sandreel/.env": f"API_KEY={KEY}\n"})
    with suppress(sandreel.RunError):
        await run(repo, 'work a "$API_KEY"', allow_secrets=allowed)
    assert (repo / "a").exists() == allowed
    write(repo, {".sandreel/.env": "API_KEY=sk-live-another-by-now\n"})
    html = html_of(logs(repo)[0])
    assert KEY not in html and "The diff is left out of this file" in html


async def test_a_runs_secret_stays_out_of_the_other_diffs_of_its_warm_sandbox(repo):
    async with sandreel.open_sandbox(sandbox=sandreel.no_sandbox(), cwd=repo) as box:
        agent = scripted('echo "$API_KEY" > "$SANDREEL_SCRATCH/key"')
        await box.run(agent=agent, prompt="Go.", env={"API_KEY": KEY})
        copying = 'cp "$SANDREEL_SCRATCH/key" leak'
        with pytest.raises(sandreel.RunError) as later:
            await box.run(agent=scripted(f"{copying}; exit 1"), prompt="Go.")
        await box.exec(copying)
    [held] = [log for log in logs(repo) if events(log, "SandboxHeld")]
    for log in (held, later.value.result.log):
        assert shown(documents(repo), log.parent.name)[-1]["lines"][-1] == f"+{KEY}"
        assert KEY not in html_of(log)
