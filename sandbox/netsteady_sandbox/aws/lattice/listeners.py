"""Listeners and their rules. A listener's default action is kept in its default rule."""

import math

from ..calls import Json, Refusal
from .store import Store, require


class Listeners(Store):
    def _create_listener(self, p: Json) -> Json:
        service = self._usable(p["serviceIdentifier"])
        p.setdefault("port", 80 if p["protocol"] == "HTTP" else 443)
        taken = self.all("listener", parent=service["id"], port=p["port"])
        require(not taken, f"port {p['port']} is in use", "Conflict")
        has_name = p["protocol"] != "TLS_PASSTHROUGH" or service.get("customDomainName")
        require(has_name, "a TLS listener needs a custom domain name")
        p |= {"serviceId": service["id"], "serviceArn": service["arn"]}
        action = self._action(p.pop("defaultAction"), p)
        listener = self._add("listener", p, service)
        default = {"name": "default", "isDefault": True, "priority": 99999, "action": action}
        self._add("rule", default, listener)
        return listener | {"defaultAction": action}

    def _listener(self, p: Json) -> Json:
        return self._find(p["listenerIdentifier"], self._find(p["serviceIdentifier"]))

    def _get_listener(self, p: Json) -> Json:
        default = self.one("rule", parent=self._listener(p)["id"], isDefault=True)
        return self._listener(p) | {"defaultAction": default["action"]}

    def _list_listeners(self, p: Json) -> Json:
        return self._page(self.all("listener", parent=self._find(p["serviceIdentifier"])["id"]), p)

    def _update_listener(self, p: Json) -> Json:
        default = self.one("rule", parent=self._listener(p)["id"], isDefault=True)
        default["action"] = self._action(p["defaultAction"], self._listener(p), default["id"])
        return self._get_listener(p)

    def _delete_listener(self, p: Json) -> None:
        self._remove(self._listener(p))

    def _create_rule(self, p: Json) -> Json:
        listener = self._listener(p)
        require(listener["protocol"] != "TLS_PASSTHROUGH", "a TLS listener takes no rules")
        self._require_free(p["priority"], listener)
        return self._add("rule", p | self._changes(p, listener) | {"isDefault": False}, listener)

    def _get_rule(self, p: Json) -> Json:
        return self._find(p["ruleIdentifier"], self._listener(p))

    def _list_rules(self, p: Json) -> Json:
        return self._page(self.all("rule", parent=self._listener(p)["id"]), p)

    def _editable(self, p: Json) -> Json:
        require(not self._get_rule(p)["isDefault"], "the default rule belongs to its listener")
        return self._get_rule(p)

    def _update_rule(self, p: Json) -> Json:
        rule, listener = self._editable(p), self._listener(p)
        if p.get("priority", rule["priority"]) != rule["priority"]:
            self._require_free(p["priority"], listener)
        rule |= self._changes(p, listener)
        return rule

    def _batch_update_rule(self, p: Json) -> Json:
        listener = self._listener(p)
        accepted: dict[str, Json] = {}
        failed: list[Json] = []
        for entry in p["rules"]:
            try:
                require(not self.rejects(entry), "rejected by the test", "InternalServer")
                accepted[self._editable(p | entry)["id"]] = self._changes(entry, listener)
            except Refusal as refusal:
                failed.append(
                    entry | {"failureCode": f"{refusal.code}Exception", "failureMessage": str(refusal)}
                )
        now = {rule["id"]: rule["priority"] for rule in self.all("rule", parent=listener["id"])}
        while True:  # A rule that cannot move keeps its number, which may block another.
            then = {key: accepted.get(key, {}).get("priority", now[key]) for key in now}
            moving = (key for key in accepted if then[key] != now[key])
            clash = next((key for key in moving if [*then.values()].count(then[key]) > 1), None)
            if not clash:
                break
            del accepted[clash]
            failed.append({"ruleIdentifier": clash, "failureCode": "ConflictException"})
        for key, changes in accepted.items():
            self._find(key).update(changes)
        return {"successful": [self._find(key) for key in accepted], "unsuccessful": failed}

    def _delete_rule(self, p: Json) -> None:
        self._remove(self._editable(p))

    def _require_free(self, priority: int, listener: Json) -> None:
        taken = self.all("rule", parent=listener["id"], priority=priority)
        require(not taken, f"priority {priority} is in use", "Conflict")

    def _changes(self, p: Json, listener: Json) -> Json:
        if "action" in p:
            self._action(p["action"], listener, p.get("ruleIdentifier", "").rpartition("/")[2])
        match = p.get("match", {}).get("httpMatch", {})
        match.get("pathMatch", {}).setdefault("caseSensitive", True)
        for header in match.get("headerMatches", ()):
            header.setdefault("caseSensitive", False)
        return {member: p[member] for member in ("match", "priority", "action") if member in p}

    def _action(self, action: Json, listener: Json, rule: str = "") -> Json:
        """Checks an action, and rewrites it as AWS reports it: with ids, and with every weight."""
        tls = listener["protocol"] == "TLS_PASSTHROUGH"
        if "fixedResponse" in action:
            require(not tls, "a TLS listener must forward")
            require(action["fixedResponse"]["statusCode"] in (404, 500), "only 404 and 500")
            return action
        entries = action["forward"]["targetGroups"]
        for entry in entries:
            group = self._usable(entry["targetGroupIdentifier"])
            require("weight" in entry or len(entries) == 1, "each of several groups needs a weight")
            require((group["protocol"] == "TCP") == tls, "TCP groups go with TLS listeners")
            grpc = group["config"].get("protocolVersion") == "GRPC"
            require(not grpc or listener["protocol"] == "HTTPS", "gRPC needs an HTTPS listener")
            others = set(self._users(group)) - {listener["serviceArn"]}
            require(not others, f"{group['id']} serves another service", "Conflict")
            entry |= {"targetGroupIdentifier": group["id"], "weight": entry.get("weight", 100)}
        require(len({e["targetGroupIdentifier"] for e in entries}) == len(entries), "group repeats")
        self._require_room(action, listener["serviceArn"], rule)
        return action

    def _require_room(self, action: Json, service: str, replaced: str) -> None:
        others = [
            r["action"] for r in self.all("rule") if r["arn"].startswith(service) and r["id"] != replaced
        ]
        groups = {
            entry["targetGroupIdentifier"]
            for listed in (action, *others)
            for entry in listed.get("forward", {}).get("targetGroups", ())
        }
        quota = self.quotas.get("targetgroup per service", math.inf)
        require(len(groups) <= quota, f"a service has at most {quota} target groups", "ServiceQuotaExceeded")
