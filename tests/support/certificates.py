"""A certificate authority for one test session."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12

PEM = serialization.Encoding.PEM


class Identity:
    """A key, and a certificate for 127.0.0.1. With no `issuer` it is an authority."""

    def __init__(self, name, issuer=None):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
        self._certificate = (
            x509.CertificateBuilder()
            .subject_name(self._name)
            .issuer_name((issuer or self)._name)
            .public_key(self._key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - day)
            .not_valid_after(now + day)
            .add_extension(x509.BasicConstraints(issuer is None, None), critical=True)
            .add_extension(x509.SubjectAlternativeName([address]), critical=False)
            .sign((issuer or self)._key, hashes.SHA256())
        )

    def certificate(self):
        return self._certificate.public_bytes(PEM).decode()

    def key(self, password=None):
        lock = serialization.NoEncryption()
        if password:
            lock = serialization.BestAvailableEncryption(password.encode())
        return self._key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, lock).decode()

    def pkcs12(self, password):
        lock = serialization.BestAvailableEncryption(password.encode())
        return pkcs12.serialize_key_and_certificates(
            b"me", self._key, self._certificate, None, lock
        )
