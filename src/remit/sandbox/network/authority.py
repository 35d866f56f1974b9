"""A certificate authority for one session. Its key never leaves this process's memory."""

import ipaddress
import os
import ssl
import tempfile
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from remit.sandbox.network.addresses import literal_address

# Longer than any session. What ends the authority is that its key is lost with the session.
_VALID = timedelta(days=90)
_PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"Remit session {os.urandom(4).hex()}")
        self._contexts: dict[str, ssl.SSLContext] = {}
        # Of the nine uses, these are digital signature and signing certificates and lists.
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.certificate = self._sign(self._name, self._key, x509.BasicConstraints(True, 0), usage)

    def context_for(self, host: str) -> ssl.SSLContext:
        """Return what a server needs to answer as the host."""
        if host not in self._contexts:
            key, password = ec.generate_private_key(ec.SECP256R1()), os.urandom(32).hex().encode()
            address = literal_address(host)
            name = x509.IPAddress(ipaddress.ip_address(address)) if address else x509.DNSName(host)
            certificate = self._sign(
                _name("Remit proxy"),
                key,
                x509.BasicConstraints(False, None),
                x509.SubjectAlternativeName([name]),
                x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            )
            encryption = serialization.BestAvailableEncryption(password)
            locked = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, encryption)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_alpn_protocols(["http/1.1"])
            # `ssl` takes a key only from a file, so the file holds it encrypted.
            with tempfile.NamedTemporaryFile() as file:
                file.write(certificate + locked)
                file.flush()
                context.load_cert_chain(file.name, password=password)
            self._contexts[host] = context
        return self._contexts[host]

    def _sign(
        self, name: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=name,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),
            not_valid_after=now + _VALID,
        )
        # Python's own clients verify strictly, and demand both identifiers.
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])
