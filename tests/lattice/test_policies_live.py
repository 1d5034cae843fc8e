"""The policies and ServiceNetwork, against a real API server and the Lattice stand-in."""

import json
import time

from netsteady_lattice.model import PREFIX
from netsteady_sandbox.api import manifest
from netsteady_sandbox.aws import Refusal
from netsteady_sandbox.aws.lattice import VPC_LINK

from .cases import HTTP, rule
from .scene import LATTICE_API, Scene, becomes

AUTH, TUNING, VPC, LOGS = "IAMAuthPolicy", "TargetGroupPolicy", "VpcAssociationPolicy", "AccessLogPolicy"


def document(name):
    return json.dumps({"Statement": [{"Sid": name, "Effect": "Allow"}]}, indent=2)


def test_a_routes_policies_shape_its_group_and_keep_it_closed_until_the_last_one_goes(product, cluster):
    scene = Scene(product)
    lattice = scene.lattice
    for name in ("first", "second"):
        scene.policy(AUTH, name, "HTTPRoute/shop", policy=document(name))
        scene.policy(TUNING, name, "Service/cart", healthCheck={"path": f"/{name}"})
    was_open = lattice.record(lambda: bool(lattice.all("service", authType="NONE")))
    product.start(lattice=[])
    for kind in (AUTH, TUNING):
        scene.says(kind, "second", "TargetNotFound")
        scene.outdate(kind, "second")

    def auth():
        service = lattice.one("service")
        return service["authType"], "policy" in service and json.loads(service["policy"])["Statement"][0][
            "Sid"
        ]

    def group():
        config = lattice.one("targetgroup")["config"]
        return config["protocol"], config["healthCheck"]["path"]

    scene.backend("cart")
    scene.route("shop", rule([], "cart"))
    becomes(lambda: (auth(), group()), (("AWS_IAM", "first"), ("HTTP", "/first")))
    for kind in (AUTH, TUNING):
        scene.says(kind, "first", "Accepted")
        scene.says(kind, "second", "Conflicted")
    assert "HTTPRoute/default/shop" in product["lattice"].plan(f"{AUTH}/default/first").explanation[0]

    scene.delete(AUTH, "first")
    assert auth() == ("AWS_IAM", "second")
    scene.delete(TUNING, "first")
    becomes(group, ("HTTP", "/second"))
    scene.policy(TUNING, "second", "Service/cart", protocol="HTTPS")
    becomes(group, ("HTTPS", "/second"))
    scene.delete(TUNING, "second")
    becomes(group, ("HTTP", "/"))

    # A mistyped target opens nothing, and nor does a copy of the policy in another namespace.
    scene.policy(AUTH, "second", "HTTPRoute/shpo", policy=document("second"))
    scene.says(AUTH, "second", "TargetNotFound")
    original = cluster.read(AUTH, "second")
    copied = {key: original["metadata"][key] for key in ("annotations", "finalizers")}
    cluster.apply(manifest("v1", "Namespace", "other"))
    scene.apply(AUTH, "copy", LATTICE_API, "other", metadata=copied, spec=original["spec"])
    scene.delete(AUTH, "copy", "other")
    assert not any(is_open for _, is_open in was_open)

    scene.delete(AUTH, "second")
    assert auth() == ("NONE", False)
    assert lattice.writes().count("PutAuthPolicy") == 2


def test_a_service_is_opened_if_its_auth_policy_is_deleted_while_it_is_being_created(product, cluster):
    scene, born = Scene(product), []

    def delete_the_policy_first(call, proceed):
        if call.operation == "CreateService":
            born.append(call.params["authType"])
            cluster.delete(AUTH, "callers")
            time.sleep(2)  # for the policy's pass to find that there is no service yet
        return proceed()

    product.aws.intercept = delete_the_policy_first
    scene.policy(AUTH, "callers", "HTTPRoute/shop", policy=document("callers"))
    scene.route("shop")
    product.start(lattice=[])
    becomes(lambda: (born, cluster.get(AUTH, "callers")), (["AWS_IAM"], None))
    scene.joined(1)
    assert scene.lattice.one("service")["authType"] == "NONE"


def test_a_service_network_gets_its_policies_costs_nothing_once_settled_and_goes_last(product, cluster):
    scene = Scene(product, network=False)
    scene.delete("Gateway", "town")
    lattice, target = scene.lattice, "Gateway/town"
    cluster.apply(manifest("v1", "Namespace", "other"))
    scene.apply("ServiceNetwork", "town", LATTICE_API, "", spec={})
    scene.policy(VPC, "link", target, securityGroupIds=["sg-00000001"])
    scene.policy(LOGS, "logs", target, destinationArn="arn:aws:s3:::forbidden")
    for namespace in ("default", "other"):
        scene.policy(AUTH, "callers", target, namespace, policy=document(namespace))

    denied = {"GetAuthPolicy"}

    def forbid(call):
        if call.operation in denied or "forbidden" in call.params.get("destinationArn", ""):
            raise Refusal("AccessDenied", "the role may not")

    lattice.before = forbid
    product.start(lattice=[])
    scene.says("ServiceNetwork", "town", "Programmed", condition="Programmed")
    network = lattice.one("servicenetwork")
    assert cluster.read("ServiceNetwork", "town")["status"]["serviceNetworkARN"] == network["arn"]
    for kind, name in ((VPC, "link"), (LOGS, "logs")):
        scene.says(kind, name, "TargetNotFound")
        scene.outdate(kind, name)
    assert lattice.all() == [network]

    # Both Gateways stand for one network, so their policies compete.
    scene.gateway()
    scene.apply(
        "Gateway", "town", namespace="other", spec={"gatewayClassName": "lattice", "listeners": [HTTP]}
    )
    scene.says(AUTH, "callers", "Invalid")
    denied.clear()
    scene.says(AUTH, "callers", "Accepted")
    scene.says(AUTH, "callers", "Conflicted", "other")
    scene.says(VPC, "link", "Accepted")
    scene.says(LOGS, "logs", "Invalid")
    scene.policy(LOGS, "logs", target, destinationArn="arn:aws:s3:::allowed")
    scene.policy(VPC, "link", target, securityGroupIds=["sg-00000002"])
    scene.says(LOGS, "logs", "Accepted")
    scene.says(VPC, "link", "Accepted")
    link = lattice.one(VPC_LINK, securityGroupIds=["sg-00000002"])
    assert cluster.read(VPC, "link")["metadata"]["annotations"] == {PREFIX + "resourceArn": link["arn"]}
    assert sorted(lattice.writes()) == [
        "CreateAccessLogSubscription", "CreateServiceNetwork", "CreateServiceNetworkVpcAssociation",
        "PutAuthPolicy", "UpdateServiceNetwork", "UpdateServiceNetworkVpcAssociation",
    ]  # fmt: skip
    becomes(lambda: cluster.event_reasons(LOGS, "logs"), {"FailedReconcile", "DeploySucceed"})
    product.assert_no_writes(product.restart, seconds=2)

    cluster.delete("ServiceNetwork", "town")
    scene.says("ServiceNetwork", "town", "DeleteBlocked", condition="Programmed")
    scene.outdate("ServiceNetwork", "town")
    for namespace in ("default", "other"):
        scene.delete("Gateway", "town", namespace)
    scene.says("ServiceNetwork", "town", "DeleteError", condition="Programmed")

    # With their target gone, the policies still know what to undo.
    scene.delete(LOGS, "logs")
    assert lattice.all("accesslogsubscription") == []
    scene.delete(AUTH, "callers")
    assert (network["authType"], network.get("policy")) == ("NONE", None)
    scene.delete(VPC, "link")
    becomes(lambda: (cluster.get("ServiceNetwork", "town"), lattice.all()), (None, []))
