"""Its flags, and its own ports and Lease."""

from dataclasses import dataclass

from netsteady.base.flags import Address, inherited
from netsteady.base.settings import ServiceSettings
from netsteady_zones.descriptor import DESCRIPTOR


@dataclass(frozen=True, kw_only=True)
class Settings(ServiceSettings):
    listen: Address = inherited(ServiceSettings, "listen", default=":9450")
    metrics_listen: Address = inherited(ServiceSettings, "metrics_listen", default=":9451")
    lease_name: str = inherited(ServiceSettings, "lease_name", default=DESCRIPTOR.lease)
