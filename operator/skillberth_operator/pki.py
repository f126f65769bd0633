"""The release's certificate authority. It makes and judges the content of TLS Secrets, and does no I/O."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from skillberth import protocol
from skillberth.errors import SkillberthError
from skillberth.kube import Obj
from skillberth.naming import CONTENT_LABEL

SELECTOR = f"{CONTENT_LABEL}=certificate"
SUBJECT_ANNOTATION = "skillberth.dev/subject"

_CA_LIFETIME = timedelta(days=3650)
_LIFETIME = timedelta(days=90)
_RENEW_BEFORE = timedelta(days=30)
_CLOCK_SKEW = timedelta(hours=1)
_CLIENTS = (protocol.OPERATOR, protocol.PROVISIONER)

_Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


@dataclass(frozen=True)
class Authority:
    certificate: x509.Certificate
    key: _Key

    @classmethod
    def generate(cls) -> Self:
        key = ec.generate_private_key(ec.SECP256R1())
        name = _name("Skillberth CA")
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # signs only
        builder = (
            _builder(name, name, key, _CA_LIFETIME)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        )
        return cls(builder.sign(key, hashes.SHA256()), key)

    @classmethod
    def load(cls, certificate_pem: bytes, key_pem: bytes) -> Self:
        try:
            certificate = x509.load_pem_x509_certificate(certificate_pem)
            key = serialization.load_pem_private_key(key_pem, password=None)
            is_ca = certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
        except (ValueError, TypeError, x509.ExtensionNotFound) as error:
            raise SkillberthError(f"the CA needs a PEM tls.crt and an unencrypted tls.key: {error}") from None
        if not (is_ca and isinstance(key, _Key) and key.public_key() == certificate.public_key()):
            raise SkillberthError("the CA's tls.crt must be a CA certificate for its tls.key (RSA or ECDSA)")
        return cls(certificate, key)

    def own_secret(self, name: str) -> Obj:
        return {
            "metadata": {"name": name},
            "type": "kubernetes.io/tls",
            "data": _data(self.certificate, self.key),
        }

    def secret(self, name: str, subject: str) -> Obj:
        """A keeper's certificate only serves and a service's only dials, so neither passes for the other."""
        key = ec.generate_private_key(ec.SECP256R1())
        is_client = subject in _CLIENTS
        purpose = ExtendedKeyUsageOID.CLIENT_AUTH if is_client else ExtendedKeyUsageOID.SERVER_AUTH
        issuer_key = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        builder = (
            _builder(_name(subject if is_client else "keeper"), self.certificate.subject, key, _LIFETIME)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(subject)]), critical=False)
            .add_extension(self._key_identifier() or issuer_key, critical=False)
        )
        return {
            "metadata": {
                "name": name,
                "labels": {CONTENT_LABEL: "certificate"},
                "annotations": {SUBJECT_ANNOTATION: subject},
            },
            "type": "kubernetes.io/tls",
            "data": {**_data(builder.sign(self.key, hashes.SHA256()), key), "ca.crt": _pem(self.certificate)},
        }

    def is_due(self, data: Mapping[str, str], now: datetime) -> bool:
        """Whether a Secret's certificate is near its end, broken, or from another CA."""
        try:
            certificate = x509.load_pem_x509_certificate(base64.b64decode(data["tls.crt"]))
        except (KeyError, ValueError):
            return True
        expiring = certificate.not_valid_after_utc - now < _RENEW_BEFORE
        return expiring or data.get("ca.crt") != _pem(self.certificate)

    def _key_identifier(self) -> x509.AuthorityKeyIdentifier | None:
        """A given CA may have derived its identifier in another way, and the two must match."""
        try:
            own = self.certificate.extensions.get_extension_for_class(x509.SubjectKeyIdentifier)
        except x509.ExtensionNotFound:
            return None
        return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own.value)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: _Key, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    serial = x509.random_serial_number()
    return x509.CertificateBuilder(
        issuer, subject, key.public_key(), serial, now - _CLOCK_SKEW, now + lifetime
    )


def _pem(certificate: x509.Certificate) -> str:
    return base64.b64encode(certificate.public_bytes(serialization.Encoding.PEM)).decode()


def _data(certificate: x509.Certificate, key: _Key) -> dict[str, str]:
    key_pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return {"tls.crt": _pem(certificate), "tls.key": base64.b64encode(key_pem).decode()}
