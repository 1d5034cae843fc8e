"""The Ingress controller, as far as target groups and bindings."""

import hashlib
from collections.abc import Iterator

from ..api import Object, manifest
from ..aws import VPC
from .context import BINDING, Context, View, name_of

FINALIZER = "ingress.k8s.aws/resources"


def stack_labels(ingress: Object) -> dict[str, str]:
    namespace, name = name_of(ingress)
    return {"ingress.k8s.aws/stack-namespace": namespace, "ingress.k8s.aws/stack-name": name}


def is_ours(ingress: Object) -> bool:
    return ingress["spec"].get("ingressClassName") == "alb" or FINALIZER in ingress["metadata"].get(
        "finalizers", ()
    )


class Ingresses:
    def __init__(self, context: Context, security_group: str) -> None:
        self._context, self._security_group = context, security_group
        self._leaving: dict[tuple[str, str], str] = {}  # the group of each binding that has been deleted

    def reconcile(self, ingress: Object, view: View) -> bool:
        """Returns whether it is done. It is not until each binding that it edited has been observed, and each
        that it deleted has gone, by whichever controller keeps bindings."""
        context, (namespace, name), labels = self._context, name_of(ingress), stack_labels(ingress)
        served = (
            ingress["spec"].get("ingressClassName") == "alb"
            and "deletionTimestamp" not in ingress["metadata"]
        )
        wanted = dict(self._wanted(ingress, view)) if served else {}
        present = {
            its_name: binding
            for (_, its_name), binding in view.bindings.items()
            if labels.items() <= binding["metadata"].get("labels", {}).items()
        }
        if served:
            context.hold("Ingress", ingress, FINALIZER, True)
        done = True
        for binding_name, spec in wanted.items():
            done &= self._keep(ingress, binding_name, spec, present.get(binding_name))
        for binding_name in present.keys() - wanted.keys():
            self._leaving[namespace, binding_name] = present[binding_name]["spec"]["targetGroupARN"]
            if "deletionTimestamp" not in present[binding_name]["metadata"]:
                context.api.delete(BINDING, binding_name, namespace)
                context.writes.append(f"delete {BINDING}/{namespace}/{binding_name}")
            done = False
        for gone in self._leaving.keys() - view.bindings.keys():
            context.elb({}).delete_target_group(TargetGroupArn=self._leaving[gone])
            del self._leaving[gone]
        if done and served:
            status = {"loadBalancer": {"ingress": [{"hostname": f"k8s-{namespace}-{name}.elb.example"}]}}
            if ingress.get("status") != status:
                context.patch("Ingress", ingress, {"status": status}, "status")
            context.event("Ingress", ingress, "SuccessfullyReconciled", "Successfully reconciled")
        elif done:
            context.hold("Ingress", ingress, FINALIZER, False)
        return done

    def _keep(self, ingress: Object, name: str, spec: Object, present: Object | None) -> bool:
        context, namespace = self._context, name_of(ingress)[0]
        if present is None:
            group = {
                "Name": name,
                "TargetType": spec["targetType"],
                "Protocol": "HTTP",
                "Port": 1,
                "VpcId": VPC,
            }
            arn = context.elb({}).create_target_group(**group)["TargetGroups"][0]["TargetGroupArn"]
            body = {"metadata": {"labels": stack_labels(ingress)}, "spec": spec | {"targetGroupARN": arn}}
            context.api.apply(manifest("elbv2.k8s.aws/v1beta1", BINDING, name, namespace, **body))
            context.writes.append(f"create {BINDING}/{namespace}/{name}")
            return True
        annotations = present["metadata"].get("annotations", {})
        if foreign := [name for name in annotations if not name.startswith("elbv2.k8s.aws/checkpoint")]:
            context.patch(BINDING, present, {"metadata": {"annotations": dict.fromkeys(foreign)}})
        if not spec.items() <= present["spec"].items():
            context.patch(BINDING, present, {"spec": spec})
        generation = present["metadata"]["generation"]
        return bool(generation == 1 or present.get("status", {}).get("observedGeneration", 0) >= generation)

    def _wanted(self, ingress: Object, view: View) -> Iterator[tuple[str, Object]]:
        """Each binding's name, which is its group's too, and its spec but for the group's ARN."""
        namespace, spec = name_of(ingress)[0], ingress["spec"]
        target_type = (
            ingress["metadata"]
            .get("annotations", {})
            .get("alb.ingress.kubernetes.io/target-type", "instance")
        )
        paths = [path for rule in spec.get("rules", ()) for path in rule.get("http", {}).get("paths", ())]
        for backend in filter(None, (spec.get("defaultBackend"), *(path["backend"] for path in paths))):
            service, port = backend["service"]["name"], next(iter(backend["service"]["port"].values()))
            digest = hashlib.sha256(str((name_of(ingress), service, port, target_type)).encode()).hexdigest()
            name = f"k8s-{namespace.replace('-', '')[:8]}-{service.replace('-', '')[:8]}-{digest[:10]}"
            binding = {"serviceRef": {"name": service, "port": port}, "targetType": target_type}
            binding |= {"ipAddressType": "ipv4", "vpcID": VPC}
            for service_port in view.services.get((namespace, service), {"spec": {}})["spec"].get(
                "ports", ()
            ):
                if self._security_group and port in (service_port["port"], service_port.get("name")):
                    reached = service_port["targetPort" if target_type == "ip" else "nodePort"]
                    source = {"securityGroup": {"groupID": self._security_group}}
                    entry = {"from": [source], "ports": [{"protocol": "TCP", "port": reached}]}
                    binding["networking"] = {"ingress": [entry]}
            yield name, binding
