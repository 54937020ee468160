"""The built-in agents' settings, and the commands that they lead to."""

import os
import subprocess

import msgspec
import pytest

import sandreel
from sandreel import claude_code, command, pi
from sandreel.actors.agent.adapters import FACTORIES, BuiltinAgent
from sandreel.actors.agent.protocol import Turn
from sandreel.actors.errors import UsageError

every_agent = pytest.mark.parametrize("name", FACTORIES)
AWKWARD = "-a 'b' \"c\" $(touch x) `touch x` \\ *"


@every_agent
def test_an_agent_is_rebuilt_from_its_json(name):
    settings = {"base_url": "http://gateway:4000/v1", "args": ["--x"], "env": {"A": "b"}}
    agent = getattr(sandreel, name.replace("-", "_"))("p/m", **settings)
    assert agent == FACTORIES[name](model="p/m", **settings)
    stored = msgspec.json.decode(msgspec.json.encode(agent))
    assert stored["kind"] == agent.traits.name == name
    assert msgspec.convert(stored, BuiltinAgent) == agent


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"modle": "m"}, "no setting 'modle'. Use one of: .*base_url"),
        ({"model": ""}, "model .* not empty"),
        ({"model": 4}, "model .* string"),
        ({"args": "--a --b"}, "list of strings"),
        ({"args": ["a\0"]}, "list of strings"),
        ({"env": {"PORT": 80}}, "to strings"),
        ({"env": {"A=hunter2": "c"}}, "variable name"),
        ({"base_url": "localhost:4000"}, "http://"),
        ({"base_url": "https://me:hunter2@gateway"}, "no user or password"),
    ],
)
@every_agent
def test_a_bad_setting_is_refused_by_name(name, settings, complaint):
    with pytest.raises(UsageError, match=complaint) as caught:
        FACTORIES[name](**settings)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: claude_code(effort="huge"), "cannot be 'huge'. Use one of: .*xhigh"),
        (lambda: command("cat", format="json"), "Use one of: .*claude-code"),
        (lambda: command(""), "empty"),
        (lambda: pi("sonnet", base_url="http://gateway"), "provider/model"),
    ],
)
def test_a_bad_choice_lists_the_good_ones(make, complaint):
    with pytest.raises(UsageError, match=complaint):
        make()


def test_only_the_credentials_that_the_settings_need_are_asked_for():
    assert pi("openai/gpt-5.5").traits.credentials == ("OPENAI_API_KEY", "PI_AUTH_JSON")
    assert not pi("ollama/qwen").traits.needs_credentials
    assert claude_code().traits.needs_credentials
    assert not claude_code(env={"CLAUDE_CODE_USE_BEDROCK": "1"}).traits.needs_credentials


def start(agent, turn, folder, **env):
    """Run the launch command with a stand-in for the CLI, and return the arguments that it got."""
    for name in ("bin", "home", "scratch", "work"):
        (folder / name).mkdir()
    program = folder / "bin" / agent.traits.program
    program.write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
    program.chmod(0o755)
    launch = agent.launch(turn)
    env |= {"PATH": f"{folder}/bin:{os.defpath}", "HOME": f"{folder}/home", **launch.env}
    env["SANDREEL_SCRATCH"] = f"{folder}/scratch"
    done = subprocess.run(launch.argv, cwd=folder / "work", env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split("\0")[:-1]


@every_agent
@pytest.mark.parametrize("interactive", [False, True])
def test_values_stay_data_and_secrets_stay_out_of_arguments_and_home(name, interactive, tmp_path):
    agent = FACTORIES[name](model=f"p/{AWKWARD}", base_url="http://gateway", args=[AWKWARD])
    secrets = dict.fromkeys(agent.traits.credentials, "hunter2")
    turn = Turn("id-1", interactive=interactive)
    arguments = start(agent, turn, tmp_path, SANDREEL_PROMPT=f"{AWKWARD}!", **secrets)
    assert {AWKWARD, f"p/{AWKWARD}"} <= set(arguments)
    assert arguments[-1].endswith(f"{AWKWARD}!") == interactive
    assert any(argument.endswith("id-1") for argument in arguments)
    assert not any("hunter2" in argument for argument in arguments)
    assert not [path for path in (tmp_path / "home").rglob("*") if path.is_file()]
    assert not list((tmp_path / "work").iterdir())


@every_agent
def test_an_empty_interactive_prompt_is_no_message(name, tmp_path):
    arguments = start(
        FACTORIES[name](model="m"), Turn(interactive=True), tmp_path, SANDREEL_PROMPT=""
    )
    assert not [a for a in arguments if a in ("", "--") or a.endswith("=")]


@pytest.mark.parametrize(
    ("name", "variable", "file"),
    [
        ("codex", "CODEX_AUTH_JSON", "auth.json"),
        ("gemini", "GEMINI_OAUTH_JSON", ".gemini/oauth_creds.json"),
        ("pi", "PI_AUTH_JSON", "auth.json"),
    ],
)
def test_a_log_in_becomes_a_private_file_in_the_scratch_folder(name, variable, file, tmp_path):
    start(FACTORIES[name](), Turn(), tmp_path, **{variable: '{"a": "%s\\n"}'})
    [path] = (tmp_path / "scratch").glob(f"*/{file}")
    assert path.read_text() == '{"a": "%s\\n"}'
    assert path.stat().st_mode & 0o077 == 0
