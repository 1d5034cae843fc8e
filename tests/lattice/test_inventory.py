"""The shared view of the account, against the stand-in."""

import pytest

from netsteady.aws.session import Aws
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.plan import Outcome, Result
from netsteady_lattice.aws.inventory import Inventory
from netsteady_lattice.aws.lattice import Reader
from netsteady_sandbox.aws import REGION, Refusal

from .cases import US, aws_write, observed_service

SHOP = Key("HTTPRoute", "default", "shop")


@pytest.fixture
def inventory(aws, monkeypatch):
    for name, value in aws.environment().items():
        monkeypatch.setenv(name, value)
    return Inventory(Reader(Aws(REGION, max_attempts=1), tagging_api=True, account=US.account), US)


def refuse(operation, aws, later_pages_only=False):
    def intercept(call, proceed):
        if call.operation == operation and ("nextToken" in call.params or not later_pages_only):
            raise Refusal("AccessDenied")
        return proceed()

    aws.intercept = intercept


async def test_a_new_service_is_remembered_while_lists_lag_and_forgotten_when_a_read_misses_it(
    aws, inventory
):
    aws.lattice.lag, params = 100, {"name": "shop-default", "tags": observed_service().tags}
    reply = aws.client("vpc-lattice").create_service(**params)
    inventory.learn(aws_write("CreateService", **params), Outcome(Result.APPLIED, reply))
    await inventory.refresh(0)
    assert inventory.service_for(SHOP).id == reply["id"]
    aws.client("vpc-lattice").delete_service(serviceIdentifier=reply["id"])
    assert await inventory.read_service(inventory.service_for(SHOP)) is None
    assert inventory.service_for(SHOP) is None


async def test_lists_are_shared_between_passes_and_tags_between_lists(aws, inventory):
    for number in range(3):
        aws.client("vpc-lattice").create_service(
            name=f"other-{number}", tags={"team": "red"} if number else {}
        )
    for age in (60, 60, 0):
        await inventory.refresh(age)
    lists = ["ListServices", "ListServices", "ListTargetGroups"]
    assert [call.operation for call in aws.calls] == [*lists, "GetResources", "ListTagsForResource", *lists]


async def test_a_list_announces_what_has_changed_unless_it_is_the_first_of_a_term(aws, inventory):
    announced = []
    inventory.services.on_drift(lambda service: announced.append(service.name))
    for name in ("before", "during", "between"):
        aws.client("vpc-lattice").create_service(name=name)
        if name == "between":
            inventory.invalidate()
        await inventory.refresh(0)
    assert (announced, len(inventory.services.all())) == (["during"], 3)


async def test_a_failed_page_is_an_error_and_never_a_shorter_list(aws, inventory):
    for number in range(3):
        aws.client("vpc-lattice").create_service(name=f"other-{number}")
    await inventory.refresh()
    refuse("ListServices", aws, later_pages_only=True)
    with pytest.raises(AwsError):
        await inventory.refresh(0)
    assert len(inventory.services.all()) == 3


async def test_tags_and_certificates_that_may_not_be_read_count_as_not_ours_and_none(aws, inventory):
    aws.client("vpc-lattice").create_service(name="shop-default")
    refuse("ListTagsForResource", aws)
    await inventory.refresh()
    assert inventory.services.find("shop-default")[0].tags is None
    refuse("ListCertificates", aws)
    assert await inventory.certificates() == ()


async def test_only_certificates_that_lattice_takes_are_listed_by_the_names_that_it_matches(aws, inventory):
    def certificate(name, **more):
        arn = f"arn:aws:acm:{REGION}:{US.account}:certificate/{name}"
        return {"CertificateArn": arn, "DomainName": name, "Status": "ISSUED"} | more

    aws.lattice.certificates += [
        certificate("plain"),
        certificate("common", SubjectAlternativeNameSummaries=["alternative"]),
        certificate("expired", Status="EXPIRED"),
        certificate("weak", KeyAlgorithm="RSA_1024"),
        certificate("curved", KeyAlgorithm="EC_prime256v1"),
    ]
    assert [certificate.names for certificate in await inventory.certificates()] == [
        ("plain",),
        ("alternative",),
    ]
    calls = len(aws.calls)
    await inventory.certificates()
    assert len(aws.calls) == calls


async def test_a_network_is_found_by_name_by_id_or_through_our_vpcs_association(aws, inventory):
    client, vpc = aws.client("vpc-lattice"), aws.elb.vpc
    town, shared = (client.create_service_network(name=name)["id"] for name in ("town", "shared"))
    client.create_service_network_vpc_association(serviceNetworkIdentifier=shared, vpcIdentifier=vpc)
    aws.lattice.one("servicenetwork", id=shared)["listed"] = float("inf")
    inventory.identity = type(US)(US.account, US.cluster, vpc)
    found = [
        [network.id for network in await inventory.find_networks(name)]
        for name in ("town", town, "shared", "none")
    ]
    assert found == [[town], [town], [shared], []]
