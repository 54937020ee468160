"""Against the real engines. They have no way out, so no step here downloads anything."""

import io
import json
import os
import re
import secrets
import tarfile
from pathlib import Path

import docker
import pytest

from sandreel.actors.agent.adapters.catalog import CLIS
from sandreel.actors.sandbox.backends.catalog import default_image
from sandreel.actors.sandbox.backends.docker import images
from sandreel.actors.sandbox.backends.docker.registries import Logins
from sandreel.scaffold.dockerfile import dockerfile
from tests.scaffold.project import init
from tests.support.engines import HOST_VARIABLES, require
from tests.support.repos import commit, write
from tests.support.scenario import cli, cli_json

# Stands in for the images that cannot be pulled. Its installers only say what they were asked for.
STAND_IN = r"""
ARG FROM
FROM ${FROM}
RUN mkdir -p /usr/local/go/bin /usr/local/rustup /usr/local/cargo/bin \
 && touch /usr/local/go/bin/go /usr/local/cargo/bin/cargo && cd /usr/local/bin \
 && printf '#!/bin/sh\necho "asked: ${0##*/} $*"\n' > npm && chmod +x npm && cp npm apt-get
"""


@pytest.fixture
def build(repo, monkeypatch):
    """Runs `build-image`, and removes the images afterwards."""
    made = []

    def run(engine, *flags, status=0):
        require(engine)
        host = os.environ[HOST_VARIABLES[engine]]
        if engine == "podman":
            monkeypatch.setenv("CONTAINER_HOST", host)
        named = flags[flags.index("--image") + 1] if "--image" in flags else default_image(repo)
        flags += ("--build-arg", f"FROM={os.environ['SANDREEL_TEST_IMAGE']}")
        done = cli(repo, "build-image", "--sandbox", engine, *flags, status=status)
        made.extend([] if status else [(host, named)])
        return done

    yield run
    for host, image in dict.fromkeys(reversed(made)):
        with docker.APIClient(host, "1.41") as client:
            client.remove_image(image, force=True)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_runs_use_the_image_that_was_built(repo, build, engine):
    init(repo, "--sandbox", engine)
    mark = secrets.token_hex(4)
    steps = f"ARG FROM\nFROM ${{FROM}}\nARG WORD\nRUN echo {mark}-$WORD | tee /word\n"
    write(repo, {".sandreel/Dockerfile": steps})
    assert f"{mark}-a=b" in build(engine, "--build-arg", "WORD=a=b").stderr
    result = cli_json(repo, "run", "--prompt", "Go.", "--agent-command", "cat /word")
    assert result["text"].strip() == f"{mark}-a=b"


@pytest.mark.slow
def test_with_no_init_the_default_dockerfile_is_built(repo, tmp_path, build):
    base = f"sandreel-stand-in-{secrets.token_hex(4)}"
    write(tmp_path, {"base/Containerfile": f"{STAND_IN}LABEL name={base}\n"})
    done = build("docker", "--dockerfile", tmp_path / "base/Containerfile", "--image", base)
    assert f'image = "{base}"' in done.stdout
    commit(repo, {"go.mod": "", "Cargo.toml": "", "package.json": "", "pnpm-lock.yaml": ""})
    write(repo, {".sandreel/config.toml": 'agent = "codex"'})
    flags = [f"--build-arg={name}_IMAGE={base}" for name in ("BASE", "GO", "RUST")]
    progress = build("docker", *flags).stderr
    assert "asked: npm install --global @openai/codex@0." in progress
    assert "asked: apt-get install" in progress
    assert os.listdir(repo / ".sandreel") == ["config.toml"]
    tools = "ls -L /usr/local/bin/go /usr/local/bin/cargo && test -d $RUSTUP_HOME/"
    cli(repo, "run", "--prompt", "Go.", "--agent-command", tools, "--sandbox", "docker")


@pytest.mark.slow
def test_a_step_that_fails_is_shown(repo, build):
    write(repo, {".sandreel/Dockerfile": "ARG FROM\nFROM ${FROM}\nRUN echo no $((1+1)); exit 9\n"})
    said = build("docker", status=2).stderr
    assert "no 2" in said and "did not build" in said


@pytest.fixture
def helpers(tmp_path, monkeypatch):
    """Credential helpers: one that works, one whose log-in has expired, one that talks nonsense."""
    scripts = {
        "good": """case $1 in list) echo '{"a.example": "me"}' ;;
            *) echo '{"Username": "me", "Secret": "dummy"}' ;; esac""",
        "expired": "echo 'Reauthentication failed.'; exit 1",
        "garbled": "echo Please log in",
    }
    for name, script in scripts.items():
        write(tmp_path, {f"bin/docker-credential-{name}": f"#!/bin/sh\n{script}\n"})
        (tmp_path / f"bin/docker-credential-{name}").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_broken_credential_helpers_and_colours_do_not_spoil_a_build(
    repo, tmp_path, build, helpers, monkeypatch, engine
):
    config = {"credsStore": "absent", "credHelpers": {"b.example": "expired"}}
    write(tmp_path, {"docker/config.json": json.dumps(config)})
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    step = rf"RUN printf '1%%\r\033[2K\033[32mall\033[0m %s\n' green >&2 # {secrets.token_hex(4)}"
    write(repo, {".sandreel/Dockerfile": f"ARG FROM\nFROM ${{FROM}}\n{step}\n"})
    said = build(engine).stderr
    assert "all green" in said.splitlines() and "?[" not in said and "Warning" not in said
    assert "docker-credential-absent" in said and "no log-in to b.example" in said


def test_the_log_ins_that_can_be_had_are_still_sent(helpers):
    broken = {"b.example": "expired", "c.example": "garbled", "d.example": "absent"}
    plain = {"e.example": {"username": "me", "password": "plain"}}
    config = docker.auth.AuthConfig({"credsStore": "good", "credHelpers": broken, "auths": plain})
    warned = []
    sent = Logins(config, warned.append).get_all_credentials()
    login = {"ServerAddress": "a.example", "Username": "me", "Password": "dummy"}
    assert sent == {"a.example": login, **plain}
    assert [re.search(r"\w\.example", line)[0] for line in warned] == list(broken)


def test_the_image_gets_the_versions_that_the_tests_drive():
    pinned = re.compile(r"\S+@\d+\.\d+\.\d+")
    tested = pinned.findall((Path(__file__).parents[2] / ".ci/agents").read_text())
    assert len(tested) == len(CLIS)
    assert set(pinned.findall(dockerfile(CLIS, "folder", ()))) == set(tested)


@pytest.mark.parametrize("dockerfile", ["Dockerfile", ".sandreel/Dockerfile"])
def test_no_copy_of_the_keys_is_sent(tmp_path, dockerfile):
    names = [".sandreel/.env.bak", ".sandreel/.env.prod", ".sandreel/kept", dockerfile]
    write(tmp_path, dict.fromkeys(names, ""))
    images.pack_context(tmp_path / dockerfile, archive := io.BytesIO())
    with tarfile.open(fileobj=archive) as sent:
        assert {os.path.basename(m.name) for m in sent if m.isfile()} == {"Dockerfile", "kept"}


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--sandbox", "bubblewrap"), "docker or podman"),
        (("--dockerfile", "nowhere"), "no file nowhere"),
        (("--build-arg", "BASE_IMAGE"), "KEY=VALUE"),
        (("--image", "Bad Name"), "'Bad Name' cannot name an image"),
        ((), "Docker does not answer"),
    ],
)
def test_bad_input_is_explained(repo, flags, said):
    env = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
    assert said in cli(repo, "build-image", *flags, status=2, env=env).stderr
