"""The limit on open files."""

import resource
from contextlib import suppress

# macOS refuses more than its kernel allows, whatever the hard limit says.
WANTED = (65536, 10240)


def allow_many_files() -> None:
    """A run holds about six files open, and the usual soft limit is 1,024, or 256 on macOS."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in WANTED:
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(ValueError, OSError):
            if soft != resource.RLIM_INFINITY and soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
