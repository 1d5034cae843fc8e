"""Asks IAM's policy simulator what a service's role may do, and what upstream's no longer may."""

from collections.abc import Iterable, Sequence
from typing import Any

from netsteady.aws.session import Aws
from netsteady.model.errors import AwsError
from netsteady.model.iam import Statement, policy
from netsteady.model.objects import Json
from netsteady_cli import iam
from netsteady_cli.doctor.checks import controllers
from netsteady_cli.doctor.report import Finding, Skipped
from netsteady_cli.doctor.snapshot import SERVICE_ACCOUNTS, Snapshot
from netsteady_cli.flags import ROLE_ARN
from netsteady_cli.objects import Pod
from netsteady_readiness.descriptor import DESCRIPTOR as READINESS
from netsteady_readiness.iam import DENY_UPSTREAM
from netsteady_readiness.model import BINDINGS

Results = list[Finding | Skipped]

_ROLE = "eks.amazonaws.com/role-arn"
_UNKNOWN = f"its ServiceAccount has no annotation {_ROLE} that could be read"
_UNSURE = "conditions or the organization's policies decide"
_BY_RESOURCE = "ResourceSpecificResults"
_GROUPS_CHECKED = 50


def role_of(snapshot: Snapshot, pods: Iterable[Pod], usual_account: str = "") -> str:
    accounts = {(pod.metadata.namespace, pod.spec.service_account_name or "default") for pod in pods}
    for meta in (account.metadata for account in snapshot.lists.get(SERVICE_ACCOUNTS, ())):
        used = (meta.namespace, meta.name) in accounts or (not accounts and meta.name == usual_account)
        if used and ROLE_ARN.fullmatch(role := meta.annotations.get(_ROLE, "")):
            return str(role)
    return ""


async def own_role(snapshot: Snapshot, service: str, settings: Any, given: str) -> Results:
    """`given` is a role that the service is to have, in place of the one that it has."""
    pods = controllers.our_pods(snapshot, service)
    if not (role := given or role_of(snapshot, pods)):
        return [Skipped("iam", service, f"the role is not known, since {_UNKNOWN}; pass --role")]
    specs = [binding.spec for binding in snapshot.lists.get(BINDINGS, ()) if service == "readiness"]
    assumed = sorted({spec["iamRoleArnToAssume"] for spec in specs if spec.get("iamRoleArnToAssume")})
    own = (spec.get("targetGroupARN") for spec in specs if not spec.get("iamRoleArnToAssume"))
    groups = sorted(set(filter(None, own)))
    aws, results = _client(role), Results()
    (_, partition, _, _, account, *_), region = role.split(":"), settings.region or _region(snapshot)
    for statement in iam.statements(service, settings, assumed):
        if statement.sid.endswith("Rules") and not any(spec.get("networking") for spec in specs):
            continue
        # A role may rightly be limited to the cluster's own groups, which a wildcard would not match.
        exact = groups[:_GROUPS_CHECKED] if statement.sid == "WriteTargets" else []
        [document] = policy([statement], region or aws.region, account, partition)["Statement"]
        try:
            answers = await _simulate(aws, role, statement, exact or document["Resource"], region)
        except AwsError as error:
            return [*results, Skipped("iam", service, f"{role} cannot be checked: {error}")]
        if unsure := [answer["EvalActionName"] for answer in answers if _depends(answer)]:
            results.append(Skipped("iam", service, f"{_UNSURE} whether {role} may {', '.join(unsure)}"))
        if denied := dict.fromkeys(answer["EvalActionName"] for answer in answers if _is_denied(answer)):
            scoped = not exact and any("*" in arn[1:] for arn in document["Resource"])
            harms = pods and not (given or scoped or statement.optional)
            where = ", at least on some resources" if scoped else ""
            problem = f"It may not {', '.join(denied)}{where}. What that is for: {statement.purpose}."
            fix = f"Give it the statement {statement.sid} of `netsteady iam-policy {service}`."
            results.append(Finding("iam", service, "error" if harms else "warning", role, problem, fix))
    if len(groups) > _GROUPS_CHECKED and not settings.dry_run:
        cause = f"only {_GROUPS_CHECKED} of {len(groups):,} target groups were tried"
        results.append(Skipped("iam", service, cause))
    return results


async def upstream_role(snapshot: Snapshot, given: str) -> Results:
    """Exactly one of the two must keep the targets: readiness if upstream is denied, and else upstream."""
    assert READINESS.predecessor
    name, service = READINESS.predecessor.name, READINESS.name
    writing, beside = controllers.we_write(snapshot, service), controllers.beside_upstream(snapshot, service)
    if not (given or controllers.old_one_runs(snapshot, service)):
        return []
    role = given or role_of(snapshot, controllers.old_pods(snapshot, service), name)
    cause, answers = f"{_UNKNOWN}{'' if role else '; pass --upstream-role'}", []
    try:
        if role:
            answers = await _simulate(_client(role), role, DENY_UPSTREAM, ["*"], _region(snapshot))
    except AwsError as error:
        cause = str(error)
    if any(map(_hidden, answers)):
        cause, answers = f"{_UNSURE} what it may do", []
    if not answers:
        unproven = f"nothing proves that {name} is denied, since {cause}"
        return [Skipped("upstream", service, unproven)] if beside or given else []
    # Only an explicit Deny proves anything: upstream's policy allows these on some resources, not on "*".
    left = [answer["EvalActionName"] for answer in answers if answer["EvalDecision"] != "explicitDeny"]
    if not any(binding.spec.get("iamRoleArnToAssume") for binding in snapshot.lists.get(BINDINGS, ())):
        left = [action for action in left if action != "sts:AssumeRole"]
    if beside and writing and left:
        problem = f"{name} is not denied {', '.join(left)}, so it and readiness both write targets and gates."
        fix = f"Attach `netsteady iam-policy readiness --deny-upstream` to this role, and restart {name}."
    elif not writing and not left:
        problem = f"{name} is denied, and readiness is not writing, so nothing keeps the bindings' targets."
        fix = f"Let readiness write, with --beside-upstream. Or remove the Deny, and restart {name}."
    else:
        return []
    return [Finding("upstream", service, "error", role, problem, fix)]


def _client(role: str) -> Aws:
    return Aws(iam.home_region(role.split(":")[1]), max_attempts=3)


def _region(snapshot: Snapshot) -> str:
    """As the cluster's own objects give it; empty if none does."""
    arns = (binding.spec.get("targetGroupARN") or "" for binding in snapshot.lists.get(BINDINGS, ()))
    return next((arn.split(":")[3] for arn in arns if arn.count(":") >= 5), "")


async def _simulate(
    aws: Aws, role: str, statement: Statement, resources: Sequence[str], region: str
) -> list[Json]:
    # Without the region, the common rule against unused regions would deny every action.
    context = {"aws:RequestedRegion": region, "iam:AWSServiceName": statement.linked_service}
    entries = [
        {"ContextKeyName": name, "ContextKeyValues": [value], "ContextKeyType": "string"}
        for name, value in context.items()
        if value
    ]
    params: Json = {"PolicySourceArn": role, "ContextEntries": entries}
    if list(resources) != ["*"]:
        params["ResourceArns"] = list(resources)

    async def ask(*actions: str) -> list[Json]:
        return await aws.list_all("iam", "SimulatePrincipalPolicy", params | {"ActionNames": list(actions)})

    try:
        return await ask(*statement.actions)
    except AwsError as error:
        if error.code != "InvalidInput" or len(statement.actions) == 1:
            raise
    # Actions that take different kinds of resource cannot share a request.
    return [answer for action in statement.actions for answer in await ask(action)]


def _hidden(answer: Json) -> bool:
    """Whether a Deny may be only for lack of context. IAM does not say what an organization's rule lacked."""
    by_organization = answer.get("OrganizationsDecisionDetail", {}).get("AllowedByOrganizations") is False
    return by_organization or (answer["EvalDecision"] == "explicitDeny" and _lacks_context(answer))


def _lacks_context(answer: Json) -> bool:
    return any(part.get("MissingContextValues") for part in (answer, *answer.get(_BY_RESOURCE, ())))


def _depends(answer: Json) -> bool:
    return _hidden(answer) or (answer["EvalDecision"] != "allowed" and _lacks_context(answer))


def _is_denied(answer: Json) -> bool:
    decisions = {answer["EvalDecision"], *(r["EvalResourceDecision"] for r in answer.get(_BY_RESOURCE, ()))}
    return not _depends(answer) and decisions != {"allowed"}
