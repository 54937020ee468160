"""The programs that `.ci/tools install` provides."""

import os
import tempfile
from pathlib import Path

from tests.support.clis import unavailable


def tools(name) -> Path:
    """The bin folder of "new-git", "old-python", "forges", "actionlint" or "hooks"."""
    default = Path(tempfile.gettempdir(), "sandreel-tools")
    folder = Path(os.environ.get("SANDREEL_TEST_TOOLS", default), name)
    if not (folder / "installed").exists():
        unavailable(f"{name} is not installed: run .ci/tools install.")
    return folder / "bin"
