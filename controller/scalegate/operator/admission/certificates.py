"""Self-signed serving certificates, and which of them to keep."""

import ipaddress
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

_CLOCK_SKEW = 3600.0  # the API server's clock may be behind ours


@dataclass(frozen=True, slots=True)
class KeyPair:
    pem: bytes  # the certificate and its key
    certificate: bytes
    hosts: frozenset[str]
    expires: float


def read_pair(pem: bytes) -> KeyPair:
    """Raises ValueError."""
    certificate = x509.load_pem_x509_certificate(pem)
    try:
        key = serialization.load_pem_private_key(pem, None)
        hosts = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound) as error:
        raise ValueError(str(error)) from None
    if key.public_key() != certificate.public_key():
        raise ValueError("the key is not the certificate's")
    return KeyPair(
        pem,
        certificate.public_bytes(serialization.Encoding.PEM),
        frozenset(str(host.value) for host in hosts),
        certificate.not_valid_after_utc.timestamp(),
    )


def new_pair(hosts: Collection[str], now: float, lifetime: float) -> KeyPair:
    key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"scalegate {serial:x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial)
        .not_valid_before(datetime.fromtimestamp(now - _CLOCK_SKEW, UTC))
        .not_valid_after(datetime.fromtimestamp(now + lifetime, UTC))
        .add_extension(x509.SubjectAlternativeName([_general_name(each) for each in sorted(hosts)]), False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return read_pair(
        certificate.public_bytes(pem) + key.private_bytes(pem, form, serialization.NoEncryption())
    )


def renewed(
    stored: Collection[KeyPair], hosts: Collection[str], now: float, lifetime: float
) -> list[KeyPair]:
    """The pairs to keep, oldest first. A successor joins when the newest has half its life left."""
    wanted = {str(_general_name(host).value) for host in hosts}
    usable = (pair for pair in stored if pair.expires > now and wanted <= pair.hosts)
    kept = sorted(usable, key=lambda pair: (pair.expires, pair.pem))
    if not kept or kept[-1].expires - now < lifetime / 2:
        kept.append(new_pair(hosts, now, lifetime))
    return kept


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
