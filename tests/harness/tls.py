"""Certificates for servers on loopback, and for their clients."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from harness.servers import HOST

Key = ec.EllipticCurvePrivateKey


def _write(certificate_file: Path, name: str, issuer: "Authority | None", is_authority: bool = False) -> Key:
    """The key goes beside the certificate, as `.key`."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    signer, signers_name = (
        (issuer.key, x509.Name.from_rfc4514_string(f"CN={issuer.name}")) if issuer else (key, subject)
    )
    now, day, serial = datetime.now(UTC), timedelta(days=1), x509.random_serial_number()
    draft = x509.CertificateBuilder(signers_name, subject, key.public_key(), serial, now - day, now + day)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(HOST))]), critical=False)
    if is_authority:
        draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    certificate_file.with_suffix(".key").write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    certificate_file.write_bytes(draft.sign(signer, SHA256()).public_bytes(Encoding.PEM))
    return key


def self_signed(certificate_file: Path) -> ssl.SSLContext:
    """Writes the certificate, which a client trusts through SSL_CERT_FILE, and returns the server's side."""
    _write(certificate_file, "icesweep test", None)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_file, certificate_file.with_suffix(".key"))
    return context


class Authority:
    def __init__(self, folder: Path, name: str = "authority") -> None:
        self.name, self.file = name, folder / f"{name}.crt"
        self.key: Key = _write(self.file, name, None, is_authority=True)

    def issue(self, name: str) -> tuple[Path, Path]:
        """The files of a certificate and its key."""
        file = self.file.with_name(f"{name}.crt")
        _write(file, name, self)
        return file, file.with_suffix(".key")
