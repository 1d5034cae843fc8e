"""An estate for readiness: an `ip` binding with rules, a shared one, and an `instance` one."""

from netsteady.model.keys import Key
from netsteady_readiness.controller import Readiness
from netsteady_sandbox.aws import SUBNET, VPC
from netsteady_sandbox.aws.dataplane.table import snapshot
from netsteady_sandbox.aws.ec2.rules import Rule
from netsteady_sandbox.product import CLUSTER_NAME
from tests.world import merged

from .estate import FAIL, Estate, Said, at, deployment, manifest, pod, selected, service, service_port

GATE = "target-health.elbv2.k8s.aws/"
WEB, BINDING = Key("Service", "default", "web"), Key("TargetGroupBinding", "default", "web")
THEIRS = "10.0.9.9"  # another cluster's pod, in the shared group
BY_HAND = Rule("tcp", 22, 22, "10.8.0.0/16")


class Balancers(Estate):
    service_type = Readiness
    crds = (("TargetGroupBinding", "targetgroupbindings.elbv2.k8s.aws"),)
    operations = (
        *("DescribeTargetHealth", "DescribeTargetGroups", "RegisterTargets", "DeregisterTargets"),
        *("DescribeVpcs", "DescribeSubnets", "DescribeInstances", "DescribeNetworkInterfaces"),
        *("DescribeSecurityGroups", "AuthorizeSecurityGroupIngress", "RevokeSecurityGroupIngress"),
    )

    def __init__(self, *flags):
        super().__init__(*flags)
        ec2, elb = self.aws.ec2, self.aws.elb
        ec2.add_vpc("10.0.0.0/8", id=VPC)
        ec2.add_subnet("10.0.0.0/8", id=SUBNET)
        self.source = ec2.add_security_group("balancer", id="sg-0000000000000001b")
        self.nodes = ec2.add_security_group("nodes", tags={f"kubernetes.io/cluster/{CLUSTER_NAME}": "owned"})
        ec2.add_rule(self.nodes, BY_HAND)
        for number in range(2):
            pods = [f"10.0.{block}.{last}" for block in (1, 2, 3) for last in range(9)] if number == 0 else []
            ec2.add_instance(f"10.0.0.{number + 1}", *pods, groups=[self.nodes], id=f"i-0000000{number}")
        types = {"web": "ip", "shared": "ip", "edge": "instance"}
        self.groups = {name: elb.create_group(name, kind, drained_after=20) for name, kind in types.items()}
        self.groups["shared"].register([{"Id": THEIRS, "Port": 8080}])
        self.check_passes, self.asked_ports = True, {8080}

    def lag_reads(self, seconds):
        self.aws.elb.read_lag = seconds

    def objects(self):
        for number in range(2):
            yield manifest(
                "v1",
                "Node",
                f"node-{number}",
                metadata={"labels": {"pool": "edge"}},
                spec={"providerID": f"aws:///us-west-2a/i-0000000{number}"},
                status={"conditions": [{"type": "Ready", "status": "True"}]},
            )
        for name, block, replicas in ("web", 1, 4), ("green", 2, 4), ("api", 3, 2):
            gates = [GATE + "web"] if name == "web" else []
            yield from (pod(f"{name}-{n}", f"10.0.{block}.{n}", gates, app=name) for n in range(replicas))
            yield deployment(name, replicas)
        yield from (
            service("web"),
            service("green"),
            service("api", type="NodePort", port={"nodePort": 30080}),
        )
        yield self._binding("web", "web", networking=self._admitting(8080))
        yield self._binding("shared", "api", multiClusterTargetGroup=True)
        yield self._binding("edge", "api", nodeSelector={"matchLabels": {"pool": "edge"}})

    def changes(self):
        web, binding = self.manifests[WEB], self.manifests[BINDING]
        ports = [{"name": "http", "port": 80, "targetPort": 9090}]
        return {
            "a swap of selector": [merged(web, {"spec": {"selector": {"app": "green"}}})],
            "a change of port": [
                merged(web, {"spec": {"ports": ports}}),
                merged(binding, {"spec": {"networking": self._admitting(9090)}}),
            ],
        }

    def hand_edits(self):
        web, ours = self.groups["web"], Rule("tcp", 8080, 8080, self.source)
        groups = self.aws.elb.groups

        def set_check(passes):
            return lambda: setattr(self, "check_passes", passes)

        return {
            "a mistyped health check": (set_check(False), set_check(True)),
            "a target deregistered": (lambda: web.deregister([{"Id": "10.0.1.0", "Port": 8080}]), None),
            "a stranger registered": (lambda: web.register([{"Id": "10.0.9.8", "Port": 8080}]), None),
            "a rule revoked": (lambda: self.aws.ec2._rules[self.nodes].pop(ours), None),
            # Putting it back stands for binding a new group, since no ARN is given twice.
            "the group deleted": (lambda: groups.pop(web.arn), lambda: groups.update({web.arn: web})),
            "the listener removed": (
                lambda: setattr(web, "in_use", False),
                lambda: setattr(web, "in_use", True),
            ),
        }

    async def routine(self):
        await self.replace_pod(
            Key("Pod", "default", "web-0"), pod("web-5", "10.0.1.5", [GATE + "web"], app="web")
        )

    def tick(self):
        for name, group in self.groups.items():
            for target in group.targets.values() if group.in_use else ():
                checked = self.checked(target.since, target.id, target.port)
                passes = self._backend(name, target.id, target.port) != FAIL and (
                    self.check_passes or name != "web"
                )
                state = "healthy" if passes else "unhealthy"
                if checked is not None and not target.draining and target.state != state:
                    group.set_health(state, target.name)

    def answers(self):
        table, found = snapshot(self.aws.elb.groups.values(), self.aws.ec2, self.aws.lattice).groups, {}
        for name, group in self.groups.items():
            found[name] = {self._backend(name, *address) for address in table.get(group.arn, ())} or {FAIL}
        # A closed gate takes a pod out of its Service too.
        pods = selected(self.api.objects, WEB)
        left = WEB in self.manifests and not at(self.manifests[WEB], "spec", "selector")  # its slice stays
        ready = left or any(self.is_ready(self.api.objects[key]) for key in pods)
        found["in the cluster"] = {"a pod" if ready else FAIL}
        return found

    def says(self, original):
        pods = selected(self.manifests, WEB)
        found = {name: self._said(name, original) for name in self.groups}
        return found | {"in the cluster": Said(frozenset(["a pod"] if pods else []), may_fail=not pods)}

    def subject(self, request):
        return request if request in self.groups else "web"

    def too_open(self):
        rules, asked = self.aws.ec2.rules(self.nodes), self.asked_ports
        for entry in at(self.manifests.get(BINDING), "spec", "networking", "ingress", default=()):
            asked |= {port.get("port") for port in entry.get("ports") or ()}
        opened = [rule for rule in rules if rule != BY_HAND and None not in asked]
        wrong = [
            f"{rule} is open" for rule in opened if not {*range(rule.from_port, rule.to_port + 1)} <= asked
        ]
        shared = at(
            self.manifests.get(BINDING._replace(name="shared")),
            "spec",
            "multiClusterTargetGroup",
            default=True,
        )
        kept = BY_HAND in rules and (f"{THEIRS}:8080" in self.groups["shared"].live() or not shared)
        return wrong + ([] if kept else ["something that we did not make is gone"])

    def _said(self, name, original):
        key = BINDING._replace(name=name)
        spec, was = at(self.manifests.get(key), "spec", default={}), original[key]["spec"]["serviceRef"]
        service_key = WEB._replace(name=at(spec, "serviceRef", "name", default=""))
        port = service_port(self.manifests, service_key, at(spec, "serviceRef", "port", default=-1))
        # A Service or port that is deleted takes effect at once. A typo in the binding does not.
        gone = key not in self.manifests or not service_port(
            self.manifests, WEB._replace(name=was["name"]), was["port"]
        )
        if name == "edge":
            wanted = at(spec, "nodeSelector", "matchLabels", default={}).items()
            nodes = (
                k
                for k, obj in self.manifests.items()
                if wanted <= at(obj, "metadata", "labels", default={}).items()
            )
            backends = {k.name for k in nodes if k.kind == "Node"}
            gone |= not port or port.get("nodePort") != 30080
        else:
            backends = {k.name for k in selected(self.manifests, service_key)}
        # The binding's rules are what lets the load balancer in.
        closed = name == "web" and spec.get("networking") not in map(self._admitting, (8080, 9090))
        return Said(frozenset(backends if port else ()), gone or closed)

    def _backend(self, group, address, port):
        if group == "edge":
            ports = at(self.api.objects.get(WEB._replace(name="api")), "spec", "ports", default=())
            number = int(address[-1]) - (0 if address.startswith("i-") else 1)
            return f"node-{number}" if any(entry.get("nodePort") == port for entry in ports) else FAIL
        if address == THEIRS:
            return "another cluster's pod"
        key = self.pod_at(address, port)
        return (
            key.name if key and (group != "web" or self.aws.ec2.admits(address, port, self.source)) else FAIL
        )

    def _admitting(self, port):
        return {
            "ingress": [{"from": [{"securityGroup": {"groupID": self.source}}], "ports": [{"port": port}]}]
        }

    def _binding(self, name, service_name, **spec):
        group = self.groups[name]
        spec |= {"targetGroupARN": group.arn, "targetType": group.target_type}
        spec["serviceRef"] = {"name": service_name, "port": 80}
        return manifest("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", name, spec=spec)
