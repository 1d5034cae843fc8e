"""The `rest-json` format of VPC Lattice, and the `json` format of the tagging API and ACM."""

import json
import re
import uuid
from functools import cache
from typing import Any
from urllib.parse import parse_qs, unquote

from ..calls import Json, Refusal
from ..services import Operation
from .messages import Malformed, Protocol, Request, Response


class JsonProtocol(Protocol):
    def parse(self, request: Request) -> tuple[Operation, Json]:
        body = json.loads(request.body or b"{}")
        if not isinstance(body, dict):
            raise Malformed("the body is not a JSON object")
        if self.model.protocol != "rest-json":
            return self._operation(request.headers.get("X-Amz-Target", "").rpartition(".")[2]), body
        path, _, query = request.url.partition("?")
        for template, operation in _routes(self.model, request.method):
            if found := template.fullmatch(path):
                labels = {name: unquote(text) for name, text in found.groupdict().items()}
                return operation, body | labels | _query_params(query, operation)
        raise Malformed(f"no operation is {request.method} {path}")

    def reply(self, operation: Operation, result: Json) -> Response:
        status = operation.http.get("responseCode", 200)
        return Response(status, self._headers(), b"" if status == 204 else json.dumps(result).encode())

    def error(self, refusal: Refusal) -> Response:
        code = self.code(refusal)
        body = json.dumps({"__type": code, "message": str(refusal)}).encode()
        return Response(self._status(refusal), self._headers() | {"x-amzn-ErrorType": code}, body)

    def code(self, refusal: Refusal) -> str:
        return refusal.code.removesuffix("Exception") + "Exception"

    def _headers(self) -> dict[str, str]:
        subtype = "json" if self.model.protocol == "rest-json" else "x-amz-json-1.1"
        return {"Content-Type": f"application/{subtype}", "x-amzn-RequestId": str(uuid.uuid4())}


@cache
def _routes(model: Any, method: str) -> list[tuple[re.Pattern[str], Operation]]:
    return [
        (re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", operation.http["requestUri"])), operation)
        for operation in map(model.operation_model, model.operation_names)
        if operation.http["method"] == method
    ]


def _query_params(query: str, operation: Operation) -> Json:
    params: Json = {}
    for name, texts in parse_qs(query, keep_blank_values=True).items():
        shape = operation.input_shape.members.get(name)
        if shape is None or shape.type_name == "string":
            params[name] = texts[0]
        else:
            params[name] = texts if shape.type_name == "list" else json.loads(texts[0])
    return params
