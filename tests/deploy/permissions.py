"""A pytest plugin: the chart's roles must grant what the whole suite was seen to use, and nothing more.

Each test's report carries what the audit log gained, which is how it gets from an xdist worker to the
process that ends the run. Part of the suite uses only part of the roles, so only a whole run is judged.
"""

from typing import NamedTuple

import pytest

from netsteady_sandbox.audit import AuditLog
from netsteady_sandbox.cluster import COMPONENTS
from tests.deploy.chart import NAMESPACE, ROOT, component_of, enable, of_kind, render

_OTHER_OPTIONS = {"endpointSlices": False, "multiClusterNamespaces": ["default"]}
# These lend the components' names to made-up services and clients.
_NOT_THE_PRODUCT = ("tests/gateway/", "tests/runtime/", "tests/sandbox/")


class Permission(NamedTuple):
    component: str
    verb: str
    group: str
    resource: str

    def __str__(self):
        return f"{self.component}: {self.verb} {self.resource} {self.group}".rstrip()


def granted(objects):
    return {
        Permission(component_of(role), verb, group, resource)
        for role in of_kind(objects, "Role", "ClusterRole")
        if component_of(role) in COMPONENTS
        for rule in role["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def used(requests):
    for request in requests:
        user = request.user.removeprefix(f"system:serviceaccount:{NAMESPACE}:netsteady-")
        if user in COMPONENTS and request.resource:
            yield Permission(user, request.verb, request.group, request.resource)


def implied(permission):
    """What the runtime goes on to ask, for any kind, given a race or a repeat that no test need stage."""
    if permission.resource == "events":
        yield permission._replace(verb="patch")  # the same Event again
    elif permission.resource == "leases" and permission.verb == "update":
        yield permission._replace(verb="get", group="", resource="pods")  # of a leader that has gone quiet
    elif permission.verb == "patch":
        yield permission._replace(verb="get", resource=permission.resource.removesuffix("/status"))
    elif permission.component == "gateway":
        yield permission._replace(verb="watch")  # once the kind that it listed is served


def differences(grants, uses):
    needed = uses | {permission for use in uses for permission in implied(use)}
    missing = [f"needed and not granted: {permission}" for permission in sorted(needed - grants)]
    return missing + [f"granted and never used: {permission}" for permission in sorted(grants - needed)]


def is_whole_suite(config):
    narrowing = "keyword", "markexpr", "deselect", "ignore", "ignore_glob", "lf", "stepwise", "collectonly"
    paths = {(config.invocation_params.dir / path).resolve() for path in config.args}
    return bool(paths & {ROOT, ROOT / "tests"}) and not any(config.getoption(n, None) for n in narrowing)


class PermissionCheck:
    def __init__(self):
        self._logs, self._uses, self._verdict = {}, set(), []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        if call.when == "call" and (cluster := getattr(item, "funcargs", {}).get("cluster")):
            # A reader of our own, since tests make the cluster's forget.
            log = self._logs.setdefault(cluster.audit.path, AuditLog(cluster.audit.path))
            report.permissions = [list(permission) for permission in set(used(log.read()))]
            log.forget()
        return report

    def pytest_runtest_logreport(self, report):
        if not report.nodeid.startswith(_NOT_THE_PRODUCT):
            self._uses.update(Permission(*fields) for fields in getattr(report, "permissions", ()))

    def pytest_sessionfinish(self, session):
        if hasattr(session.config, "workerinput") or session.exitstatus or not is_whole_suite(session.config):
            return
        grants = granted(render(enable()) + render(enable("readiness", **_OTHER_OPTIONS)))
        if found := differences(grants, self._uses):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
            self._verdict = [*found, "FAILED: mend k8s/chart/templates/_permissions.tpl, or add a test"]
        else:
            self._verdict = [f"The chart grants {len(grants)} permissions: those that the suite needed."]

    def pytest_terminal_summary(self, terminalreporter):
        if self._verdict:
            terminalreporter.section("the chart's roles against the audit log")
            terminalreporter.line("\n".join(self._verdict))
