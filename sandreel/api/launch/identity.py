"""Who starts a run, for the log."""

import os
import pwd
import socket

from sandreel.events.spec import Person


def this_user(identity: tuple[str, str] | None = None) -> Person:
    """`identity` is git's name and address. The login is the account's, whatever $USER says."""
    try:
        login = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # Common in a container.
        login = str(os.getuid())
    name, email = identity or (None, None)
    return Person(login=login, host=socket.gethostname(), name=name, email=email)
