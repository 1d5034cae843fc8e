"""A cluster and an AWS account, with shorthands for setting a scene and reading it back."""

import itertools

from netsteady.v1.lattice_pb2_grpc import LatticeServiceStub
from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws import ACCOUNT
from netsteady_sandbox.aws.lattice import SERVICE_LINK, Share
from netsteady_sandbox.polling import settles
from netsteady_sandbox.product import CLUSTER_NAME

from .cases import AT, HTTP, at

GATEWAY_API, LATTICE_API = "gateway.networking.k8s.io/v1", AT + "v1alpha1"
PATIENCE = 90


def becomes(read, expected):
    settles(read, expected, PATIENCE)


def to(*targets, weight=1):
    return Share(weight, tuple(sorted(targets)))


class Scene:
    """Starts with our GatewayClass, the Gateway town and, unless told otherwise, its network."""

    def __init__(self, product, *listeners, network=True):
        self.product, self.cluster = product, product.cluster
        self.lattice, self.client = product.aws.lattice, product.aws.client("vpc-lattice")
        self.vpc = product.aws.elb.vpc
        self.us = f"{ACCOUNT}/{CLUSTER_NAME}/{self.vpc}"
        self.network = self.client.create_service_network(name="town")["id"] if network else None
        self._addresses = (f"10.1.{n // 250}.{n % 250 + 1}" for n in itertools.count())
        self.apply("GatewayClass", "lattice", spec={"controllerName": AT + "gateway-api-controller"})
        self.gateway(*listeners)

    @property
    def api(self):
        return LatticeServiceStub(self.product["lattice"].channel)

    def apply(self, kind, name, version=GATEWAY_API, namespace="default", notes=(), **body):
        metadata = {"annotations": at(notes)} | body.pop("metadata", {})
        return self.cluster.apply(manifest(version, kind, name, namespace, metadata=metadata, **body))

    def gateway(self, *listeners):
        self.apply("Gateway", "town", spec={"gatewayClassName": "lattice", "listeners": listeners or [HTTP]})

    def route(self, name, *rules, kind="HTTPRoute", hostnames=(), **rest):
        spec = {"parentRefs": [{"name": "town"}], "rules": rules or [{}], "hostnames": hostnames}
        self.apply(kind, name, spec=spec, **rest)

    def endpoints(self, service, *addresses, namespace="default"):
        self.apply(
            "EndpointSlice",
            service,
            "discovery.k8s.io/v1",
            namespace,
            metadata={"labels": {"kubernetes.io/service-name": service}},
            addressType="IPv4",
            ports=[{"name": "", "port": 8080}],
            endpoints=[
                {"addresses": [address]} if isinstance(address, str) else address for address in addresses
            ],
        )

    def backend(self, name, namespace="default", **rest):
        """A Service with one endpoint. Returns the target that it should become."""
        address = next(self._addresses)
        self.endpoints(name, address, namespace=namespace)
        self.apply("Service", name, "v1", namespace, spec={"ports": [{"port": 80}]}, **rest)
        return f"{address}:8080"

    def serves(self, route, expected, **request):
        becomes(lambda: self.lattice.route(f"{route}-default", **request), expected)

    def joined(self, count):
        becomes(lambda: len(self.lattice.all(SERVICE_LINK, status="ACTIVE")), count)

    def conditions(self, name, kind="HTTPRoute"):
        return {c["type"]: c for c in self.cluster.read(kind, name)["status"]["parents"][0]["conditions"]}

    def reports(self, name, kind="HTTPRoute", **reasons):
        """A reason of None means that the condition is absent."""
        becomes(
            lambda: {reason: self.conditions(name, kind).get(reason, {}).get("reason") for reason in reasons},
            reasons,
        )

    def delete(self, kind, name, namespace="default"):
        self.cluster.delete(kind, name, namespace)
        becomes(lambda: self.cluster.get(kind, name, namespace), None)

    def policy(self, kind, name, target, namespace="default", **spec):
        target_kind, target_name = target.split("/")
        group = "" if target_kind == "Service" else GATEWAY_API.partition("/")[0]
        spec["targetRef"] = {"group": group, "kind": target_kind, "name": target_name}
        self.apply(kind, name, LATTICE_API, namespace, spec=spec)

    def says(self, kind, name, reason, namespace="default", condition="Accepted"):
        def current():
            obj = self.cluster.read(kind, name, namespace)
            desired = {"type": condition, "observedGeneration": obj["metadata"]["generation"]}
            return [
                condition["reason"]
                for condition in obj["status"]["conditions"]
                if desired.items() <= condition.items()
            ]

        becomes(current, [reason])

    def outdate(self, kind, name):
        """Change what the service does not watch, so that its next patch meets a conflict."""
        self.cluster.patch(kind, name, {"metadata": {"labels": {"touched": "yes"}}})

    def groups(self, **tags):
        return [
            group for group in self.lattice.all("targetgroup") if at(tags).items() <= group["tags"].items()
        ]

    def plant_group(self, service, route, *targets, **tags):
        """As the controller that we replace makes one."""
        usual = {
            "ManagedBy": self.us,
            "ClusterName": CLUSTER_NAME,
            "SourceTypeKey": "HTTPRoute",
            "RouteName": route,
            "RouteNamespace": route and "default",
            "ServiceName": service,
            "ServiceNamespace": "default",
            "ProtocolVersion": "HTTP1",
        }
        config = {"port": 80, "protocol": "HTTP", "vpcIdentifier": self.vpc}
        name = f"planted-{len(self.groups())}"
        group = self.client.create_target_group(name=name, type="IP", config=config, tags=at(usual | tags))[
            "id"
        ]
        for address, _, port in (target.partition(":") for target in targets):
            self.client.register_targets(
                targetGroupIdentifier=group, targets=[{"id": address, "port": int(port)}]
            )
        return group

    def plant_service(self, route, forwards, owner=None):
        """As the controller that we replace makes one. `forwards` maps path prefixes to groups."""
        tags = at(ManagedBy=owner or self.us)
        identity = at(RouteName=route, RouteNamespace="default", RouteType="http")
        where = {
            "serviceIdentifier": self.client.create_service(name=f"{route}-default", tags=tags | identity)[
                "id"
            ]
        }
        listener = self.client.create_listener(
            **where,
            name="http",
            protocol="HTTP",
            defaultAction={"fixedResponse": {"statusCode": 404}},
            tags=tags,
        )
        for priority, (path, group) in enumerate(forwards.items(), 1):
            self.client.create_rule(
                **where,
                listenerIdentifier=listener["id"],
                name=f"k8s-1-rule-{priority}",
                priority=priority,
                match={"httpMatch": {"pathMatch": {"match": {"prefix": path}, "caseSensitive": True}}},
                action={"forward": {"targetGroups": [{"targetGroupIdentifier": group, "weight": 1}]}},
                tags=tags,
            )
        self.client.create_service_network_service_association(
            **where, serviceNetworkIdentifier=self.network, tags=tags
        )
        return where["serviceIdentifier"]
