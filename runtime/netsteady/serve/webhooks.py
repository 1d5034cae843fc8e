"""Admission webhooks over TLS."""

import base64
import functools
import ssl
from collections.abc import Mapping
from typing import Any

import msgspec
from aiohttp import web

from netsteady.base.logs import log
from netsteady.model.admission import AdmissionRequest, AdmissionResponse, Undecided, Webhook
from netsteady.model.errors import RemoteError, Unavailable
from netsteady.serve.tls import Certificates

# An update carries two objects, each of which the API server limits to 3 MiB.
MAX_REVIEW = 7 << 20


class _Review(msgspec.Struct):
    request: AdmissionRequest


def webhook_app(webhooks: Mapping[str, Webhook], *, dry_run: bool) -> web.Application:
    app = web.Application(client_max_size=MAX_REVIEW)
    for path, webhook in webhooks.items():
        app.router.add_post(path, functools.partial(_answer, _admit if dry_run else webhook))
    return app


def rotating_context(certificates: Certificates) -> ssl.SSLContext:
    def before_handshake(connection: Any, *_: object) -> None:
        connection.context = certificates.current().server_context

    context = certificates.current().server_context
    context.sni_callback = before_handshake
    return context


async def _admit(request: AdmissionRequest) -> AdmissionResponse:
    return AdmissionResponse()


async def _answer(webhook: Webhook, request: web.Request) -> web.Response:
    if (request.content_length or 0) > MAX_REVIEW:
        raise web.HTTPRequestEntityTooLarge(MAX_REVIEW, request.content_length or 0)
    try:
        asked = msgspec.json.decode(await request.read(), type=_Review).request
        answer = await webhook(asked)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"not a valid AdmissionReview: {error}\n") from None
    except Undecided as cause:
        raise web.HTTPServiceUnavailable(text=f"netsteady is starting: {cause}\n") from None
    except (RemoteError, Unavailable) as error:
        answer = AdmissionResponse(denial=str(error))
    response: dict[str, Any] = {"uid": asked.uid, "allowed": not answer.denial, "warnings": answer.warnings}
    if answer.denial:
        log.info("admission denied", path=request.path, namespace=asked.namespace, cause=answer.denial)
        response["status"] = {"code": 403, "message": answer.denial}
    elif answer.patch:
        patch = base64.b64encode(msgspec.json.encode(answer.patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": patch}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=msgspec.json.encode(review), content_type="application/json")
