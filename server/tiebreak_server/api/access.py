"""Who may call: the tokens and TLS files of a credentials folder, and how to make one."""

import hmac
import ipaddress
import os
import secrets
import ssl
from collections.abc import Sequence
from dataclasses import field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tiebreak.errors import AlreadyExists, InvalidArgument, PermissionDenied, Unauthenticated
from tiebreak.remote import is_loopback
from tiebreak.spec import read_text
from tiebreak_server.modeling.caching import immutable

TOKEN, READ_TOKEN, CERTIFICATE, KEY = "token", "read-token", "certificate.pem", "key.pem"
_SHORTEST_TOKEN = 16
# An instrument PC's clock may be behind.
_BACKDATED_DAYS = 2
_WARNING_DAYS = 60


@immutable(eq=True)
class Access:
    """With no credentials, anyone on this machine may do anything, and no one else can connect."""

    host: str = "127.0.0.1"
    token: str = field(default="", repr=False)
    read_token: str = field(default="", repr=False)
    certificate: Path | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        if not is_loopback(self.host) and not (self.token and self.certificate):
            raise InvalidArgument(
                f"Listening on {self.host} needs a token and TLS. Make both with `tiebreak "
                "credentials FOLDER`, then serve with --credentials FOLDER."
            )

    @classmethod
    def load(cls, host: str, folder: Path | None) -> "Access":
        if folder is None:
            return cls(host)
        token = _read_token(folder / TOKEN)
        read_token = _read_token(folder / READ_TOKEN) if (folder / READ_TOKEN).exists() else ""
        certificate, key = folder / CERTIFICATE, folder / KEY
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            cause = f"must be a certificate and its unencrypted key ({error})."
            raise InvalidArgument(f"{certificate} and {key} {cause}") from None
        return cls(host, token, read_token, certificate, key)

    def expiry_warning(self) -> str:
        """Return what to tell the operator if the certificate ends soon, or has ended."""
        if not self.certificate:
            return ""
        from cryptography import x509

        end = x509.load_pem_x509_certificates(self.certificate.read_bytes())[0].not_valid_after_utc
        if end - datetime.now(UTC) > timedelta(days=_WARNING_DAYS):
            return ""
        return (
            f"Clients refuse {self.certificate} after {end:%Y-%m-%d}. Make a new one with "
            "`tiebreak credentials`, and give it to them."
        )

    def may_write(self, authorization: str) -> bool:
        return not self.token or _offers(authorization, self.token)

    def check(self, authorization: str, *, write: bool) -> None:
        """Admit a caller by the value of its authorization header, "Bearer TOKEN"."""
        if not self.token:
            return
        may_write = self.may_write(authorization)
        may_read = _offers(authorization, self.read_token or self.token)
        if not (may_write or may_read):
            raise Unauthenticated(
                "The token is missing or wrong. Ask the server's operator for it."
            )
        if write and not may_write:
            raise PermissionDenied("This token may only read. Nothing was changed.")


def _offers(authorization: str, token: str) -> bool:
    scheme, _, text = authorization.partition(" ")
    offered = text.strip().encode(errors="replace") if scheme.lower() == "bearer" else b""
    return hmac.compare_digest(offered, token.encode())


def _read_token(path: Path) -> str:
    token = read_text(path).strip()
    if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise InvalidArgument(
            f"{path} must hold one line of {_SHORTEST_TOKEN} or more ASCII characters."
        )
    return token


def make_credentials(folder: Path, hosts: Sequence[str], days: int) -> None:
    """Write two tokens, and a self-signed certificate for these names and addresses."""
    certificate, key = _self_signed(hosts, days)
    files = {
        TOKEN: f"{secrets.token_hex(24)}\n".encode(),
        READ_TOKEN: f"{secrets.token_hex(24)}\n".encode(),
        CERTIFICATE: certificate,
        KEY: key,
    }
    if any((folder / name).exists() for name in files):
        raise AlreadyExists(f"{folder} already holds credentials. Give a new folder.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        mode = 0o644 if name == CERTIFICATE else 0o600
        with open(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)


def _self_signed(hosts: Sequence[str], days: int) -> tuple[bytes, bytes]:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    def alternative(host: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            if not host or not host.isascii() or set(host) & set(":/ "):
                cause = "is not a host's name or address. Leave out any scheme and port."
                raise InvalidArgument(f"{host!r} {cause}") from None
            return x509.DNSName(host)

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Tiebreak")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=_BACKDATED_DAYS))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectAlternativeName(list(map(alternative, hosts))), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(
            x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH]), critical=False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return certificate.public_bytes(pem), private
