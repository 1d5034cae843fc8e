"""Certificates on disk, read again whenever they rotate."""

import ssl
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from netsteady.base import certificates, metrics
from netsteady.base.logs import log
from netsteady.model.errors import StartupError


class Material(NamedTuple):
    certificate: bytes
    key: bytes
    authorities: bytes
    server_context: ssl.SSLContext


class Certificates:
    def __init__(self, use: str, flag: str, certificate: Path, key: Path, authorities: Path | None) -> None:
        """`use` labels the expiry metric, and `flag` is named in errors."""
        self._use, self._certificate, self._key, self._authorities = use, certificate, key, authorities
        self._material: Material | None = None
        self._problem = ""
        try:
            self._load()
        except (OSError, ValueError) as error:
            raise StartupError(
                f"cannot use the certificate in {certificate.parent}: {error}; "
                f"check {flag}, or make certificates with `netsteady certs`"
            ) from None

    @classmethod
    def mutual(cls, folder: str) -> "Certificates":
        return cls("grpc", "--tls-dir", *(Path(folder, name) for name in ("tls.crt", "tls.key", "ca.crt")))

    def current(self) -> Material:
        """The same object until the files change. Half-rotated or broken files leave the last good one."""
        try:
            self._load()
            self._problem = ""
        except (OSError, ValueError) as error:
            if self._problem != str(error):
                self._problem = str(error)
                log.warning("certificate cannot be read again; keeping the old one", cause=self._problem)
        assert self._material
        return self._material

    def _load(self) -> None:
        files = self._certificate, self._key, self._authorities
        certificate, key, authorities = (file.read_bytes() if file else b"" for file in files)
        if self._material and self._material[:3] == (certificate, key, authorities):
            return
        expiries = {self._use: _expiries(self._certificate, certificate)[0]}
        if self._authorities:
            # During a rotation the bundle holds both, and it is the new one that has to last.
            expiries["ca"] = max(_expiries(self._authorities, authorities))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            context.load_cert_chain(self._certificate, self._key, password="")
        except ssl.SSLError:
            raise ValueError(
                f"{self._key.name} is not the unencrypted key of {self._certificate.name}"
            ) from None
        self._material = Material(certificate, key, authorities, context)
        for use, expiry in expiries.items():
            metrics.CERTIFICATE_EXPIRY.labels(use).set(expiry.timestamp())


def _expiries(file: Path, pem: bytes) -> list[datetime]:
    try:
        return certificates.expiries(pem)
    except ValueError:
        raise ValueError(f"{file.name} holds no PEM certificate") from None
