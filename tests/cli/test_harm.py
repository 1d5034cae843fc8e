"""The parts of a verdict that no planner gives, and how it is printed."""

import json

import msgspec
import pytest
import yaml

from netsteady.model.keys import Key
from netsteady.plan import AwsCall, Difference, Harm, Plan, Problem, Write
from netsteady_cli.backends import Backend, backends
from netsteady_cli.manifests.admission import allocate_node_ports
from netsteady_cli.manifests.endpoints import View, WorkloadSpec, rolled_out
from netsteady_cli.manifests.pods import Moments
from netsteady_cli.objects import FullMeta, Item, Pod
from netsteady_cli.plan import report
from netsteady_cli.plan.harm import planned_harm, pod_harm
from netsteady_cli.plan.markdown import markdown
from netsteady_sandbox.api import manifest
from tests.cli import scenes

WEB, ROUTE = Key("Deployment", "shop", "web"), Key("HTTPRoute", "shop", "a")
BACKEND = Backend(ROUTE, Key("Service", "shop", "web"), 80, "")


def template(app="web", **ports):
    declared = [{"name": name, "containerPort": number} for name, number in ports.items()]
    return {
        "metadata": {"labels": {"app": app}},
        "spec": {"containers": [{"name": "a", "image": "a", "ports": declared}]},
    }


def deployment(replicas=None, **options):
    return {
        "selector": {"matchLabels": {"app": "web"}},
        "replicas": replicas,
        "template": template(**options),
    }


def service(app="web", target=8080):
    return {"spec": {"selector": {"app": app}, "ports": [{"port": 80, "targetPort": target}]}}


def running(**ports):
    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    return [msgspec.convert(template(**ports) | ready, Pod)]


SAME, GONE, HTTP = "same", None, running(http=8080)
# The pods, the Service before and after, the Deployment after, and words of the harm and of the doubt.
CASES = {
    "a new image": (HTTP, service(), service(), deployment(http=8080), "", ""),
    "scaled to zero": (HTTP, service(), service(), deployment(0, http=8080), "no ready pod, so", ""),
    "the workload deleted": (HTTP, service(), service(), GONE, "no ready pod, so", ""),
    "a label typo in the template": (
        HTTP,
        service(),
        service(),
        deployment(app="wbe"),
        "no ready pod, so",
        "",
    ),
    "a port renamed in the pods alone": (
        HTTP,
        service(target="http"),
        service(target="http"),
        deployment(web=8080),
        "no ready pod, so",
        "",
    ),
    "and on both sides at once": (
        HTTP,
        service(target="http"),
        service(target="web"),
        deployment(web=8080),
        "until the new ones",
        "",
    ),
    "a port moved in the pods alone": (
        HTTP,
        service(),
        service(),
        deployment(http=9090),
        "only other ports",
        "",
    ),
    "and on both sides": (HTTP, service(), service(target=9090), deployment(http=9090), "", ""),
    "a declaration dropped": (HTTP, service(), service(), deployment(), "", ""),
    "pods that declare nothing": (running(), service(), service(target=9090), SAME, "", "do not declare"),
    "what served nothing loses nothing": ([], service(), service("wbe"), SAME, "", ""),
}


@pytest.mark.parametrize(("pods", "old", "new", "workload", "harm", "doubt"), CASES.values(), ids=list(CASES))
def test_what_the_pods_show(pods, old, new, workload, harm, doubt):
    owner = {"kind": "Deployment", "name": "web", "controller": True}
    owned = {"namespace": "shop", "labels": {"app": "web"}, "ownerReferences": [owner]}
    pods = [msgspec.convert(msgspec.to_builtins(pod) | {"metadata": owned}, Pod) for pod in pods]
    later = (
        pods
        if workload == SAME
        else rolled_out(pods, {WEB: workload and msgspec.convert(workload, WorkloadSpec)})
    )

    found = pod_harm(BACKEND, Moments(View(old, pods), View(new, pods), View(new, later)), is_new=False)

    assert [bool(change) for change in found] == [bool(harm), bool(doubt)]
    assert harm in found[0] and doubt in found[1]


def test_a_route_may_be_turned_to_a_service_whose_workload_comes_with_it_and_not_to_an_empty_one():
    coming = rolled_out([], {WEB: msgspec.convert(deployment(http=8080), WorkloadSpec)})
    nothing, empty = View(None, []), View(service(), [])
    assert pod_harm(BACKEND, Moments(nothing, empty, View(service(), coming)), is_new=True) == ("", "")
    assert "no ready pod" in pod_harm(BACKEND, Moments(nothing, empty, empty), is_new=True)[0]


@pytest.mark.parametrize(
    ("notes", "services"),
    [
        ({"federation": "amazon-vpc-lattice"}, ["cart"]),
        ({"federation": "amazon-vpc-lattice", "service-name": "cart-v2"}, ["cart-v2"]),
        ({}, []),
    ],
)
def test_an_export_is_followed_to_the_service_that_lattice_would_export(notes, services):
    annotations = {f"application-networking.k8s.aws/{name}": value for name, value in notes.items()}
    export = Item(FullMeta("cart", "shop", annotations=annotations))
    found = backends("lattice", lambda resource: [export] if resource.kind == "ServiceExport" else [])
    assert [use.service.name for use in found] == services


def test_only_harm_and_problems_that_were_not_there_before_count():
    def removal(name):
        return Write(
            call=AwsCall("a", "Delete", {}), action="Delete", subject=name, reason="", harm=Harm(name)
        )

    old = Plan((removal("old"),), problems=(Problem("Old", "for 1 s"),))
    new = Plan((removal("old"), removal("new")), problems=(Problem("Old", "for 2 s"), Problem("New", "404")))
    assert [harm.what for harm in planned_harm({("r", ROUTE): old}, {("r", ROUTE): new})] == ["new", "404"]


def test_a_problem_that_has_time_to_pass_is_no_harm_while_it_is_being_mended():
    waiting, pod = Problem("NotYet", "not yet", grace=30), Key("Pod", "shop", "a")
    mending = Write(call=AwsCall("a", "Add", {}), action="Add", reason="", traffic=True)
    plans = {
        ("r", ROUTE): Plan((mending,), problems=(waiting,)),
        ("r", pod): Plan(problems=(waiting,)),
        ("r", WEB): Plan(problems=(waiting,)),
    }
    assert [harm.key for harm in planned_harm({}, plans)] == [str(WEB)]


def test_a_node_port_stays_with_its_name_and_a_new_one_gets_a_free_number():
    live = {"spec": {"ports": [{"name": "a", "port": 80, "nodePort": 32767}]}}
    edited = {"spec": {"type": "NodePort", "ports": [{"name": "a", "port": 81}, {"name": "b", "port": 82}]}}
    assert len(list(allocate_node_ports(edited, live))) == 1
    assert [port["nodePort"] for port in edited["spec"]["ports"]] == [32767, 32766]


def outcome(errors=(), **fields):
    return report.PlanReport("lattice", {}, [], [], [], [], [], list(errors), **fields)


def test_an_error_outranks_harm_and_harm_a_doubt():
    harm, error = [report.Finding("a", "b")], [report.Failure("a", "b")]
    outcomes = outcome(), outcome(doubts=["a"]), outcome(harm=harm, doubts=["a"]), outcome(error, harm=harm)
    assert [outcome.exit_code("harm") for outcome in outcomes] == [0, 1, 2, 1]
    assert outcome(harm=harm, doubts=["a"]).exit_code("any") == 0


def test_a_difference_is_shown_once_for_all_the_objects_that_it_applies_to():
    plan = Plan(differences=(Difference("Order changes.", "Reorder.", "rollback"),))
    found = report.differences({("r", ROUTE._replace(name=str(number))): plan for number in range(7)})
    shown = "\n".join(text.plain for text in report.render(outcome(differences=found)))
    assert len(found["rollback"]) == 7
    assert "after a rollback to it\n" in shown and "/4 and 2 more: Order changes.\n    fix: Reorder." in shown


def test_markdown_keeps_foreign_text_in_code_and_fits_a_comment():
    text = "``` </details> @all [x](y)\n# hi \x1b"
    shown = markdown(outcome(harm=[report.Finding("Node/a", text)]))
    spelt = r"Node/a: ``` </details> @all [x](y)\n# hi \x1b"
    before, inside, after = shown.split("\n````")
    assert f"\n- ```` {spelt} ````\n" in before and spelt in inside and after.strip() == "</details>"
    many = [report.Finding(f"Node/{number}", f"{number}{'`' * 900}{'x' * 900}") for number in range(500)]
    assert len(markdown(outcome(harm=many))) < 65_536


def test_a_binding_is_filled_in_as_by_the_webhook_and_nothing_in_a_folder_goes_unseen(
    cluster, aws, laptop, tmp_path
):
    def plan(*objects, words=(), code=0):
        (folder / "edit.yaml").write_text(yaml.safe_dump_all(objects))
        flags = "--fail-on=harm", "-n", "kube-system", *laptop.flags("readiness")
        return laptop.run("plan", "readiness", *flags, "-f", folder, *words, code=code)

    folder, group = tmp_path / "manifests", aws.elb.create_group("web")
    (folder / "more").mkdir(parents=True)
    cluster.apply(
        scenes.service("web"),
        scenes.endpoints("web", scenes.gated_pod(cluster, "web-0", "web", "10.0.1.7", scenes.WEB_GATE)),
    )
    cluster.apply(scenes.node("worker") | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    spec = {"serviceRef": {"name": "web", "port": 80}, "targetGroupName": "web"}
    by_name = manifest("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "web", "default", spec=spec)

    shown = plan(by_name).stdout
    assert f"RegisterTargets {group.arn}" in shown and shown.endswith(
        "Safe: nothing would stop being served.\n"
    )
    assert (
        "serves no TargetGroupBinding in"
        in plan(by_name | {"apiVersion": "elbv2.k8s.aw/v1beta1"}, code=1).stderr
    )

    (folder / "more/other.yaml").write_text(yaml.safe_dump(by_name))
    assert plan(by_name, code=1).stdout.endswith("other.yaml was not read; pass -R.\n")

    cluster.apply(scenes.binding("web", group.arn))
    gone = plan(scenes.node("worker"), words=["--delete=svc/default/web", "-o", "markdown"], code=2).stdout
    assert gone.startswith(
        "### netsteady readiness: this would do harm\n\n- ` TargetGroupBinding/default/web: "
    )
    laptop.assert_only_read()


def test_ipam_and_coordinator_have_verdicts_too(cluster, laptop):
    def verdict(service, *objects, code):
        return laptop.plan(service, "--fail-on=harm", "-f", "-", stdin=yaml.safe_dump_all(objects), code=code)

    cluster.apply(scenes.pool("gpu", "10.128.0.0/24", "gpu"), scenes.node("gpu-1", "gpu"))
    scenes.SCENES["coordinator"].build(cluster, None)
    synced = {"status": {"phase": "Synced", "overlayPodCIDR": ["10.244.0.0/16"]}}
    cluster.patch("SpiderCoordinator", "default", synced, subresource="status")
    assert (
        verdict("ipam", scenes.pool("more", "10.129.0.0/24", "gpu"), scenes.node("gpu-2", "gpu"), code=0)[
            "verdict"
        ]
        == "safe"
    )
    assert len(verdict("ipam", scenes.node("gpu-2", "gpu"), code=2)["harm"]) == 1
    assert verdict("coordinator", scenes.coordinator("cilium"), code=0)["harm"] == []
    assert "10.244.0.0/16" in verdict("coordinator", scenes.coordinator("none"), code=2)["harm"][0]["what"]


def test_doctor_finds_before_a_rollback_a_block_that_upstream_would_give_again(cluster, laptop):
    either = scenes.pool("either", "10.128.0.0/22", "a")
    either["spec"]["nodeSelector"]["nodeSelectorTerms"].append(
        {"matchExpressions": [{"key": "b", "operator": "Exists"}]}
    )
    cluster.apply(either, scenes.node("only-a", "a") | {"spec": {"podCIDRs": ["10.128.0.0/24"]}})

    findings = laptop.json("doctor", "ipam", code=2)["findings"]

    assert ("rollback", "Node/only-a") in [(finding["check"], finding["subject"]) for finding in findings]


def test_an_edit_reads_only_the_groups_that_it_touches_and_old_trouble_is_no_harm(cluster, aws, laptop):
    groups = {name: aws.elb.create_group(name).arn for name in ("web", "other")}
    cluster.apply(*map(scenes.service, groups), *(scenes.binding(*group) for group in groups.items()))
    cluster.apply(scenes.binding("broken", groups["web"]))  # a rival, whose Service does not exist

    def plan(*words, **options):
        return laptop.plan("readiness", *words, "--fail-on=harm", **options)

    assert plan("-f", "-", stdin=json.dumps(scenes.service("web")))["verdict"] == "safe"
    assert groups["other"] not in str([call.params for call in aws.calls])
    # Nothing but the service's own handlers says that this hands the group to the rival.
    found = plan("--delete", "tgb/web", code=None)
    assert "TargetGroupBinding/default/broken" not in [harm["key"] for harm in found["harm"]]
