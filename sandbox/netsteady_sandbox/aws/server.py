"""A threaded HTTP server that keeps connections alive."""

import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from .calls import Hangup
from .wire import Request, Response


# Not http.server's own class, which looks up the host's name as it binds: that can take seconds.
class Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(
        self,
        answer: Callable[[Request], Response],
        host: str = "127.0.0.1",
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__((host, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.answer = answer
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_address[1]}"
        self.connections: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=(0.1,), name="aws", daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in self.connections.copy():
            with suppress(OSError):  # The client closed it first.
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            # Tests kill the caller in the middle of a call.
            with suppress(ConnectionError, ssl.SSLError, Hangup):
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def _serve(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            # The first part of a form is a valid form, with fewer targets in it.
            raise Hangup
        response = self.server.answer(Request(self.command, self.path, self.headers, body))
        self.send_response_only(response.status)
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(response.body)))
        self.end_headers()
        self.wfile.write(response.body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve
