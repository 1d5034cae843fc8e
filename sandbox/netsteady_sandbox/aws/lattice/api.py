"""The whole stand-in: client tokens, the hooks, and what a test asks about traffic."""

import copy
from collections.abc import Callable

from ..calls import OWN_KEY, Call, Json
from ..history import History
from .certificates import Certificates
from .listeners import Listeners
from .networks import Networks
from .policies import Policies
from .services import Services
from .store import require
from .tags import Tags
from .targets import TargetGroups
from .traffic import Answer, Share, matches


class Lattice(Networks, Services, Listeners, TargetGroups, Policies, Tags, Certificates):
    """The two hooks see only the product's calls, and run under `lock`, so nothing changes beneath them."""

    def __init__(self, calls: list[Call]) -> None:
        super().__init__()
        self.before: Callable[[Call], object] = lambda call: None  # may raise a Refusal
        self.after_write: Callable[[Call], object] = lambda call: None  # before the reply
        self._calls = calls
        self._history: History[bytes] = History()
        self._tokens: dict[tuple[str, str], tuple[Json, Json]] = {}  # the first parameters and reply

    @property
    def log(self) -> list[Call]:
        """The product's calls to Lattice, the tagging API and ACM."""
        return [call for call in self._calls if call.service in ("vpc-lattice", "tagging", "acm")]

    def writes(self, since: int = 0) -> list[str]:
        """The product's writes that took effect, from position `since` of `log`."""
        with self.lock:
            return [call.operation for call in self.log[since:] if call.mutates and call.applied]

    def rules(self, service: str, port: int = 80) -> list[Json]:
        """A listener's rules in the order in which they are tried, so the default rule is last."""
        listener = self.one("listener", parent=self.one("service", name=service)["id"], port=port)
        return sorted(self.all("rule", parent=listener["id"]), key=lambda rule: rule["priority"])

    def route(
        self,
        service: str,
        port: int = 80,
        method: str = "GET",
        path: str = "/",
        headers: dict[str, str] | None = None,
    ) -> Answer:
        """What the named service would do with a request that reached it."""
        with self.lock:
            owners = self.all("service", name=service)
            if not owners or not self.all("listener", parent=owners[0]["id"], port=port):
                return None
            rules = self.rules(service, port)
            action = next(r["action"] for r in rules if matches(r, method, path, headers or {}))
            if "fixedResponse" in action:
                return int(action["fixedResponse"]["statusCode"])
            return sorted(
                Share(entry["weight"], self.targets(group), group)
                for entry in action["forward"]["targetGroups"]
                for group in [entry["targetGroupIdentifier"]]
            )

    def targets(self, group: str) -> tuple[str, ...]:
        with self.lock:
            registered = self.one("targetgroup", id=group)["targets"].values()
            return tuple(sorted(f"{t['id']}:{t['port']}" for t in registered if "until" not in t))

    def record(self, probe: Callable[[], object]) -> list[tuple[str, object]]:
        """From now on, the returned list gets the operation and `probe()` after every write."""
        seen: list[tuple[str, object]] = []
        self.after_write = lambda call: seen.append((call.operation, probe()))
        return seen

    def perform(self, call: Call) -> Json:
        if call.key == OWN_KEY:
            return self._once(call)
        self.before(call)
        if not call.mutates and (stale := self._history.stale()):
            with self._restored(stale):
                return self._once(call)
        reply = self._once(call)
        if call.mutates:
            self.after_write(call)
        return reply

    def _once(self, call: Call) -> Json:
        token = (call.operation, call.params.get("clientToken", ""))
        if token in self._tokens:
            first, reply = self._tokens[token]
            require(first == call.params, "this token was used with other parameters", "Conflict")
            call.applied = True
            return reply
        self._advance()
        if call.mutates:
            self._history.record(self.read_lag, self._save)
        reply = super().perform(call)
        if call.mutates and call.operation.endswith(("Rule", "Listener", "Service")):
            self._note_which_groups_are_used()
        if "clientToken" in call.params:
            self._tokens[token] = call.params, copy.deepcopy(reply)
        return reply
