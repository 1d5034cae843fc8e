"""Expiry dates, against what `cryptography` wrote."""

from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from netsteady.base.certificates import expiries

# From 2050 a date has another encoding.
DATES = [datetime(year, 12, 31, 23, 59, 58, tzinfo=UTC) for year in (1999, 2027, 2049, 2050, 9999)]


def certificate(expiry):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(",".join(["OU=a long name"] * (expiry.year % 30)) + "CN=a")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, datetime(1990, 1, 1, tzinfo=UTC), expiry
    )
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_each_certificate_of_a_bundle_has_its_date(newline):
    bundle = "\ufeff# a comment\n".encode().join([b"", *map(certificate, DATES)])
    assert expiries(bundle.replace(b"\n", newline)) == DATES


@pytest.mark.parametrize("damage", [lambda pem: b"", lambda pem: pem[:200], lambda pem: pem[:93] + pem[158:]])
def test_anything_else_is_refused(damage):
    with pytest.raises(ValueError, match=r"(?i)certificate|asn1|pem"):
        expiries(damage(certificate(DATES[1])))
