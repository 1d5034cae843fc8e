"""The commands as an operator runs them: in a process of their own, as a user who can only read."""

import json
import subprocess

from netsteady_sandbox.api import manifest
from netsteady_sandbox.audit import WRITE_VERBS
from netsteady_sandbox.process import loopback_environment
from netsteady_sandbox.product import NETSTEADY, account_environment, account_flags

RBAC = "rbac.authorization.k8s.io/v1"
READ = ["get", "list", "watch"]


class Laptop:
    def __init__(self, cluster, aws):
        self.cluster, self.aws, self.command = cluster, aws, NETSTEADY
        self.env = loopback_environment() | account_environment("lattice", aws)
        self.env["KUBECONFIG"] = str(cluster.kubeconfig("guest"))
        self.grant({"apiGroups": ["*"], "resources": ["*"], "verbs": READ})

    def grant(self, *rules, namespace=""):
        """In place of what was granted before at that scope."""
        kind = "Role" if namespace else "ClusterRole"
        self.cluster.apply(
            manifest(RBAC, kind, "laptop", namespace, rules=list(rules)),
            manifest(
                RBAC,
                f"{kind}Binding",
                "laptop",
                namespace,
                roleRef={"kind": kind, "name": "laptop"},
                subjects=[{"kind": "User", "name": "guest"}],
            ),
        )

    def flags(self, service):
        return account_flags(service, self.aws)

    def run(self, *words, code=0, stdin=""):
        done = subprocess.run(
            [*self.command, *map(str, words)],
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode in ((0, 2) if code is None else (code,)), done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *words, **options):
        return json.loads(self.run(*words, "-o", "json", **options).stdout)

    def plan(self, service, *words, **options):
        return self.json("plan", service, *self.flags(service), *words, **options)

    def assert_only_read(self):
        """Refused attempts and access reviews would count too."""
        sent = [request for request in self.cluster.audit.read() if request.user == "guest"]
        assert sent
        assert [str(request) for request in sent if request.verb in WRITE_VERBS] == []
