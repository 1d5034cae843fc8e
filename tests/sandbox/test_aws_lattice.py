import pytest

from netsteady_sandbox.aws import VPC
from netsteady_sandbox.aws.lattice import Share

from .test_aws import refusal

NOT_FOUND = {"fixedResponse": {"statusCode": 404}}
CONFLICT, INVALID = "ConflictException", "ValidationException"


@pytest.fixture
def api(aws):
    return aws.new_client("vpc-lattice")


def listener(api, name="shop"):
    service = {"serviceIdentifier": api.create_service(name=name)["id"]}
    created = api.create_listener(**service, name="http", protocol="HTTP", defaultAction=NOT_FOUND)
    return service | {"listenerIdentifier": created["arn"]}


def group(api):
    created = api.create_target_group(
        name="pods", type="IP", config={"vpcIdentifier": VPC, "protocol": "HTTP"}
    )
    return {"targetGroupIdentifier": created["id"]}


def rule(priority, prefix="/cart", forward=None):
    return {
        "name": f"path-{priority}",
        "priority": priority,
        "match": {"httpMatch": {"pathMatch": {"match": {"prefix": prefix}}}},
        "action": {"forward": {"targetGroups": [forward]}} if forward else NOT_FOUND,
    }


def test_a_request_is_routed_as_the_rules_stand_after_each_write(aws, api):
    seen = aws.lattice.record(lambda: aws.lattice.route("shop", path="/cart/1"))
    http, pods = listener(api), group(api)
    api.create_rule(**http, **rule(1, forward=pods))
    reply = api.register_targets(**pods, targets=[{"id": "10.0.0.1"}, {"id": "2001:db8::1"}])

    assert [target["id"] for target in reply["unsuccessful"]] == ["2001:db8::1"]
    assert seen == [
        ("CreateService", None),
        ("CreateListener", 404),
        ("CreateTargetGroup", 404),
        ("CreateRule", [Share(100, ())]),
        ("RegisterTargets", [Share(100, ("10.0.0.1:80",))]),
    ]
    assert aws.lattice.route("shop", path="/") == 404
    assert api.list_target_groups()["items"][0]["serviceArns"] == [aws.lattice.one("service")["arn"]]


def test_limits_and_constraints_are_enforced(aws, api):
    http, other, pods = listener(api), listener(api, "blog"), group(api)
    api.create_rule(**http, **rule(1, forward=pods))
    aws.lattice.quotas["rule"] = 1
    mark = len(aws.lattice.log)

    assert refusal(api.create_service, name="Shop") == INVALID
    assert refusal(api.create_service, name="shop") == CONFLICT
    assert refusal(api.create_rule, **other, **rule(2001)) == INVALID
    assert refusal(api.create_rule, **http, **rule(1)) == CONFLICT
    assert refusal(api.create_rule, **http, **rule(2)) == "ServiceQuotaExceededException"
    assert refusal(api.create_rule, **other, **rule(1, forward=pods)) == CONFLICT
    assert refusal(api.register_targets, **pods, targets=[{"id": "10.0.0.1"}] * 101) == INVALID
    assert refusal(api.delete_target_group, **pods) == CONFLICT
    assert aws.lattice.writes(mark) == []


def test_a_batch_of_rules_can_fail_in_part(aws, api):
    http = listener(api)
    first, second = (api.create_rule(**http, **rule(priority))["id"] for priority in (1, 2))
    aws.lattice.rejects = lambda entry: entry["ruleIdentifier"] == first

    moves = [{"ruleIdentifier": first, "priority": 5}, {"ruleIdentifier": second, "priority": 6}]
    (failed,) = api.batch_update_rule(**http, rules=moves)["unsuccessful"]

    assert failed["ruleIdentifier"] == first
    assert [found["priority"] for found in aws.lattice.rules("shop")] == [1, 6, 99999]


def test_a_client_token_creates_once(aws, api):
    first, again = (api.create_service(name="shop", clientToken="once")["id"] for _ in range(2))
    assert first == again
    assert refusal(api.create_service, name="blog", clientToken="once") == CONFLICT


def test_passing_states_last_as_long_as_the_delay(aws, api):
    pods, targets = group(api), [{"id": "10.0.0.1"}, {"id": "10.0.0.2"}]
    api.register_targets(**pods, targets=targets)
    api.deregister_targets(**pods, targets=targets[:1])
    aws.lattice.delay = 3600
    api.deregister_targets(**pods, targets=targets[1:])
    service = api.create_service(name="shop")

    assert api.list_targets(**pods)["items"] == [{"id": "10.0.0.2", "port": 80, "status": "DRAINING"}]
    assert refusal(api.delete_target_group, **pods) == CONFLICT
    assert service["status"] == "CREATE_IN_PROGRESS"
    assert refusal(api.delete_service, serviceIdentifier=service["id"]) == CONFLICT


def test_an_association_keeps_both_its_ends(aws, api):
    network = {"serviceNetworkIdentifier": api.create_service_network(name="mesh")["id"]}
    service = {"serviceIdentifier": listener(api)["serviceIdentifier"]}
    link = api.create_service_network_service_association(**network, **service)["id"]

    assert api.get_service_network(**network)["numberOfAssociatedServices"] == 1
    assert (
        refusal(api.delete_service, **service) == refusal(api.delete_service_network, **network) == CONFLICT
    )
    api.delete_service_network_service_association(serviceNetworkServiceAssociationIdentifier=link)
    api.delete_service(**service)
    assert [resource["kind"] for resource in aws.lattice.all()] == ["servicenetwork"]


def test_lists_are_paged_and_lag_behind(aws, api):
    for name in ("one", "two", "three", "late"):
        aws.lattice.lag = 3600 if name == "late" else 0
        api.create_service(name=name)
    pages = api.get_paginator("list_services").paginate()
    assert [[item["name"] for item in page["items"]] for page in pages] == [["one", "two"], ["three"]]


def test_tags_are_shared_with_the_tagging_api(aws, api):
    tagging = aws.client("resourcegroupstaggingapi")
    arn = api.create_service(name="shop", tags={"team": "a", "old": "x"})["arn"]
    api.untag_resource(resourceArn=arn, tagKeys=["old"])
    failed = tagging.tag_resources(ResourceARNList=[arn, f"{arn}0"], Tags={"team": "b"})["FailedResourcesMap"]

    assert list(failed) == [f"{arn}0"]
    assert tagging.get_resources(ResourceTypeFilters=["vpc-lattice:service"])["ResourceTagMappingList"] == [
        {"ResourceARN": arn, "Tags": [{"Key": "team", "Value": "b"}]}
    ]


def test_certificates_with_other_keys_than_rsa_must_be_asked_for(aws):
    aws.lattice.certificates += [
        {"DomainName": key, "KeyAlgorithm": key, "Status": "ISSUED"} for key in ("RSA_2048", "EC_prime256v1")
    ]

    def listed(**params):
        found = aws.client("acm").list_certificates(**params)["CertificateSummaryList"]
        return [certificate["DomainName"] for certificate in found]

    assert listed() == ["RSA_2048"]
    assert listed(Includes={"keyTypes": ["EC_prime256v1"]}) == ["EC_prime256v1"]


def test_a_vpc_is_in_one_network_at_most(api):
    mesh, other = (api.create_service_network(name=name)["id"] for name in ("mesh", "other"))
    associate = api.create_service_network_vpc_association
    link = associate(serviceNetworkIdentifier=mesh, vpcIdentifier=VPC)["id"]
    assert refusal(associate, serviceNetworkIdentifier=other, vpcIdentifier=VPC) == CONFLICT

    api.delete_service_network_vpc_association(serviceNetworkVpcAssociationIdentifier=link)
    associate(serviceNetworkIdentifier=other, vpcIdentifier=VPC)
    links = api.list_service_network_vpc_associations(vpcIdentifier=VPC)["items"]
    assert [found["serviceNetworkName"] for found in links] == ["other"]


def test_policies_and_access_logs_are_checked(api):
    service = {"resourceIdentifier": api.create_service(name="shop")["arn"]}
    assert refusal(api.get_auth_policy, **service) == "ResourceNotFoundException"
    assert refusal(api.put_auth_policy, **service, policy="allow") == INVALID
    api.put_auth_policy(**service, policy='{"Statement": []}')
    assert api.get_auth_policy(**service)["policy"] == '{"Statement":[]}'

    logs = service | {"destinationArn": "arn:aws:s3:::access-logs"}
    api.create_access_log_subscription(**logs)
    assert refusal(api.create_access_log_subscription, **logs) == CONFLICT
