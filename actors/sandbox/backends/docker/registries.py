"""The user's log-ins to image registries, as a build sends them to the engine."""

import warnings
from collections.abc import Callable
from typing import Any

from docker.auth import AuthConfig, convert_to_hostname
from docker.credentials import Store, StoreError
from docker.errors import DockerException

# A helper is any program, so its answer may not be JSON, or not of the right shape.
_HELPER_FAULTS = (StoreError, DockerException, ValueError, LookupError, TypeError, AttributeError)


class Logins(AuthConfig):
    """Leaves out what a credential helper cannot give, where the SDK would fail the build.

    All helpers are asked before a build starts, and most builds need none of them.
    """

    def __init__(self, config: AuthConfig, warn: Callable[[str], None]) -> None:
        super().__init__(dict(config))
        self._warn = warn

    def get_all_credentials(self) -> dict[str, Any]:
        found, helpers = dict(self.auths), dict(self.cred_helpers)
        failed: dict[str, list[str]] = {}
        with warnings.catch_warnings(action="ignore"):  # The SDK's own, of a missing helper.
            if store := self.creds_store:
                try:
                    kept = Store(store).list()  # type: ignore[no-untyped-call]
                    helpers = dict.fromkeys(kept, store) | helpers
                except _HELPER_FAULTS:
                    failed[store] = ["the registries that it keeps"]
            for registry, helper in helpers.items():
                try:
                    if login := self.resolve_authconfig(registry):
                        found[registry] = found[convert_to_hostname(registry)] = login
                except _HELPER_FAULTS:
                    failed.setdefault(helper, []).append(registry)
        for helper, registries in failed.items():
            self._warn(
                f"docker-credential-{helper} is missing or failed, so the build has no log-in to "
                f"{', '.join(registries)}. Public images need none."
            )
        return found
