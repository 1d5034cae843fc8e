"""What a service gives the runtime: reconcilers that turn keys into plans."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import grpc
from prometheus_client import Metric

from netsteady.base.settings import ServiceSettings
from netsteady.controller.refusals import RefusalMemory
from netsteady.controller.runtime import Runtime
from netsteady.controller.workqueue import WorkQueue
from netsteady.feed.store import Store
from netsteady.model.admission import Webhook
from netsteady.model.keys import Key
from netsteady.model.priority import Priority
from netsteady.plan import Outcome, Plan, Problem, Write


class Reconciler(ABC):
    """One work queue and its workers. A reconcile is `plan`, `begin`, the writes with `written`, `finished`.

    After a reconcile that sent anything the key is planned again, until one sends nothing.
    So a plan need not foresee what its own writes will reveal.
    """

    def __init__(
        self,
        name: str,
        *,
        needs: Sequence[Store[Any]],
        kinds: Sequence[str] = (),
        workers: int = 1,
        parallel_writes: int = 8,
        resync: float = 0,
        max_backoff: float = 1000,
    ) -> None:
        self.name = name  # the `controller` label
        self.needs = needs  # no reconcile or write starts unless all of these are usable
        self.kinds = kinds  # the kinds that `explain` accepts
        self.workers = workers
        self.parallel_writes = parallel_writes  # within one plan
        self.resync = resync  # seconds between reconciles over every key, plus up to 20%; 0 is never
        self.queue = WorkQueue(name, background_slots=max(1, workers // 2), max_backoff=max_backoff)
        self.refusal_memory = RefusalMemory()  # for `written` to fill; emptied at each new term

    def enqueue(self, key: Key, priority: Priority = Priority.CHANGE, after: float = 0) -> None:
        """Does nothing on a standby or before the first sync: work starts from `keys`."""
        self.queue.add(key, priority, after)

    @abstractmethod
    def keys(self) -> Iterable[Key]:
        """Every key to reconcile. Called at start, at each resync, and when an API comes or goes."""

    def priority(self, key: Key) -> Priority:
        """The priority of one of `keys`, so that what is visibly wrong goes first after a restart."""
        return Priority.BACKGROUND

    @abstractmethod
    async def plan(self, key: Key) -> Plan:
        """Build the snapshot and call the planner. The key's object may be gone.

        May fill caches, but must reserve nothing: dry runs and `Plan` requests call this too.
        """

    async def explain(self, key: Key) -> Plan:
        """For a `Plan` request, which may run beside a reconcile, and on a standby."""
        return await self.plan(key)

    def begin(self, key: Key, plan: Plan) -> None:  # noqa: B027
        """These writes are about to be tried; held ones are left out. Nothing has run since `plan`
        returned, so this is the place to reserve. Not called in a dry run."""

    def written(self, key: Key, plan: Plan, write: Write, outcome: Outcome) -> bool:
        """Called once for each write given to `begin`, as soon as its outcome is in. A write that was
        sent has its `Ref`s resolved.

        Return True for a failure that the next plan will take into account: the reconcile then does not
        count as an error.
        """
        return False

    def took_effect(self, key: Key) -> bool:
        """Whether the accepted writes did all that they asked. A call can succeed and refuse some items."""
        return key not in self.refusal_memory

    def conclusive(self, key: Key) -> bool:
        """Return True to skip the follow-up reconcile after writes, if it would find nothing to do."""
        return False

    def finished(self, key: Key, plan: Plan) -> None:  # noqa: B027
        """The reconcile is over. Called in a dry run too."""

    def failed(self, key: Key, error: Exception) -> None:  # noqa: B027
        """Called in place of `finished` if planning raised."""


class Service(ABC):
    """Built inside the event loop. `__init__` declares stores with `runtime.watch`, and does no I/O."""

    name: ClassVar[str]
    settings_type: ClassVar[type[ServiceSettings]]
    event_source: ClassVar[str]
    reconcilers: Sequence[Reconciler]

    def __init__(self, runtime: Runtime, settings: Any) -> None:
        self.runtime = runtime

    @classmethod
    async def complete_settings(cls, settings: Any) -> Any:
        """Fill in what the flags omit, such as the region, before `__init__`. May raise StartupError."""
        return settings

    async def run(self) -> None:  # noqa: B027
        """Runs on every replica until shutdown. An exception ends the process."""

    def term_began(self) -> None:  # noqa: B027
        """This replica now leads (see `runtime.term`). Drop state that another leader may have made stale."""

    def may_release_lease(self) -> bool:
        """At shutdown, once writes have ended. False makes the successor treat our exit as a crash."""
        return True

    @abstractmethod
    def add_api(self, server: grpc.aio.Server) -> str:
        """Register the domain's own gRPC service, and return its full name.

        Its methods may raise NotFound, Unavailable, RemoteError, or InvalidRequest.
        """

    def webhooks(self) -> Mapping[str, Webhook]:
        """The service's admission webhooks, by URL path."""
        return {}

    def problems(self) -> Iterable[Problem]:
        """Problems of the service as a whole. Called at each scrape and `status`."""
        return ()

    def collect(self) -> Iterable[Metric]:
        """Series computed at each scrape, on the event loop."""
        return ()

    def assumptions(self) -> Mapping[str, str]:
        """Settings that plans depend on and a person should check, such as the cluster's name and VPC."""
        return {}
