"""`netsteady certs`, judged by real TLS handshakes. test_install.py has it under running processes."""

import base64
import codecs
import contextlib
import itertools
import json
import ssl
from datetime import UTC, datetime

import pytest
import yaml
from cryptography import x509

from netsteady_cli.main import main
from netsteady_sandbox.api import documents

STEPS = ("add-ca", "renew", "drop-old-ca")


@pytest.fixture
def certs(capsys, tmp_path):
    """Gives the Secrets by name, or the error."""

    def run(*words, given=None):
        if given is not None:
            content = given if isinstance(given, bytes) else yaml.safe_dump_all(given.values()).encode()
            (tmp_path / "secrets").write_bytes(content)
            words += ("-f", str(tmp_path / "secrets"))
        code = main(["certs", *words])
        printed = capsys.readouterr()
        assert bool(code) == (not printed.out)
        return (
            printed.err
            if code
            else {document["metadata"]["name"]: document for document in documents(printed.out)}
        )

    return run


@pytest.fixture
def trust_each_other(tmp_path):
    def context(protocol, secret):
        for name, text in secret["data"].items():
            (tmp_path / name).write_bytes(base64.b64decode(text))
        made = ssl.SSLContext(protocol)
        made.verify_mode = ssl.CERT_REQUIRED
        made.verify_flags |= ssl.VERIFY_X509_STRICT
        made.load_verify_locations(tmp_path / "ca.crt")
        made.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
        return made

    def handshake(client, server, name):
        there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
        ends = (
            context(ssl.PROTOCOL_TLS_CLIENT, client).wrap_bio(back, there, server_hostname=name),
            context(ssl.PROTOCOL_TLS_SERVER, server).wrap_bio(there, back, server_side=True),
        )
        try:
            for end in ends * 3:
                with contextlib.suppress(ssl.SSLWantReadError):
                    end.do_handshake()
        except ssl.SSLCertVerificationError:
            return False
        return all(end.getpeercert() for end in ends)

    return handshake


def test_a_certificate_is_good_for_its_own_names_alone(certs, trust_each_other):
    secrets = certs("-n", "edge")
    assert {secret["metadata"]["namespace"] for secret in secrets.values()} == {"edge"}
    client, server = secrets["netsteady-oncall"], secrets["netsteady-lattice"]
    for name in ("netsteady-lattice", "netsteady-lattice.edge.svc", "127.0.0.1"):
        assert trust_each_other(client, server, name)
    assert not trust_each_other(client, server, "netsteady-gateway")


def test_each_step_of_a_rotation_works_with_the_one_before(certs, trust_each_other):
    states = list(itertools.accumulate(STEPS, lambda old, step: certs(step, given=old), initial=certs()))

    def feeds(gateway, service):
        return trust_each_other(gateway["netsteady-gateway"], service["netsteady-ipam"], "netsteady-ipam")

    for before, after in itertools.pairwise(states):
        assert feeds(before, after) and feeds(after, before) and feeds(after, after)
    # The old CA's certificates are no good in the end, even to one who trusts the new.
    assert not feeds(states[1], states[3])


def test_renewal_changes_the_keys_and_not_the_ca(certs):
    old = certs()
    new = certs("renew", "--days=30", given=old)
    assert [name for name in old if old[name]["data"]["tls.key"] == new[name]["data"]["tls.key"]] == [
        "netsteady-ca"
    ]
    certificate = x509.load_pem_x509_certificate(base64.b64decode(new["netsteady-ipam"]["data"]["tls.crt"]))
    assert (certificate.not_valid_after_utc - datetime.now(UTC)).days == 29


def test_a_step_out_of_turn_is_refused(certs):
    first = certs()
    added = certs("add-ca", given=first)
    assert "run `netsteady certs renew` first" in certs("drop-old-ca", given=added)
    half_applied = added | {"netsteady-ipam": first["netsteady-ipam"]}
    assert "netsteady-ipam does not trust the CA yet" in certs("renew", given=half_applied)


SAVED = {
    "a List": lambda objects: yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": objects}).encode(),
    "JSON": lambda objects: json.dumps(
        {"apiVersion": "v1", "kind": "List", "items": objects}, indent=4
    ).encode(),
    "CRLF and a BOM": lambda objects: (
        codecs.BOM_UTF8 + yaml.safe_dump_all(objects, line_break="\r\n").encode()
    ),
    "UTF-16": lambda objects: yaml.safe_dump_all(objects).encode("utf-16"),
    "among others": lambda objects: yaml.safe_dump_all(
        [None, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "netsteady-ca"}}, *objects]
    ).encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=list(SAVED))
def test_secrets_are_read_however_they_were_saved(certs, save):
    secrets = certs()
    assert certs("drop-old-ca", given=save(list(secrets.values()))) == secrets


def test_a_damaged_secret_is_named(certs):
    secrets = certs()
    data = secrets["netsteady-ipam"]["data"]
    data["tls.key"] = secrets["netsteady-gateway"]["data"]["tls.key"]
    assert "in Secret netsteady-ipam, tls.key is not the ECDSA key of tls.crt" in certs(
        "renew", given=secrets
    )
    data["tls.key"] = "AAAA"
    assert "Secret netsteady-ipam must hold" in certs("renew", given=secrets)
    del data["tls.key"]
    assert "Secret netsteady-ipam has no tls.key" in certs("renew", given=secrets)


@pytest.mark.parametrize(
    ("words", "given", "message"),
    [
        (["-n", "Not A Name"], None, "is not the name of a namespace"),
        (["--days=0"], None, "--days must be from 1 to 3650"),
        (["renew"], None, "a step needs -f"),
        (["renew", "-f", "no-such-file"], None, "cannot read no-such-file"),
        ([], b"", "-f needs a step"),
        (["renew"], b"apiVersion: v1\nkind: Secret\nmetadata: {name: other}", "must hold netsteady-ca"),
        (["renew"], b"", "there are no objects"),
        (["renew"], b"data:\n  tls.key: hush: hush", "secrets:2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_and_no_key_is_echoed(certs, words, given, message):
    error = certs(*words, given=given)
    assert message in error
    assert "hush" not in error
