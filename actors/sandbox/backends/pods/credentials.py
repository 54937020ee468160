"""Who we are to the cluster, as the official client reads it from the user's kubeconfig.

All of this blocks, and may run the kubeconfig's plug-in, so it is called in threads.
"""

# mypy: allow-untyped-calls

import logging
import os
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from sandreel.actors.errors import SandboxError

CONNECTIONS = 16
_one_at_a_time = threading.Lock()


class Credentials:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        try:
            import wsproto  # noqa: F401
            from kubernetes import client
        except ImportError:
            raise SandboxError(
                "The Kubernetes sandbox needs an extra: install Sandreel again as "
                "`sandreel[kubernetes]`.",
                final=True,
            ) from None
        self.context, self.namespace = context, "default"
        self._settings = settings = client.Configuration()
        files = kubeconfig or os.environ.get("KUBECONFIG")
        usual = os.path.expanduser("~/.kube/config")
        in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        with _explained(files or usual):
            if in_pod and not (files or context or os.path.exists(usual)):
                self._load_service_account()
            else:
                self._load_kubeconfig(files or usual)
            self.tls = self._tls() if settings.host.startswith("https") else None
        settings.retries, settings.connection_pool_maxsize = False, CONNECTIONS
        self.client = client.ApiClient(settings)
        self.server: str = settings.host
        self.server_name: str | None = settings.tls_server_name
        direct = client.rest.should_bypass_proxies(settings.host, settings.no_proxy or "")
        self.proxy: str | None = None if direct else settings.proxy

    def _load_service_account(self) -> None:
        from kubernetes.config import incluster_config

        incluster_config.load_incluster_config(self._settings)
        token = Path(incluster_config.SERVICE_TOKEN_FILENAME)
        self.namespace = token.with_name("namespace").read_text().strip()

    def _load_kubeconfig(self, files: str) -> None:
        from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

        merged = KubeConfigMerger(files)
        # kubectl goes by the first file that names a context, and this client by the last.
        named = (file.get("current-context") for file in merged.config_files.values())
        self.context = self.context or next(filter(None, named), None)
        if merged.config is None or not self.context:
            raise SandboxError(
                f"There is no kubeconfig with a current context at {files}: set KUBECONFIG, or "
                "give the sandbox `kubeconfig` and `context`.",
                final=True,
            )
        loader = KubeConfigLoader(
            merged.config, self.context, config_base_path=None, config_persister=merged.save_changes
        )
        user = merged.config["users"].get_with_name(
            loader.current_context["context"].get("user"), True
        )
        if user and "as" in user["user"]:
            raise SandboxError(
                f"The context {self.context} impersonates a user, which the official client does "
                "not do: give the sandbox another `context`.",
                final=True,
            )
        loader.load_and_set(self._settings)
        self.namespace = loader.current_context["context"].get("namespace") or "default"

    def _tls(self) -> ssl.SSLContext:
        settings = self._settings
        context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        # The authorities of many clusters lack extensions that the strict mode wants.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not settings.verify_ssl:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file)
        return context

    def headers(self) -> dict[str, str]:
        """The client renews a token that is about to expire."""
        with _explained("its user"):
            ways: Any = self._settings.auth_settings()
        return {way["key"]: way["value"].strip() for way in ways.values() if way["value"]}


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """The client only logs a plug-in's failure, and would go on as nobody."""
    from yaml import YAMLError  # type: ignore[import-untyped]

    complaints = BufferingHandler(100)
    thread = threading.get_ident()
    complaints.addFilter(lambda record: record.thread == thread and record.levelno >= logging.ERROR)
    with _one_at_a_time:
        logging.root.addHandler(complaints)
        try:
            yield
        except SandboxError:
            raise
        except Exception as error:  # It takes the file's shape on trust.
            # YAML's errors quote the line, which may hold a token.
            reason = "it is not valid YAML" if isinstance(error, YAMLError) else str(error)
            raise SandboxError(
                f"The kubeconfig ({what}) cannot be used: {reason.rstrip('.')}. "
                "Check it with `kubectl get pods`.",
                final=True,
            ) from None
        finally:
            logging.root.removeHandler(complaints)
    if complaints.buffer:
        raise SandboxError(
            f"The kubeconfig's plug-in gave no credentials ({complaints.buffer[0].getMessage()}): "
            "log in again, and check with `kubectl get pods`."
        )
