"""Reaching the API server as Go's clients do: certificates, proxies and credential plugins."""

import datetime
import ipaddress
import json
import os
import ssl
import subprocess
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from netsteady.kube import credentials
from netsteady.kube.client import Kube
from netsteady.kube.connect import load_credentials
from netsteady.kube.proxy import proxy_for
from netsteady.model.errors import KubeError, StartupError

PROXY = "http://127.0.0.1:3128"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name == "KUBECONFIG"]:
        monkeypatch.delenv(name)


@pytest.fixture
def load(tmp_path):
    def load(user=None, **cluster):
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://api.invalid"} | cluster}],
            "users": [{"name": "u", "user": user or {"token": "t"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        return load_credentials(str(tmp_path / "config"), "", "")

    return load


def issue(folder, name, issuer=None, ca=True):
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    signer, issuer_name = issuer or (key, subject)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(issuer_name, subject, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.BasicConstraints(ca, None), True).add_extension(loopback, False)
    pem = serialization.Encoding.PEM
    (folder / f"{name}.crt").write_bytes(builder.sign(signer, hashes.SHA256()).public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / f"{name}.key").write_bytes(private)
    return key, subject


async def test_an_intermediate_ca_is_trusted_and_the_kubeconfigs_impersonation_is_sent(load, tmp_path):
    root = issue(tmp_path, "root")
    issue(tmp_path, "sibling", root)
    issue(tmp_path, "server", issue(tmp_path, "intermediate", root), ca=False)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")

    async def answer(request):
        names = "Authorization", "Impersonate-User", "Impersonate-Group"
        return web.json_response([request.headers.getall(name) for name in names])

    async def ask(authority):
        user = {"token": "t", "as": "viewer", "as-groups": ["a", "b"]}
        cluster = {"server": f"https://127.0.0.1:{server.port}", "certificate-authority": authority}
        async with Kube(lambda: load(user, **cluster), "test") as kube:
            return json.loads(await kube.request("GET", "/"))

    app = web.Application()
    app.router.add_get("/", answer)
    await (server := TestServer(app, host="127.0.0.1")).start_server(ssl=tls)
    async with server:
        assert await ask("intermediate.crt") == [["Bearer t"], ["viewer"], ["a", "b"]]
        with pytest.raises(KubeError, match="certificate is not trusted"):
            await ask("sibling.crt")


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("10.96.0.1", "", True),
        ("10.96.0.1", "example.com, 10.96.0.0/12", False),
        ("10.112.0.1", "10.96.0.0/12", True),
        ("[fd00::1]:6443", "fd00::/108", False),
        ("[fd00::1]:6443", "[fd00::1]:6443", False),
        ("10.96.0.1", "10.96.0.1:443", False),
        ("10.96.0.1:6443", "10.96.0.1:443", True),
        ("api.example.com", "example.com", False),
        ("api.example.com", "*.example.com", False),
        ("api.badexample.com", "example.com,not/a/range", True),
        ("api.example.com", "a,*", False),
        ("localhost:6443", "", False),
        ("127.0.0.1:6443", "", False),
    ],
)
def test_no_proxy(monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", PROXY.removeprefix("http://"))
    monkeypatch.setenv("no_proxy", no_proxy)
    assert proxy_for(f"https://{server}") == (PROXY if proxied else "")


def test_all_proxy_is_ignored_and_the_kubeconfigs_own_proxy_beats_no_proxy(load, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1080")
    assert load().proxy is None
    monkeypatch.setenv("NO_PROXY", "*")
    assert load(**{"proxy-url": PROXY}).proxy == PROXY
    with pytest.raises(StartupError, match="not an HTTP proxy") as refused:
        load(**{"proxy-url": "socks5://me:secret@127.0.0.1:1080"})
    assert "secret" not in str(refused.value)


def plugin(*argv):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": argv[0], "args": argv[1:]}}


def printing(status):
    reply = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}
    return plugin("echo", json.dumps(reply))


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (
            plugin("sh", "-c", "echo the session has expired >&2; exit 3"),
            "returned 3. the session has expired",
        ),
        (plugin("no-such-plugin"), "no-such-plugin"),
        (printing({}), "missing token"),
        ({"auth-provider": {"name": "unknown"}}, "auth-provider gave no token"),
    ],
)
def test_a_credential_plugin_that_fails_is_an_error_and_never_an_anonymous_request(load, user, cause):
    assert load(printing({"token": "t"})).authorization == "Bearer t"
    with pytest.raises(StartupError, match=cause):
        load(user)


def test_a_pod_reads_its_service_account(monkeypatch, tmp_path):
    issue(tmp_path, "ca")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "fd00::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    with pytest.raises(StartupError, match=r"service account.*token"):
        load_credentials("", "", "")
    (tmp_path / "token").write_text("t\n")
    found = load_credentials("", "", "")
    assert (found.server, found.authorization) == ("https://[fd00::1]:443", "Bearer t")


def test_a_pod_does_not_import_the_packages_that_only_commands_need():
    code = "import sys, netsteady.serve.host, netsteady_gateway.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"kubernetes", "cryptography", "botocore"}.isdisjoint(modules)
