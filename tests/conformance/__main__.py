"""Runs the Gateway API's conformance suite against lattice, a real API server and the AWS stand-in.

Fails unless exactly the tests fail that are known to, each for the reason given here.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from netsteady_lattice.model import CONTROLLER_NAME, GATEWAY_API
from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws import ACCOUNT, REGION, Aws
from netsteady_sandbox.aws.dataplane import DataPlane
from netsteady_sandbox.cluster import Cluster
from netsteady_sandbox.polling import eventually
from netsteady_sandbox.product import Product

from .workloads import Workloads

HERE = Path(__file__).parent
MODES = {"default": [], "gateway-api-conformance": ["--gateway-api-conformance"]}
FAILING = {
    "HTTPRouteRequestHeaderModifier": "Lattice has no filters",
    "HTTPRouteRedirectHostAndStatus": "Lattice has no filters",
    "HTTPRouteHostnameIntersection": "a Lattice service has one custom domain",
    "HTTPRouteListenerHostnameMatching": "a Lattice service has one custom domain",
    "HTTPRouteMatchingAcrossRoutes": "a hostname leads to one Lattice service, and so to one route",
    "GatewayInvalidTLSConfiguration": "no Secret is read",
    "GatewayWithAttachedRoutes": "no Secret is read",
}
EXPECT_500 = """
    HTTPRouteInvalidBackendRefUnknownKind HTTPRouteInvalidCrossNamespaceBackendRef HTTPRouteReferenceGrant
    HTTPRouteInvalidNonExistentBackendRef HTTPRouteInvalidReferenceGrant
    HTTPRoutePartiallyInvalidViaInvalidReferenceGrant
"""
FAILING_BY_DEFAULT = dict.fromkeys(EXPECT_500.split(), "a rule with no valid backend answers 404, not 500")


def go(*words):
    return subprocess.run(["go", *words], cwd=HERE, check=True, stdout=subprocess.PIPE, text=True).stdout


def run(mode, home, suite, reports, only):
    """Returns whether each test that ran has passed."""
    module = json.loads(go("mod", "download", "-json", "sigs.k8s.io/gateway-api"))
    log = reports / f"{mode}.log"
    with (
        Cluster(
            home, "10.233.0.0/18", crd_folder=Path(module["Dir"]) / "config/crd/standard", audited=False
        ) as cluster,
        Aws() as aws,
        DataPlane(aws, longest_interval=1) as plane,
        Product(cluster, aws) as product,
        log.open("w") as output,
    ):
        arn = f"arn:aws:acm:{REGION}:{ACCOUNT}:certificate/suite"
        aws.lattice.certificates.append({"CertificateArn": arn, "Status": "ISSUED", "DomainName": "*.org"})
        aws.lattice.page = aws.lattice.target_page = 100
        cluster.apply(
            manifest(f"{GATEWAY_API}/v1", "GatewayClass", "lattice", spec={"controllerName": CONTROLLER_NAME})
        )
        product.start(
            lattice=["--default-service-network=suite", "--enable-service-network-override", *MODES[mode]]
        )
        eventually(lambda: cluster.read("GatewayClass", "lattice")["status"].get("supportedFeatures"))
        ports = {port: plane.lattice_url(port).removeprefix("http://") for port in (80, 443)}
        flags = (
            {
                "gateway-class": "lattice",
                "conformance-profiles": "GATEWAY-HTTP",
                "mode": mode,
                "run-test": only,
                "cleanup-base-resources": "false",  # nothing here finishes the deletion of a namespace
                "report-output": reports / f"{mode}.yaml",
                "version": version("netsteady"),
            }
            | dict.fromkeys(("organization", "project", "contact"), "netsteady")
            | {"url": "https://netsteady.example"}
        )
        argv = [suite, "-test.v", "-test.parallel=16", *(f"-{name}={value}" for name, value in flags.items())]
        env = os.environ | {"KUBECONFIG": str(cluster.kubeconfig()), "DATA_PLANE": json.dumps(ports)}
        workloads = Workloads(cluster, plane)
        with subprocess.Popen(argv, env=env, stdout=output, stderr=subprocess.STDOUT) as tests:
            try:
                while tests.poll() is None:
                    workloads.catch_up()
                    time.sleep(1)
            finally:
                tests.kill()
                (reports / f"{mode}-lattice.log").write_text(product["lattice"].output())
    results = re.findall(r"--- (PASS|FAIL): TestConformance/(\w+) ", log.read_text())
    return {name: result == "PASS" for result, name in results}


def judge(mode, results, whole):
    known = FAILING | (FAILING_BY_DEFAULT if mode == "default" else {})
    print(f"{mode}: {sum(results.values())} of {len(results)} tests pass")
    for name, passed in sorted(results.items()):
        if not passed:
            print(f"  {name} fails: {known.get(name, 'UNEXPECTED')}")
        elif name in known:
            print(f"  {name} passes: UNEXPECTED")
    failed = {name for name, passed in results.items() if not passed}
    return bool(results) and failed == (known.keys() if whole else known.keys() & results.keys())


def main():
    parser = argparse.ArgumentParser(prog="make conformance", description=__doc__)
    parser.add_argument("--mode", choices=MODES, help="only this one")
    parser.add_argument("--test", default="", help="only the one with this name")
    parser.add_argument("--reports", type=Path, default=Path("dist/conformance"), help="for reports and logs")
    options = parser.parse_args()
    (reports := options.reports.absolute()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        go("test", "-c", "-o", suite := f"{folder}/suite")
        verdicts = [
            judge(mode, run(mode, Path(folder) / mode, suite, reports, options.test), not options.test)
            for mode in ([options.mode] if options.mode else MODES)
        ]
    print(f"The suite's reports and logs are in {reports}")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
