"""The gateway's flags."""

from dataclasses import dataclass

from netsteady.base.flags import flag
from netsteady.base.settings import ProcessSettings
from netsteady.model.errors import StartupError
from netsteady_gateway.dialer import Replica, replica


@dataclass(frozen=True, kw_only=True)
class Settings(ProcessSettings):
    """Watch the API server for the services, and send each the changes to the fields that it reads."""

    services: tuple[Replica, ...] = flag(
        "--service", parse=replica, repeated=True, help="NAME=HOST:PORT of a replica to feed; repeat for each"
    )
    namespace: str = flag(
        "--namespace",
        env=["POD_NAMESPACE"],
        help="without --service, feed the Pods here that are labelled netsteady.io/service",
    )

    def __post_init__(self) -> None:
        if self.plaintext and not all(service.address.is_loopback for service in self.services):
            raise StartupError(
                "--plaintext feeds only loopback addresses; use --tls-dir for any other --service"
            )
