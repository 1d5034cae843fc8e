"""The gRPC server of every process: mutual TLS, reflection, health, and errors as status codes."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from netsteady.base import metrics
from netsteady.base.flags import Address
from netsteady.base.logs import log
from netsteady.model.errors import InvalidRequest, NotFound, RemoteError, StartupError, Unavailable
from netsteady.serve.tls import Certificates, Material

MAX_MESSAGE = 4 << 20
# Pings find a peer that vanished without closing its connection.
KEEPALIVE = (("grpc.keepalive_time_ms", 10_000), ("grpc.keepalive_timeout_ms", 20_000))
_OPTIONS = (
    *KEEPALIVE,
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.max_receive_message_length", MAX_MESSAGE),
    ("grpc.so_reuseport", 0),  # else two servers share a port in silence
)
_CODES: Sequence[tuple[type[Exception], grpc.StatusCode]] = (
    (PermissionError, grpc.StatusCode.PERMISSION_DENIED),
    (NotFound, grpc.StatusCode.NOT_FOUND),
    (Unavailable, grpc.StatusCode.UNAVAILABLE),
    (RemoteError, grpc.StatusCode.UNAVAILABLE),
    (InvalidRequest, grpc.StatusCode.INVALID_ARGUMENT),
)
_SHAPES = {
    "unary_unary": "unary",
    "unary_stream": "server_stream",
    "stream_unary": "client_stream",
    "stream_stream": "bidi_stream",
}


@contextlib.asynccontextmanager
async def serve_rpc(
    listen: Address,
    certificates: Certificates | None,
    add_services: Callable[[grpc.aio.Server], Sequence[str]],
    problem: Callable[[], str],
) -> AsyncIterator[None]:
    server = grpc.aio.server(interceptors=[_Outcomes()], options=_OPTIONS)
    names = [*add_services(server), health.SERVICE_NAME, reflection.SERVICE_NAME]
    health_pb2_grpc.add_HealthServicer_to_server(_Health(problem), server)
    reflection.enable_server_reflection(names, server)
    where = str(Address(listen.host or "::", listen.port))
    try:
        if certificates:
            server.add_secure_port(where, _rotating_credentials(certificates))
        else:
            server.add_insecure_port(where)
    except RuntimeError:
        raise StartupError(
            f"cannot listen on {listen}: the port is in use or the host is not ours; change --listen"
        ) from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(0.1)


def _rotating_credentials(certificates: Certificates) -> grpc.ServerCredentials:
    in_use = certificates.current()

    def configuration(material: Material) -> grpc.ServerCertificateConfiguration:
        pair = material.key, material.certificate
        return grpc.ssl_server_certificate_configuration([pair], material.authorities)

    def before_handshake() -> grpc.ServerCertificateConfiguration | None:
        nonlocal in_use
        before, in_use = in_use, certificates.current()
        return None if in_use is before else configuration(in_use)

    fetcher: Any = before_handshake  # the stubs do not know that None means "no change"
    return grpc.dynamic_ssl_server_credentials(configuration(in_use), fetcher, True)


class _Health:
    """The server as a whole, named "", follows /readyz."""

    def __init__(self, problem: Callable[[], str]) -> None:
        self._problem = problem

    async def Check(self, request: Any, context: Any) -> Any:
        if request.service:
            raise NotFound('only "" has a health status')
        return self._status()

    async def Watch(self, request: Any, context: Any) -> AsyncIterator[Any]:
        last = None
        while True:
            if (status := self._status(request.service)) != last:
                yield (last := status)
            await asyncio.sleep(0.5)

    async def List(self, request: Any, context: Any) -> Any:
        return health_pb2.HealthListResponse(statuses={"": self._status()})

    def _status(self, service: str = "") -> Any:
        status = "SERVICE_UNKNOWN" if service else "NOT_SERVING" if self._problem() else "SERVING"
        return health_pb2.HealthCheckResponse(status=status)


class _Outcomes(grpc.aio.ServerInterceptor):
    """Turns the runtime's exceptions into status codes, and counts each call."""

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None:
            return None
        shape = next(shape for shape in _SHAPES if getattr(handler, shape))
        method = getattr(handler, shape)
        labels = _SHAPES[shape], *handler_call_details.method.split("/")[1:]

        async def handle(request: Any, context: Any) -> Any:
            code = grpc.StatusCode.CANCELLED
            try:
                reply = None
                if inspect.isasyncgen(result := method(request, context)):
                    async for message in result:
                        await context.write(message)
                else:
                    reply = await result
                code = grpc.StatusCode.OK
                return reply
            except grpc.aio.AbortError:
                code = context.code()
                raise
            except Exception as error:
                code = next((c for kind, c in _CODES if isinstance(error, kind)), grpc.StatusCode.INTERNAL)
                if code is grpc.StatusCode.INTERNAL and not isinstance(error, grpc.aio.BaseError):
                    log.exception("call raised an exception", method=handler_call_details.method)
                await context.abort(code, str(error)[:2000])
            finally:
                name = "OK" if code is grpc.StatusCode.OK else code.name.title().replace("_", "")
                metrics.GRPC_HANDLED.labels(*labels, name.replace("Cancelled", "Canceled")).inc()

        wrap = getattr(grpc, f"{shape}_rpc_method_handler")
        return wrap(handle, handler.request_deserializer, handler.response_serializer)
