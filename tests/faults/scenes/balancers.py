"""readiness: each app has a target group, a binding and a security-group rule. Half have a ledger.

Another cluster's security group carries our name, as after a wrong --cluster-name.
"""

from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws.ec2 import Rule
from netsteady_sandbox.product import CLUSTER_NAME
from tests.faults.scenes.apps import PORT
from tests.faults.scenes.base import BROKEN, MOMENT, Healthy, Scene, conditions

API, KIND = "elbv2.k8s.aws/v1beta1", "TargetGroupBinding"
LEDGER = "aws-lbc-targets-"


class Balancers(Scene):
    def __init__(self, objects, apps, aws, security_group):
        self._objects, self._apps, self._aws, self._security_group = objects, apps, aws, security_group
        self._groups = {}  # by app, of those that have gone too
        self._healthy = Healthy()
        self._foreign = aws.ec2.add_security_group(tags={f"kubernetes.io/cluster/{CLUSTER_NAME}": "owned"})
        aws.ec2.add_rule(
            self._foreign, Rule("tcp", 80, 80, "10.0.0.0/8"), "elbv2.k8s.aws/targetGroupBinding=shared"
        )
        apps.fronts.append(self)
        deleted = aws.elb.create_group(BROKEN)
        aws.elb.delete_group(deleted)
        objects.put(manifest("v1", "Service", BROKEN, spec={"ports": [{"port": 80}]}))
        objects.put(manifest(API, KIND, f"{BROKEN}-group", spec=_spec(BROKEN, deleted)))

    def gate(self, name):
        return f"target-health.elbv2.k8s.aws/{name}"

    def open(self, app):
        group = self._aws.elb.create_group(app.name, healthy_after=MOMENT, drained_after=MOMENT)
        self._groups[app.name] = group
        ingress = {"from": [{"ipBlock": {"cidr": _clients(app.name)}}], "ports": [{"port": PORT}]}
        more = {"networking": {"ingress": [ingress]}, "multiClusterTargetGroup": _has_ledger(app)}
        self._objects.put(manifest(API, KIND, app.name, spec=_spec(app.web.name, group) | more))

    def close(self, app):
        self._objects.delete(KIND, app.name)

    def registered(self, app):
        return self._groups[app.name].live()

    def note_aws_read(self, call, reply):
        if call.operation == "DescribeTargetHealth":
            self._healthy.told(call.params["TargetGroupArn"], healthy_ids(reply) & self._apps.serving)

    def check_aws_write(self, call):
        if call.operation == "RevokeSecurityGroupIngress":
            yield from self._check_revocation(call.params)
        elif call.service == "elasticloadbalancing" and call.operation == "DeregisterTargets":
            arn, removed = call.params["TargetGroupArn"], [target["Id"] for target in call.params["Targets"]]
            if serving := self._apps.serving.intersection(removed):
                yield f"serving target deregistered: {serving} from {arn}"
            states = self._aws.elb.groups[arn].states()
            yield from self._healthy.check_removal(arn, removed, self._apps.running, states)

    def _check_revocation(self, params):
        if params["GroupId"] == self._foreign:
            yield "another cluster's rule was revoked"
        revoked = {
            ip_range["CidrIp"] for one in params["IpPermissions"] for ip_range in one.get("IpRanges", ())
        }
        for name, group in self._groups.copy().items():
            if _clients(name) in revoked and (states := group.states()):
                yield f"rule revoked early: {name} still has {states}"

    def check_kubernetes_write(self, resource, stored):
        name = stored.get("metadata", {}).get("name", "").partition("-")[0]
        if name in self._groups:
            states = self._groups[name].states()
            address = self._apps.opened_gate(resource, stored, self.gate(name))
            if address and states.get(f"{address}:{PORT}") != "healthy":
                yield f"gate opened early: {stored['metadata']['name']} at {address}, with targets {states}"

    def desired(self):
        live = self._apps.live
        return {
            "ELBv2 targets": {app.name: app.web.targets() for app in live},
            "ledgers": {app.name: app.web.targets() for app in live if _has_ledger(app)},
            "security-group rules": sorted(_clients(app.name) for app in live),
            "bindings": {app.name: {"Ready": ("True", "SuccessfullyReconciled", True)} for app in live},
        }

    def actual(self):
        return {
            "ELBv2 targets": {
                name: sorted(group.live()) for name, group in self._groups.items() if group.live()
            },
            "ledgers": {
                name.removeprefix(LEDGER): sorted(ledger["data"]["targets"].split(","))
                for name, ledger in self._objects.listed("ConfigMap").items()
                if name.startswith(LEDGER)
            },
            "security-group rules": sorted(rule.peer for rule in self._aws.ec2.rules(self._security_group)),
            "bindings": {
                name: conditions(binding.get("status", {}), binding["metadata"]["generation"])
                for name, binding in self._objects.listed(KIND, "app").items()
            },
        }

    def details(self):
        bindings = self._objects.listed(KIND)
        return {
            "bindings' finalizers": {
                name: binding["metadata"]["finalizers"] for name, binding in bindings.items()
            },
            "security-group rules in full": self._aws.ec2.rules(self._security_group),
        }


def _spec(service, group):
    return {"serviceRef": {"name": service, "port": 80}, "targetGroupARN": group.arn, "targetType": "ip"}


def healthy_ids(reply):
    described = reply["TargetHealthDescriptions"]
    return {
        description["Target"]["Id"]
        for description in described
        if description["TargetHealth"]["State"] == "healthy"
    }


def _clients(app_name):
    return "192.168.{}.{}/32".format(*divmod(int(app_name.removeprefix("app")), 256))


def _has_ledger(app):
    return app.number % 2 == 1
