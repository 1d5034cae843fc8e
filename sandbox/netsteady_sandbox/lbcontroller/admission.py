"""The webhooks that add gates to pods and fill in bindings."""

import base64
import json
import ssl
import tempfile
from pathlib import Path

from ..api import Object, manifest
from ..aws.server import Server
from ..aws.wire import Request, Response
from ..certificates import Authority
from .context import AWS_ERRORS, BINDING, GATE_PREFIX, Context

CONFIGURATION = "aws-load-balancer-webhook"
_INJECT = {"matchLabels": {"elbv2.k8s.aws/pod-readiness-gate-inject": "enabled"}}


class Admission:
    """Serves on loopback from the moment it is made until `stop`."""

    def __init__(self, context: Context, inject_gates: bool) -> None:
        self._context, self._inject_gates = context, inject_gates
        self._authority, tls = Authority(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.TemporaryDirectory() as name:
            folder = self._authority.issue(CONFIGURATION, Path(name))
            tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        self._server = Server(self._answer, tls=tls)
        self.stop = self._server.stop

    def configuration(self) -> Object:
        hooks = [
            self._hook("pod", "", "v1", "Ignore") | {"namespaceSelector": _INJECT},
            self._hook("targetgroupbinding", "elbv2.k8s.aws", "v1beta1", "Fail"),
        ]
        return manifest(
            "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", CONFIGURATION, webhooks=hooks
        )

    def _hook(self, kind: str, group: str, version: str, on_failure: str) -> Object:
        authority = base64.b64encode(self._authority.pem).decode()
        rule = {"apiGroups": [group], "apiVersions": [version], "resources": [f"{kind}s"]}
        return {
            "name": f"m{kind}.elbv2.k8s.aws",
            "clientConfig": {"url": f"{self._server.url}/mutate-{kind}", "caBundle": authority},
            "rules": [rule | {"operations": ["CREATE"]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": on_failure,
            "timeoutSeconds": 30,
        }

    def _answer(self, request: Request) -> Response:
        review = json.loads(request.body)
        asked = review.pop("request")
        response = {"uid": asked["uid"], "allowed": True}
        try:
            mutate = self._pod if asked["kind"]["kind"] == "Pod" else self._binding
            members = mutate(asked["object"], asked["namespace"])
            patch = [{"op": "add", "path": f"/spec/{name}", "value": it} for name, it in members.items()]
            response |= {
                "patchType": "JSONPatch",
                "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
            }
        except AWS_ERRORS as error:
            response |= {"allowed": False, "status": {"message": f"unable to get target group: {error}"}}
        return Response(
            200, {"Content-Type": "application/json"}, json.dumps(review | {"response": response}).encode()
        )

    def _pod(self, pod: Object, namespace: str) -> Object:
        api, gates = self._context.api, list(pod["spec"].get("readinessGates", ()))
        for binding in api.list(BINDING, namespace) if self._inject_gates else ():
            service = api.get("Service", binding["spec"]["serviceRef"]["name"], namespace) or {"spec": {}}
            selector = service["spec"].get("selector", {})
            selected = selector and selector.items() <= pod["metadata"].get("labels", {}).items()
            gate = {"conditionType": GATE_PREFIX + binding["metadata"]["name"]}
            if selected and binding["spec"].get("targetType") == "ip" and gate not in gates:
                gates.append(gate)
        return {"readinessGates": gates} if gates else {}

    def _binding(self, binding: Object, namespace: str) -> Object:
        """It reads the group as the binding's role, so a Deny of sts:AssumeRole refuses such a binding."""
        spec = binding["spec"]
        arn = spec.get("targetGroupARN")
        named = {"TargetGroupArns": [arn]} if arn else {"Names": [spec["targetGroupName"]]}
        group = self._context.elb(spec).describe_target_groups(**named)["TargetGroups"][0]
        members = {
            "targetGroupARN": "TargetGroupArn",
            "targetType": "TargetType",
            "ipAddressType": "IpAddressType",
            "vpcID": "VpcId",
        }
        return {ours: group[theirs] for ours, theirs in members.items() if not spec.get(ours)}
