"""The way from the product's `Aws` to the sandbox's stand-in, in place of boto3 and HTTP."""

import asyncio
import functools
import time
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import NamedTuple

import msgspec
from botocore import xform_name

from netsteady.aws.bulkhead import READ_TIMEOUT
from netsteady.model.errors import AwsError
from netsteady_sandbox.aws import Call, Hangup, Refusal
from netsteady_sandbox.aws.calls import OWN_KEY, PRODUCT_KEY
from netsteady_sandbox.aws.services import LOADER, SERVICES
from netsteady_sandbox.aws.wire import protocol_of

_SIGNING_NAMES = {service.client_name: name for name, service in SERVICES.items()}


class Attempt(NamedTuple):
    at: float
    operation: str
    params: dict


class Account:
    """The faults are by operation. `hung` also takes boto3's names for whole APIs."""

    def __init__(self, aws):
        self.aws, self.latency = aws, 0.03
        self.calls = []  # every attempt that reached AWS, but for the check of credentials
        self.errors = {}
        self.hung = set()
        self.lost_replies = set()  # these take effect, and then fail
        self.on_write = []  # called with each attempt that has changed something

    def client(self, service):
        """Has boto3's methods, for a test's own calls, which no fault strikes."""
        operations = _model(service).operation_names
        own = functools.partial(self._own_call, service)
        return SimpleNamespace(**{xform_name(name): functools.partial(own, name) for name in operations})

    async def send(self, service, operation, params, key=PRODUCT_KEY, token=""):
        await asyncio.sleep(self.latency / 2)
        attempt = Attempt(time.monotonic(), operation, params)
        self.calls += [attempt] if operation != "GetCallerIdentity" else []
        while service in self.hung or operation in self.hung:
            if time.monotonic() - attempt.at >= READ_TIMEOUT:
                raise AwsError(0, "ReadTimeoutError", "no reply came")
            await asyncio.sleep(1)
        if error := self.errors.get(operation):
            raise error
        call = Call(_SIGNING_NAMES[service], operation, _copy(params), key, time=time.monotonic())
        reply = self._perform(service, call, token)
        for listener in list(self.on_write) if call.mutates else ():
            listener(attempt)
        await asyncio.sleep(self.latency / 2)
        if operation in self.lost_replies:
            raise AwsError(0, "ConnectionClosedError", "no reply came")
        return reply | {"ResponseMetadata": {"HTTPStatusCode": 200}}

    def _own_call(self, service, operation, /, **params):
        return self._perform(service, Call(_SIGNING_NAMES[service], operation, _copy(params), OWN_KEY))

    def _perform(self, service, call, token=""):
        model = _model(service)
        operation = model.operation_model(call.operation)
        try:
            return _with_times(self.aws.dispatch(call, operation, token), operation.output_shape)
        except Refusal as refusal:
            protocol = protocol_of(model)
            call.error, call.message = protocol.code(refusal), str(refusal)
            raise AwsError(protocol.error(refusal).status, call.error, call.message) from None
        except Hangup:
            call.error = "Hangup"
            raise AwsError(0, "ConnectionClosedError", "no reply came") from None


class Sdk:
    """In place of `netsteady.aws.sdk.Sdk`, for one process."""

    def __init__(self, account):
        self.account, self.connected = account, True

    def client(self, service, keys):
        signed = keys.get("aws_access_key_id", PRODUCT_KEY), keys.get("aws_session_token", "")
        meta = SimpleNamespace(service_model=_model(service))
        return SimpleNamespace(sdk=self, service=service, signed=signed, meta=meta, close=lambda: None)

    def paging(self, service, operation):
        return LOADER.load_service_model(service, "paginators-1")["pagination"][operation]


async def attempt(client, operation, params, checks):
    """In place of `netsteady.aws.sdk.attempt`."""
    if not client.sdk.connected:
        raise AwsError(403, "ProcessEnded", "the process that makes this call has ended")
    for check in checks:
        check()
    return await client.sdk.account.send(client.service, operation, params, *client.signed)


def _model(service):
    return SERVICES[_SIGNING_NAMES[service]].model


def _copy(params):
    return msgspec.json.decode(msgspec.json.encode(params))


def _with_times(value, shape):
    """boto3 gives each timestamp as a datetime."""
    if shape is None or not _has_times(shape):
        return value
    if shape.type_name == "structure":
        return {name: _with_times(member, shape.members[name]) for name, member in value.items()}
    if shape.type_name == "list":
        return [_with_times(item, shape.member) for item in value]
    return datetime.fromisoformat(value) if isinstance(value, str) else datetime.fromtimestamp(value, UTC)


@functools.cache
def _has_times(shape):
    if shape.type_name == "structure":
        return any(map(_has_times, shape.members.values()))
    return _has_times(shape.member) if shape.type_name == "list" else shape.type_name == "timestamp"
