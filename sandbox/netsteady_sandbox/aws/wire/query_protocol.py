"""The `query` format of ELBv2 and STS, and EC2's variant of it: a form goes in and XML comes out."""

import json
import uuid
from functools import cache
from typing import Any
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from ..calls import Json, Refusal
from ..services import Operation, Shape
from .messages import Malformed, Protocol, Request, Response
from .shapes import iso8601


class QueryProtocol(Protocol):
    def parse(self, request: Request) -> tuple[Operation, Json]:
        form = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
        operation = self._operation(form.pop("Action", ""))
        if form.pop("Version", "") != self.model.api_version:
            raise Malformed(f"Version must be {self.model.api_version}")
        return operation, self._decode(_nest(form), operation.input_shape, operation.name)

    def reply(self, operation: Operation, result: Json) -> Response:
        content = _element(f"{operation.name}Result", _encode(result, operation.output_shape))
        content += _element("ResponseMetadata", _request_id("RequestId"))
        return self._document(200, f"{operation.name}Response", content)

    def error(self, refusal: Refusal) -> Response:
        status = self._status(refusal)
        error = _element("Type", "Sender" if status < 500 else "Receiver") + _code_and_message(refusal)
        return self._document(status, "ErrorResponse", _element("Error", error) + _request_id("RequestId"))

    def _document(self, status: int, root: str, content: str) -> Response:
        body = f'<{root} xmlns="{self.model.metadata["xmlNamespace"]}">{content}</{root}>'
        return Response(status, {"Content-Type": "text/xml"}, body.encode())

    def _decode(self, node: Json | str, shape: Shape, where: str) -> Any:
        if shape.type_name == "list" and node == "":
            return []
        if isinstance(node, dict) != (shape.type_name in ("structure", "list")):
            raise Malformed(f"{where} is not of type {shape.type_name}")
        if isinstance(node, str):
            return node if shape.type_name == "string" else json.loads(node)
        if shape.type_name == "list":
            items = node.get("member", node)
            return [self._decode(items[n], shape.member, f"{where}[]") for n in sorted(items, key=int)]
        names = _members_by_form_name(shape, self.model.protocol)
        if unknown := node.keys() - names.keys():
            raise Malformed(f"{where} has no member {min(unknown)}")
        return {
            names[key]: self._decode(child, shape.members[names[key]], f"{where}.{key}")
            for key, child in node.items()
        }


class Ec2Protocol(QueryProtocol):
    def reply(self, operation: Operation, result: Json) -> Response:
        content = _request_id("requestId") + _encode(result, operation.output_shape)
        return self._document(200, f"{operation.name}Response", content)

    def error(self, refusal: Refusal) -> Response:
        errors = _element("Errors", _element("Error", _code_and_message(refusal)))
        return self._document(self._status(refusal), "Response", errors + _request_id("RequestID"))


def _nest(form: dict[str, str]) -> Json:
    """Turns {"A.1.B": "x"} into {"A": {"1": {"B": "x"}}}."""
    tree: Json = {}
    for key, text in form.items():
        *path, leaf = key.split(".")
        node = tree
        for step in path:
            node = node.setdefault(step, {})
            if not isinstance(node, dict):
                raise Malformed(f"{step} is given both a value and members")
        node[leaf] = text
    return tree


@cache
def _members_by_form_name(shape: Shape, protocol: str) -> dict[str, str]:
    names = {}
    for name, member in shape.members.items():
        sent = member.serialization.get("name", name)
        if protocol == "ec2":
            sent = member.serialization.get("queryName", sent[0].upper() + sent[1:])
        names[sent] = name
    return names


def _encode(value: Any, shape: Shape) -> str:
    if value == {}:
        return ""
    if shape.type_name == "structure":
        return "".join(_member(name, member, shape.members[name]) for name, member in value.items())
    if shape.type_name == "list":
        return "".join(_member("member", item, shape.member) for item in value)
    if isinstance(value, str):
        return escape(value)
    return iso8601(value) if shape.type_name == "timestamp" else json.dumps(value)


def _member(default_name: str, value: Any, shape: Shape) -> str:
    return _element(shape.serialization.get("name", default_name), _encode(value, shape))


def _element(name: str, content: str) -> str:
    return f"<{name}>{content}</{name}>"


def _request_id(name: str) -> str:
    return _element(name, str(uuid.uuid4()))


def _code_and_message(refusal: Refusal) -> str:
    return _element("Code", escape(refusal.code)) + _element("Message", escape(str(refusal)))
