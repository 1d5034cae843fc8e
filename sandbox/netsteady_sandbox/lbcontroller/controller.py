"""The stand-in as a whole: its role, its Lease, and the loop that decides when to reconcile what."""

import math
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

from ..api import Api, Object, Refused, manifest
from ..aws import ACCOUNT, ALLOW_ALL, Aws
from ..aws.elb import Group
from ..polling import eventually
from .admission import CONFIGURATION, Admission
from .bindings import FINALIZER, Bindings, checkpoint
from .context import AWS_ERRORS, BINDING, Context, View, name_of, now
from .ingresses import Ingresses, is_ours

NAME = "aws-load-balancer-controller"
_LOOK_EVERY, _LOOP_EVERY, _RENEW_EVERY, _LONGEST_BACKOFF = 0.3, 0.03, 2, 1000


@dataclass
class _Turn:
    """An object is reconciled when its inputs change, and again when it is due."""

    inputs: object = None
    due: float = math.inf
    failures: int = 0


def _is_releasing(binding: Object) -> bool:
    return "deletionTimestamp" in binding["metadata"] and FINALIZER in binding["metadata"].get(
        "finalizers", ()
    )


class LoadBalancerController:
    """Runs in this process between `start` and `stop`, or inside a `with` block, which also uninstalls it.

    Its AWS calls carry the access key `key`, and are those of the IAM role `role`, which may do everything
    until a test attaches a Deny. A `security_group` stands for its load balancers': the bindings that it
    makes for an Ingress then ask for rules. `requeue` is how often it reads health while a gate waits.
    """

    def __init__(
        self,
        api: Api,
        aws: Aws,
        *,
        cluster_name: str = "sandbox",
        namespace: str = "kube-system",
        watch_namespace: str = "",
        security_group: str = "",
        webhooks: bool = True,
        inject_gates: bool = True,
        requeue: float = 1,
        key: str = "upstream",
    ) -> None:
        self.inject_gates = inject_gates  # read at each start, as a flag is
        self.key, self.role = key, aws.sts.add_role(NAME, account=ACCOUNT)
        self.writes: list[str] = []  # to Kubernetes, but for Events and its Lease
        self.errors: list[str] = []  # what it would have logged
        aws.sts.run_as(key, self.role)
        aws.iam.attach(self.role, ALLOW_ALL)
        self._api, self._aws, self._namespace, self._watched = api, aws, namespace, watch_namespace
        self._cluster_name, self._security_group = cluster_name, security_group
        self._webhooks, self._requeue = webhooks, requeue
        self._stopping = threading.Event()
        self._admission: Admission | None = None
        self._loops: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.uninstall()

    def start(self) -> Self:
        """Each start begins with empty caches and no back-off."""
        context = Context(self._api, self._aws, self.key, self.writes)
        annotations = {"eks.amazonaws.com/role-arn": self.role}
        self._api.apply(
            manifest("v1", "ServiceAccount", NAME, self._namespace, metadata={"annotations": annotations})
        )
        if self._webhooks:
            self._admission = Admission(context, self.inject_gates)
            self._api.apply(self._admission.configuration())
            time.sleep(1)  # The API server learns of it from a watch, and nothing shows that it has.
        self._stopping.clear()
        identity = f"{NAME}-0_{uuid.uuid4()}"
        self._renew(identity)
        threads = ThreadPoolExecutor(2, NAME)
        self._loops = [
            threads.submit(self._repeat, lambda: self._renew(identity), _RENEW_EVERY),
            threads.submit(self._repeat, self._reconciler(context), _LOOK_EVERY),
        ]
        threads.shutdown(wait=False)
        return self

    def stop(self) -> None:
        """As when it is scaled to zero: the Lease is left to expire, and the webhooks stay configured."""
        self._stopping.set()
        admission, self._admission = self._admission, None
        if admission:
            admission.stop()
        while self._loops:
            self._loops.pop().result()

    def restart(self) -> None:
        self.stop()
        self.start()

    def uninstall(self) -> None:
        self.stop()
        if self._api.get("MutatingWebhookConfiguration", CONFIGURATION):
            self._api.delete("MutatingWebhookConfiguration", CONFIGURATION)

    def binding_of(self, ingress: str, namespace: str = "default") -> Object:
        """Waits until an Ingress with one backend has its binding."""

        def bindings() -> list[Object]:
            stack = "ingress.k8s.aws/stack-name"
            found = self._api.list(BINDING, namespace)
            return [obj for obj in found if obj["metadata"].get("labels", {}).get(stack) == ingress]

        (binding,) = eventually(bindings, what=f"a binding for Ingress {ingress}")
        return binding

    def group_of(self, ingress: str, namespace: str = "default") -> Group:
        return self._aws.elb.groups[self.binding_of(ingress, namespace)["spec"]["targetGroupARN"]]

    def _repeat(self, work: Callable[[], bool | None], pause: float) -> None:
        """`work` returns True to be run again at once."""
        hurried = None
        while not self._stopping.wait(_LOOP_EVERY if hurried else pause):
            try:
                hurried = work()
            except (Refused, OSError) as error:
                self.errors.append(str(error))

    def _renew(self, identity: str) -> None:
        renewed = now("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": identity, "leaseDurationSeconds": 15, "renewTime": renewed}
        self._api.apply(
            manifest("coordination.k8s.io/v1", "Lease", f"{NAME}-leader", self._namespace, spec=spec)
        )

    def _reconciler(self, context: Context) -> Callable[[], bool]:
        bindings, ingresses = Bindings(context, self._cluster_name), Ingresses(context, self._security_group)
        turns: dict[str, _Turn] = {}  # by uid

        def take_turn(
            obj: Object, inputs: object, reconcile: Callable[[Object, View], bool], view: View
        ) -> None:
            turn = turns.setdefault(obj["metadata"]["uid"], _Turn())
            inputs = inputs, obj["metadata"].get("deletionTimestamp")
            if inputs == turn.inputs and time.monotonic() < turn.due:
                return
            turn.inputs = inputs
            try:
                wait, turn.failures = math.inf if reconcile(obj, view) else self._requeue, 0
            except (Refused, OSError, *AWS_ERRORS) as error:
                self.errors.append(f"{'/'.join(name_of(obj))}: {error}")
                wait, turn.failures = min(_LOOK_EVERY * 2**turn.failures, _LONGEST_BACKOFF), turn.failures + 1
            turn.due = time.monotonic() + wait

        def look() -> bool:
            view = View.read(self._api, self._watched)
            for binding in view.bindings.values():
                # Any change to a binding that is being deleted wakes it, past its back-off.
                version = _is_releasing(binding) and binding["metadata"]["resourceVersion"]
                take_turn(binding, (checkpoint(binding, view), version), bindings.reconcile, view)
            services = {name: service["spec"] for name, service in view.services.items()}
            for ingress in filter(is_ours, view.ingresses.values()):
                inputs = ingress["spec"], ingress["metadata"].get("annotations"), services
                take_turn(ingress, inputs, ingresses.reconcile, view)
            return any(map(_is_releasing, view.bindings.values()))

        return look
