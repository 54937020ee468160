"""A run as one HTML file, to attach to a pull request."""

from pathlib import Path
from typing import BinaryIO

from sandreel.viewer.library import Library
from sandreel.viewer.page import render


def write_html(logs: list[Path], out: BinaryIO) -> None:
    """The page opens on the run of the first log. A fleet's runs come with it."""
    library = Library(Path.cwd(), logs, shared=True)
    out.writelines(render(library, dict(library.everything())))
