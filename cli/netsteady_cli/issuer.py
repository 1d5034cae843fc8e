"""`netsteady issuer`: makes the certificates that are missing, and keeps the CA in the webhooks' caBundle.

It is a controller and not a Job: a Job cannot be applied again with another image, and would not notice a
webhook configuration that is replaced later. It never replaces a key, and the API server refuses each of
its writes if another writer came first, so two issuers may run at once and need no Lease.
"""

import asyncio
import base64
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from netsteady.base.flags import Parser
from netsteady.base.logs import log
from netsteady.kube.client import Kube
from netsteady.kube.connect import connect
from netsteady.model.errors import KubeError, StartupError
from netsteady.model.keys import Key
from netsteady.model.objects import Json
from netsteady.model.resources import Resource
from netsteady.serve.process import run_until_signalled
from netsteady_cli import certs, objects, options
from netsteady_cli.certs import CA, Secrets
from netsteady_cli.flags import add_cluster_flags, namespace_name
from netsteady_cli.kinds import WEBHOOK_CONFIGURATIONS
from netsteady_cli.objects import SECRETS

_MUTATING, _VALIDATING = WEBHOOK_CONFIGURATIONS
_RETRY_SECONDS, _WATCH_SECONDS = 1, 300


def plan(observed: Secrets, namespace: str, holders: Collection[str]) -> dict[str, certs.Secret]:
    """The Secrets to write. The others may be written only once the CA is stored.

    A CA that was lost is replaced as `netsteady certs add-ca` would: the old certificates stay trusted.
    """
    ca = observed.get(CA)
    if not ca:
        ca = certs.authority(namespace)
        old = (authority for secret in observed.values() for authority in secret.trusted)
        ca = replace(ca, trusted=(*dict.fromkeys(old), ca.certificate))
    desired = {CA: ca}
    for holder in holders:
        secret = observed.get(holder) or certs.issue(holder, ca, certs.LIFETIME)
        desired[holder] = replace(secret, trusted=tuple(dict.fromkeys((*secret.trusted, ca.certificate))))
    return {holder: secret for holder, secret in desired.items() if secret != observed.get(holder)}


@dataclass(frozen=True, slots=True)
class Issuer:
    kube: Kube
    namespace: str
    holders: Sequence[str]
    configurations: Sequence[tuple[Resource, Key]]

    def _secret(self, holder: str) -> Key:
        return SECRETS.key(f"netsteady-{holder}", self.namespace)

    async def run(self) -> None:
        changed = asyncio.Event()
        changed.set()
        own = [(SECRETS, self._secret(holder)) for holder in (CA, *self.holders)]
        async with asyncio.TaskGroup() as tasks:
            for resource, key in (*own, *self.configurations):
                tasks.create_task(self._watch(resource, key, changed))
            while await changed.wait():
                changed.clear()
                try:
                    await self._reconcile()
                except (KubeError, StartupError) as error:
                    log.warning("certificates cannot be reconciled; retrying", cause=str(error))
                    changed.set()
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _watch(self, resource: Resource, key: Key, changed: asyncio.Event) -> None:
        """One watch for each object, since the role grants them by name."""
        path, by_name = resource.path(key.namespace), f"metadata.name={key.name}"
        params = {"watch": "true", "fieldSelector": by_name, "timeoutSeconds": str(_WATCH_SECONDS)}
        while True:
            try:
                async with self.kube.stream("GET", path, params, timeout=_WATCH_SECONDS + 30) as reply:
                    changed.set()  # No event reports a deletion from before the watch began.
                    async for _ in reply.content.iter_any():
                        changed.set()
            except KubeError as error:
                log.warning("watch failed; retrying", kind=key.kind, name=key.name, cause=str(error))
            await asyncio.sleep(_RETRY_SECONDS)

    async def _reconcile(self) -> None:
        stored, observed, usable = {}, {}, []
        for holder in (CA, *self.holders):
            key = self._secret(holder)
            try:
                if found := await objects.read(self.kube, SECRETS, key, Json):
                    stored[holder], observed[holder] = found, certs.parse_secret(key.name, found)
            except StartupError as error:
                if holder == CA:
                    raise
                log.error("Secret is left as it is; delete it to get a new one", cause=str(error))
            else:
                usable.append(holder)
        writes = plan(observed, self.namespace, usable[1:])
        bundle = base64.b64encode(certs.bundle({**observed, **writes}[CA])).decode()
        if ca := writes.pop(CA, None):
            await self._write_secret(CA, ca, stored.get(CA))
        # No failure holds up the rest: while a caBundle lags behind the CA, a Helm upgrade conflicts with it.
        errors = await asyncio.gather(
            *(self._inject(resource, key, bundle) for resource, key in self.configurations),
            *(self._write_secret(holder, secret, stored.get(holder)) for holder, secret in writes.items()),
            return_exceptions=True,
        )
        for failure in filter(None, errors):
            raise failure

    async def _write_secret(self, holder: str, secret: certs.Secret, stored: Json | None) -> None:
        key, desired = self._secret(holder), certs.manifest(holder, secret)
        if stored:
            patch = _unless_changed(stored) | {"data": {"ca.crt": desired["data"]["ca.crt"]}}
            await objects.patch(self.kube, SECRETS, key, patch)
            log.info("added the CA to a Secret's ca.crt", name=key.name)
        else:
            # A manager that owns nothing yet gets a conflict if the Secret has been made meanwhile.
            await objects.create(self.kube, SECRETS, key, desired, f"netsteady-issuer-{secrets.token_hex(4)}")
            log.info("created Secret", name=key.name)

    async def _inject(self, resource: Resource, key: Key, bundle: str) -> None:
        configuration = await objects.read(self.kube, resource, key, Json) or {}
        stale = [
            {"name": hook["name"], "clientConfig": {"caBundle": bundle}}
            for hook in configuration.get("webhooks", ())
            if hook["clientConfig"].get("caBundle") != bundle
        ]
        if stale:
            patch = _unless_changed(configuration) | {"webhooks": stale}
            await objects.patch(self.kube, resource, key, patch, "strategic-merge")
            log.info("set caBundle", kind=key.kind, name=key.name)


def _unless_changed(stored: Json) -> Json:
    return {"metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]}}


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="netsteady issuer",
        description="Create the Secrets for mutual TLS that are missing, and keep the CA in the caBundle of "
        "webhook configurations, until stopped. The chart runs this when tls.source is chart.",
    )
    parser.add_argument("-n", "--namespace", type=namespace_name, required=True, help="where the Secrets are")
    parser.add_argument(
        "--holder", action="append", choices=certs.HOLDERS, required=True, help="gets a Secret; repeatable"
    )
    for kind in ("mutating", "validating"):
        parser.add_argument(
            f"--{kind}", action="append", default=[], metavar="NAME", help="a configuration; repeatable"
        )
    add_cluster_flags(parser)
    args = parser.parse_args(argv)
    settings = options.cluster_settings(args)
    configurations = [(_MUTATING, _MUTATING.key(name)) for name in args.mutating]
    configurations += [(_VALIDATING, _VALIDATING.key(name)) for name in args.validating]

    async def serve(stop: asyncio.Event) -> None:
        async with connect("issuer", settings) as kube, asyncio.TaskGroup() as tasks:
            running = tasks.create_task(Issuer(kube, args.namespace, args.holder, configurations).run())
            log.info("started")
            await stop.wait()
            running.cancel()

    run_until_signalled(settings, serve)
    return 0
