"""A real Prometheus that finds the pods by their annotations, and the series that a query names."""

import json
import re

import requests
import yaml

from netsteady_sandbox.ports import free_address
from netsteady_sandbox.process import Process
from netsteady_sandbox.programs import program
from tests.deploy.chart import CHART
from tests.deploy.manual import blocks

_GROUPING = r"\b(?:by|on|group_left) \(([^)]*)\)"


class Prometheus(Process):
    def __init__(self, cluster):
        home, self.address = cluster.home, free_address()
        (job,) = yaml.safe_load(blocks("operate.md", "Prometheus and Grafana", "yaml")[1])["scrape_configs"]
        job["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(cluster.kubeconfig())
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(CHART / "files/alerts.yaml")],
            "scrape_configs": [job],
        }
        (home / "prometheus.yaml").write_text(json.dumps(config))
        flags = f"--config.file={home}/prometheus.yaml", f"--storage.tsdb.path={home}/tsdb"
        super().__init__(
            [program("prometheus"), *flags, f"--web.listen-address={self.address}"], home / "prometheus.log"
        )

    def get(self, path, **params):
        with requests.Session() as http:
            http.trust_env = False
            reply = http.get(f"http://{self.address}/api/v1/{path}", params=params, timeout=30)
        assert reply.ok, reply.text
        return reply.json()["data"]

    def query(self, expression):
        """The labels of each series in the answer."""
        return [series["metric"] for series in self.get("query", query=expression)["result"]]


def selectors(expression):
    """Each series selector with its matchers: whatever has an underscore and is not a function or label."""
    # No one scene has every problem; test_alerts.py checks the reasons against the source.
    bare = re.sub(_GROUPING + r"|(?<=netsteady_problems)\{[^}]*\}", "", expression)
    return set(re.findall(r"(?<!\")\b[a-z]+_\w+\b(?!\()(?:\{[^}]*\})?", bare))


def grouping_labels(expression):
    return {label for group in re.findall(_GROUPING, expression) for label in group.split(", ")}
