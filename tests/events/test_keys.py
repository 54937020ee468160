import subprocess
import sys

import pytest

from sandreel import InPlace, UsageError, bubblewrap, verify_log
from sandreel.actors.sandbox.backends.local import installations
from sandreel.events.keys import BadKey, holds_key, own_key, trusted_keys
from tests.actors.sandbox.boxes import make_plan, output
from tests.support.repos import write
from tests.support.scenario import run


def test_processes_that_make_the_key_at_once_all_get_the_same(no_usable_key):
    script = """if True:
        import os
        from sandreel.events.keys import SigningKey, own_key
        SigningKey(bytes(32))
        gate, opener = os.pipe()
        for _ in range(12):
            if not os.fork():
                os.close(opener)
                os.read(gate, 1)
                os.write(1, f"{own_key().public}\\n".encode())
                os._exit(0)
    """
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == [own_key().public] * 12 and len(trusted_keys()) == 1
    modes = {path.name: path.stat().st_mode & 0o777 for path in no_usable_key.iterdir()}
    assert modes == {"seal.key": 0o600, "trusted": 0o700}


def test_a_lost_key_stays_trusted(no_usable_key):
    old = own_key().public
    (no_usable_key / "seal.key").unlink()
    assert {old, own_key().public} == set(trusted_keys()) != {old}


@pytest.mark.parametrize("fault", ["damaged", "no folder"])
async def test_without_a_usable_key_a_run_ends_and_lands(repo, no_usable_key, fault, capsys):
    spoilt = no_usable_key / "seal.key" if fault == "damaged" else no_usable_key
    text = f"sandreel-private-key {'0' * 64} {own_key().public}\n" if fault == "damaged" else ""
    spoilt.write_text(text)
    result = await run(repo, 'work a; fin "$DONE"')
    assert (result.status, verify_log(result.log).state) == ("completed", "unsealed")
    assert (repo / "a").exists() and spoilt.read_text() == text
    said, (warning,) = capsys.readouterr().err, result.warnings
    assert said.count("not sealed") == 1 and str(no_usable_key) in said
    assert "unsealed" in warning and str(no_usable_key) in warning


def test_an_account_with_no_home_has_no_key(monkeypatch, tmp_path):
    for name in ("SANDREEL_CONFIG_DIR", "XDG_CONFIG_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert (trusted_keys(), holds_key(tmp_path)) == ({}, False)
    with pytest.raises(BadKey, match="SANDREEL_CONFIG_DIR"):
        own_key()


def test_which_folders_hold_the_key(no_usable_key, tmp_path):
    own_key()
    (tmp_path / "link").symlink_to(no_usable_key)
    held = [tmp_path, tmp_path / "link", no_usable_key / "seal.key", no_usable_key / "trusted"]
    assert all(map(holds_key, held)) and not holds_key(tmp_path / "config-2")


async def test_bubblewrap_covers_a_config_folder_among_the_systems(tmp_path, monkeypatch):
    shown = tmp_path / "system"
    write(shown, {"beside/seen": "", "config/trusted/a.pub": ""})
    monkeypatch.setattr(installations, "SYSTEM", (*installations.SYSTEM, str(shown)))
    monkeypatch.setenv("SANDREEL_CONFIG_DIR", str(shown / "config"))
    own_key()
    async with bubblewrap().open(make_plan(tmp_path)) as box:
        assert await output(box, f"ls -A {shown}/beside; ls -A {shown}/config") == "seen"


@pytest.mark.parametrize("way", ["mount", "in place", "copy"])
async def test_a_run_that_would_show_the_key_is_refused(repo, monkeypatch, way):
    monkeypatch.setenv("SANDREEL_CONFIG_DIR", str(repo / "dot/config"))
    own_key()
    options = {
        "mount": {"sandbox": bubblewrap(mounts=[f"{repo}/dot:/dot"])},
        "in place": {"sandbox": bubblewrap(), "strategy": InPlace()},
        "copy": {"sandbox": bubblewrap(), "copy": ["dot"]},
    }
    with pytest.raises(UsageError, match="SANDREEL_CONFIG_DIR"):
        await run(repo, ":", **options[way])
