"""readiness: each app has a target group, a binding and a security-group rule. Half have a ledger."""

from netsteady_sandbox.api import manifest
from tests.faults.scenes.apps import PORT
from tests.faults.scenes.base import BROKEN, Scene, conditions

API, KIND = "elbv2.k8s.aws/v1beta1", "TargetGroupBinding"
LEDGER = "aws-lbc-targets-"


class Balancers(Scene):
    def __init__(self, objects, apps, aws, security_group):
        self._objects, self._apps, self._aws, self._security_group = objects, apps, aws, security_group
        self._groups = {}  # by app, of those that have gone too
        apps.fronts.append(self)
        deleted = aws.elb.create_group(BROKEN)
        aws.elb.delete_group(deleted)
        objects.put(manifest("v1", "Service", BROKEN, spec={"ports": [{"port": 80}]}))
        objects.put(manifest(API, KIND, f"{BROKEN}-group", spec=_spec(BROKEN, deleted)))

    def gate(self, name):
        return f"target-health.elbv2.k8s.aws/{name}"

    def open(self, app):
        group = self._aws.elb.create_group(app.name, healthy_after=0.3, drained_after=0.3)
        self._groups[app.name] = group
        ingress = {"from": [{"ipBlock": {"cidr": _clients(app)}}], "ports": [{"port": PORT}]}
        more = {"networking": {"ingress": [ingress]}, "multiClusterTargetGroup": _has_ledger(app)}
        self._objects.put(manifest(API, KIND, app.name, spec=_spec(app.web.name, group) | more))

    def close(self, app):
        self._objects.delete(KIND, app.name)

    def check_aws_write(self, call):
        if call.service == "elasticloadbalancing" and call.operation == "DeregisterTargets":
            serving = [each["Id"] for each in call.params["Targets"] if each["Id"] in self._apps.serving]
            if serving:
                yield f"serving target deregistered: {serving} from {call.params['TargetGroupArn']}"

    def check_kubernetes_write(self, resource, stored):
        name = stored.get("metadata", {}).get("name", "").partition("-")[0]
        if name in self._groups:
            states = self._groups[name].states()
            address = self._apps.opened_gate(resource, stored, self.gate(name))
            if address and states.get(f"{address}:{PORT}") != "healthy":
                yield f"gate opened early: {stored['metadata']['name']} at {address}, with targets {states}"

    def wanted(self):
        live = self._apps.live
        return {
            "ELBv2 targets": {app.name: app.web.targets() for app in live},
            "ledgers": {app.name: app.web.targets() for app in live if _has_ledger(app)},
            "security-group rules": sorted(map(_clients, live)),
            "bindings": {app.name: {"Ready": ("True", "SuccessfullyReconciled", True)} for app in live},
        }

    def actual(self):
        return {
            "ELBv2 targets": {
                name: sorted(each.live()) for name, each in self._groups.items() if each.live()
            },
            "ledgers": {
                name.removeprefix(LEDGER): sorted(each["data"]["targets"].split(","))
                for name, each in self._objects.listed("ConfigMap").items()
                if name.startswith(LEDGER)
            },
            "security-group rules": sorted(rule.peer for rule in self._aws.ec2.rules(self._security_group)),
            "bindings": {
                name: conditions(each.get("status", {}), each["metadata"]["generation"])
                for name, each in self._objects.listed(KIND).items()
            },
        }

    def details(self):
        bindings = self._objects.listed(KIND)
        return {
            "bindings' finalizers": {name: each["metadata"]["finalizers"] for name, each in bindings.items()},
            "security-group rules in full": self._aws.ec2.rules(self._security_group),
        }


def _spec(service, group):
    return {"serviceRef": {"name": service, "port": 80}, "targetGroupARN": group.arn, "targetType": "ip"}


def _clients(app):
    return f"192.168.{app.number // 256}.{app.number % 256}/32"


def _has_ledger(app):
    return app.number % 2 == 1
