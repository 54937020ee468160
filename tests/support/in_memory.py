"""Keeps the tests' folders in memory where there is room, since a run syncs to disk 25 times."""

import os

MEMORY = "/dev/shm"
ROOM = 4 << 30
VARIABLE = "PYTEST_DEBUG_TEMPROOT"


def pytest_configure():
    if os.access(MEMORY, os.W_OK):
        found = os.statvfs(MEMORY)
        if found.f_bavail * found.f_frsize > ROOM and not found.f_flag & os.ST_NOEXEC:
            os.environ.setdefault(VARIABLE, MEMORY)
