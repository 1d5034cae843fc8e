"""Auth policies and access log subscriptions."""

import json
import re

from ..calls import Json, Refusal
from .store import Store, about, require


def _destination_type(arn: str) -> str:
    require(arn.split(":")[2] in ("s3", "logs", "firehose"), f"logs cannot go to {arn}")
    return arn.split(":")[2]


class Policies(Store):
    def _put_auth_policy(self, p: Json) -> Json:
        try:
            policy = json.dumps(json.loads(p["policy"]), separators=(",", ":"))
        except ValueError:
            raise Refusal("Validation", "a policy is written in JSON") from None
        rooted = re.sub(r'"AWS":"(\d{12})"', r'"AWS":"arn:aws:iam::\1:root"', policy)
        self._usable(p["resourceIdentifier"])["policy"] = self.reword(rooted)
        return self._get_auth_policy(p)

    def _get_auth_policy(self, p: Json) -> Json:
        owner = self._find(p["resourceIdentifier"])
        require("policy" in owner, "it has no auth policy", "ResourceNotFound")
        return owner | {"state": "Active" if owner["authType"] == "AWS_IAM" else "Inactive"}

    def _delete_auth_policy(self, p: Json) -> None:
        self._find(p["resourceIdentifier"]).pop("policy", None)

    def _create_access_log_subscription(self, p: Json) -> Json:
        owner = self._usable(p["resourceIdentifier"])
        p |= {"type": _destination_type(p["destinationArn"])} | about("resource", owner)
        taken = self.all("accesslogsubscription", parent=owner["id"], type=p["type"])
        require(not taken, f"it already logs to {p['type']}", "Conflict")
        return self._add("accesslogsubscription", p, owner)

    def _get_access_log_subscription(self, p: Json) -> Json:
        return self._find(p["accessLogSubscriptionIdentifier"])

    def _list_access_log_subscriptions(self, p: Json) -> Json:
        owner = p["resourceIdentifier"].rpartition("/")[2]
        return self._page(self.all("accesslogsubscription", parent=owner), p)

    def _update_access_log_subscription(self, p: Json) -> Json:
        subscription = self._get_access_log_subscription(p)
        same = _destination_type(p["destinationArn"]) == subscription["type"]
        require(same, "the destination type cannot change", "Conflict")
        subscription["destinationArn"] = p["destinationArn"]
        return subscription

    def _delete_access_log_subscription(self, p: Json) -> None:
        self._remove(self._get_access_log_subscription(p))
