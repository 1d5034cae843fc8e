"""When certificates expire.

`ssl` tells this only of CAs and of peers. `cryptography` would, but importing it for one date would
add a tenth to every process's memory.
"""

import re
import ssl
from datetime import datetime

_CERTIFICATE = re.compile(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", re.DOTALL)
_VERSION_TAG, _LONG_FORM = 0xA0, 0x80


def expiries(pem: bytes) -> list[datetime]:
    """One for each certificate, in order. Raises ValueError unless there are some, and all are sound."""
    found = _CERTIFICATE.findall(pem.decode("ascii", "ignore"))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata="\n".join(found))
    except ssl.SSLError as error:
        raise ValueError(str(error)) from None
    return [_not_after(ssl.PEM_cert_to_DER_cert(pem)) for pem in found]


def _not_after(der: bytes) -> datetime:
    """RFC 5280, section 4.1: after an optional version come the serial, algorithm, issuer and validity."""
    to_be_signed = _members(_members(der)[0])[0]
    validity = _members(to_be_signed)[4 if to_be_signed[0] == _VERSION_TAG else 3]
    text = _members(validity)[1].decode()
    if len(text) == len("YYMMDDHHMMSSZ"):
        text = ("20" if text < "50" else "19") + text
    return datetime.strptime(text, "%Y%m%d%H%M%S%z")


def _members(der: bytes) -> list[bytes]:
    """The contents of consecutive DER values, each of which is a tag, a length and so many bytes."""
    members = []
    while der:
        start, length = 2, der[1]
        if length >= _LONG_FORM:
            start += length - _LONG_FORM
            length = int.from_bytes(der[2:start])
        members.append(der[start : start + length])
        der = der[start + length :]
    return members
