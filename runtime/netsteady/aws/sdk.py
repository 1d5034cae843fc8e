"""The calls into boto3. They block, so they run in threads."""

import functools
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import boto3
import botocore.parsers
import botocore.session
from botocore import exceptions, xform_name
from botocore.config import Config

from netsteady.aws.bulkhead import READ_TIMEOUT, THREADS
from netsteady.model.errors import AwsError, NotSent
from netsteady.model.objects import Json

NO_CREDENTIALS = "NoCredentialsError"
_REQUEST_ID = re.compile(r"[ ,;(]*request ?id:? *[\w-]+[^)]*\)?", re.IGNORECASE)
_SDK_ERRORS = (exceptions.BotoCoreError, exceptions.ClientError, botocore.parsers.ResponseParserError)
# Clients are shared, so their one hook finds each thread's request here.
_before_send: ContextVar[Callable[[], None]] = ContextVar("before_send")


class Sdk:
    def __init__(self, region: str, endpoints: Mapping[str, str]) -> None:
        self._models = botocore.session.get_session()  # boto3 shows no model until it has made a client
        self._region, self._endpoints = region, endpoints
        self._lock = threading.Lock()  # a session is not thread-safe; its clients are

    @functools.cached_property
    def session(self) -> Any:
        """Made at first use, so that a bad $AWS_PROFILE is reported like any other lack of credentials."""
        # boto3 does not read $AWS_REGION, and without a region it would exchange a web identity token
        # (IRSA) at the global STS endpoint, which is in us-east-1 and out of reach of a private cluster.
        return boto3.Session(region_name=self._region, botocore_session=self._models)

    def client(self, service: str, keys: Mapping[str, str]) -> Any:
        """Without `keys`, the client signs with the pod's own credentials, which boto3 refreshes."""
        config = Config(
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=5,
            read_timeout=READ_TIMEOUT,
            max_pool_connections=THREADS,
            user_agent_extra="netsteady",
        )
        with self._lock:
            try:
                # Without this, a client made while no credentials are to be had would never get any.
                if not keys and self.session.get_credentials() is None:
                    raise exceptions.NoCredentialsError
            except (*_SDK_ERRORS, OSError, ValueError) as error:
                raise _no_credentials(error) from None
            try:
                endpoint = self._endpoints.get(str(self._models.get_service_model(service).service_id))
                client = self.session.client(service, endpoint_url=endpoint, config=config, **keys)
            except (exceptions.BotoCoreError, ValueError) as error:
                raise AwsError(400, type(error).__name__, str(error)) from error
        client.meta.events.register("before-send", lambda **_: _before_send.get()())
        return client

    def paging(self, service: str, operation: str) -> Any:
        with self._lock:
            return self._models.get_paginator_model(service).get_paginator(operation)


def attempt(client: Any, operation: str, params: Json, checks: Sequence[Callable[[], None]]) -> Json:
    """One request. `checks` run once it is signed, since refreshing credentials can outlast a Lease."""
    signed = False

    def before_send() -> None:
        nonlocal signed
        signed = True
        for check in checks:
            check()

    _before_send.set(before_send)
    try:
        return dict(getattr(client, xform_name(operation))(**params))
    except exceptions.ParamValidationError as error:
        raise AwsError(400, "InvalidParameters", " ".join(str(error).split())) from None
    except (*_SDK_ERRORS, OSError, ValueError) as error:
        # An error before signing comes from the source of credentials, and says nothing of this call.
        if not signed:
            raise _no_credentials(error) from None
        raise _translated(error).of(f"AWS {client.meta.service_model.service_id}", operation) from None


def _translated(error: Any) -> AwsError:
    if not isinstance(error, exceptions.ClientError):
        return AwsError(0, type(error).__name__, str(error))
    reply = error.response
    status, details = reply["ResponseMetadata"].get("HTTPStatusCode", 0), reply.get("Error", {})
    message = _REQUEST_ID.sub("", details.get("Message") or reply.get("message") or "")
    return AwsError(status, details.get("Code") or str(status), message, reply.get("retryAfterSeconds", 0))


def _no_credentials(error: Exception) -> AwsError:
    cause = _translated(error)
    if isinstance(error, exceptions.ClientError):
        passing, message = cause.transient, f"cannot get credentials from STS: {cause}"
    else:
        passing = isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
        message = cause.message
    return NotSent(NO_CREDENTIALS, message) if passing else AwsError(403, NO_CREDENTIALS, message)
