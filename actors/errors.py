"""The errors that back ends raise. Each message is a sentence that gives cause and remedy."""

import errno

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class SandreelError(Exception):
    """The base of all of Sandreel's errors."""


class UsageError(SandreelError):
    """The caller's mistake, found before work starts."""


class SandboxError(SandreelError):
    """A sandbox could not be started, or was lost. No restart mends a `final` fault."""

    def __init__(self, message: str, *, final: bool = False) -> None:
        super().__init__(message)
        self.final = final


class GitError(SandreelError):
    """git failed where it was expected to work."""


def describe_os_error(error: OSError) -> str:
    where = f" ({error.filename})" if error.filename else ""
    remedy = "make room on that disk" if error.errno in _FULL else "fix that"
    return f"{error.strerror or error}{where}; {remedy} and try again."


def first_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
