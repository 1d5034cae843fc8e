"""A second estate for lattice: gRPC and TLS routes, in a network that is ours, with its policies."""

from typing import ClassVar

from netsteady.model.keys import Key
from netsteady_sandbox.aws.lattice import VPC_LINK

from .estate import FAIL, Said, at, deployment, manifest, pod, service
from .routes import API, CONTROLLER, GROUP, Routes, ref

CALC, DB = Key("GRPCRoute", "default", "calc"), Key("TLSRoute", "default", "db")
NETWORK, CLIENTS = Key("ServiceNetwork", "", "town"), Key("VpcAssociationPolicy", "default", "clients")
GUARD, SECOND, DOMAIN = "sg-0000000000000001a", "sg-0000000000000002a", "db.example.com"
_METHOD = {"service": "Calc", "method": "Add"}


class Networks(Routes):
    crds = (
        ("GRPCRoute", f"grpcroutes.{API}"),
        ("TLSRoute", f"tlsroutes.{API}"),
        ("ServiceNetwork", f"servicenetworks.{GROUP}"),
        ("VpcAssociationPolicy", f"vpcassociationpolicies.{GROUP}"),
        ("AccessLogPolicy", f"accesslogpolicies.{GROUP}"),
    )
    operations = (
        *(f"{verb}ServiceNetworkVpcAssociation" for verb in ("Get", "Update")),
        *(f"{verb}AccessLogSubscription" for verb in ("Get", "Update")),
        *("ListServiceNetworkVpcAssociations", "ListAccessLogSubscriptions", "ListServiceNetworks"),
    )
    excused: ClassVar = dict.fromkeys(
        [("target port", 1), ("target port", 3)],
        "these groups have no health check by default, so only `plan` can tell that a port is dead",
    )
    requests = ((CALC, "/Calc/Add"), (DB, "/"))

    def provide(self):
        """The network is left to the ServiceNetwork."""

    def objects(self):
        yield manifest("v1", "Namespace", "default")
        for block, name in enumerate(("calc", "db"), 1):
            yield from (pod(f"{name}-0", f"10.0.{block}.0", app=name), deployment(name, 1), service(name))
        yield manifest(f"{API}/v1", "GatewayClass", "lattice", spec={"controllerName": CONTROLLER})
        yield manifest(f"{GROUP}/v1alpha1", "ServiceNetwork", "town", spec={})
        listeners = [
            {"name": "https", "protocol": "HTTPS", "port": 443},
            {"name": "tls", "protocol": "TLS", "port": 8443, "tls": {"mode": "Passthrough"}},
        ]
        spec = {"gatewayClassName": "lattice", "listeners": listeners}
        yield manifest(f"{API}/v1", "Gateway", "town", spec=spec)
        for key, section, rule, more in (
            (CALC, "https", {"matches": [{"method": _METHOD}]}, {}),
            (DB, "tls", {}, {"hostnames": [DOMAIN]}),
        ):
            parents = [{"name": "town", "sectionName": section}]
            spec = {"parentRefs": parents, "rules": [rule | {"backendRefs": [ref(key.name)]}]} | more
            yield manifest(f"{API}/v1", key.kind, key.name, spec=spec)
        yield from self._policies([GUARD], "logs")

    def changes(self):
        return {"other security groups and another bucket": list(self._policies([GUARD, SECOND], "other"))}

    def hand_edits(self):
        def call(method, kind, member, **more):
            return lambda: getattr(self.client, method)(
                **{member: self.lattice.one(kind)["id"]}, **more
            ), None

        link, logs = "serviceNetworkVpcAssociationIdentifier", "accessLogSubscriptionIdentifier"
        return {
            "the VPC's association deleted": call("delete_service_network_vpc_association", VPC_LINK, link),
            "its security groups replaced": call(
                "update_service_network_vpc_association", VPC_LINK, link, securityGroupIds=[SECOND]
            ),
            "the log subscription deleted": call(
                "delete_access_log_subscription", "accesslogsubscription", logs
            ),
        }

    async def routine(self):
        for policy in self._policies([GUARD, SECOND], "other"):
            self.apply(policy)

    def answers(self):
        joined = any(
            link["status"] in ("ACTIVE", "UPDATE_IN_PROGRESS") for link in self.lattice.all(VPC_LINK)
        )
        return {request: found if joined else {FAIL} for request, found in super().answers().items()}

    def says(self, original):
        joined = at(
            self.manifests.get(CLIENTS), "spec", "associateWithVpc", default=CLIENTS in self.manifests
        )
        return {
            request: Said(said.backends, said.may_fail or not joined)
            for request, said in super().says(original).items()
        }

    def too_open(self):
        guards = at(self.manifests.get(CLIENTS), "spec", "securityGroupIds")
        unguarded = guards and not all(link["securityGroupIds"] for link in self.lattice.all(VPC_LINK))
        return super().too_open() + (["the VPC's association has no security group"] if unguarded else [])

    def backend_refs(self, key, spec, path):
        rules = spec.get("rules") or [{}]
        if key == DB:
            return rules[0].get("backendRefs") or () if spec.get("hostnames") == [DOMAIN] else ()
        matches = (at(match, "method", default={}) for match in rules[0].get("matches") or [{}])
        # Lattice cannot match a method of any service.
        fits = any(match in ({}, {"service": "Calc"}, _METHOD) for match in matches)
        return rules[0].get("backendRefs") or () if fits else ()

    def _policies(self, guards, bucket):
        town = {"targetRef": {"group": API, "kind": "Gateway", "name": "town"}}
        spec = town | {"securityGroupIds": guards, "associateWithVpc": True}
        yield manifest(f"{GROUP}/v1alpha1", CLIENTS.kind, CLIENTS.name, spec=spec)
        spec = town | {"destinationArn": f"arn:aws:s3:::town-access-{bucket}"}
        yield manifest(f"{GROUP}/v1alpha1", "AccessLogPolicy", "logs", spec=spec)
