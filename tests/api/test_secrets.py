import base64
import json

import pytest

from sandreel.actors.errors import UsageError
from sandreel.api.settings.copied_secrets import copied_secrets
from tests.support.scenario import agent_flags, cli, failed, logs, run, spawn, wait_until

KEY = "q7Zr2LmX9vTb4NcW8yHs3KdP"
PEM = f"-----BEGIN PRIVATE KEY-----\n{KEY}\n-----END PRIVATE KEY-----\n"


def found(folder, files, copy=None, plain=()):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return set(copied_secrets(folder, copy or list(files), plain).values())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", f"\ufeffSTRIPE={KEY}\r\nNODE_ENV=development\r\n"),
        (".env.local", f"not a line\nexport API_KEY='{KEY}' # live\n"),
        ("prod.env", f"# API_KEY={KEY}\n"),
        (".npmrc", f"//registry.example.com/:_authToken={KEY}\n"),
        (".netrc", f"machine example.com login me password {KEY}\n"),
        ("config.json", json.dumps({"auths": {"example.com": {"auth": KEY}}})),
        ("account.json", json.dumps({"type": "service_account", "private_key": PEM})),
        ("database.yml", f"production:\n  host: localhost\n  password: {KEY}\n"),
        ("settings.py", f'SECRET_KEY = "{KEY}"\nDEBUG = True\n'),
        ("settings.xml", f"<server><password>{KEY}</password></server>"),
        ("pip.conf", f"index-url = https://me:{KEY}@example.com/simple\n"),
        ("id_ed25519", PEM),
        ("master.key", f"{KEY}\n"),
    ],
)
def test_a_key_in_a_copied_file_is_found(tmp_path, name, text):
    values = found(tmp_path, {name: text})
    assert KEY in values and all(KEY in value for value in values)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "NODE_ENV=development\nDB_HOST=localhost\nDB_PASSWORD=postgres\n"),
        (
            "client.py",
            "token = response.token\npassword = read_password()\nf(api_key=settings.key)",
        ),
        ("words.json", json.dumps([{"key": "8f3a9c1e77b2", "token": "identifier"}])),
        ("cert.pem", PEM.replace("PRIVATE KEY", "CERTIFICATE")),
        ("data.bin", f"\0API_KEY={KEY}"),
    ],
)
def test_settings_code_and_data_are_no_secrets(tmp_path, name, text):
    assert found(tmp_path, {name: text}) == set()


def test_a_folder_is_searched_but_for_its_dependencies(tmp_path):
    files = {f"{at}/.env": f"API_KEY={KEY}{n}" for n, at in enumerate(["a", "a/b", "a/vendor"])}
    assert found(tmp_path, files, ["a"]) == {f"{KEY}0", f"{KEY}1"}


def test_plain_env_exempts_a_name_or_a_path(tmp_path):
    files = {".env": f"API_KEY={KEY}"}
    assert (
        found(tmp_path, files, plain=["API_KEY"]) == found(tmp_path, files, plain=[".env"]) == set()
    )


def test_too_many_secrets_are_refused(tmp_path):
    with pytest.raises(UsageError, match=r"over 500 .* list \.env in `plain_env`"):
        found(tmp_path, {".env": "".join(f"TOKEN_{n}={KEY}{n}\n" for n in range(501))})


def write_dotenv(repo, text):
    (repo / ".sandreel").mkdir(exist_ok=True)
    (repo / ".sandreel/.env").write_text(text)


@pytest.mark.parametrize("source", ["copy", "dotenv", "env", "base64"])
async def test_a_secret_reaches_neither_the_log_nor_the_branch(repo, source):
    url, options, leaked = f"postgres://app:{KEY}@db/app", {}, KEY
    read = "v=${DATABASE_URL#*app:}; v=${v%@*}; "
    if source == "copy":
        (repo / ".env").write_text(f"STRIPE_KEY={KEY}\n")
        options, read = {"copy": [".env"]}, "v=$(cut -d= -f2 .env); "
    elif source == "dotenv":
        write_dotenv(repo, f"DATABASE_URL={url}\n")
    elif source == "env":
        options = {"env": {"DATABASE_URL": url}}
    else:
        options, read = {"env": {"API_KEY": KEY}}, 'v=$(echo "$API_KEY" | base64); '
        leaked = base64.b64encode(KEY.encode()).decode()
    result = await failed(repo, read + 'say "$v"; work notes "$v"; say $DONE', "secret", **options)
    assert "[secret:" in result.text and leaked not in result.log.read_text()
    assert not (repo / "notes").exists()


async def test_a_readme_with_the_words_of_ordinary_settings_lands(repo):
    write_dotenv(repo, "NODE_ENV=development\nDB_HOST=localhost\n")
    words = "For development, use localhost."
    result = await run(repo, f'say "{words}"; work README.md "{words}"; say $DONE')
    assert words in result.text and words in (repo / "README.md").read_text()


def test_secrets_of_copied_files_and_urls_come_back_for_a_later_run(repo, tmp_path):
    (repo / ".env").write_text(f"STRIPE_KEY={KEY}\n")
    write_dotenv(repo, "DATABASE_URL=postgres://app:swordfish@db/app\n")
    (repo / ".sandreel/config.toml").write_text('copy = [".env"]')
    # The first run is stopped, so that there is something to resume.
    script = f"""cd {tmp_path}; mkdir once && wait=600
        echo "$(cat) $SAME" > heard; sleep ${{wait:-0}}; fin Done"""
    flags = ["--prompt", f"{KEY} swordfish", "--env", f"SAME={KEY}"]
    process = spawn(repo, "run", *flags, *agent_flags(script))
    wait_until(lambda: (tmp_path / "heard").exists() or process.poll() is not None)
    process.terminate()
    _, errors = process.communicate()
    assert (tmp_path / "heard").exists(), errors
    [stopped] = logs(repo)
    for again in ("fork", "resume"):
        (tmp_path / "heard").unlink()
        cli(repo, again, stopped.parent.name)
        assert (tmp_path / "heard").read_text() == f"{KEY} swordfish {KEY}\n", again
    assert not any(KEY in log.read_text() or "swordfish" in log.read_text() for log in logs(repo))
