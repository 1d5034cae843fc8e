"""Which calls are failing for want of credentials or permission."""

import time
from dataclasses import dataclass

from netsteady.model.errors import AwsError
from netsteady.plan import Role

# A call that is no longer made, as for a deleted binding, has no next success to clear its failure.
_FORGOTTEN_AFTER = 300


@dataclass(frozen=True, slots=True)
class AccessFailure:
    service: str  # botocore's name, such as "elbv2"
    operation: str
    role: Role | None  # None for the pod's own credentials
    error: AwsError  # the latest; either `denied` or `unauthenticated`


class AccessLog:
    """One entry for each denied operation, and one for each identity whose credentials do not work."""

    def __init__(self) -> None:
        self._failures: dict[tuple[Role | None, str, str], tuple[AccessFailure, float]] = {}

    def current(self) -> list[AccessFailure]:
        oldest = time.monotonic() - _FORGOTTEN_AFTER
        self._failures = {key: failure for key, failure in self._failures.items() if failure[1] > oldest}
        return [failure for failure, _ in self._failures.values()]

    def note(self, service: str, operation: str, role: Role | None, error: AwsError | None) -> None:
        identity, call = (role, "", ""), (role, service, operation)
        if error and error.unauthenticated:
            key = identity
        elif error and error.transient:
            return
        else:
            # Any other answer, a denial too, shows that AWS knows the caller.
            self._failures.pop(identity, None)
            if not (error and error.denied):
                self._failures.pop(call, None)
                return
            key = call
        self._failures[key] = AccessFailure(service, operation, role, error), time.monotonic()
