"""The writes of Argo Rollouts' Gateway API plugin and of Flagger.

Neither tool reads the route's status, so the steps wait only for pods and for the clock.
"""

import contextlib
import dataclasses
import time

from netsteady_sandbox.aws.dataplane import REPORTED_LAGS
from tests.e2e.apps import App
from tests.e2e.scenarios.rollouts import roll
from tests.e2e.spaces import serving

PAUSE = 15  # between steps, and so the time that netsteady has to carry one out
SETTLE = 90  # after its selector has moved, a Service gets no larger share for this long
HASH = "rollouts-pod-template-hash"
HEADER = {"name": "x-canary", "value": "yes"}
FOR_TESTERS = [{"path": {"type": "PathPrefix", "value": "/"}, "headers": [HEADER]}]


def _split(canary):
    weights = {"stable": 100 - canary, "canary": canary}
    return {"backendRefs": [{"name": name, "port": 80, "weight": n} for name, n in weights.items()]}


def _only(service):
    return {"backendRefs": [{"name": service, "port": 80}]}


def _scale(app, replicas):
    app.space.patch("Deployment", app.name, {"replicas": replicas})
    app.await_rollout()


class Canary:
    """A route to the Services `stable` and `canary`, with requests from users and from testers."""

    def __init__(self, run, first, *rules):
        self._run, self._space, self._retired = run, first.space, {}
        self.users = self._space.route(first, "shop")
        self.write(*rules)
        self.testers = dataclasses.replace(self.users, headers={HEADER["name"]: HEADER["value"]})
        serving(self.users)

    def write(self, *rules):
        self._space.patch("HTTPRoute", "shop", {"rules": rules})

    def step(self, *rules):
        self.write(*rules)
        time.sleep(PAUSE)

    def retire(self, pods):
        """The last write has left them no share of the requests."""
        self._retired |= dict.fromkeys(pods, time.time() + PAUSE + REPORTED_LAGS.lattice)

    @contextlib.contextmanager
    def traffic(self):
        """Gives a set, for the pods that only the header route led to."""
        tested = set()
        self._run.acted.set()  # The next waves' scenarios do not disturb this one, or wait for it.
        with self._run.traffic(self.users, self.testers) as (users, testers):
            yield tested
        assert tested <= testers.answers.keys() - users.answers.keys(), (users.answers, testers.answers)
        late = {
            pod: round(client.last_answered[pod] - deadline)
            for client in (users, testers)
            for pod, deadline in self._retired.items()
            if client.last_answered.get(pod, 0) > deadline
        }
        assert not late, f"retired pods answered, this many seconds late: {late}"
        self._run.notes.append("no answer from a retired version")


class Rollout(Canary):
    """Both Services select by a ReplicaSet's hash, and a selector moves only once its pods are available."""

    BY_HEADER = _only("canary") | {"matches": FOR_TESTERS}

    def __init__(self, run):
        self._space = run.space()
        self.first = self._revision("v1")
        for service in ("stable", "canary"):
            self.first.add_service(service, selector={"rollout": "shop", HASH: self.first.name})
        super().__init__(run, self.first, _split(0))

    def _revision(self, name):
        return App(self._space, name, replicas=1, labels={"rollout": "shop", HASH: name})

    def select(self, service, app):
        self._space.patch("Service", service, {"selector": {HASH: app.name}})

    def release(self, name):
        app = self._revision(name).start(known=False)
        app.await_rollout()
        self.select("canary", app)
        return app

    def abort(self, app):
        self.select("canary", self.first)
        self.write(_split(0))
        self.retire(app.names())


def _scale_down(app):
    time.sleep(30)  # the default of scaleDownDelaySeconds, and of abortScaleDownDelaySeconds
    _scale(app, 0)


def argo_abort(run):
    rollout = Rollout(run)
    with rollout.traffic() as tested:
        bad = rollout.release("v2")
        tested |= bad.names()
        rollout.step(_split(0), Rollout.BY_HEADER)
        time.sleep(SETTLE + PAUSE)
        rollout.abort(bad)
        _scale_down(bad)


def argo_promotion(run):
    """The canary's group has just held an aborted version, which must get none of the next one's share."""
    rollout = Rollout(run)
    with rollout.traffic():
        rollout.abort(rollout.release("v2"))
        good = rollout.release("v3")
        rollout.step(_split(20))
        time.sleep(SETTLE)
        rollout.step(_split(50))
        rollout.write(_split(100))
        rollout.retire(rollout.first.names())
        time.sleep(PAUSE)
        rollout.select("stable", good)
        rollout.write(_split(0))
        rollout.users.app = rollout.testers.app = good
        _scale_down(rollout.first)


def flagger(run):
    """The canary has no pod between releases, and a promotion is a rolling update of the primary."""
    space = run.space()
    primary, candidate = App(space, "stable", replicas=1), App(space, "canary", replicas=0)

    def a_b(weight):
        return _split(weight) | {"matches": FOR_TESTERS}, _only("stable")

    canary = Canary(run, primary, *a_b(0))
    candidate.start(known=False)
    with canary.traffic() as tested:
        _scale(candidate, 1)
        tested |= candidate.names()
        canary.write(*a_b(100))
        time.sleep(60)  # Flagger's default interval
        canary.write(*a_b(0))
        canary.retire(tested)
        _scale(candidate, 0)

        canary.step(_split(0))
        _scale(candidate, 1)
        canary.step(_split(20))
        canary.step(_split(50))
        old = primary.names()
        roll(canary.users)
        canary.write(_split(0))
        canary.retire(old | candidate.names())
        time.sleep(PAUSE)
        _scale(candidate, 0)
