"""Calls to AWS.

Retries and paging happen here, on the event loop, and not inside botocore: each attempt must take a
token, and a write must not be tried again by a thread once the Lease has been lost.
"""

import asyncio
import contextlib
import functools
import math
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from netsteady.aws import metrics
from netsteady.aws.access import AccessFailure, AccessLog
from netsteady.aws.budget import Bucket, Limit, Slowdown
from netsteady.aws.bulkhead import Bulkhead
from netsteady.aws.sdk import Sdk, attempt
from netsteady.base.backoff import Backoff
from netsteady.base.priority import CurrentPriority, current_priority
from netsteady.model.errors import AwsError, NotSent, Unavailable
from netsteady.model.objects import Json
from netsteady.plan import Role

ROLE_IDLE = 900.0  # seconds without a call after which an assumed role's client and threads are released
_RENEWAL_MARGIN = 300
_ROLE_WAIT = 0.25  # seconds for which workers wait for STS
_ROLE_FAILED = "AssumeRoleFailed"
_FIRST_RETRY, _LONGEST_RETRY = 0.025, 2.5
_RETRYING = 15  # seconds after the first attempt at which a call stops trying, and frees its worker


@dataclass(slots=True)
class _Api:
    """One service, as one identity."""

    service: str
    role: Role | None
    bulkhead: Bulkhead
    slowdowns: dict[str, Slowdown] = field(default_factory=dict)  # by operation
    building: asyncio.Lock = field(default_factory=asyncio.Lock)
    client: Any = None
    renew_at: float = -math.inf  # seconds since the epoch
    expires: float = -math.inf
    failure: AwsError | None = None  # of the latest attempt to make the client
    assuming: "asyncio.Task[AwsError | None] | None" = None
    assuming_since: float = 0
    calls: int = 0  # under way
    used_at: float = 0


@dataclass(slots=True)
class _Call:
    api: _Api
    operation: str
    params: Json
    priority: CurrentPriority
    check: Callable[[], None] | None
    on_retry: Callable[[AwsError], None] | None
    labels: tuple[str, str] = field(init=False)

    def __post_init__(self) -> None:
        model = self.api.client.meta.service_model
        self.labels = str(model.service_id), self.operation
        # botocore would make a new token for each attempt.
        for member in model.operation_model(self.operation).idempotent_members:
            self.params.setdefault(member, str(uuid.uuid4()))

    async def send(self) -> tuple[int, Json]:
        """One attempt. Gives the HTTP status and the reply."""
        client, sent = self.api.client, time.monotonic()

        def in_thread(still_awaited: Callable[[], None]) -> Json:
            return attempt(client, self.operation, self.params, [still_awaited, self.check or (lambda: None)])

        try:
            reply = await self.api.bulkhead.request(in_thread)
        except AwsError as error:
            metrics.count_attempt(self.labels, error.status, error, time.monotonic() - sent)
            raise
        status = reply.pop("ResponseMetadata")["HTTPStatusCode"]
        metrics.count_attempt(self.labels, status, None, time.monotonic() - sent)
        return status, reply


class Aws:
    """Every failure is an AwsError. Reads take their priority from the reconcile that makes them."""

    def __init__(
        self,
        region: str,
        *,
        limits: Iterable[Limit] = (),
        endpoints: Mapping[str, str] | None = None,
        max_attempts: int = 10,
        session_name: str = "netsteady",
    ) -> None:
        """`endpoints` are by service id, and beat $AWS_ENDPOINT_URL."""
        self.region = region
        # Called with the operation of each call that finally fails, even if its caller handles the error.
        self.on_failure: Callable[[str, AwsError], None] = lambda operation, error: None
        self.replies: dict[object, Json] | None = None  # if set, no call that succeeds is made again
        self._buckets = [Bucket(limit) for limit in limits]
        self._max_attempts, self._session_name = max(1, max_attempts), session_name
        self._sdk = Sdk(region, endpoints or {})
        self._apis: dict[tuple[str, Role | None], _Api] = {}
        self._paging: dict[tuple[str, str], Any] = {}
        self._access = AccessLog()
        self._swept_at = time.monotonic()

    @property
    def busy(self) -> bool:
        """Whether any call is under way, such as one that its reconcile has stopped waiting for."""
        return any(api.calls for api in self._apis.values())

    def access_failures(self) -> list[AccessFailure]:
        """Each lasts until such a call next succeeds, or has not been tried for five minutes."""
        return self._access.current()

    async def check_credentials(self) -> None:
        """Ask AWS who we are, which needs no permission. `access_failures` has the outcome."""
        with contextlib.suppress(AwsError):
            await self.call("sts", "GetCallerIdentity", max_attempts=2, may_be_denied=True)

    async def require_role(self, service: str, role: Role, then: Callable[[], None]) -> None:
        """Raises Unavailable while STS is slow to grant the role, so that no worker waits for it.

        `then` is called once STS has answered. A refusal is left for the next call to meet.
        """
        with self._using(service, role) as api:
            if time.time() < api.expires or (api.failure and not api.failure.transient):
                return
            if api.assuming is None or api.assuming.done():
                api.assuming = asyncio.create_task(self._try_connecting(api))
                api.assuming_since = time.monotonic()
        task, left = api.assuming, api.assuming_since + _ROLE_WAIT - time.monotonic()
        if not (await asyncio.wait([task], timeout=max(0, left)))[0]:
            task.add_done_callback(lambda done: None if done.cancelled() or done.result() else then())
            raise Unavailable(f"STS has not yet answered for {role.arn}")
        if error := task.result():
            raise error.detached()

    async def _try_connecting(self, api: _Api) -> AwsError | None:
        try:
            await self._connect(api)
        except AwsError as error:
            return error.detached() if error.transient else None
        return None

    async def call(
        self,
        service: str,
        operation: str,
        params: Mapping[str, Any] | None = None,
        *,
        role: Role | None = None,
        max_attempts: int | None = None,
        priority: CurrentPriority | None = None,
        check: Callable[[], None] | None = None,
        on_retry: Callable[[AwsError], None] | None = None,
        may_be_denied: bool = False,
    ) -> Json:
        """For reads; writes belong in plans. `check` runs just before each request and may raise.

        `may_be_denied` keeps a denial that the caller can do without out of `access_failures`.
        """
        asked = None if self.replies is None else (service, operation, role, repr(params))
        if self.replies and asked in self.replies:
            return self.replies[asked]
        priority = priority or current_priority()
        try:
            with self._using(service, role) as api:
                await self._connect(api)
                call = _Call(api, operation, dict(params or {}), priority, check, on_retry)
                reply = await self._retrying(call, max_attempts or self._max_attempts)
        except AwsError as error:
            if error.code != _ROLE_FAILED:  # which has been reported as the call to STS that it was
                self._access.note(service, operation, role, None if may_be_denied and error.denied else error)
                self.on_failure(operation, error)
            raise
        self._access.note(service, operation, role, None)
        if self.replies is not None:
            self.replies[asked] = reply
        return reply

    async def list_all(
        self, service: str, operation: str, params: Json | None = None, *, may_be_denied: bool = False
    ) -> list[Json]:
        """The items of every page. One failed page fails it all."""
        if (paging := self._paging.get((service, operation))) is None:
            read = functools.partial(self._sdk.paging, service, operation)
            with self._using(service, None) as api:
                paging = self._paging[service, operation] = await api.bulkhead.run(read)
        params, items = dict(params or {}), []
        while True:
            reply = await self.call(service, operation, params, may_be_denied=may_be_denied)
            items += reply.get(paging["result_key"], ())
            if not (token := reply.get(paging["output_token"])):
                return items
            params[paging["input_token"]] = token

    async def _retrying(self, call: _Call, max_attempts: int) -> Json:
        api, began, retries = call.api, time.monotonic(), 0
        backoff, give_up_at = Backoff(_FIRST_RETRY, _LONGEST_RETRY), math.inf
        buckets = [bucket for bucket in self._buckets if bucket.covers(*call.labels)]
        while True:
            try:
                api.bulkhead.admit()  # first, so that an API that hangs spends no tokens that others share
                if slowdown := api.slowdowns.get(call.operation):
                    await slowdown.take(call.priority)
                for bucket in buckets:
                    await bucket.take(call.priority)
                await self._connect(api)  # a role's credentials may have aged in the queue
                give_up_at = min(give_up_at, time.monotonic() + _RETRYING)
                status, reply = await call.send()
            except AwsError as error:
                if error.throttled:
                    api.slowdowns.setdefault(call.operation, Slowdown(buckets)).throttled()
                    for bucket in () if api.role else buckets:  # another account has its own allowance
                        bucket.throttled()
                if revoked := bool(api.role and error.unauthenticated):
                    api.renew_at = api.expires = -math.inf
                delay = backoff.next(error.retry_after)
                spent = retries + 1 >= max_attempts or time.monotonic() + delay > give_up_at
                may_pass = error.transient or (revoked and not retries)
                if spent or not may_pass or api.bulkhead.failing or error.code == _ROLE_FAILED:
                    metrics.count_call(call.labels, error.status, error, time.monotonic() - began, retries)
                    raise
                if call.on_retry:
                    call.on_retry(error)
                await asyncio.sleep(delay)
                retries += 1
            else:
                metrics.count_call(call.labels, status, None, time.monotonic() - began, retries)
                return reply

    @contextlib.contextmanager
    def _using(self, service: str, role: Role | None) -> Iterator[_Api]:
        self._release_idle_roles()
        if (api := self._apis.get((service, role))) is None:
            name = f"{service} as {role.arn}" if role else service
            api = self._apis[service, role] = _Api(service, role, Bulkhead(name))
        api.calls += 1
        try:
            yield api
        finally:
            api.calls, api.used_at = api.calls - 1, time.monotonic()

    def _release_idle_roles(self) -> None:
        if (now := time.monotonic()) - self._swept_at > ROLE_IDLE / 10:
            self._swept_at = now
            for key, api in list(self._apis.items()):
                if api.role and not api.calls and now - api.used_at > ROLE_IDLE:
                    self._apis.pop(key).bulkhead.close()
                    if api.client:
                        api.client.close()

    async def _connect(self, api: _Api) -> None:
        """Make or renew the client. While one caller renews it, the others go on with the old one."""
        if time.time() < (api.expires if api.building.locked() else api.renew_at):
            return
        failure = api.failure
        async with api.building:
            if time.time() < api.renew_at:
                return
            if api.failure and api.failure is not failure:  # or each queued caller would wait for a hung STS
                raise api.failure.detached()
            try:
                keys, expires = await self._assume(api.role) if api.role else ({}, math.inf)
                api.client = await api.bulkhead.run(functools.partial(self._sdk.client, api.service, keys))
            except AwsError as error:
                if not error.transient or time.time() > api.expires:
                    api.expires, api.failure = -math.inf, error.detached()
                    raise
                api.renew_at = min(api.expires, time.time() + _RENEWAL_MARGIN / 10)
            else:
                api.expires = expires
                api.renew_at = expires - min(_RENEWAL_MARGIN, (expires - time.time()) / 2)

    async def _assume(self, role: Role) -> tuple[dict[str, str], float]:
        params = {"RoleArn": role.arn, "RoleSessionName": self._session_name}
        if role.external_id:
            params["ExternalId"] = role.external_id
        try:
            granted = (await self.call("sts", "AssumeRole", params, may_be_denied=True))["Credentials"]
        except AwsError as error:
            # Validation messages quote the offending value. The code and status are our own, so that nobody
            # takes a ValidationError or a 404 from STS for one about the call that the role was needed for.
            cause = str(error).replace(role.external_id or "\0", "<external id>")
            message = f"cannot assume {role.arn}: {cause}"
            failure = (
                NotSent(_ROLE_FAILED, message) if error.transient else AwsError(403, _ROLE_FAILED, message)
            )
            if not error.unauthenticated:
                self._access.note("sts", "AssumeRole", role, failure)
            raise failure from None
        self._access.note("sts", "AssumeRole", role, None)
        keys = {
            "aws_access_key_id": granted["AccessKeyId"],
            "aws_secret_access_key": granted["SecretAccessKey"],
            "aws_session_token": granted["SessionToken"],
        }
        return keys, granted["Expiration"].timestamp()
