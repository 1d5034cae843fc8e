import pytest

from netsteady.base.flags import Address, parse_settings
from netsteady.model.errors import StartupError
from netsteady_ipam.settings import Settings

UPSTREAM = [
    ("--apiserver", "IPAM_API_SERVER_URL", "https://api", "apiserver", "https://api"),
    ("--kubeconfig", "IPAM_KUBECONFIG", "config", "kubeconfig", "config"),
    ("--webserver-bind-address", "IPAM_WEBSERVER_BIND_ADDR", ":8081", "metrics_listen", Address("", 8081)),
    ("--health-probe-address", "IPAM_HEALTH_PROBE_ADDR", ":8082", "probe_listen", Address("", 8082)),
    ("--enable-leader-election", "IPAM_ENABLE_LEADER_ELECTION", "false", "leader_elect", False),
    ("--leader-elect-lease-duration", "IPAM_LEASE_DURATION", "1m", "lease_duration", 60),
    ("--leader-elect-renew-deadline", "IPAM_RENEW_DEADLINE", "12s", "renew_deadline", 12),
    ("--leader-elect-retry-period", "IPAM_LEADER_ELECT_RETRY_PERIOD", "1s", "retry_period", 1),
    ("--leader-elect-resource-lock", "IPAM_RESOURCE_LOCK_NAME", "leases", "lock_kind", "leases"),
    ("--leader-elect-resource-name", "IPAM_RESOURCE_NAME", "lock", "lease_name", "lock"),
    ("--leader-elect-id", "IPAM_LEADER_ELECT_ID", "me", "lease_identity", "me"),
    ("--leader-elect-namespace", "IPAM_LEADER_ELECT_NAMESPACE", "net", "lease_namespace", "net"),
]


@pytest.mark.parametrize(("flag", "variable", "text", "field", "value"), UPSTREAM)
def test_upstreams_flags_and_variables_work(flag, variable, text, field, value):
    pod = {"POD_NAME": "pod", "POD_NAMESPACE": "elsewhere"}
    assert getattr(parse_settings(Settings, [f"{flag}={text}"], pod), field) == value
    assert getattr(parse_settings(Settings, [], pod | {variable: text}), field) == value


def test_by_default_it_elects_on_upstreams_lease():
    settings = parse_settings(Settings, [], {})
    assert (settings.leader_elect, settings.lease_name) == (True, "node-ipam-controller")
    assert (settings.service_ranges, settings.probe_listen) == ((), None)


def test_service_ranges_may_have_spaces_and_host_bits():
    settings = parse_settings(Settings, ["--service-cluster-ip-range=10.96.0.1/12, fd00::/108"], {})
    assert list(map(str, settings.service_ranges)) == ["10.96.0.0/12", "fd00::/108"]


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("--service-cluster-ip-range=10.96.0.0/12,10.0.0.0", "'10.0.0.0' is not a CIDR"),
        ("--leader-elect-resource-lock=configmaps", "use leases"),
    ],
)
def test_a_bad_value_is_refused_with_advice(flag, advice):
    with pytest.raises(StartupError, match=advice):
        parse_settings(Settings, [flag], {})
