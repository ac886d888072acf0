"""A `World` as an HTTPS server on loopback, which Ray's own Kubernetes client takes for its cluster."""

import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ray.autoscaler._private.kuberay import node_provider

from scalegate.autoscaler.api import JSON_PATCH
from scalegate.sandbox.credentials import write_credentials
from tests.support.rayworld import HttpError


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # which keeps connections open
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections.append(self.connection)

    def do_GET(self):
        self._answer(self.server.world.get)

    def do_PATCH(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        content_type = self.headers["Content-Type"]
        if isinstance(body, list) != (content_type == JSON_PATCH):
            return self.send_error(400)
        return self._answer(lambda path: self.server.world.patch(path, body, content_type))

    def _answer(self, serve):
        if self.headers["Authorization"] != f"Bearer {self.server.token.read_text()}":
            return self.send_error(401)
        try:
            with self.server.one_at_a_time:
                body = json.dumps(serve(self.path.partition("/namespaces/team/")[2])).encode()
        except HttpError as error:
            return self.send_error(error.response.status_code)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(world, directory, monkeypatch):
    """Only the address and the places of the token and the certificate differ from a pod's."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        write_credentials(directory, server.server_port)
        pki = directory / "pki"
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(pki / "tls.crt", pki / "tls.key")
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.world, server.token = world, pki / "token"
        server.connections, server.one_at_a_time = [], threading.Lock()

        load, url = node_provider.load_k8s_secrets, node_provider.url_from_resource

        def secrets():
            headers, _, *rest = load()
            return headers, str(pki / "tls.crt"), *rest

        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(node_provider, "open", lambda path: server.token.open(), raising=False)
        monkeypatch.setattr(node_provider, "load_k8s_secrets", secrets)
        monkeypatch.setattr(url, "__defaults__", ("v1", f"127.0.0.1:{server.server_port}"))
        monkeypatch.setattr(node_provider, "requests", node_provider.requests)  # the extension replaces it
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
