"""readiness: an `instance` binding, whose nodes join, leave and are marked for removal, even all at once."""

import itertools

from netsteady_sandbox.api import manifest
from tests.faults.scenes.balancers import API, KIND, healthy_ids
from tests.faults.scenes.base import MOMENT, Healthy, Scene

NAME, NODE_PORT, CLIENTS = "fleet", 30080, "192.0.2.0/24"
FEWEST, MOST = 2, 4
TAINTS = ("karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler")


class Fleet(Scene):
    def __init__(self, objects, aws, random):
        self._objects, self._ec2, self._random = objects, aws.ec2, random
        self._numbers = itertools.count()
        self._nodes = {}  # instances by node
        self._unmarked = set()  # instances; a mark is never taken off
        self._healthy = Healthy()
        self._security_group = aws.ec2.add_security_group()
        self._group = aws.elb.create_group(NAME, "instance", healthy_after=MOMENT, drained_after=MOMENT)
        service = {"type": "NodePort", "ports": [{"port": 80, "nodePort": NODE_PORT}]}
        objects.put(manifest("v1", "Service", NAME, spec=service))
        for _ in range(FEWEST):
            self._join()
        ingress = {"from": [{"ipBlock": {"cidr": CLIENTS}}], "ports": [{"port": NODE_PORT}]}
        spec = {
            "serviceRef": {"name": NAME, "port": 80},
            "targetGroupARN": self._group.arn,
            "targetType": "instance",
            "nodeSelector": {"matchLabels": {"role": NAME}},
            "networking": {"ingress": [ingress]},
        }
        objects.put(manifest(API, KIND, NAME, spec=spec))

    def step(self):
        self._random.choice([self._join, self._join, self._leave, self._leave, self._mark, self._mark_all])()

    def _join(self):
        if len(self._nodes) == MOST:
            return
        number = next(self._numbers)
        block = "10.{}.{}".format(*divmod(256 + number, 256))
        # Every other one is EKS Auto Mode's, which EC2 shows only on request.
        instance = self._ec2.add_instance(
            f"{block}.4", groups=[self._security_group], managed=number % 2 == 1
        )
        name = f"{NAME}-{number}"
        self._nodes[name] = instance
        self._unmarked.add(instance)
        spec = {"providerID": f"aws:///zone/{instance}", "podCIDR": f"{block}.0/24"}
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        self._objects.put(
            manifest("v1", "Node", name, metadata={"labels": {"role": NAME}}, spec=spec, status=ready)
        )

    def _leave(self):
        if len(self._nodes) > FEWEST:
            name = next(iter(self._nodes))
            self._unmarked.discard(self._nodes.pop(name))
            self._objects.delete("Node", name)

    def _mark(self, name=""):
        name = name or self._random.choice(list(self._nodes))
        self._unmarked.discard(self._nodes[name])
        taint = {"key": self._random.choice(TAINTS), "effect": "NoSchedule"}
        self._objects.put(manifest("v1", "Node", name, spec={"taints": [taint]}))

    def _mark_all(self):
        for name in self._nodes:
            self._mark(name)

    def note_aws_read(self, call, reply):
        if call.operation == "DescribeTargetHealth" and call.params["TargetGroupArn"] == self._group.arn:
            self._healthy.told(NAME, healthy_ids(reply) & self._unmarked)

    def check_aws_write(self, call):
        if call.operation == "RevokeSecurityGroupIngress" and call.params["GroupId"] == self._security_group:
            yield f"{NAME} lost its rule: it still has nodes, and the targets {self._group.states()}"
        if call.operation == "DeregisterTargets" and call.params.get("TargetGroupArn") == self._group.arn:
            removed = [target["Id"] for target in call.params["Targets"]]
            if serving := self._unmarked.intersection(removed):
                yield f"serving target deregistered: {serving} from {NAME}"
            running = set(self._nodes.copy().values())
            yield from self._healthy.check_removal(NAME, removed, running, self._group.states())

    def desired(self):
        unmarked = [name for name, instance in self._nodes.items() if instance in self._unmarked]
        return {"node targets": sorted(unmarked or self._nodes), "nodes' rules": [CLIENTS]}

    def actual(self):
        names = {f"{instance}:{NODE_PORT}": name for name, instance in self._nodes.items()}
        return {
            "node targets": sorted(names.get(target, target) for target in self._group.live()),
            "nodes' rules": [rule.peer for rule in self._ec2.rules(self._security_group)],
        }
