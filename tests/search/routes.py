"""An estate for lattice: routes with weights, a grant, an export and its import, and policies."""

import asyncio
import json

from netsteady.model.keys import Key
from netsteady_lattice.controller import Lattice
from netsteady_sandbox.aws.dataplane.table import snapshot
from netsteady_sandbox.aws.lattice import SERVICE_LINK
from netsteady_sandbox.aws.lattice.traffic import matches
from tests.world import merged

from .estate import FAIL, Estate, Said, at, deployment, manifest, pod, selected, service, service_port

API, GROUP = "gateway.networking.k8s.io", "application-networking.k8s.aws"
CONTROLLER = f"{GROUP}/gateway-api-controller"
SHOP, TILL = Key("HTTPRoute", "default", "shop"), Key("HTTPRoute", "default", "till")
AUTH, FAR = Key("IAMAuthPolicy", "default", "staff"), Key("ServiceExport", "default", "far")
_LISTENERS = {"HTTPRoute": ("HTTP", 80), "GRPCRoute": ("HTTPS", 443), "TLSRoute": ("TLS", 8443)}
_ONLY_US = {"Effect": "Allow", "Principal": {"AWS": "123456789012"}, "Action": "*", "Resource": "*"}
_ANYONE = {"Version": "2012-10-17", "Statement": [_ONLY_US | {"Principal": "*"}]}
_VERBS = {
    "Service": "Create Get Update Delete",
    "Listener": "Create Get Delete",
    "Rule": "Create Get Update Delete",
    "TargetGroup": "Create Get Update Delete",
    "Targets": "Register Deregister List",
    "AuthPolicy": "Get Put",
    "ServiceNetworkServiceAssociation": "Create Delete",
    **dict.fromkeys(("Services", "Listeners", "Rules", "TargetGroups", "ServiceNetworks"), "List"),
    **dict.fromkeys(("TagsForResource", "ServiceNetworkServiceAssociations"), "List"),
}


def ref(name, **more):
    return {"name": name, "port": 80, "weight": 1} | more


def _rule(path, *backends):
    return {"matches": [{"path": {"type": "PathPrefix", "value": path}}], "backendRefs": list(backends)}


def _route(name, *rules):
    spec = {"parentRefs": [{"name": "town", "sectionName": "http"}], "rules": list(rules)}
    return manifest(f"{API}/v1", "HTTPRoute", name, spec=spec)


class Routes(Estate):
    service_type = Lattice
    crds = (
        *(
            (kind, f"{plural}.{API}")
            for kind, plural in (("HTTPRoute", "httproutes"), ("Gateway", "gateways"))
        ),
        ("GatewayClass", f"gatewayclasses.{API}"),
        ("ReferenceGrant", f"referencegrants.{API}"),
        ("IAMAuthPolicy", f"iamauthpolicies.{GROUP}"),
        ("TargetGroupPolicy", f"targetgrouppolicies.{GROUP}"),
        ("ServiceExport", f"serviceexports.{GROUP}"),
        ("ServiceImport", f"serviceimports.{GROUP}"),
    )
    operations = (*(verb + noun for noun, verbs in _VERBS.items() for verb in verbs.split()), "GetResources")
    requests = ((SHOP, "/"), (SHOP, "/cart"), (SHOP, "/cartoon"), (SHOP, "/far"), (TILL, "/"))

    def __init__(self, *flags):
        super().__init__(*flags)
        self.lattice, self.client = self.aws.lattice, self.world.account.client("vpc-lattice")
        self.lattice.page = self.lattice.target_page = 100
        self.lattice.delay, self.lattice.conflicts, self.lattice.status = 1, True, self._status
        self.by_hand = self.client.create_service(name="by-hand")["id"]
        self.provide()

    def provide(self):
        self.client.create_service_network(name="town")

    def lag_reads(self, seconds):
        self.lattice.read_lag = seconds

    def objects(self):
        yield from (manifest("v1", "Namespace", name) for name in ("default", "bank"))
        for block, (name, replicas) in enumerate({"menu": 4, "green": 4, "cart": 1, "far": 1}.items(), 1):
            yield from (pod(f"{name}-{n}", f"10.0.{block}.{n}", app=name) for n in range(replicas))
            yield from (deployment(name, replicas), service(name))
        yield merged(pod("vault-0", "10.0.9.0", app="vault"), {"metadata": {"namespace": "bank"}})
        yield service("vault", "bank")
        source, target = (
            {"group": API, "kind": "HTTPRoute", "namespace": "default"},
            {"group": "", "kind": "Service"},
        )
        yield manifest(
            f"{API}/v1", "ReferenceGrant", "shops", "bank", spec={"from": [source], "to": [target]}
        )
        yield manifest(f"{API}/v1", "GatewayClass", "lattice", spec={"controllerName": CONTROLLER})
        listener = {
            "name": "http",
            "protocol": "HTTP",
            "port": 80,
            "allowedRoutes": {"namespaces": {"from": "Same"}},
        }
        yield manifest(
            f"{API}/v1", "Gateway", "town", spec={"gatewayClassName": "lattice", "listeners": [listener]}
        )
        federated = {"annotations": {f"{GROUP}/federation": "amazon-vpc-lattice"}}
        yield manifest(f"{GROUP}/v1alpha1", "ServiceExport", "far", metadata=federated)
        yield manifest(f"{GROUP}/v1alpha1", "ServiceImport", "far")
        far = ref("far", group=GROUP, kind="ServiceImport")
        yield _route("shop", _rule("/", ref("menu")), _rule("/cart", ref("cart")), _rule("/far", far))
        yield _route("till", _rule("/", ref("vault", namespace="bank"), ref("cart", weight=0)))
        checks = {
            "targetRef": {"group": "", "kind": "Service", "name": "menu"},
            "healthCheck": {"path": "/healthz"},
        }
        yield manifest(f"{GROUP}/v1alpha1", "TargetGroupPolicy", "menu", spec=checks)
        document = json.dumps({"Version": "2012-10-17", "Statement": [_ONLY_US]})
        guard = {"targetRef": {"group": API, "kind": "HTTPRoute", "name": "till"}, "policy": document}
        yield manifest(f"{GROUP}/v1alpha1", "IAMAuthPolicy", "staff", spec=guard)

    def changes(self):
        shop, menu = self.manifests[SHOP], self.manifests[Key("Service", "default", "menu")]
        first, *rest = shop["spec"]["rules"]

        def rules(*edited):
            return [merged(shop, {"spec": {"rules": list(edited)}})]

        return {
            "a swap of selector": [merged(menu, {"spec": {"selector": {"app": "green"}}})],
            "a change of port": [
                merged(menu, {"spec": {"ports": [{"name": "http", "port": 80, "targetPort": 9090}]}})
            ],
            "a change of backend": rules(_rule("/", ref("green")), *rest),
            "a canary": rules(_rule("/", ref("menu"), ref("green")), *rest),
            "a new rule": rules(first, _rule("/cartoon", ref("green")), *rest),
        }

    def hand_edits(self):
        def on_first(kind, call, **members):
            def edit():
                found = next(item for item in self.lattice.all(kind) if not item.get("isDefault"))
                getattr(self.client, call)(**{name: member(found) for name, member in members.items()})

            return edit, None

        def own(found):
            return found["id"]

        def parent(found):
            return found["parent"]

        def grandparent(found):
            return self.lattice.one("listener", id=found["parent"])["parent"]

        def till():
            return self.lattice.one("service", name="till-default")["id"]

        async def delete_service():
            link = self.lattice.one(SERVICE_LINK, serviceId=till())["id"]
            self.client.delete_service_network_service_association(
                serviceNetworkServiceAssociationIdentifier=link
            )
            await asyncio.sleep(2)
            self.client.delete_service(serviceIdentifier=till())

        return {
            "a rule deleted": on_first(
                "rule",
                "delete_rule",
                ruleIdentifier=own,
                listenerIdentifier=parent,
                serviceIdentifier=grandparent,
            ),
            "a listener deleted": on_first(
                "listener", "delete_listener", listenerIdentifier=own, serviceIdentifier=parent
            ),
            "an association deleted": on_first(
                "servicenetworkserviceassociation",
                "delete_service_network_service_association",
                serviceNetworkServiceAssociationIdentifier=own,
            ),
            "the targets deregistered": on_first(
                "targetgroup",
                "deregister_targets",
                targetGroupIdentifier=own,
                targets=lambda group: [{"id": address, "port": port} for address, port in group["targets"]],
            ),
            "a rule made to answer 404": on_first(
                "rule",
                "update_rule",
                ruleIdentifier=own,
                listenerIdentifier=parent,
                serviceIdentifier=grandparent,
                action=lambda _: {"fixedResponse": {"statusCode": 404}},
            ),
            "a stranger registered": on_first(
                "targetgroup",
                "register_targets",
                targetGroupIdentifier=own,
                targets=lambda _: [{"id": "10.0.9.0", "port": 8080}],
            ),
            "a health check mistyped": on_first(
                "targetgroup",
                "update_target_group",
                targetGroupIdentifier=own,
                healthCheck=lambda _: {"path": "/nowhere"},
            ),
            "a service deleted": (lambda: asyncio.ensure_future(delete_service()), None),
            "the auth policy opened": (
                lambda: self.client.put_auth_policy(resourceIdentifier=till(), policy=json.dumps(_ANYONE)),
                None,
            ),
            "auth turned off": (
                lambda: self.client.update_service(serviceIdentifier=till(), authType="NONE"),
                None,
            ),
        }

    async def routine(self):
        self.apply(self.changes()["a new rule"][0])
        await self.replace_pod(Key("Pod", "default", "menu-0"), pod("menu-5", "10.0.1.5", app="menu"))

    def answers(self):
        table = snapshot((), self.aws.ec2, self.lattice)
        self._open = self._listener(table, TILL) and self._listener(table, TILL).open
        return {f"{route.name} {path}": self._answer(table, route, path) for route, path in self.requests}

    def says(self, original):
        return {f"{route.name} {path}": self._said(route, path) for route, path in self.requests}

    def subject(self, request):
        """The export answers for an import's targets."""
        return "far" if request == "shop /far" and FAR in self.manifests else super().subject(request)

    def too_open(self):
        target = at(self.manifests.get(AUTH), "spec", "targetRef", "name", default="till")
        guarded = AUTH in self.manifests and target != "shop" and TILL in self.manifests
        opened = ["till is open to all"] if self._open and guarded else []
        return opened + (
            [] if self.lattice.all("service", id=self.by_hand) else ["a hand-made service is gone"]
        )

    def _status(self, group, target, used):
        check = group["config"]["healthCheck"]
        if "until" in target or not used or not check["enabled"]:
            return "DRAINING" if "until" in target else "UNAVAILABLE" if used else "UNUSED"
        passes = self.checked(target["since"], target["id"], target["port"])
        if passes is None:
            return "INITIAL"
        return "HEALTHY" if passes and check["path"] in ("/", "/healthz") else "UNHEALTHY"

    def _listener(self, table, route):
        found = (
            item
            for (host, port), item in table.listeners.items()
            if port == _LISTENERS[route.kind][1] and host.startswith(route.name)
        )
        return next(found, None)

    def _answer(self, table, route, path):
        if (listener := self._listener(table, route)) is None:
            return {FAIL}
        action = next(rule["action"] for rule in listener.rules if matches(rule, "POST", path, {}))
        shares = [share for share in at(action, "forward", "targetGroups", default=()) if share["weight"]]
        addresses = [table.groups[share["targetGroupIdentifier"]] for share in shares]
        pods = [self.pod_at(*address) for group in addresses for address in group]
        return {key.name if key else FAIL for key in pods} | (
            {FAIL} if not (addresses and all(addresses)) else set()
        )

    def _said(self, key, path):
        spec = at(self.manifests.get(key), "spec", default={})
        if not any(self._accepts(key, parent) for parent in spec.get("parentRefs") or ()):
            return Said(may_fail=True)
        weighted = (backend for backend in self.backend_refs(key, spec, path) if backend.get("weight", 1))
        valid = [pods for backend in weighted if (pods := self._backends(backend)) is not None]
        return Said(frozenset(pod_key.name for pods in valid for pod_key in pods), may_fail=not valid)

    def backend_refs(self, key, spec, path):
        """Those of the rule that gets this request."""
        ranked = [
            (at(match, "path", "type") == "Exact", len(value), -number, rule.get("backendRefs") or ())
            for number, rule in enumerate(spec.get("rules") or ())
            for match in rule.get("matches") or [{}]
            if (value := at(match, "path", "value", default="/")).startswith("/")
            if at(match, "path", "type", default="PathPrefix") == "PathPrefix"
            if f"{path}/".startswith(f"{value.rstrip('/')}/")
        ]
        return max(ranked, key=lambda entry: entry[:3])[3] if ranked else ()

    def _accepts(self, route, parent):
        gateway = at(self.manifests.get(Key("Gateway", "default", parent.get("name"))), "spec", default={})
        gateway_class = self.manifests.get(Key("GatewayClass", "", gateway.get("gatewayClassName")))
        return at(gateway_class, "spec", "controllerName") == CONTROLLER and any(
            (listener.get("protocol"), listener.get("port")) == _LISTENERS[route.kind]
            and (route.kind != "TLSRoute" or at(listener, "tls", "mode") == "Passthrough")
            and parent.get("sectionName") in (None, listener.get("name"))
            and at(listener, "allowedRoutes", "namespaces", "from", default="Same") == "Same"
            for listener in gateway.get("listeners") or ()
        )

    def _backends(self, ref):
        """None if the reference is invalid."""
        kind, key = (
            ref.get("kind", "Service"),
            Key("Service", ref.get("namespace") or "default", ref.get("name")),
        )
        if kind == "ServiceImport":
            export = self.manifests.get(key._replace(kind="ServiceExport"))
            exported = at(export, "metadata", "annotations", f"{GROUP}/federation") == "amazon-vpc-lattice"
            served = (
                exported
                and key._replace(kind=kind) in self.manifests
                and at(self.manifests.get(key), "spec", "ports")
            )
            return selected(self.manifests, key) if served else None
        grant = at(self.manifests.get(Key("ReferenceGrant", "bank", "shops")), "spec", default={})
        granted = {"group": API, "kind": "HTTPRoute", "namespace": "default"} in (
            grant.get("from") or ()
        ) and any(
            (target.get("group", ""), target.get("kind")) == ("", "Service")
            for target in grant.get("to") or ()
        )
        has_port = service_port(self.manifests, key, ref.get("port") or 80)
        valid = (
            kind == "Service"
            and not ref.get("group")
            and has_port
            and (key.namespace == "default" or granted)
        )
        return selected(self.manifests, key) if valid else None
