"""Whether a target group serves, for a webhook that decides whether to add a gate by default.

Each replica asks AWS itself when such a pod is created: a standby has no other source, and the leader's last
read may be minutes old.
"""

from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache, partial

from netsteady.aws.cache import CachedRead
from netsteady.model.endpoints import EndpointSlice
from netsteady.model.errors import AwsError
from netsteady.model.keys import Key
from netsteady.plan.gates import GroupHealth, presumed_health

AWS_TIMEOUT = 1.0  # seconds; the chart gives the whole webhook three
# A stale "not serving" admits a pod without its gate, which loses requests. So it expires sooner.
_SERVING_AGE, _OTHER_AGE = 5.0, 1.0
_KEPT = 4096


class HealthReads:
    def __init__(self, read: Callable[[Key], Awaitable[GroupHealth]]) -> None:
        self._read_of = lru_cache(_KEPT)(lambda key: CachedRead(partial(read, key)))

    async def get(self, key: Key, slices: Callable[[], Iterable[EndpointSlice]]) -> GroupHealth:
        """Concurrent admissions share one read. If AWS does not answer, `slices` decide."""
        read: CachedRead[GroupHealth] = self._read_of(key)
        max_age = _SERVING_AGE if read.last is GroupHealth.SERVING else _OTHER_AGE
        try:
            return await read.get(max_age, timeout=AWS_TIMEOUT)
        except AwsError as error:
            # After a refusal, such as for a group that does not exist, nothing would open the gate.
            return presumed_health(read.last, slices()) if error.transient else GroupHealth.EMPTY
