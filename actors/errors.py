"""The errors that back ends raise. Each message is a sentence that gives cause and remedy."""


class SandreelError(Exception):
    """The base of all of Sandreel's errors."""


class UsageError(SandreelError):
    """The caller's mistake, found before work starts."""


class SandboxError(SandreelError):
    """A sandbox could not be started, or was lost."""


class GitError(SandreelError):
    """git failed where it was expected to work."""
