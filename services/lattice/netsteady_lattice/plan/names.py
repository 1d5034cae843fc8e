"""The names and ARNs of Lattice resources. Of a route's, only the service is ever found by its name."""

import hashlib
import itertools
import re
import string
from collections.abc import Container

from netsteady.model.keys import Key
from netsteady_lattice.model.routes import Route

_LISTENER_SUFFIXES = {"HTTP": "http", "HTTPS": "https", "TLS_PASSTHROUGH": "tls"}
_ODD_MEMBERS = {"AuthPolicy": "resourceIdentifier", "ListTagsForResource": "resourceArn"}


def service_name(route: Route, unique: bool = False) -> str:
    """With `unique`, a name that would be truncated or invalid gets a distinguishing suffix."""
    key, name = route.key, _stem(route.key)
    if unique and not (name == f"{key.name}-{key.namespace}" and is_service_name(name)):
        stem = _mended(f"{_cut(key.name, 18)}-{_cut(key.namespace, 10)}")
        name = f"{stem.removeprefix('svc-')}-{_letters(str(key))}"
    return (route.metadata.note("service-name-override") or "").strip() or name


def is_service_name(name: str) -> bool:
    return 3 <= len(name) <= 40 and bool(re.fullmatch(r"(?!svc-)[a-z0-9]+(-[a-z0-9]+)*", name))


def is_arn(text: str, kind: str) -> bool:
    """Whether `text` is an ARN of this kind. Anyone can edit an annotation into something else.

    `kind` is a resource type with the prefix of its ids, such as "targetgroup/tg".
    """
    return bool(
        re.fullmatch(rf"arn:[a-z0-9-]+:vpc-lattice:[a-z0-9-]+:[0-9]{{12}}:{kind}-[0-9a-z]{{17}}", text)
    )


def identifying_member(operation: str) -> str:
    """The parameter by which a call names its resource, such as serviceIdentifier for GetService."""
    noun = re.sub("^(Get|Update|Put|Delete)", "", operation)
    return _ODD_MEMBERS.get(noun, f"{noun[0].lower()}{noun[1:]}Identifier")


def listener_name(route: Key, port: int, protocol: str) -> str:
    name = _mended(f"{_stem(route)}-{port}-{_LISTENER_SUFFIXES[protocol]}")
    return f"k8s-{name}" if name.startswith("listener-") else name


def rule_name(now: float, priority: int, taken: Container[str]) -> str:
    names = (f"k8s-{seconds}-rule-{priority}" for seconds in itertools.count(int(now)))
    return next(name for name in names if name not in taken)


def group_name(backend: Key, seed: str, taken: Container[str]) -> str:
    """A name whose last ten letters are derived from `seed`.

    So no process can create a group twice while lists lag: AWS refuses the duplicate name.
    """
    stem = _mended(f"k8s-{_cut(backend.namespace, 55)}-{_cut(backend.name, 55)}")
    names = (f"{stem}-{_letters(f'{seed} {attempt}')}" for attempt in itertools.count())
    return next(name for name in names if name not in taken)


def _stem(route: Key) -> str:
    return f"{_cut(route.name, 20)}-{_cut(route.namespace, 18)}"


def _cut(text: str, length: int) -> str:
    return text[:length].strip("-")


def _mended(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name)


def _letters(seed: str) -> str:
    return "".join(string.ascii_lowercase[byte % 26] for byte in hashlib.sha256(seed.encode()).digest()[:10])
