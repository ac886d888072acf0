"""The sandbox's certificates, token and kubeconfigs."""

import base64
import ipaddress
import json
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from scalegate.sandbox import names


def write_credentials(directory: Path, port: int) -> None:
    """One self-signed certificate serves the API and the webhooks, and its key signs tokens."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "scalegate-sandbox")])
    hosts: list[x509.GeneralName] = [
        *(x509.IPAddress(ipaddress.ip_address(address)) for address in ("127.0.0.1", names.NODE_IP)),
        *(x509.DNSName(host) for host in ("localhost", "kubernetes.default", "kubernetes.default.svc")),
    ]
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    form = serialization.PrivateFormat.TraditionalOpenSSL
    pki, token = directory / "pki", secrets.token_hex(16)
    pki.mkdir()
    (pki / "tls.key").write_bytes(
        key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())
    )
    (pki / "tls.crt").write_bytes(certificate)
    (pki / "token").write_text(token)
    (pki / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    for file, at in (("kubeconfig", port), ("pki/kubeconfig", names.API_PORT)):
        cluster = {
            "server": f"https://127.0.0.1:{at}",
            "certificate-authority-data": base64.b64encode(certificate).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "admin"}}],
        }
        (directory / file).touch(0o600)
        (directory / file).write_text(json.dumps(config, indent=2))
