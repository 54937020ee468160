"""Open a browser on an address that holds a token."""

import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandreel.viewer.page import templates


@contextmanager
def opened(url: str) -> Iterator[None]:
    """Any user can read a browser's arguments, so it gets a private file that leads to `url`."""
    with tempfile.NamedTemporaryFile("w", prefix="sandreel-", suffix=".html") as file:
        file.write(templates.get_template("redirect.html").render(url=url))
        file.flush()
        # In a thread, since some browsers are waited for.
        threading.Thread(
            target=webbrowser.open, args=[Path(file.name).as_uri()], daemon=True
        ).start()
        yield
