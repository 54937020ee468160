"""Servers on loopback that note what reaches them: a web server, and a company's proxy."""

import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Heard(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class Server(ThreadingHTTPServer):
    """It answers with `status`, `headers` and `body`. A tunnel through it leads to `tunnel_to`."""

    status, headers, body, tunnel_to = 200, (), b"served", None

    def __init__(self, host):
        super().__init__((host, 0), _Handler)
        self.port = self.server_address[1]
        self.place, self.url = f"{host}:{self.port}", f"http://{host}:{self.port}"
        self.heard, self.connections = [], 0

    def verify_request(self, request, address):
        self.connections += 1
        return True

    def handle_error(self, request, address):
        pass


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def _note(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.heard.append(Heard(self.command, self.path, headers, body))

    def do_GET(self):
        self._note()
        self.send_response(self.server.status)
        for name, value in {
            "Content-Length": len(self.server.body),
            **dict(self.server.headers),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(self.server.body)

    do_POST = do_GET

    def do_CONNECT(self):
        self._note()
        self.close_connection = True
        with socket.create_connection(self.server.tunnel_to) as far, suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select([*other], [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)


@contextmanager
def serving(host="127.0.0.2", certificate=None):
    """A sandbox takes 127.0.0.1 for its own, and so asks no proxy for it."""
    with Server(host) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def home_made(path, name):
    """A certificate, its key and its authority, which has no more extensions than OpenSSL needs."""
    key, signer = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    pem, now = serialization.Encoding.PEM, datetime.now(UTC)
    times = now - timedelta(days=1), now + timedelta(days=1)

    def signed(subject, holder, extension):
        names = map(x509.Name.from_rfc4514_string, ("CN=authority", f"CN={subject}"))
        builder = x509.CertificateBuilder(*names, holder.public_key(), 1, *times)
        builder = builder.add_extension(extension, critical=False)
        return builder.sign(signer, hashes.SHA256()).public_bytes(pem)

    host = x509.IPAddress(ip_address(name)) if name[0].isdigit() else x509.DNSName(name)
    path.write_bytes(
        signed(name, key, x509.SubjectAlternativeName([host]))
        + signed("authority", signer, x509.BasicConstraints(ca=True, path_length=None))
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return path


def check_certificates_as_new_pythons_do(monkeypatch):
    """Since Python 3.13, the contexts of `ssl`, urllib3 and httpcore start in the strict mode."""
    make = ssl.SSLContext.__new__

    def strict(cls, protocol):
        context = make(cls, protocol)
        if protocol == ssl.PROTOCOL_TLS_CLIENT:
            context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl.SSLContext, "__new__", strict)
