"""Target groups and their targets."""

import ipaddress
import math
import time
from collections.abc import Callable

from ..calls import Json
from .store import Store, require

Key = tuple[str, int]  # address and port
Targets = dict[Key, Json]

_HEALTH_DEFAULTS: Json = {
    "protocol": "HTTP",
    "protocolVersion": "HTTP1",
    "path": "/",
    "matcher": {"httpCode": "200"},
    "healthCheckIntervalSeconds": 30,
    "healthCheckTimeoutSeconds": 5,
    "healthyThresholdCount": 5,
    "unhealthyThresholdCount": 2,
}


def _health_check(check: Json) -> Json:
    given = {k: v for k, v in check.items() if k == "enabled" or v not in (0, "", {"httpCode": ""})}
    check = _HEALTH_DEFAULTS | given
    require(check["protocol"] != "TCP", "health checks use HTTP or HTTPS")
    require(check["healthCheckIntervalSeconds"] >= 5, "the interval is at least 5 s")
    require(
        1 not in (check["healthyThresholdCount"], check["unhealthyThresholdCount"]),
        "a threshold is from 2 to 10",
    )
    return check


_REASONS = {"UNUSED": "TargetGroupNotInUse", "UNHEALTHY": "StatusCodeMismatch"}


class TargetGroups(Store):
    """A target has `since`, when its checks began; `checked`, their outcome; and `until` if it drains."""

    def states(self, group: str) -> dict[str, str]:
        """The status of each of a group's targets, by "address:port"."""
        with self.lock:
            found = self.one("targetgroup", id=group)
            used = bool(self._users(found))
            return {f"{t['id']}:{t['port']}": self.status(found, t, used) for t in found["targets"].values()}

    def status(self, group: Json, target: Json, used: bool) -> str:
        if "until" in target:
            return "DRAINING"
        if not used:
            return "UNUSED"
        if not group["config"]["healthCheck"]["enabled"]:
            return "UNAVAILABLE"
        if self.dialled:
            return str(target.get("checked", "INITIAL"))
        if self._now() < target.get("since", 0) + self.first_check:
            return "INITIAL"
        return self.health.get(target["id"], "HEALTHY")

    def _note_which_groups_are_used(self) -> None:
        """Checks begin afresh when a group comes into use."""
        users = self._users_by_group()
        for group in self.all("targetgroup"):
            if users[group["id"]] and not group.get("used"):
                for target in group["targets"].values():
                    target["since"] = time.time()
                    target.pop("checked", None)
            group["used"] = bool(users[group["id"]])

    def _create_target_group(self, p: Json) -> Json:
        config = p.get("config", {})
        require(p["type"] == "IP", "only groups of type IP are implemented here")
        require(config.keys() >= {"vpcIdentifier", "protocol"}, "VPC or protocol is missing")
        if config["protocol"] == "TCP":
            require("protocolVersion" not in config, "a TCP group has no protocol version")
        else:
            config.setdefault("protocolVersion", "HTTP1")
        config.setdefault("port", 80 if config["protocol"] == "HTTP" else 443)
        config.setdefault("ipAddressType", "IPV4")
        enabled = {"enabled": config.get("protocolVersion") == "HTTP1"}
        config["healthCheck"] = _health_check(enabled | config.get("healthCheck", {}))
        summary = {k: config[k] for k in ("port", "protocol", "ipAddressType", "vpcIdentifier")}
        return self._begin(self._add("targetgroup", p | summary | {"targets": {}}), "CREATE")

    def _get_target_group(self, p: Json) -> Json:
        group = self._find(p["targetGroupIdentifier"])
        return group | {"serviceArns": self._users(group)}

    def _list_target_groups(self, p: Json) -> Json:
        filters = {"vpcIdentifier": p.get("vpcIdentifier"), "type": p.get("targetGroupType")}
        groups = self.all("targetgroup", **{k: v for k, v in filters.items() if v})
        page = self._page(groups, p)
        users = self._users_by_group()
        return page | {"items": [g | {"serviceArns": sorted(users[g["id"]])} for g in page["items"]]}

    def _update_target_group(self, p: Json) -> Json:
        config = self._usable(p["targetGroupIdentifier"])["config"]
        config["healthCheck"] = _health_check(config["healthCheck"] | p["healthCheck"])
        return self._get_target_group(p)

    def _delete_target_group(self, p: Json) -> Json:
        group = self._find(p["targetGroupIdentifier"])
        require(not self._users(group), "a listener rule uses it", "Conflict")
        require(not group["targets"], "it still has targets", "Conflict")
        return self._retire(group)

    def _register_targets(self, p: Json) -> Json:
        def register(targets: Targets, key: Key, target: Json) -> None:
            if key not in targets or "until" in targets[key]:
                serial = targets[key]["serial"] if key in targets else next(self._serials)
                targets[key] = target | {"serial": serial, "since": time.time()}

        group = self._usable(p["targetGroupIdentifier"])
        asked = {(target["id"], target.get("port", group["port"])) for target in p["targets"]}
        fits = len(asked | group["targets"].keys()) <= self.quotas.get("target", math.inf)
        require(fits, "target quota", "ServiceQuotaExceeded")
        return self._each_target(p, register)

    def _deregister_targets(self, p: Json) -> Json:
        def drain(targets: Targets, key: Key, target: Json) -> None:
            targets.get(key, {}).setdefault("until", time.time() + self.delay)

        return self._each_target(p, drain)

    def _each_target(self, p: Json, change: Callable[[Targets, Key, Json], None]) -> Json:
        group = self._usable(p["targetGroupIdentifier"])
        self._passing[group["id"]] = group
        reply: Json = {"successful": [], "unsuccessful": []}
        for target in p["targets"]:
            target.setdefault("port", group["port"])
            try:
                family = f"IPV{ipaddress.ip_address(target['id']).version}"
            except ValueError:
                family = None
            if family == group["ipAddressType"] and not self.rejects(target):
                change(group["targets"], (target["id"], target["port"]), target)
                reply["successful"].append(target)
            else:
                failure = {"failureCode": "InvalidTarget", "failureMessage": "not a usable address"}
                reply["unsuccessful"].append(target | failure)
        return reply

    def _list_targets(self, p: Json) -> Json:
        group = self._get_target_group(p)
        asked = {(t["id"], t.get("port", group["port"])) for t in p.get("targets", ())}
        used = bool(group["serviceArns"])
        chosen = (t for key, t in group["targets"].items() if key in asked or not asked)
        listed = [t | {"status": self.status(group, t, used)} for t in chosen]
        listed = [
            t | ({"reasonCode": _REASONS[t["status"]]} if t["status"] in _REASONS else {}) for t in listed
        ]
        return self._page(listed, p, self.target_page)
