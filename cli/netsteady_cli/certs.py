"""`netsteady certs`: prints the Secrets for mutual TLS and webhooks, new or one step into a rotation.

Replacing the CA takes three steps, so that at every moment each process trusts every other, whichever
of two adjacent steps' files it has. The Secrets hold all the state:

    step          netsteady-ca   each ca.crt   each tls.crt is signed by
    add-ca        new            old and new   old
    renew         new            old and new   new
    drop-old-ca   new            new           new
"""

import base64
import ipaddress
import re
import secrets
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import yaml
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from netsteady.base.flags import Parser
from netsteady.model.descriptor import SERVICES
from netsteady.model.errors import StartupError
from netsteady_cli.kinds import GATES
from netsteady_cli.manifests.read import read_manifests

LABEL, CA = "netsteady.io/certificate", "ca"
HOLDERS = ("gateway", *SERVICES, "oncall")
_LIFETIME_DAYS, _CLOCK_SKEW = 3650, timedelta(hours=1)
LIFETIME = timedelta(days=_LIFETIME_DAYS)


@dataclass(frozen=True, slots=True)
class Secret:
    namespace: str
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey
    trusted: tuple[x509.Certificate, ...]


Secrets = Mapping[str, Secret]  # by holder, the CA among them


def new(namespace: str, lifetime: timedelta) -> Secrets:
    ca = authority(namespace)
    return {CA: ca} | {holder: issue(holder, ca, lifetime) for holder in HOLDERS}


def add_ca(old: Secrets) -> Secrets:
    ca = authority(old[CA].namespace)
    trusted = (*old[CA].trusted, ca.certificate)
    return {holder: replace(secret, trusted=trusted) for holder, secret in {**old, CA: ca}.items()}


def renew(old: Secrets, lifetime: timedelta) -> Secrets:
    ca = old[CA]
    for holder, secret in old.items():
        if ca.certificate not in secret.trusted:
            raise StartupError(f"netsteady-{holder} does not trust the CA yet: apply all that add-ca printed")
    return {holder: ca if holder == CA else issue(holder, ca, lifetime) for holder in old}


def drop_old_ca(old: Secrets) -> Secrets:
    ca = old[CA].certificate
    for holder, secret in old.items():
        try:
            secret.certificate.verify_directly_issued_by(ca)
        except (ValueError, InvalidSignature):
            raise StartupError(
                f"netsteady-{holder} is still signed by the old CA: run `netsteady certs renew` first"
            ) from None
    return {holder: replace(secret, trusted=(ca,)) for holder, secret in old.items()}


def authority(namespace: str) -> Secret:
    # Its name is its own, since a verifier picks from a bundle by name.
    name, key = f"netsteady-ca-{secrets.token_hex(4)}", ec.generate_private_key(ec.SECP256R1())
    signs_certificates = x509.KeyUsage(
        digital_signature=True, key_cert_sign=True, crl_sign=False, content_commitment=False,
        key_encipherment=False, data_encipherment=False, key_agreement=False,
        encipher_only=False, decipher_only=False,
    )  # fmt: skip
    certificate = (
        _draft(name, key, LIFETIME, None)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    return Secret(namespace, certificate, key, (certificate,))


def issue(holder: str, ca: Secret, lifetime: timedelta) -> Secret:
    if ca.certificate.not_valid_after_utc < datetime.now(UTC):
        raise StartupError("the CA has expired: begin with `netsteady certs add-ca`")
    name, key = f"netsteady-{holder}", ec.generate_private_key(ec.SECP256R1())
    hosts = [name, f"{name}.{ca.namespace}.svc"] if holder in GATES else [name]
    forwarded_port = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    issuer_id = ca.certificate.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
    certificate = (
        _draft(name, key, lifetime, ca.certificate)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([*map(x509.DNSName, hosts), forwarded_port]), False)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(issuer_id), False)
        .sign(ca.key, hashes.SHA256())
    )
    return Secret(ca.namespace, certificate, key, ca.trusted)


def _draft(
    name: str, key: ec.EllipticCurvePrivateKey, lifetime: timedelta, ca: x509.Certificate | None
) -> x509.CertificateBuilder:
    subject, now = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]), datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(ca.subject if ca else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(min(now + lifetime, ca.not_valid_after_utc) if ca else now + lifetime)
    )


def bundle(secret: Secret) -> bytes:
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in secret.trusted)


def manifest(holder: str, secret: Secret) -> dict[str, Any]:
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    files = {
        "ca.crt": bundle(secret),
        "tls.crt": secret.certificate.public_bytes(pem),
        "tls.key": secret.key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, plain),
    }
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": f"netsteady-{holder}", "namespace": secret.namespace, "labels": {LABEL: holder}},
        "type": "kubernetes.io/tls",
        "data": {name: base64.b64encode(content).decode() for name, content in files.items()},
    }


def _read(source: str) -> Secrets:
    holders = {f"netsteady-{holder}": holder for holder in (CA, *HOLDERS)}
    found: dict[str, Secret] = {}
    for document in read_manifests([source]):
        match document.body:
            case {"kind": "Secret", "metadata": {"name": str(name)}} if name in holders:
                if holders[name] in found:
                    raise StartupError(f"{document.place}: a second {name}; give those of one namespace")
                found[holders[name]] = parse_secret(name, document.body)
    if CA not in found or len(found) == 1:
        raise StartupError(f"the input must hold netsteady-ca and the other Secrets labelled {LABEL}")
    if len({secret.namespace for secret in found.values()}) > 1:
        raise StartupError("the Secrets are of several namespaces; give those of one")
    return found


def parse_secret(name: str, obj: Any) -> Secret:
    try:
        files = (base64.b64decode(obj["data"][entry]) for entry in ("tls.crt", "tls.key", "ca.crt"))
        certificate = x509.load_pem_x509_certificate(next(files))
        key = serialization.load_pem_private_key(next(files), None)
        trusted = tuple(x509.load_pem_x509_certificates(next(files)))
        namespace = _namespace(obj["metadata"]["namespace"])
    except KeyError as error:
        raise StartupError(f"Secret {name} has no {error.args[0]}") from None
    except (TypeError, ValueError):
        raise StartupError(f"Secret {name} must hold ca.crt, tls.crt and tls.key as PEM in base64") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
        raise StartupError(f"in Secret {name}, tls.key is not the ECDSA key of tls.crt")
    return Secret(namespace, certificate, key, trusted)


def _namespace(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text):
        raise StartupError(f"{text[:100]!r} is not the name of a namespace")
    return text


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="netsteady certs",
        description="Print the Secrets for mutual TLS and webhooks, private keys included. It calls no "
        "cluster. With no step, it makes a new CA and a certificate for each component and for on-call. "
        "`renew` issues new certificates from the present CA. To replace the CA, apply the output of "
        "add-ca, renew and drop-old-ca in turn, letting each reach every pod before the next.",
    )
    parser.add_argument("step", nargs="?", choices=("add-ca", "renew", "drop-old-ca"))
    parser.add_argument("-n", "--namespace", help="with no step: the chart's namespace (netsteady-system)")
    parser.add_argument("-f", "--filename", help="with a step: the present Secrets; - is standard input")
    parser.add_argument(
        "--days", type=int, default=_LIFETIME_DAYS, help="life of new certificates, up to the CA's (3650)"
    )
    options = parser.parse_args(argv)
    if not 1 <= options.days <= _LIFETIME_DAYS:
        parser.error(f"--days must be from 1 to {_LIFETIME_DAYS}")
    if bool(options.step) != bool(options.filename):
        parser.error("a step needs -f with the present Secrets, and -f needs a step")
    if options.step and options.namespace:
        parser.error("a step takes the namespace from the Secrets, not from --namespace")

    lifetime = timedelta(days=options.days)
    match options.step:
        case "add-ca":
            result = add_ca(_read(options.filename))
        case "renew":
            result = renew(_read(options.filename), lifetime)
        case "drop-old-ca":
            result = drop_old_ca(_read(options.filename))
        case _:
            result = new(_namespace(options.namespace or "netsteady-system"), lifetime)
    yaml.safe_dump_all((manifest(*item) for item in result.items()), sys.stdout, sort_keys=False)
    return 0
