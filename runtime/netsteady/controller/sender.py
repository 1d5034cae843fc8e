"""Sends one write, and says how it went. Every write of every service passes through here."""

import contextlib
from collections.abc import Callable

import msgspec

from netsteady.base import metrics
from netsteady.base.logs import log
from netsteady.base.priority import CurrentPriority
from netsteady.controller.runtime import Runtime
from netsteady.model.errors import AwsError, Halted, KubeError, RemoteError, Unavailable
from netsteady.model.keys import Key
from netsteady.model.objects import Object
from netsteady.plan import AwsCall, KubeCall, Outcome, Result, Write

Check = Callable[[], None]  # raises Halted

_METHODS = {"create": "POST", "delete": "DELETE"}


async def send(runtime: Runtime, key: Key, write: Write, check: Check) -> Outcome:
    if isinstance(write.call, KubeCall):
        outcome = await _send_to_kubernetes(runtime, write.call, check)
    else:
        outcome = await _send_to_aws(runtime, write, write.call, check)
    if outcome.result is not Result.SKIPPED:
        error = str(outcome.error or "")
        runtime.journal.record(key, write, outcome.result, error)
        if isinstance(write.call, KubeCall):
            metrics.WRITES.labels("kubernetes", write.action, outcome.result).inc()
        # `netsteady writes --since` reads these lines back.
        fields = {
            "key": str(key),
            "action": write.action,
            "target": write.target,
            "reason": write.reason,
            "traffic": write.traffic,
            "system": write.system,
            "pods": list(map(str, write.pods)),
        }
        if outcome.result in (Result.APPLIED, Result.OUTDATED):
            log.info("write", result=outcome.result, **fields)
        else:
            log.warning("write", result=outcome.result, cause=error, **fields)
    return outcome


def _failure(error: RemoteError) -> Outcome:
    return Outcome(Result.UNKNOWN if error.outcome_unknown else Result.REFUSED, error=error.detached())


async def _send_to_kubernetes(runtime: Runtime, call: KubeCall, check: Check) -> Outcome:
    stores = runtime.stores_for(call.resource, call.key)
    name = "" if call.verb == "create" else call.key.name
    path = call.resource.path(call.key.namespace, name, call.subresource, stores[0].version if stores else "")
    content_type = "application/json" if call.verb in _METHODS else f"application/{call.verb}-patch+json"
    try:
        with contextlib.ExitStack() as stack:
            own_writes = [stack.enter_context(store.writing(call.key)) for store in stores]
            reply = await runtime.kube.request(
                _METHODS.get(call.verb, "PATCH"), path, body=call.body, content_type=content_type, check=check
            )
            decoded = msgspec.json.decode(reply)
            # DELETE returns the object only if a finalizer keeps it.
            gone = decoded.get("kind") == "Status"
            for store, own_write in zip(stores, own_writes, strict=True):
                store.landed(own_write, None if gone else reply)
        return Outcome(Result.APPLIED, decoded)
    except Halted:
        return Outcome(Result.SKIPPED)
    except msgspec.DecodeError as error:
        return _failure(KubeError(0, "BadReply", str(error)))
    except KubeError as error:
        if _planned_from_the_past(call, error):
            with contextlib.suppress(KubeError, Unavailable):
                found = [await store.read(call.key) for store in stores]
                if not (error.status == 404 and any(_is_addressed(call, obj) for obj in found)):
                    return Outcome(Result.OUTDATED, error=error)
        return _failure(error)


def _planned_from_the_past(call: KubeCall, error: KubeError) -> bool:
    wrong_uid = error.status == 422 and "metadata.uid" in error.message
    return error.status == 409 or wrong_uid or (error.status == 404 and call.verb != "create")


def _is_addressed(call: KubeCall, found: Object | None) -> bool:
    """Whether `found` is the call's object. If so, a 404 was for something else, such as /status."""
    uid = {**call.body.get("preconditions", {}), **call.body.get("metadata", {})}.get("uid")
    return found is not None and found.metadata.uid == uid


async def _send_to_aws(runtime: Runtime, write: Write, call: AwsCall, check: Check) -> Outcome:
    assert runtime.aws, "a service that plans AWS calls sets runtime.aws"
    failures: list[AwsError] = []

    def count_failure(error: AwsError) -> None:
        failures.append(error)
        metrics.WRITES.labels("aws", write.action, _failure(error).result).inc()

    try:
        reply = await runtime.aws.call(
            call.service,
            call.operation,
            call.params,
            role=call.role,
            priority=None if write.priority is None else CurrentPriority(write.priority),
            check=check,
            on_retry=count_failure,
        )
    except AwsError as error:
        count_failure(error)
    except Halted:
        if not failures:
            return Outcome(Result.SKIPPED)
    else:
        metrics.WRITES.labels("aws", write.action, Result.APPLIED).inc()
        return Outcome(Result.APPLIED, reply)
    # A refusal of the last attempt says nothing about an earlier one whose reply was lost.
    unknown = any(error.outcome_unknown for error in failures)
    return Outcome(Result.UNKNOWN if unknown else Result.REFUSED, error=failures[-1].detached())
