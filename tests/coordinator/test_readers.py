"""What each kind of source yields, written tidily or not."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsteady_coordinator import model
from netsteady_coordinator.plan import readers
from netsteady_coordinator.plan.cidrs import Ranges, network
from netsteady_coordinator.plan.syntax import MAX_CHARACTERS

from . import objects as make
from .objects import decoded

A, B, V6 = "10.1.0.0/16", "10.2.0.0/16", "fd00:1::/56"
OLD, NEW = {"creationTimestamp": "2024-01-01T00:00:00Z"}, {"creationTimestamp": "2025-01-01T00:00:00Z"}
GOING = {"deletionTimestamp": "2025-06-01T00:00:00Z"}


def table(names, cases):
    return pytest.mark.parametrize(names, cases.values(), ids=list(cases))


def kubeadm(text):
    return readers.kubeadm(decoded(model.ConfigMap, make.kubeadm(text)))


def flannel(config):
    return readers.flannel(decoded(model.ConfigMap, make.flannel(config)))


def cilium(*values):
    return readers.cilium_config(decoded(model.ConfigMap, make.cilium(*values)))


def manager(*pods):
    return readers.controller_manager(decoded(model.Pod, *pods))


@pytest.mark.parametrize("entry", ["10.0.0.0/8", "10.0.0.5/8", "0.0.0.0/0", "FD00:0::1/128", "::/0"])
def test_a_valid_entry_is_trimmed_and_keeps_its_spelling(entry):
    assert Ranges.of([f" {entry}\t"], "here") == Ranges((entry,))


@pytest.mark.parametrize(
    "entry",
    ["10.0.0.0", "10.0.0.0/255.0.0.0", "fe80::1%eth0/64", "10.0.0.0/33", "010.0.0.0/8", "10.0.0.0/\u0668", 7],
)
def test_an_entry_that_the_plugin_would_refuse_is_skipped_and_named(entry):
    assert Ranges.of([entry, A], "here") == Ranges((A,), (f'here: "{entry}" is not a CIDR',))


def test_of_two_names_for_one_network_the_first_is_kept_and_nothing_is_sorted_or_merged():
    entries = [V6, "10.1.2.3/16", "FD00:1:0::/56", A, "10.1.1.0/24"]
    assert Ranges.of(entries, "").cidrs == (V6, "10.1.2.3/16", "10.1.1.0/24")


def test_problems_are_few_short_and_free_of_control_characters():
    problems = Ranges.of([f"\x1b[2J{number}" + "x" * 999 for number in range(500)], "here").problems
    assert problems[-1] == "here: 490 more entries are not CIDRs"
    assert len(problems) == 11 and all(problem.isprintable() and len(problem) < 100 for problem in problems)


CLEAN = f"networking:\n  podSubnet: {V6},{A}\n  serviceSubnet: {B}\n"
KUBEADM_FORMS = {
    "clean": CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "a byte order mark": f"\ufeffkind: ClusterConfiguration\n{CLEAN}",
    "quotes and a space": f"networking:\n  podSubnet: \"{V6}, {A}\"\n  serviceSubnet: '{B}'",
    "comments": f"# podSubnet: 1.0.0.0/8\n{CLEAN.rstrip()} # was 2.0.0.0/8\n  # serviceSubnet: 3.0.0.0/8",
    "a folded value": f"networking:\n  podSubnet: >\n    {V6},\n    {A}\n  serviceSubnet: {B}",
    "JSON": json.dumps({"networking": {"podSubnet": f"{V6},{A}", "serviceSubnet": B}}),
    "several documents": f"---\nkind: InitConfiguration\n---\n{CLEAN}---\n",
    "a merge key": f"x: &x {{serviceSubnet: {B}}}\nnetworking:\n  <<: *x\n  podSubnet: {V6},{A}",
    "an impossible date elsewhere": f"built: 2024-13-45\n{CLEAN}",
    "extra arguments": f"controllerManager:\n  extraArgs: [{{name: cluster-cidr, value: '::/0'}}]\n{CLEAN}",
}


@table("text", KUBEADM_FORMS)
def test_kubeadm_gives_the_same_ranges_however_it_is_written(text):
    reading = kubeadm(text)
    assert (reading.pods, reading.services, reading.problems) == ((V6, A), (B,), ())


def laughs(level):
    rows = [f"a{n}: &a{n} {level.replace('@', f'*a{n - 1}')}" for n in range(1, 40)]
    return "\n".join(["a0: &a0 {k: v}", *rows, CLEAN])


@table(
    ("text", "cause"),
    {
        "bad syntax": ("a: b\nnetworking: [", "invalid YAML on line 3: did not find expected node content"),
        "a control character": ("a: \x00", "invalid YAML: unacceptable character"),
        "a Python tag": ("a: !!python/name:os.getcwd", "invalid YAML on line 1: could not determine"),
        "a scalar": ("hello", "the document is not a mapping"),
        "a list for a mapping": ("networking: [a]", "networking is not a mapping"),
        "a list for a range": (f"networking: {{podSubnet: [{A}]}}", "networking.podSubnet is not text"),
        "aliases of aliases": (laughs("[@, @, @]"), "the YAML expands to more than 20,000 nodes"),
        "merges of merges": (laughs("{<<: [@, @, @]}"), "the YAML expands to more than 20,000 nodes"),
        "an alias inside itself": ("a: &a [*a]", "the YAML expands to more than 20,000 nodes"),
        "deep nesting": ("- " * 100_000, "the YAML is nested more than 64 deep"),
        "great length": (CLEAN + "#" * MAX_CHARACTERS, "it is longer than 262,144 characters"),
    },
)
def test_unparsable_yaml_yields_nothing_and_one_cause(text, cause):
    reading = kubeadm(text)
    (problem,) = reading.problems
    assert problem.startswith(f"ClusterConfiguration: {cause}")
    assert (reading.pods, reading.services) == ((), ())


def test_a_config_map_without_its_key_is_present_and_empty():
    reading = readers.kubeadm(decoded(model.ConfigMap, make.config_map("k", {"ClusterStatus": CLEAN})))
    assert (reading.objects, reading.pods, reading.problems) == (("k",), (), ())


@pytest.mark.parametrize(("value", "pods"), [(f"{A}, {V6}", (A, V6)), ('""', ()), ("null", ())])
def test_kube_proxy_gives_its_cluster_cidr(value, pods):
    config = make.config_map("kube-proxy", {"config.conf": f"mode: ipvs\nclusterCIDR: {value}\n"})
    reading = readers.kube_proxy(decoded(model.ConfigMap, config))
    assert (reading.pods, reading.problems) == (pods, ())


@table(
    ("config", "pods"),
    {
        "IPv6 is off unless enabled": ({"Network": A, "IPv6Network": V6}, (A,)),
        "IPv4 comes first": ({"IPv6Network": V6, "EnableIPv6": True, "Network": A}, (A, V6)),
        "IPv4 can be off": (
            {"Network": A, "EnableIPv4": False, "IPv6Network": V6, "EnableIPv6": True},
            (V6,),
        ),
        "keys have any case": ({"network": A}, (A,)),
        "a mark, CRLF and comments": (
            f'\ufeff{{ // "Network": "{B}"\r\n/* a */ "Network": "{A}" # b\r\n}}',
            (A,),
        ),
        "a string may look like a comment": ({"Url": 'a\\"//b#c/*', "Network": A}, (A,)),
    },
)
def test_flannel(config, pods):
    assert (flannel(config).pods, flannel(config).problems) == (pods, ())


@table(
    ("text", "cause"),
    {
        "bad syntax": ('/* a\nb */ {\n"Network" 1}', "invalid JSON on line 3: Expecting ':' delimiter"),
        "a list": ("[]", "the JSON is not an object"),
        "deep nesting": ("[" * 200_000, "the JSON is nested too deeply, or holds too long a number"),
    },
)
def test_unparsable_json_yields_one_cause(text, cause):
    assert flannel(text).problems == (f"net-conf.json: {cause}",)


@pytest.mark.parametrize(
    "ipv4", [f"{B} {A}", f"{B}, {A}", f"\ufeff\"{B}\"\r\n'{A}'\r\n", f"# 1.0.0.0/8\n{B} # first\n{A}"]
)
def test_cilium_lists_several_ranges_with_ipv4_first(ipv4):
    reading = cilium('"cluster-pool"\r\n', ipv4, V6)
    assert (reading.mode, reading.pods, reading.problems) == ("cluster-pool", (B, A, V6), ())


FLAG = "--cluster-cidr"


@table(
    ("containers", "pods"),
    {
        "with an equals sign": ([[f"{FLAG}={V6},{A}", "--v=2"]], (V6, A)),
        "with a space": ([[FLAG, A]], (A,)),
        "with a space after the comma": ([[f"{FLAG}={A}, {V6}"]], (A, V6)),
        "in a shell wrapper": ([["-c", f'exec manager \\\n {FLAG}="{A}"; # {FLAG}={B}']], (A,)),
        "args after command, and the last wins": ([{"command": [f"{FLAG}={A}"], "args": [FLAG, B]}], (B,)),
        "only the whole name counts": ([[f"{FLAG}-mask={A}", f"--x{FLAG}={B}"]], ()),
        "the first valid container wins": ([["--v=2"], [f"{FLAG}=bad"], [FLAG, A], [FLAG, B]], (A,)),
        "a flag with no value gives nothing": ([[FLAG]], ()),
    },
)
def test_flags(containers, pods):
    assert manager(make.pod("a", *containers)).pods == pods


def test_pods_are_tried_by_name_with_terminating_ones_last_and_for_each_flag_apart():
    going = make.pod("a", [f"{FLAG}=1.0.0.0/8", f"--service-cluster-ip-range={V6}"], **GOING)
    reading = manager(make.pod("c", [FLAG, B]), going, make.pod("b", [FLAG, A]), going)
    assert (reading.objects, reading.pods, reading.services) == (("b", "c", "a"), (A,), (V6,))


def test_the_api_server_gives_only_a_service_range():
    reading = readers.apiserver(decoded(model.Pod, make.pod("a", [FLAG, A, "--service-cluster-ip-range", B])))
    assert (reading.pods, reading.services) == ((), (B,))


@table(
    ("nodes", "pods", "services", "problems"),
    {
        "agents say nothing": ({"a": ["agent", FLAG, A]}, (), (), 0),
        "a bare server has the defaults": ({"a": ["server"]}, ("10.42.0.0/16",), ("10.43.0.0/16",), 0),
        "each flag from the first that sets it": (
            {"c": ["server", FLAG, B, f"--service-cidr={V6}"], "b": ["server", FLAG, A], "a": ["server"]},
            (A,),
            (V6,),
            0,
        ),
        "a repeated flag adds up": ({"a": ["server", FLAG, A, FLAG, V6]}, (A, V6), ("10.43.0.0/16",), 0),
        "an invalid value is not the default": ({"a": ["server", FLAG, "x"]}, (), ("10.43.0.0/16",), 1),
        "a broken annotation costs only itself": (
            {"a": "[server", "b": ["server", FLAG, A]},
            (A,),
            ("10.43.0.0/16",),
            1,
        ),
    },
)
def test_k3s(nodes, pods, services, problems):
    found = decoded(model.Node, *(make.k3s_node(name, args) for name, args in nodes.items()))
    reading = readers.k3s(found)
    assert (reading.pods, reading.services, len(reading.problems)) == (pods, services, problems)
    assert readers.k3s([node for node in found if readers.matters_to_k3s(node)]) == reading


@given(
    st.permutations(
        [
            make.calico_pool("z", V6, OLD, nodeSelector="!all()", allowedUses=["Tunnel", "Workload"]),
            make.calico_pool("tunnels", "3.0.0.0/8", OLD, allowedUses=["Tunnel"]),
            make.calico_pool("a", B, NEW),
            make.calico_pool("b", A, NEW),
            make.calico_pool("c", "FD00:1::/56", NEW),
            make.calico_pool("disabled", "1.0.0.0/8", OLD, disabled=True),
            make.calico_pool("going", "2.0.0.0/8", OLD | GOING),
            make.calico_pool("mistyped", 5, OLD),
        ]
    )
)
def test_calico_pools_go_by_age_then_name_with_the_disabled_and_without_the_terminating(pools):
    reading = readers.calico_pools(decoded(model.CalicoPool, *pools))
    assert (reading.pods, reading.problems) == (("1.0.0.0/8", V6, B, A), ('mistyped: "5" is not a CIDR',))


AGENTS = {
    "cilium": (make.daemon_set("cilium"), ("cilium",)),
    "calico": (make.daemon_set("calico-node", status={"desiredNumberScheduled": 3}), ("calico",)),
    "flannel": (make.daemon_set("flannel", label="app"), ("flannel",)),
    "canal": (make.daemon_set("canal"), ("canal",)),
    "cilium's proxy": (make.daemon_set("cilium-envoy"), ()),
    "one that no node is to run": (make.daemon_set("cilium", status={"desiredNumberScheduled": 0}), ()),
    "one that is being deleted": (make.daemon_set("cilium", metadata=GOING), ()),
}


@pytest.mark.parametrize(("daemon_set", "cnis"), AGENTS.values(), ids=list(AGENTS))
def test_which_cni_a_daemon_set_runs(daemon_set, cnis):
    assert tuple(readers.daemon_sets(decoded(model.DaemonSet, daemon_set)).cnis) == cnis


def test_cilium_pools_give_ipv4_then_ipv6_pool_by_pool():
    pools = (
        make.cilium_pool("a", NEW, ipv4=[B]),
        make.cilium_pool("b", OLD, ipv6=[V6], ipv4=[A]),
        make.cilium_pool("empty", OLD),
        make.cilium_pool("going", OLD | GOING, ipv4=["1.0.0.0/8"]),
    )
    assert readers.cilium_pools(decoded(model.CiliumPool, *pools)).pods == (A, V6, B)


def test_a_terminating_service_cidr_counts():
    found = make.service_cidr("a", B, metadata=NEW | GOING), make.service_cidr("b", V6, A, metadata=OLD)
    assert readers.service_cidrs(decoded(model.ServiceCidr, *found)).services == (V6, A, B)


FRAGMENTS = st.sampled_from(
    [
        *"{}[]:,\"'#&*!|>-?\\\n\r\t \ufeff\x00",
        *("networking:", "podSubnet: ", '"Network"', '"plugins"', "<<", "&a", "*a", "---", "/*", "=", FLAG),
        *("!!binary ", "!!int ", "!!set ", "!!omap ", "!!null ", A, V6, "1e999", "null"),
    ]
)


@given(st.lists(FRAGMENTS | st.text(max_size=3), max_size=25).map("".join))
def test_no_text_raises_or_gives_an_invalid_range(text):
    readings = [
        kubeadm(text),
        flannel(text),
        cilium(text, text),
        manager(make.pod("a", [FLAG, text])),
        readers.k3s(decoded(model.Node, make.k3s_node("a", text))),
        readers.cni_file("a.conf", text.encode()),
    ]
    for reading in readings:
        assert all(map(network, reading.pods + reading.services))
        assert all(text.isprintable() for text in (*reading.problems, reading.mode))
