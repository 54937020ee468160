import pytest

from sandreel.actors.errors import UsageError
from sandreel.api.settings.config import read_config
from tests.support.repos import write
from tests.support.scenario import cli, logs, run


@pytest.mark.parametrize(
    "text",
    [
        "copy = " + "[" * 100_000 + "]" * 100_000,
        "agent_options = " + "{a=" * 100_000 + "1" + "}" * 100_000,
        "agent_options = " + "{a=" * 40 + "1" + "}" * 40,
        "a." * 400_000 + "a = 1",
        "[" + "'a' . \"b\"." * 50_000 + "a]",
    ],
    ids=["lists", "tables", "fewer tables", "a dotted key", "a header"],
)
def test_a_deeply_nested_config_is_refused(tmp_path, text):
    write(tmp_path, {".sandreel/config.toml": text})
    with pytest.raises(UsageError, match=r"config\.toml nests values over 32 deep"):
        read_config(tmp_path)


def test_a_number_too_long_to_read_is_refused(tmp_path):
    write(tmp_path, {".sandreel/config.toml": "max_iterations = " + "1" * 5000})
    with pytest.raises(UsageError, match="not valid TOML"):
        read_config(tmp_path)


async def test_settings_in_a_subfolder_are_refused_and_not_ignored(repo):
    write(repo, {"web/.sandreel/config.toml": 'check = "false"', "web/src/a": "", "api/a": ""})
    for folder in ("web", "web/src"):
        with pytest.raises(UsageError, match=r"web/\.sandreel would be ignored.*`cd web &&`"):
            await run(repo / folder, "work a")
    assert not logs(repo)
    assert (await run(repo / "api", "work b")).commits


def test_start_refuses_them_too(repo):
    write(repo, {"web/.sandreel/main.py": "", ".sandreel/main.py": ""})
    assert "would be ignored" in cli(repo / "web", "start", status=2).stderr
