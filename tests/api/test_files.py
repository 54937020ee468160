import os
import subprocess
import sys
from pathlib import Path

import pytest

from sandreel.actors.errors import UsageError
from sandreel.actors.inputs import read_text
from sandreel.api.settings.env_file import read_dotenv

TEXT = "# Tâche\n\nFix it\u2028now\n"


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "file").write_bytes(data)
        return tmp_path / "file"

    return save


def refusal(path, limit=1024):
    with pytest.raises(UsageError) as error:
        read_text(path, "prompt file", limit)
    assert str(error.value).startswith(f"The prompt file {path} ")
    return str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(saved, encoding, newline):
    assert read_text(saved(TEXT.replace("\n", newline).encode(encoding)), "file", 99) == TEXT


@pytest.mark.parametrize(
    ("encoding", "named"),
    [
        ("utf-16", "is in UTF-16"),
        ("utf-32", "is in UTF-32"),
        ("utf-16-le", "UTF-16"),
        ("utf-16-be", "UTF-16"),
        ("cp1252", "not UTF-8 on line 2"),
    ],
)
def test_another_encoding_is_refused_by_name(saved, encoding, named):
    assert named in refusal(saved("one\ncafé\n".encode(encoding)))


def test_a_file_cut_inside_a_character_is_refused(saved):
    assert "not UTF-8 on line 2" in refusal(saved(b"a\ncaf\xc3"))


def test_what_cannot_be_opened(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    assert "does not exist" in refusal(tmp_path / "absent")
    assert "is a folder" in refusal(tmp_path)
    assert "symbolic links" in refusal(tmp_path / "loop")


def test_no_permission(saved, monkeypatch):
    path = saved(b"x")
    path.chmod(0)
    if os.geteuid() == 0:  # Root reads any file.

        def denied(*_):
            raise PermissionError

        monkeypatch.setattr(Path, "open", denied)
    assert "permission" in refusal(path)


def test_the_limit_is_exact_and_stops_an_endless_file(saved):
    assert len(read_text(saved(b"x" * 1024), "file", 1024)) == 1024
    assert "limit of 1 KiB" in refusal(saved(b"x" * 1025))
    assert "limit of 1 KiB" in refusal(Path("/dev/zero"))


def test_a_pipe_is_read_to_its_end():
    command = [sys.executable, "-c", "print('x' * 200_000)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        text = read_text(Path(f"/dev/fd/{writer.stdout.fileno()}"), "file", 1 << 20)
    assert text == "x" * 200_000 + "\n"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_dotenv(saved, encoding, newline):
    text = "A=1\n# note\n\nexport B = 'x y' # note\nC=${A}$A\nD=\nE\nF=\"two\nlines\"\nA=2"
    assert read_dotenv(saved(text.replace("\n", newline).encode(encoding))) == {
        "A": "2",
        "B": "x y",
        "C": "${A}$A",
        "D": "",
        "E": "",
        "F": "two\nlines",
    }


def test_an_absent_dotenv_is_empty_but_a_broken_link_is_not(tmp_path):
    assert read_dotenv(tmp_path / "folder" / ".env") == {}
    (tmp_path / ".env").symlink_to("gone")
    with pytest.raises(UsageError, match="does not exist"):
        read_dotenv(tmp_path / ".env")


@pytest.mark.parametrize("bad", ['K="hunter2', "K: hunter2", "sk-hunter2", "=hunter2"])
def test_a_bad_dotenv_line_is_named_but_not_shown(saved, bad):
    with pytest.raises(UsageError, match=r"^Line 4 of") as error:
        read_dotenv(saved(f"A=1\n\n\n{bad}\nB=2\n".encode()))
    assert "hunter2" not in str(error.value)
