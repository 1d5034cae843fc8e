"""`netsteady issuer`: makes the certificates that are missing, and keeps the CA in the webhooks' caBundle.

It is a controller and not a Job: a Job cannot be applied again with another image, and would not notice a
webhook configuration that is replaced later. It never replaces a key, and the API server refuses each of
its writes if another writer came first, so two issuers may run at once and need no Lease.
"""

import argparse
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
from netsteady.model.objects import Json
from netsteady.model.resources import Resource
from netsteady.serve.process import run_until_signalled
from netsteady_cli import certs, objects, options
from netsteady_cli.certs import CA, Secrets
from netsteady_cli.flags import add_cluster_flags, namespace_name
from netsteady_cli.kinds import SECRETS, WEBHOOK_CONFIGURATIONS

_MUTATING, _VALIDATING = WEBHOOK_CONFIGURATIONS
_RETRY_SECONDS, _WATCH_SECONDS = 1, 300


def plan(observed: Secrets, namespace: str, holders: Collection[str]) -> Secrets:
    """The Secrets to write, in order. The CA comes first, so a failure to store it stops the others.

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
    configurations: Sequence[tuple[Resource, str]]

    async def run(self) -> None:
        changed = asyncio.Event()
        changed.set()
        watched = [
            *((SECRETS, f"netsteady-{holder}") for holder in (CA, *self.holders)),
            *self.configurations,
        ]
        async with asyncio.TaskGroup() as tasks:
            for resource, name in watched:
                tasks.create_task(self._watch(resource, name, changed))
            while await changed.wait():
                changed.clear()
                try:
                    await self._reconcile()
                except (KubeError, StartupError) as error:
                    log.warning("certificates cannot be reconciled; retrying", cause=str(error))
                    changed.set()
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _watch(self, resource: Resource, name: str, changed: asyncio.Event) -> None:
        """One watch for each object, since the role grants them by name."""
        path = resource.path(resource.key(name, self.namespace).namespace)
        params = {
            "watch": "true",
            "fieldSelector": f"metadata.name={name}",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        while True:
            try:
                async with self.kube.stream("GET", path, params, timeout=_WATCH_SECONDS + 30) as reply:
                    changed.set()  # No event reports a deletion from before the watch began.
                    async for _ in reply.content.iter_any():
                        changed.set()
            except KubeError as error:
                log.warning("watch failed; retrying", kind=resource.kind, name=name, cause=str(error))
            await asyncio.sleep(_RETRY_SECONDS)

    async def _read(self, resource: Resource, name: str) -> Json | None:
        return await objects.read(self.kube, resource, resource.key(name, self.namespace), Json)

    async def _reconcile(self) -> None:
        stored, observed, usable = {}, {}, []
        for holder in (CA, *self.holders):
            name = f"netsteady-{holder}"
            try:
                if found := await self._read(SECRETS, name):
                    stored[holder], observed[holder] = found, certs.parse_secret(name, found)
            except StartupError as error:
                if holder == CA:
                    raise
                log.error("Secret is left as it is; delete it to get a new one", cause=str(error))
            else:
                usable.append(holder)
        writes = plan(observed, self.namespace, usable[1:])
        for holder, secret in writes.items():
            await self._write_secret(certs.manifest(holder, secret), stored.get(holder))
        bundle = base64.b64encode(certs.bundle({**observed, **writes}[CA])).decode()
        for resource, name in self.configurations:
            await self._inject(resource, name, bundle)

    async def _write_secret(self, desired: Json, stored: Json | None) -> None:
        name = desired["metadata"]["name"]
        path = SECRETS.path(self.namespace, name)
        if stored:
            patch = {
                "metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]},
                "data": {"ca.crt": desired["data"]["ca.crt"]},
            }
            await self.kube.request("PATCH", path, body=patch, content_type="application/merge-patch+json")
            log.info("added the CA to a Secret's ca.crt", name=name)
        else:
            # RBAC can limit creation to a name only for server-side apply. A manager that owns nothing yet
            # gets a conflict if the Secret has been made meanwhile.
            params = {"fieldManager": f"netsteady-issuer-{secrets.token_hex(4)}"}
            await self.kube.request(
                "PATCH", path, params=params, body=desired, content_type="application/apply-patch+yaml"
            )
            log.info("created Secret", name=name)

    async def _inject(self, resource: Resource, name: str, bundle: str) -> None:
        configuration = await self._read(resource, name) or {}
        stale = [
            {"name": hook["name"], "clientConfig": {"caBundle": bundle}}
            for hook in configuration.get("webhooks", ())
            if hook["clientConfig"].get("caBundle") != bundle
        ]
        if stale:
            version = configuration["metadata"]["resourceVersion"]
            await self.kube.request(
                "PATCH",
                resource.path(name=name),
                body={"metadata": {"resourceVersion": version}, "webhooks": stale},
                content_type="application/strategic-merge-patch+json",
            )
            log.info("set caBundle", kind=resource.kind, name=name)


def _parse(argv: list[str]) -> argparse.Namespace:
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
    return parser.parse_args(argv)


def main(argv: list[str]) -> int:
    args = _parse(argv)
    settings = options.cluster_settings(args)
    configurations = [(_MUTATING, name) for name in args.mutating]
    configurations += [(_VALIDATING, name) for name in args.validating]

    async def serve(stop: asyncio.Event) -> None:
        async with connect("issuer", settings) as kube, asyncio.TaskGroup() as tasks:
            running = tasks.create_task(Issuer(kube, args.namespace, args.holder, configurations).run())
            log.info("started")
            await stop.wait()
            running.cancel()

    run_until_signalled(settings, serve)
    return 0
