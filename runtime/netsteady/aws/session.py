"""boto3 in a bounded thread pool.

Retries and paging happen here, on the event loop, and not inside boto3: each attempt must take a
token, and a write must not be tried again by a thread once the Lease has been lost.
"""

import asyncio
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import botocore.parsers
import botocore.session
from botocore import exceptions, xform_name
from botocore.config import Config

from netsteady.aws import budget, metrics
from netsteady.aws.budget import Bucket, Limit
from netsteady.base.backoff import Backoff
from netsteady.base.priority import CurrentPriority, current_priority
from netsteady.model.errors import AwsError
from netsteady.model.objects import Json
from netsteady.plan import Role

SHADOW_SHARE = budget.SHADOW_SHARE
_THREADS = 16
_CREDENTIALS_MARGIN = 30
_FIRST_RETRY, _LONGEST_RETRY = 0.025, 2.5
_REQUEST_ID = re.compile(r"[ ,;(]*request ?id:? *[\w-]+[^)]*\)?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class _Client:
    boto: Any
    expires: float = float("inf")  # seconds since the epoch


class Aws:
    """Every failure is an AwsError. Reads take their urgency from the pass that makes them."""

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
        # Hears of each call that failed for good, by operation, whatever its caller makes of that.
        self.on_failure: Callable[[str, AwsError], None] = lambda operation, error: None
        self._buckets = [Bucket(limit) for limit in limits]
        self._endpoints, self._max_attempts = endpoints or {}, max(1, max_attempts)
        self._session_name = session_name
        self._botocore = botocore.session.get_session()
        self._session_lock = threading.Lock()  # a session is not thread-safe; its clients are
        self._clients: dict[tuple[str, Role | None], _Client] = {}
        self._building: dict[tuple[str, Role | None], asyncio.Lock] = {}
        self._threads = ThreadPoolExecutor(_THREADS, "aws")

    async def call(
        self,
        service: str,
        operation: str,
        params: Mapping[str, Any] | None = None,
        *,
        role: Role | None = None,
        max_attempts: int | None = None,
        urgency: CurrentPriority | None = None,
        check: Callable[[], None] | None = None,
        on_retry: Callable[[AwsError], None] | None = None,
    ) -> Json:
        """For reads; writes belong in plans. `check` runs just before each attempt and may raise."""
        client = await self._client(service, role)
        model = client.meta.service_model
        params = dict(params or {})
        for member in model.operation_model(operation).idempotent_members:
            params.setdefault(member, str(uuid.uuid4()))  # boto3 would make a new one for each attempt
        labels = str(model.service_id), operation
        buckets = [bucket for bucket in self._buckets if bucket.covers(*labels)]
        began, retries, backoff = time.monotonic(), 0, Backoff(_FIRST_RETRY, _LONGEST_RETRY)
        while True:
            for bucket in buckets:
                await bucket.take(urgency or current_priority())
            sent = time.monotonic()
            try:
                reply = await self._in_thread(_attempt, client, operation, params, check)
            except AwsError as error:
                metrics.count_attempt(labels, error.status, error, time.monotonic() - sent)
                for bucket in buckets if error.throttled else ():
                    bucket.throttled()
                if not error.transient or retries + 1 >= (max_attempts or self._max_attempts):
                    metrics.count_call(labels, error.status, error, time.monotonic() - began, retries)
                    self.on_failure(operation, error)
                    raise
                if on_retry:
                    on_retry(error)
                await asyncio.sleep(backoff.next(error.retry_after))
                retries += 1
            else:
                status = reply.pop("ResponseMetadata")["HTTPStatusCode"]
                metrics.count_attempt(labels, status, None, time.monotonic() - sent)
                metrics.count_call(labels, status, None, time.monotonic() - began, retries)
                return dict(reply)

    async def list_all(
        self,
        service: str,
        operation: str,
        params: Mapping[str, Any] | None = None,
        *,
        role: Role | None = None,
    ) -> list[Json]:
        """The items of every page. One failed page fails it all."""
        paging = await self._in_thread(self._paging, service, operation)
        params, items = dict(params or {}), []
        while True:
            reply = await self.call(service, operation, params, role=role)
            items += reply.get(paging["result_key"], ())
            if not (token := reply.get(paging["output_token"])):
                return items
            params[paging["input_token"]] = token

    async def _in_thread(self, function: Callable[..., Any], *args: Any) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._threads, function, *args)

    async def _client(self, service: str, role: Role | None) -> Any:
        async with self._building.setdefault((service, role), asyncio.Lock()):
            client = self._clients.get((service, role))
            if client is None or client.expires - _CREDENTIALS_MARGIN < time.time():
                client = self._clients[service, role] = await self._build(service, role)
            return client.boto

    async def _build(self, service: str, role: Role | None) -> _Client:
        if role is None:
            return _Client(await self._in_thread(self._new_client, service, {}))
        params = {"RoleArn": role.arn, "RoleSessionName": self._session_name}
        if role.external_id:
            params["ExternalId"] = role.external_id
        try:
            granted = (await self.call("sts", "AssumeRole", params))["Credentials"]
        except AwsError as error:
            # Validation messages quote the offending value. The code is our own, so that nobody takes
            # a ValidationError about the role for one about the call that it was needed for.
            message = str(error).replace(role.external_id or "\0", "<external id>")
            code = error.code if error.transient else "AssumeRoleFailed"
            raise AwsError(error.status, code, f"cannot assume {role.arn}: {message}") from None
        keys = {
            "aws_access_key_id": granted["AccessKeyId"],
            "aws_secret_access_key": granted["SecretAccessKey"],
            "aws_session_token": granted["SessionToken"],
        }
        return _Client(
            await self._in_thread(self._new_client, service, keys), granted["Expiration"].timestamp()
        )

    def _new_client(self, service: str, keys: Mapping[str, str]) -> Any:
        config = Config(
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=5,
            read_timeout=15,
            max_pool_connections=_THREADS,
            user_agent_extra="netsteady",
        )
        with self._session_lock:
            try:
                # Without this, a client made while no credentials are to be had would never get any.
                if not keys and self._botocore.get_credentials() is None:
                    raise exceptions.NoCredentialsError
                endpoint = self._endpoints.get(str(self._botocore.get_service_model(service).service_id))
                return self._botocore.create_client(
                    service, self.region, endpoint_url=endpoint, config=config, **keys
                )
            except (exceptions.BotoCoreError, ValueError) as error:
                raise AwsError(403, type(error).__name__, str(error)) from error

    def _paging(self, service: str, operation: str) -> Any:
        with self._session_lock:
            return self._botocore.get_paginator_model(service).get_paginator(operation)


def _attempt(client: Any, operation: str, params: Json, check: Callable[[], None] | None) -> Json:
    if check:
        check()
    try:
        return dict(getattr(client, xform_name(operation))(**params))
    except exceptions.ClientError as error:
        reply = error.response
        status, details = reply["ResponseMetadata"].get("HTTPStatusCode", 0), reply.get("Error", {})
        message = _REQUEST_ID.sub("", details.get("Message") or reply.get("message") or "")
        code = details.get("Code") or str(status)
        raise AwsError(status, code, message, reply.get("retryAfterSeconds", 0)) from None
    except exceptions.ParamValidationError as error:
        raise AwsError(400, "InvalidParameters", " ".join(str(error).split())) from None
    except (exceptions.BotoCoreError, botocore.parsers.ResponseParserError) as error:
        raise AwsError(0, type(error).__name__, str(error)) from None
