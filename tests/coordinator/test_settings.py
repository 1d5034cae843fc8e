import pytest

from netsteady.base.flags import parse_settings
from netsteady.model.errors import StartupError
from netsteady_coordinator.settings import Settings

UPSTREAM = {
    "SPIDERPOOL_COORDINATOR_DEAFULT_NAME": "mine",
    "SPIDERPOOL_CILIUM_CONFIGMAP_NAMESPACE_NAME": "cilium/config",
    "SPIDERPOOL_CNI_CONFIG_DIR": "/net.d",
    "SPIDERPOOL_COORDINATOR_INFORMER_RESYNC_PERIOD": "5",
}


def read(*argv, env=()):
    got = parse_settings(Settings, argv, dict(env))
    return got.name, str(got.cilium_config_map), got.cni_conf_dir, got.resync_period


def test_the_defaults_are_spiderpools_but_for_the_directory():
    assert read() == ("default", "ConfigMap/kube-system/cilium-config", "", 60)


def test_spiderpools_variables_count_and_flags_beat_them():
    assert read(env=UPSTREAM) == ("mine", "ConfigMap/cilium/config", "/net.d", 5)
    assert read("--name=x", "--resync-period=2m", env=UPSTREAM) == (
        "x",
        "ConfigMap/cilium/config",
        "/net.d",
        120,
    )


def test_fixed_ranges_keep_their_order():
    assert parse_settings(Settings, ["--pod-cidr=fd00::/56, 10.0.0.0/8"], {}).pod_cidrs == (
        "fd00::/56",
        "10.0.0.0/8",
    )


@pytest.mark.parametrize(
    "flag",
    [
        "--cilium-configmap=cilium-config",
        "--cilium-configmap=a/b/c",
        "--name=a,b",
        "--pod-cidr=10.0.0.0/8,10.1.0.0",
        "--service-cidr=10.0.0.0/255.0.0.0",
        "--resync-period=0",
        "--not-ready-grace=30",
    ],
)
def test_a_bad_value_stops_the_start_with_advice(flag):
    with pytest.raises(StartupError, match=f"^{flag.partition('=')[0]} cannot be .*: use "):
        read(flag)
