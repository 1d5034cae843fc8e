"""Every netsteady, kubectl and grpcurl command in the docs, run as it is printed."""

import contextlib
import dataclasses
import re
import socket
import subprocess

import yaml

from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws import ACCOUNT, VPC
from netsteady_sandbox.process import Process
from tests.e2e import manual
from tests.e2e.apps import App
from tests.e2e.release import CLUSTER_NAME, NAMESPACE, ON_CALL_ACCOUNT
from tests.e2e.scenarios.installation import pool
from tests.e2e.spaces import rules_to
from tests.e2e.stage import GATEWAY_API
from tests.e2e.waiting import together, until

# Each pattern is looked for in "PAGE, SECTION: COMMAND".
NOT_RUN = {
    r"kubectl apply .*(https://|\$raw/)": "needs the internet",
    r"netsteady rehearse": "the scenario rehearse runs it",
    r"netsteady demo": "starts a cluster of its own; make test runs it",
    r"^operate.md, Certificates: .*(add-ca|drop-old-ca)": "the scenario ca-replaced runs it",
}
ON_CALL = (
    r"^operate.md, (On call|Alerts):",
    r"^api.md, (?!Without TLS)",
    r"netsteady (status|writes|explain|freeze|unfreeze|approve)\b",
)
QUESTIONS = r"netsteady (status|writes|explain|plan|doctor)\b"
# These exit 2 when they have found something, which is an answer too.
VERDICTS = r"netsteady (plan|doctor|status)\b"
ENDLESS, ENDLESS_SECONDS = r"netsteady .*--(follow|watch)\b", 10
# `plan` takes the service's variables in place of its flags, and the shorter examples count on that.
LATTICE_VARIABLES = f"CLUSTER_NAME={CLUSTER_NAME} CLUSTER_VPC_ID={VPC} AWS_ACCOUNT_ID={ACCOUNT}"
PATIENT = "--request-timeout=30s"
PORTS = {"gateway": 9400, "readiness": 9410, "lattice": 9420, "coordinator": 9430, "ipam": 9440}


def examples(run):
    """What stands for the names and addresses that the docs make up."""
    ipam = [pod["status"]["podIP"] for pod in run.release.pods("ipam")]
    return {
        r"(KIND|pod)/NAME": "pod/web-0",
        r"node/(NAME|gpu-7|a)\b": "node/gpu-1",
        r"(?i:(httproute/(NAMESPACE/)?))NAME": r"\1shop",
        r"\bNAME\b": "web",
        r"\bNAMESPACE\b": "shop",
        r"\bSERVICE\b": "readiness",
        r"\bPOD\b": run.release.pods("readiness")[0]["metadata"]["name"],
        r" --previous\b": "",  # No container has crashed.
        r"10\.0\.3\.7": ipam[0],
        r"10\.0\.3\.8": ipam[1],
    }


def docs(run):
    _furnish(run)
    yield
    run.release.apply({"onCall": {"readCluster": True, "subjects": [ON_CALL_ACCOUNT]}})
    run.api.apply(
        pool("gpu", "10.128.0.0/16", "gpu"),
        manifest("v1", "Node", "gpu-1", metadata={"labels": {"gpu": "yes"}}),
    )
    commands = [command for page in manual.pages() for command in manual.commands(page)]
    runnable = [command for command in commands if not _matches(NOT_RUN, command)]
    terminal = Terminal(run)
    with contextlib.ExitStack() as stack:
        for command in _with_every_port([command for command in runnable if _in_background(command)]):
            stack.enter_context(terminal.background(command))
        # Questions may be asked in any order, and once. The rest keep their page's order.
        questions, pages = {}, {}
        for command in runnable:
            if re.match(QUESTIONS, command.text):
                questions[command.text.partition("#")[0].strip(), terminal.kubeconfig(command)] = [command]
            elif not _in_background(command):
                pages.setdefault(command.page, []).append(command)
        endless_first = sorted(questions.values(), key=lambda batch: not re.search(ENDLESS, batch[0].text))
        batches = [*pages.values(), *endless_first]
        failures = together(
            lambda batch: [terminal.failure(command) for command in batch], batches, at_once=4
        )
    for service in ("coordinator", "ipam"):  # In case a page shows only how to freeze.
        run.stage.shell(f"netsteady unfreeze {service} -n {NAMESPACE}")
    run.api.delete("Node", "gpu-1")
    failed = [failure for page in failures for failure in page if failure]
    assert not failed, "\n\n".join(failed)
    on_call = sum(_matches(ON_CALL, command) for command in runnable)
    run.notes.append(
        f"{len(runnable)} commands, {on_call} of them on call; {len(commands) - len(runnable)} not run"
    )


def _matches(patterns, command):
    return any(
        re.search(pattern, f"{command.page}, {command.section}: {command.text}", re.DOTALL)
        for pattern in patterns
    )


def _in_background(command):
    return command.text.endswith("&")


def _with_every_port(commands):
    """The docs forward ipam's port, and say that the other components' go the same way."""
    for command in commands:
        if "port-forward" not in command.text:
            yield command
            continue
        for name, port in PORTS.items():
            yield dataclasses.replace(command, text=command.text.replace("ipam 9440", f"{name} {port}"))


class Terminal:
    def __init__(self, run):
        self.stage, self.examples = run.stage, examples(run)
        self.folder = _write_files(run)

    def script(self, command):
        text = command.text
        for pattern, real in self.examples.items():
            text = re.sub(pattern, real, text)
        if "plaintext" in text:  # The forwarded ports are in use.
            text = text.replace("127.0.0.1:94", "127.0.0.1:84")
        # Four commands at once can keep a replica from answering within the usual two seconds.
        text = re.sub(r"netsteady (status|writes|explain|support-bundle)\b", rf"netsteady {PATIENT} \1", text)
        # Another scenario is freezing these two.
        text = re.sub(r"(freeze|approve) (readiness|lattice)", r"\1 coordinator", text)
        if command.page == "install.md":  # netsteady is installed already.
            text = text.replace(NAMESPACE, "rehearsal")
        return f"cd {self.folder}; export {LATTICE_VARIABLES}\n{command.definitions}{text}"

    def kubeconfig(self, command):
        return self.stage.release.oncall if _matches(ON_CALL, command) else self.stage.kubeconfig

    def failure(self, command):
        script, kubeconfig = self.script(command), self.kubeconfig(command)
        try:
            if re.search(ENDLESS, command.text):
                self._keeps_running(script, kubeconfig)
            else:
                self.stage.shell(
                    script, kubeconfig, codes=(0, 2) if re.search(VERDICTS, command.text) else (0,)
                )
        except (AssertionError, subprocess.TimeoutExpired) as error:
            return f"{command.place}, with {kubeconfig.name}: {error}"
        return ""

    def _keeps_running(self, script, kubeconfig):
        result = self.stage.shell(
            f"timeout {ENDLESS_SECONDS} bash -o pipefail", kubeconfig, (124,), stdin=script
        )
        assert "error" not in result.stderr.lower(), result.stderr

    @contextlib.contextmanager
    def background(self, command):
        script = self.script(command).removesuffix("&")
        port = int(re.search(r"(?:--listen=127.0.0.1:|port-forward .* )(\d+)", script)[1])
        log = self.stage.home / f"docs-{port}.log"
        process = Process(
            ["bash", "-c", script], log, self.stage.environment(self.kubeconfig(command))
        ).start()
        try:
            process.await_ready(lambda: _listens(port))
            if "--plaintext" in script and " gateway " in script:
                self._await_plaintext_feed()
            yield
        finally:
            process.stop()

    def _await_plaintext_feed(self):
        ask = "grpcurl -plaintext 127.0.0.1:8440 grpc.health.v1.Health/Check"
        until(lambda: '"SERVING"' in self.stage.shell(ask).stdout, "the local ipam synced", pause=1)


def _listens(port):
    # Binding, since a connection that says nothing can end a port-forward.
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return True
    return False


def _furnish(run):
    """The objects that the docs speak of."""

    def furnish(name):
        space = run.space(name)
        space.gateway("town" if name == "shop" else "village")
        web, cart = App(space, "web", replicas=1), App(space, "cart", replicas=1)
        space.apply_route("shop", cart.name)
        for front in (space.bind(web), space.route(cart)):
            app = front.app.start()
            space.apply("v1", "Pod", f"{app.name}-0", **app.template)
        policy = {
            "targetRef": {"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": "cart"},
            "policy": "{}",
        }
        space.apply("application-networking.k8s.aws/v1alpha1", "IAMAuthPolicy", "callers", spec=policy)

    together(furnish, ("shop", "default"))


def _write_files(run):
    folder = run.stage.home / "docs"
    route = {"parentRefs": [{"name": "town", "namespace": "shop"}], "rules": rules_to("cart")}
    files = {
        "route.yaml": manifest(GATEWAY_API, "HTTPRoute", "menu", "shop", spec=route),
        "manifests/pool.yaml": pool("spare", "10.129.0.0/16", "spare"),
        "chart/Chart.yaml": {"apiVersion": "v2", "name": "shop", "version": "1.0.0"},
        "chart/templates/route.yaml": manifest(GATEWAY_API, "HTTPRoute", "menu", "shop", spec=route),
        "values.yaml": run.release.values(run.stage.options.image),
    }
    texts = {name: yaml.safe_dump(content) for name, content in files.items()}
    texts |= {f"oncall/{name}": text for name, text in run.release.secret("oncall").items()}
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
