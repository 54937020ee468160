"""Who we are to the cluster, as the official client reads it from the user's kubeconfig.

All of this blocks, and may run the kubeconfig's plug-in, so it is called in threads.
"""

# mypy: allow-untyped-calls

import logging
import os
import re
import ssl
import threading
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import getproxies_environment

from sandreel.actors.errors import SandboxError
from sandreel.actors.tls import client_context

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
        self._settings = settings = client.Configuration(proxy="", no_proxy="")
        files = kubeconfig or os.environ.get("KUBECONFIG")
        usual = os.path.expanduser("~/.kube/config")
        in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        # The client copies a kubeconfig's key to a file, which it would leave if we were killed.
        with _explained(files or usual), TemporaryDirectory() as copies:
            if in_pod and not (files or context or os.path.exists(usual)):
                self._load_service_account()
            else:
                self._load_kubeconfig(files or usual, copies)
            self.server: str = settings.host
            self.server_name: str | None = settings.tls_server_name
            self.tls = self._tls() if self.server.startswith("https") else None
            self._choose_proxy()
            settings.ssl_ca_cert = settings.cert_file = settings.key_file = None
            settings.retries, settings.connection_pool_maxsize = False, CONNECTIONS
            self.client = client.ApiClient(settings)
        self.client.rest_client.pool_manager.connection_pool_kw["ssl_context"] = self.tls

    def _choose_proxy(self) -> None:
        """By kubectl's rules. The client's own differ, and it sends a proxy no password."""
        from kubernetes.client.rest import should_bypass_proxies

        settings, variables = self._settings, getproxies_environment()
        direct = f"localhost,127.0.0.0/8,::1,{variables.get('no', '')}"
        url = settings.proxy
        if not (url or should_bypass_proxies(self.server, direct)):
            url = variables.get(urlsplit(self.server).scheme)
        self.proxy: str | None = None
        self.proxy_headers: dict[str, str] = {}
        if url:
            proxy = urlsplit(url if "://" in url else f"http://{url}")
            if proxy.scheme not in ("http", "https"):
                raise SandboxError(
                    f"A {proxy.scheme} proxy cannot carry a pod's streams: use an HTTP proxy.",
                    final=True,
                )
            self.proxy = f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}"
            if proxy.scheme == "https":
                settings.proxy_ssl_context = client_context()
            if proxy.username:
                pair = unquote_to_bytes(f"{proxy.username}:{proxy.password or ''}")
                self.proxy_headers["Proxy-Authorization"] = f"Basic {b64encode(pair).decode()}"
        settings.proxy, settings.proxy_headers = self.proxy, self.proxy_headers

    def _load_service_account(self) -> None:
        from kubernetes.config import incluster_config

        incluster_config.load_incluster_config(self._settings)
        token = Path(incluster_config.SERVICE_TOKEN_FILENAME)
        self.namespace = token.with_name("namespace").read_text().strip()

    def _load_kubeconfig(self, files: str, copies: str) -> None:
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
            merged.config,
            self.context,
            config_base_path=None,
            config_persister=merged.save_changes,
            temp_file_path=copies,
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
        client = (settings.cert_file, settings.key_file) if settings.cert_file else None
        return client_context(settings.ssl_ca_cert, client, settings.verify_ssl)

    def headers(self) -> dict[str, str]:
        """The client renews a token that is about to expire."""
        with _explained("its user"):
            ways: Any = self._settings.auth_settings()
            headers = {way["key"]: way["value"].strip() for way in ways.values() if way["value"]}
            if not all(re.fullmatch("[ -~]*", value) for value in headers.values()):
                raise ValueError("its token is not one line of ASCII")  # urllib3 would quote it.
        return headers


def _unquoted(complaint: str) -> str:
    """The client names an entry of the kubeconfig by all of its text, tokens included."""
    return complaint.partition("/{")[0].rstrip(".")


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """The client only logs a plug-in's failure, and would go on as nobody."""
    from yaml import YAMLError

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
                f"The kubeconfig ({what}) cannot be used: {_unquoted(reason)}. "
                "Check it with `kubectl get pods`.",
                final=True,
            ) from None
        finally:
            logging.root.removeHandler(complaints)
    if complaints.buffer:
        reason = _unquoted(complaints.buffer[0].getMessage())
        raise SandboxError(
            f"The kubeconfig's plug-in gave no credentials ({reason}): "
            "log in again, and check with `kubectl get pods`."
        )
