"""Who has which policies, the check of each call, and SimulatePrincipalPolicy."""

import json

from ..backend import Backend
from ..calls import Call, Json, Refusal
from ..services import denied
from ..sts import Sts
from .actions import Describe, needed
from .policy import ALLOW_ALL, Access, Decision, decide, validate

_EXCUSES = {
    "explicitDeny": "with an explicit deny in an identity-based policy",
    "implicitDeny": "because no identity-based policy allows the {action} action",
}
_STRICTEST_FIRST = ("explicitDeny", "implicitDeny", "allowed")


class Iam(Backend):
    """A caller is named by its access key id, or by the ARN of its user or role."""

    def __init__(self, sts: Sts) -> None:
        super().__init__()
        self.page = 100  # the most actions that one reply of the simulator judges
        self.organization: list[Json] = []  # service control policies, which only the simulator applies
        self.batches = True  # whether the simulator takes several actions with ResourceArns
        self._sts = sts
        self._policies: dict[str, list[Json]] = {}  # by the ARN of a user or role

    def attach(self, caller: str, *policies: Json) -> None:
        """From now on the caller may do only what its policies allow. To take a little away from a caller
        that may do everything, attach `ALLOW_ALL` too."""
        for policy in policies:
            validate(policy)
        self._policies.setdefault(self._principal(caller), []).extend(policies)

    def detach(self, caller: str, *policies: Json) -> None:
        """Without `policies`, all of them go, and the caller may again do everything."""
        if not policies:
            del self._policies[self._principal(caller)]
        for policy in policies:
            self._policies[self._principal(caller)].remove(policy)

    def authorize(self, call: Call, describe: Describe) -> None:
        policies = self._policies.get(self._sts.principal(call.key))
        for access in () if policies is None else needed(call, describe):
            if (decision := decide(policies or (), access)) != "allowed":
                raise denied(
                    call,
                    f"User: {self._sts.caller_arn(call.key)} is not authorized to perform: {access.action} "
                    f"on resource: {access.resource} {_EXCUSES[decision].format(action=access.action)}",
                )

    def _principal(self, caller: str) -> str:
        return caller if caller.startswith("arn:") else self._sts.principal(caller)

    def _simulate_principal_policy(self, p: Json) -> Json:
        principal = p["PolicySourceArn"]
        if not principal.startswith("arn:aws:iam::"):
            raise Refusal("InvalidInput", "PolicySourceArn must be the ARN of a user, group or role")
        known = ":user/" in principal or principal in self._sts.roles
        if not known or principal.split(":")[4] != self._call.account:
            raise Refusal("NoSuchEntity", f"The entity {principal} cannot be found.")
        if not self.batches and p.get("ResourceArns") and len(p["ActionNames"]) > 1:
            raise Refusal("InvalidInput", "These actions require different authorization information.")
        policies = [
            *self._policies.get(principal, [ALLOW_ALL]),
            *map(json.loads, p.get("PolicyInputList", ())),
        ]
        context = {
            entry["ContextKeyName"]: entry["ContextKeyValues"][0] for entry in p.get("ContextEntries", ())
        }

        def result(action: str) -> Json:
            decisions: dict[str, Decision] = {
                arn: decide(policies, Access(action, arn, context)) for arn in p.get("ResourceArns") or ["*"]
            }
            allowed = decide(self.organization or [ALLOW_ALL], Access(action, "*", context)) == "allowed"
            decisions = decisions if allowed else dict.fromkeys(decisions, "explicitDeny")
            by_resource = [
                {"EvalResourceName": arn, "EvalResourceDecision": it} for arn, it in decisions.items()
            ]
            return {
                "EvalActionName": action,
                "EvalResourceName": "*",
                "OrganizationsDecisionDetail": {"AllowedByOrganizations": allowed},
                "EvalDecision": min(decisions.values(), key=_STRICTEST_FIRST.index),
                "ResourceSpecificResults": by_resource if p.get("ResourceArns") else None,
            }

        start = int(p.get("Marker", 0))
        end = start + min(self.page, p.get("MaxItems", self.page))
        truncated = end < len(p["ActionNames"])
        return {
            "EvaluationResults": [result(action) for action in p["ActionNames"][start:end]],
            "IsTruncated": truncated,
            "Marker": str(end) if truncated else None,
        }
