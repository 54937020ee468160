import subprocess
import sys

import pytest


@pytest.mark.parametrize("argv", [["ls"], ["show", "no-such-run"]])
def test_listing_and_an_error_load_nothing_heavy(tmp_path, argv):
    code = f"import sys, sandreel.cli; sandreel.cli.invoke({argv}); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    loaded = set(done.stdout.decode().split())
    assert "sandreel.replay.logs.finding" in loaded
    assert not loaded & {"trio", "docker", "sandreel.api", "sandreel.actors.agent.adapters"}
