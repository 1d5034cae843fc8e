"""The coordinator's flags. The variables are spiderpool's, misspelling included."""

import re
from dataclasses import dataclass

from netsteady.base.flags import Address, comma_list, duration, flag, inherited, positive_duration
from netsteady.base.settings import ServiceSettings
from netsteady.model.keys import Key
from netsteady.model.resources import CONFIG_MAPS
from netsteady_coordinator.plan.cidrs import Ranges

USUAL_CILIUM_CONFIG = CONFIG_MAPS.key("cilium-config", "kube-system")
_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"


def _object_name(text: str) -> str:
    if not re.fullmatch(_NAME, text):
        raise ValueError("use the name of a Kubernetes object, such as default")
    return text


def _config_map(text: str) -> Key:
    if not re.fullmatch(rf"[a-z0-9-]{{1,63}}/{_NAME}", text):
        raise ValueError("use NAMESPACE/NAME, such as kube-system/cilium-config")
    namespace, name = text.split("/")
    return CONFIG_MAPS.key(name, namespace)


def _cidrs(text: str) -> tuple[str, ...]:
    ranges = Ranges.of(comma_list(text), "")
    if ranges.problems:
        raise ValueError("use CIDRs separated by commas, such as 10.244.0.0/16,fd00:10:244::/56")
    return ranges.cidrs


def _period(text: str) -> float:
    return positive_duration(f"{text}s" if text.isdecimal() else text)


@dataclass(frozen=True, kw_only=True)
class Settings(ServiceSettings):
    """Keep the status of a SpiderCoordinator equal to the cluster's pod and service ranges."""

    listen: Address = inherited(ServiceSettings, "listen", default=":9430")
    metrics_listen: Address = inherited(ServiceSettings, "metrics_listen", default=":9431")
    lease_name: str = inherited(ServiceSettings, "lease_name", default="netsteady-coordinator")
    name: str = flag(
        "--name",
        parse=_object_name,
        default="default",
        env=["SPIDERPOOL_COORDINATOR_DEAFULT_NAME"],
        help="the SpiderCoordinator to keep",
    )
    cilium_config_map: Key = flag(
        "--cilium-configmap",
        parse=_config_map,
        default="kube-system/cilium-config",
        env=["SPIDERPOOL_CILIUM_CONFIGMAP_NAMESPACE_NAME"],
        help="Cilium's ConfigMap, as NAMESPACE/NAME; with the default, the one beside a running agent wins",
    )
    cni_conf_dir: str = flag(
        "--cni-conf-dir",
        env=["SPIDERPOOL_CNI_CONFIG_DIR"],
        help="decide podCIDRType auto from the CNI files in this folder, and not from the API",
    )
    resync_period: float = flag(
        "--resync-period",
        parse=_period,
        default="60",
        env=["SPIDERPOOL_COORDINATOR_INFORMER_RESYNC_PERIOD"],
        help="time between reconciles when nothing changes, in seconds or as a duration",
    )
    pod_cidrs: tuple[str, ...] = flag(
        "--pod-cidr", parse=_cidrs, help="the cluster's pod ranges, in place of looking for them"
    )
    service_cidrs: tuple[str, ...] = flag(
        "--service-cidr", parse=_cidrs, help="the cluster's service ranges, in place of looking for them"
    )
    not_ready_grace: float = flag(
        "--not-ready-grace",
        parse=duration,
        default="30s",
        help="how long a cluster range may be missing before Synced becomes NotReady; 0 is at once",
    )
