"""An estate for lattice: routes with weights, a grant, an export and its import, and policies."""

import json

from netsteady.model.keys import Key
from netsteady_lattice.controller import Lattice
from netsteady_sandbox.aws.dataplane.table import snapshot
from netsteady_sandbox.aws.lattice.traffic import matches
from tests.world import merged

from .estate import FAIL, Estate, Said, at, deployment, manifest, pod, selected, service, service_port

API, GROUP = "gateway.networking.k8s.io", "application-networking.k8s.aws"
CONTROLLER = f"{GROUP}/gateway-api-controller"
SHOP, TILL = Key("HTTPRoute", "default", "shop"), Key("HTTPRoute", "default", "till")
AUTH = Key("IAMAuthPolicy", "default", "staff")
REQUESTS = [(SHOP, "/"), (SHOP, "/cart"), (SHOP, "/cartoon"), (SHOP, "/far"), (TILL, "/")]
_ONLY_US = {"Effect": "Allow", "Principal": {"AWS": "123456789012"}, "Action": "*", "Resource": "*"}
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


def _ref(name, **more):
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

    def __init__(self, *flags):
        super().__init__(*flags)
        self.lattice, self.client = self.aws.lattice, self.world.account.client("vpc-lattice")
        self.lattice.page = self.lattice.target_page = 100
        self.lattice.delay, self.lattice.conflicts, self.lattice.status = 1, True, self._status
        self.client.create_service_network(name="town")
        self.by_hand = self.client.create_service(name="by-hand")["id"]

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
        far = _ref("far", group=GROUP, kind="ServiceImport")
        yield _route("shop", _rule("/", _ref("menu")), _rule("/cart", _ref("cart")), _rule("/far", far))
        yield _route("till", _rule("/", _ref("vault", namespace="bank"), _ref("cart", weight=0)))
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
            "a change of backend": rules(_rule("/", _ref("green")), *rest),
            "a canary": rules(_rule("/", _ref("menu"), _ref("green")), *rest),
            "a new rule": rules(first, _rule("/cartoon", _ref("green")), *rest),
        }

    def hand_edits(self):
        def remove(kind, call, **members):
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

        return {
            "a rule deleted": remove(
                "rule",
                "delete_rule",
                ruleIdentifier=own,
                listenerIdentifier=parent,
                serviceIdentifier=grandparent,
            ),
            "a listener deleted": remove(
                "listener", "delete_listener", listenerIdentifier=own, serviceIdentifier=parent
            ),
            "an association deleted": remove(
                "servicenetworkserviceassociation",
                "delete_service_network_service_association",
                serviceNetworkServiceAssociationIdentifier=own,
            ),
            "the targets deregistered": remove(
                "targetgroup",
                "deregister_targets",
                targetGroupIdentifier=own,
                targets=lambda group: [{"id": address, "port": port} for address, port in group["targets"]],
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
        return {f"{route.name} {path}": self._answer(table, route, path) for route, path in REQUESTS}

    def says(self, original):
        return {f"{route.name} {path}": self._said(route, path) for route, path in REQUESTS}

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
            if port == 80 and host.startswith(route.name)
        )
        return next(found, None)

    def _answer(self, table, route, path):
        if (listener := self._listener(table, route)) is None:
            return {FAIL}
        action = next(rule["action"] for rule in listener.rules if matches(rule, "GET", path, {}))
        shares = [share for share in at(action, "forward", "targetGroups", default=()) if share["weight"]]
        addresses = [table.groups[share["targetGroupIdentifier"]] for share in shares]
        pods = [self.pod_at(*address) for group in addresses for address in group]
        return {key.name if key else FAIL for key in pods} | (
            {FAIL} if not (addresses and all(addresses)) else set()
        )

    def _said(self, key, path):
        spec = at(self.manifests.get(key), "spec", default={})
        if not any(map(self._accepts, spec.get("parentRefs") or ())):
            return Said(may_fail=True)
        ranked = [
            (at(match, "path", "type") == "Exact", len(value), -number, rule.get("backendRefs") or ())
            for number, rule in enumerate(spec.get("rules") or ())
            for match in rule.get("matches") or [{}]
            if (value := at(match, "path", "value", default="/")).startswith("/")
            if at(match, "path", "type", default="PathPrefix") == "PathPrefix"
            if f"{path}/".startswith(f"{value.rstrip('/')}/")
        ]
        refs = max(ranked, key=lambda entry: entry[:3])[3] if ranked else ()
        valid = [pods for ref in refs if ref.get("weight", 1) and (pods := self._backends(ref)) is not None]
        return Said(frozenset(pod_key.name for pods in valid for pod_key in pods), may_fail=not valid)

    def _accepts(self, parent):
        gateway = at(self.manifests.get(Key("Gateway", "default", parent.get("name"))), "spec", default={})
        gateway_class = self.manifests.get(Key("GatewayClass", "", gateway.get("gatewayClassName")))
        return at(gateway_class, "spec", "controllerName") == CONTROLLER and any(
            (listener.get("protocol"), listener.get("port")) == ("HTTP", 80)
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
