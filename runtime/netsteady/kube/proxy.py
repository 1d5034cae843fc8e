"""Which HTTP proxy the environment names for the API server, by the rules of Go's clients."""

import contextlib
import ipaddress
import os
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]


def proxy_for(server: str) -> str:
    """Empty for none. $ALL_PROXY plays no part."""
    url = urlsplit(server)
    proxy, host = _variable(f"{url.scheme}_proxy"), url.hostname or ""
    exempt = [entry.strip() for entry in _variable("no_proxy").split(",")]
    port = url.port or (443 if url.scheme == "https" else 80)
    # Python's own matching knows names and ports, but no `*.`, and no ranges such as the Service CIDR.
    names = {"no": ",".join(["localhost", *(entry.removeprefix("*.") for entry in exempt)])}
    by_name = proxy_bypass_environment(f"[{host}]:{port}" if ":" in host else f"{host}:{port}", names)
    by_range = any(_holds(entry, host) for entry in ("127.0.0.0/8", "::1", *exempt))
    if not proxy or by_name or by_range or "*" in exempt:
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _holds(network: str, host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    return False
