"""What `kubernetes(...)` stores."""

from typing import Annotated, Any

import msgspec

from sandreel.actors.sandbox.backends.builtin import Builtin

Text = Annotated[str, msgspec.Meta(min_length=1)]
Namespace = Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\Z")]
NO_ROOT = (
    "Nothing can run as root in a pod: drop root=True, and install what it needs in the image."
)


class Settings(Builtin, frozen=True):
    image: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][\w.:/@-]*\Z")]
    namespace: Namespace | None = None
    context: Text | None = None
    kubeconfig: Text | None = None
    env: dict[str, str] = {}
    requests: dict[str, str] | None = None
    limits: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: tuple[dict[str, Any], ...] = ()
    runtime_class: Text | None = None
    user: str = "1000:1000"
    pod_template: dict[str, Any] = {}
    start_timeout: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 900.0
    network: bool | None = None
    allow_hosts: tuple[str, ...] = ()
