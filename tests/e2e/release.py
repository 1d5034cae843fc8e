"""The Helm release, handled as its users would: with helm, kubectl and the netsteady command."""

import base64
import json
import threading
import time

import yaml
from prometheus_client.parser import text_string_to_metric_families

from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws import ACCOUNT, REGION, VPC
from netsteady_sandbox.cluster import COMPONENTS, SERVICES
from netsteady_sandbox.realcluster.cluster import SERVICE_RANGE
from tests.e2e.waiting import equal, until

NAMESPACE = "netsteady-system"
CLUSTER_NAME = "prod"
REPLICAS = 2
ON_CALL_ACCOUNT = {"kind": "ServiceAccount", "name": "oncall", "namespace": "kube-system"}
LEASES = {"readiness": "netsteady-readiness", "lattice": "amazon-vpc-lattice.io"}


def is_ready(pod):
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def merged(base, changes):
    return base | {
        key: merged(base.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in changes.items()
    }


class Release:
    def __init__(self, stage):
        self.stage = stage
        self.roles = {name: stage.aws.sts.add_role(f"netsteady-{name}", account=ACCOUNT) for name in LEASES}
        self._asking, self._asked_at = threading.Lock(), 0

    def create_namespace(self):
        labels = {"pod-security.kubernetes.io/enforce": "privileged"}
        self.stage.api.apply(
            manifest("v1", "Namespace", NAMESPACE, metadata={"labels": labels}),
            manifest("v1", "ServiceAccount", "oncall", "kube-system"),
            manifest(
                "rbac.authorization.k8s.io/v1",
                "RoleBinding",
                "e2e-oncall",
                NAMESPACE,
                roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "netsteady-oncall"},
                subjects=[ON_CALL_ACCOUNT],
            ),
        )
        self.oncall = self.stage.kubeconfig_of("oncall", "kube-system")

    def grant_iam(self):
        """Each service may do in AWS what `netsteady iam-policy` prints, and no more."""
        for service, role in self.roles.items():
            flags = f"--cluster-name={CLUSTER_NAME} --aws-region={REGION}"
            self.stage.aws.sts.run_as(service, role)
            self.stage.aws.iam.attach(
                role, json.loads(self.stage.shell(f"netsteady iam-policy {service} {flags}").stdout)
            )

    def values(self, image):
        """Only what is required: the image, the services, and what they need to reach the stand-ins."""
        repository, _, tag = image.rpartition(":")
        return {
            "image": {"repository": repository, "tag": tag},
            "clusterName": CLUSTER_NAME,
            "aws": {"region": REGION, "vpcId": VPC, "accountId": ACCOUNT},
            "readiness": self._with_aws("readiness"),
            "lattice": self._with_aws("lattice"),
            "coordinator": {"enabled": True},
            "ipam": {"enabled": True, "serviceCIDRs": [SERVICE_RANGE]},
        }

    def _with_aws(self, service):
        """Each service has a key of its own name, which stands for a session of its role."""
        variables = self.stage.aws.environment() | {"AWS_ACCESS_KEY_ID": service}
        return {
            "enabled": True,
            "extraEnv": [{"name": name, "value": value} for name, value in variables.items()],
            "serviceAccountAnnotations": {"eks.amazonaws.com/role-arn": self.roles[service]},
        }

    def apply(self, changes=None):
        """Install or upgrade, without waiting. Earlier calls' `changes` are dropped."""
        self._helm("k8s/chart", merged(self.values(self.stage.options.image), changes or {}))

    def apply_released(self):
        self._helm(self.stage.home / "released/k8s/chart", self.values(self.stage.options.released_image))

    def _helm(self, chart, values):
        (self.stage.checkout / "values.yaml").write_text(yaml.safe_dump(values))
        self.stage.shell(f"helm upgrade --install netsteady {chart} -n {NAMESPACE} -f values.yaml")

    def pods(self, component=""):
        """By default, those of the gateway and the services. The issuer has no certificate or metrics."""
        names = component or ",".join(COMPONENTS)
        return self.stage.pods(NAMESPACE, f"app.kubernetes.io/component in ({names})")

    def await_pods(self, components=COMPONENTS):
        """Until each Deployment has rolled out, and its old pods have gone."""

        def unfinished():
            deployments = self.stage.api.list("Deployment", NAMESPACE)
            return [
                deployment["metadata"]["name"] for deployment in deployments if not rolled_out(deployment)
            ] + [name for name in components if list(map(is_ready, self.pods(name))) != [True] * REPLICAS]

        equal(unfinished, [], "netsteady rolled out", timeout=400, pause=1)

    def spread(self):
        """Replicas only prefer different nodes, and at first one node was Ready before the other."""
        for first, second in map(self.pods, COMPONENTS):
            if first["spec"]["nodeName"] == second["spec"]["nodeName"]:
                self.stage.api.delete("Pod", first["metadata"]["name"], NAMESPACE, grace=30)
        self.await_pods()

    def leader(self, service):
        """The pod that holds the service's Lease."""

        def holder():
            identity = self.stage.api.read("Lease", LEASES[service], NAMESPACE)["spec"]["holderIdentity"]
            return [pod for pod in self.pods(service) if identity.startswith(pod["metadata"]["name"])]

        return until(holder, f"a leader of {service}")[0]

    def metric(self, service, name):
        """The sum of the leader's series of that name."""
        pod = self.leader(service)
        port = pod["metadata"]["annotations"]["prometheus.io/port"]
        path = self.stage.api.path("Pod", f"{pod['metadata']['name']}:{port}", NAMESPACE)
        families = text_string_to_metric_families(self.stage.api.http.get(f"{path}/proxy/metrics").text)
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)

    def secret(self, holder):
        data = self.stage.api.read("Secret", f"netsteady-{holder}", NAMESPACE)["data"]
        return {name: base64.b64decode(text).decode() for name, text in data.items()}

    def status(self):
        """The exit code and the output of `netsteady status`, under the on-call Role.

        Scenarios that ask at the same time share an answer.
        """
        asked_at = time.monotonic()
        with self._asking:
            if self._asked_at < asked_at:
                began = time.monotonic()
                result = self.stage.shell("netsteady status -o json", self.oncall, codes=(0, 2))
                self._status, self._asked_at = (result.returncode, json.loads(result.stdout)), began
            return self._status

    def problems(self):
        """The reason and the key of each problem that `netsteady status` lists."""
        replicas = self.status()[1]["replicas"]
        return [(problem["reason"], problem["key"]) for replica in replicas for problem in replica["listed"]]

    def kill_leader(self, service):
        leader = self.leader(service)
        node = self.stage.nodes[leader["spec"]["nodeName"]]
        node.kill_container(leader["status"]["containerStatuses"][0]["containerID"])

    def await_well(self):
        def well():
            code, report = self.status()
            assert code == 0, report["problems"]
            leaders = sorted(
                replica["component"] for replica in report["replicas"] if replica["role"] == "leader"
            )
            return leaders == sorted(SERVICES)

        until(well, "netsteady status exits 0", pause=2)


def rolled_out(deployment):
    status, wanted = deployment["status"], deployment["spec"]["replicas"]
    counts = [status.get(field, 0) for field in ("replicas", "updatedReplicas", "availableReplicas")]
    return status.get("observedGeneration") == deployment["metadata"]["generation"] and counts == [wanted] * 3
