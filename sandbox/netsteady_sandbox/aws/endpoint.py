"""The one endpoint: it finds a request's stand-in, records the call and lets a test disturb it."""

import os
import re
import threading
from typing import Any, Self

from .account import ACCOUNT, REGION
from .backend import Backend
from .calls import OWN_KEY, PRODUCT_KEY, Call, Hangup, Interceptor, Json, Refusal
from .ec2 import Ec2
from .elb import Elb
from .faults import Faults
from .iam import Iam
from .lattice import Lattice
from .server import Server
from .services import LOADER, SERVICES, Operation, require_service, throttled
from .sts import Sts
from .throttle import Throttle
from .wire import Malformed, Request, Response, project, protocol_of, validate

_CREDENTIAL = re.compile(r"Credential=(?P<key>[^/]+)/\d+/[^/]*/(?P<service>[^/]+)/")
_SERVED_TO_OTHER_ACCOUNTS = ("elasticloadbalancing", "sts")
_AWKWARD_SECONDS = 1.0
_DRAINING_SECONDS = 5.0


class Aws:
    """Serves from the moment it is made until `stop`. Without `listen`, calls come only through `dispatch`.

    A `realistic` one is as awkward as AWS's documentation allows: reads lag writes, Lattice's resources
    take time to be created and deleted and cannot be used meanwhile, its targets are INITIAL at first, and
    ELB's targets take time to drain. Give a `host` other than loopback only inside a network namespace.

    `intercept(call, proceed)` runs for every recorded call, in that call's thread and under no lock.
    `proceed()` carries the call out and returns its result. So a hook can:

    - fail the call: raise a `Refusal`, `throttled(call)` or `server_error(call)` and never proceed;
    - lose the reply: proceed, then raise `Hangup` or `server_error(call)`;
    - delay the call or its reply: sleep before or after it proceeds.
    """

    def __init__(self, host: str = "127.0.0.1", *, realistic: bool = False, listen: bool = True) -> None:
        self.calls: list[Call] = []  # in order of arrival, refused ones too
        self.intercept: Interceptor = lambda call, proceed: proceed()
        self.faults = Faults()
        self.sts = Sts()
        self.iam = Iam(self.sts)
        self.ec2 = Ec2()
        self.elb = Elb(self.ec2)
        self.lattice = Lattice(self.calls)
        self._backends: dict[str, Backend] = {
            "sts": self.sts,
            "iam": self.iam,
            "ec2": self.ec2,
            "elasticloadbalancing": self.elb,
            "vpc-lattice": self.lattice,
            "tagging": self.lattice,
            "acm": self.lattice,
        }
        if realistic:
            self.elb.read_lag = self.ec2.read_lag = self.lattice.read_lag = _AWKWARD_SECONDS
            self.lattice.delay = self.lattice.first_check = _AWKWARD_SECONDS
            self.lattice.conflicts = True
            self.elb.drained_after = _DRAINING_SECONDS
        self._throttle = Throttle()
        self._clients: dict[str, Any] = {}
        self._clients_lock = threading.Lock()
        self._server = Server(self._answer, host) if listen else None
        self.url = self._server.url if self._server else ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> None:
        self.faults.end()
        if self._server:
            self._server.stop()
        for client in self._clients.values():
            client.close()

    def environment(self) -> dict[str, str]:
        """Variables that send a process's AWS calls here, and keep it from the user's own AWS files."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ACCESS_KEY_ID": PRODUCT_KEY,
            "AWS_SECRET_ACCESS_KEY": "unused",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def client(self, name: str) -> Any:
        """A client for a test's own calls, which are not recorded, intercepted or throttled."""
        with self._clients_lock:
            if name not in self._clients:
                self._clients[name] = self.new_client(name, OWN_KEY)
            return self._clients[name]

    def new_client(self, name: str, key: str = PRODUCT_KEY, token: str | None = None) -> Any:
        """A client that never retries, and whose calls count as the product's."""
        # Imported here because it is slow, and the endpoint has no need of it.
        from botocore.config import Config
        from botocore.session import Session

        # The user's profile has no say: it may not exist, or may name a program that fetches credentials.
        ignored = {"profile": None, "config_file": os.devnull, "credentials_file": os.devnull}
        session = Session({setting: (None, None, value, None) for setting, value in ignored.items()})
        session.register_component("data_loader", LOADER)
        return session.create_client(
            name,
            REGION,
            endpoint_url=self.url,
            aws_access_key_id=key,
            aws_secret_access_key="unused",
            aws_session_token=token,
            config=Config(proxies={}, retries={"total_max_attempts": 1}, defaults_mode="legacy"),
        )

    def writes(self, since: int = 0) -> tuple[str, ...]:
        """Each write attempted from position `since` of `calls`, as "service Operation"."""
        return tuple(f"{call.service} {call.operation}" for call in self.calls[since:] if call.mutates)

    def throttle(self, service: str, operations: str = "", *, rate: float | None, burst: int = 0) -> None:
        """Has the operations whose names start with a match of a regular expression share a token bucket.

        `service` is a signing name. A `rate` and `burst` of 0 refuse every call; a `rate` of None lifts
        the limit.
        """
        require_service(service)
        self._throttle.limit(service, operations, rate, burst)

    def _answer(self, request: Request) -> Response:
        credential = _CREDENTIAL.search(request.headers.get("Authorization", ""))
        if credential is None or credential["service"] not in SERVICES:
            problem = f"The sandbox serves only requests that are signed for {', '.join(SERVICES)}.\n"
            return Response(403, {"Content-Type": "text/plain"}, problem.encode())
        service = SERVICES[credential["service"]]
        protocol = protocol_of(service.model)
        try:
            operation, params = protocol.parse(request)
        except ValueError as problem:
            return protocol.error(Refusal(service.invalid, str(problem)))

        call = Call(credential["service"], operation.name, params, credential["key"])
        try:
            result = self.dispatch(call, operation, request.headers.get("X-Amz-Security-Token", ""))
        except Refusal as refusal:
            call.error, call.message = protocol.code(refusal), str(refusal)
            return protocol.error(refusal)
        except Hangup:
            call.error = "Hangup"
            raise
        return protocol.reply(operation, result)

    def dispatch(self, call: Call, operation: Operation, token: str) -> Json:
        """Serves a call that has been parsed. Raises Refusal or Hangup."""
        if call.key == OWN_KEY:
            return self._perform(call, operation)
        self.calls.append(call)
        call.account = self.sts.authenticate(call.key, token)
        if call.account != ACCOUNT and call.service not in _SERVED_TO_OTHER_ACCOUNTS:
            raise Refusal("AccessDenied", f"a role of another account may not call {call.service}", 403)
        if not self._throttle.admits(call):
            raise throttled(call)
        self.iam.authorize(call, self._backends[call.service].describe)
        self.faults.strike(call)
        return self.intercept(call, lambda: self._perform(call, operation))

    def _perform(self, call: Call, operation: Operation) -> Json:
        try:
            if operation.input_shape is not None:
                validate(call.params, operation.input_shape, call.operation)
        except Malformed as problem:
            raise Refusal(SERVICES[call.service].invalid, str(problem)) from None
        backend = self._backends[call.service]
        with backend.lock:
            result = backend.perform(call)
            return project(result, operation.output_shape) if operation.output_shape is not None else {}
