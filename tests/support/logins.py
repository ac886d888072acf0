"""A TLS server that tells each caller what it presented, and kubeconfigs that point at it."""

import contextlib
import ipaddress
import json
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def certify(folder, name, issuer=None, is_ca=False):
    """Writes NAME.crt and NAME.key. Like the certificates of older clusters, they have no key identifiers."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer, signing_key = issuer or (subject, key)
    hosts = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("kubernetes.default")]
    certificate = (
        x509.CertificateBuilder(signer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - timedelta(days=1))
        .not_valid_after(datetime.now(UTC) + timedelta(days=1))
        .add_extension(x509.BasicConstraints(is_ca, None), critical=True)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(signing_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return subject, key


def serving_tls(folder, name="server"):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / f"{name}.crt", folder / f"{name}.key")
    return tls


class _Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        seen = {}
        for name, value in self.headers.items():
            if name.lower().startswith(("authorization", "impersonate-")):
                seen.setdefault(name.lower(), []).append(value.encode("latin-1").decode())
        if isinstance(self.connection, ssl.SSLSocket) and (peer := self.connection.getpeercert()):
            seen["certificate"] = [peer["subject"][0][0][1]]
        self.server.seen.append(seen)
        self.send_response(401 if "refused" in str(seen) else 200)
        body = json.dumps(self.server.pages.get(self.path, seen)).encode()
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def mirror(tls=None):
    """It answers 401 to whoever has the word "refused" in a token or a certificate."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Mirror) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.seen, server.pages = [], {}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def kubeconfig(server, user, cluster=None, **sections):
    cluster = {"server": server, "certificate-authority": "ca.crt"} | (cluster or {})
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    } | sections
