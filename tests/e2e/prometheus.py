"""A real Prometheus, with the job that the docs print and the chart's alerts."""

import json

import requests
import yaml

from netsteady_sandbox.ports import free_address
from netsteady_sandbox.process import Process
from netsteady_sandbox.programs import program
from tests.deploy.manual import blocks
from tests.e2e.prepare import ROOT


class Prometheus(Process):
    """Use as a context manager. Its one change to the alerts is that none waits before it fires."""

    def __init__(self, stage, name):
        home, self.address = stage.home / name, free_address()
        home.mkdir()
        snippets = map(yaml.safe_load, blocks("operate.md", "Prometheus and Grafana", "yaml"))
        (job,) = next(snippet["scrape_configs"] for snippet in snippets if "scrape_configs" in snippet)
        job["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(stage.kubeconfig)
        rules = yaml.safe_load((ROOT / "k8s/chart/files/alerts.yaml").read_text())
        for group in rules["groups"]:
            for rule in group["rules"]:
                rule.pop("for", None)
        config = {
            "global": {"scrape_interval": "3s", "evaluation_interval": "1s"},
            "rule_files": ["alerts.json"],
            "scrape_configs": [job],
        }
        (home / "alerts.json").write_text(json.dumps(rules))
        (home / "prometheus.json").write_text(json.dumps(config))
        flags = f"--config.file={home}/prometheus.json", f"--storage.tsdb.path={home}/tsdb"
        super().__init__(
            [program("prometheus"), *flags, f"--web.listen-address={self.address}"], home / "log"
        )

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def query(self, expression):
        """The labels of each series in the answer."""
        return [series["metric"] for series in self._get("query", query=expression)["result"]]

    def firing(self):
        return [alert for alert in self._get("alerts")["alerts"] if alert["state"] == "firing"]

    def _get(self, path, **params):
        with requests.Session() as http:
            http.trust_env = False
            reply = http.get(f"http://{self.address}/api/v1/{path}", params=params, timeout=30)
        assert reply.ok, reply.text
        return reply.json()["data"]
