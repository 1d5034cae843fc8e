"""AWS's wire formats, driven by botocore's service models. Nothing here knows what a call means."""

from typing import Any

from .json_protocol import JsonProtocol
from .messages import Malformed, Protocol, Request, Response
from .query_protocol import Ec2Protocol, QueryProtocol
from .shapes import project, validate

__all__ = ["Malformed", "Protocol", "Request", "Response", "project", "protocol_of", "validate"]


def protocol_of(model: Any) -> Protocol:
    if model.protocol == "ec2":
        return Ec2Protocol(model)
    return QueryProtocol(model) if model.protocol == "query" else JsonProtocol(model)
