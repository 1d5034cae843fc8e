"""The services that are served: their models, and how each words the errors that all of them have."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from botocore.loaders import Loader
from botocore.model import ServiceModel

from .calls import Call, Refusal

# botocore has no type annotations.
Operation = Any
Shape = Any

# It keeps what it has read, so the endpoint and every client of a process parse a model once.
LOADER = Loader()


@dataclass(frozen=True)
class Service:
    client_name: str
    invalid: str
    throttled: str
    broken: str

    @property
    def model(self) -> Any:
        return _load_model(self.client_name)


SERVICES = {
    "elasticloadbalancing": Service("elbv2", "ValidationError", "Throttling", "InternalFailure"),
    "sts": Service("sts", "ValidationError", "Throttling", "InternalFailure"),
    "iam": Service("iam", "ValidationError", "Throttling", "ServiceFailure"),
    "ec2": Service("ec2", "InvalidParameterValue", "RequestLimitExceeded", "InternalError"),
    "vpc-lattice": Service("vpc-lattice", "Validation", "Throttling", "InternalServer"),
    "tagging": Service("resourcegroupstaggingapi", "InvalidParameter", "Throttled", "InternalService"),
    "acm": Service("acm", "Validation", "Throttling", "InternalFailure"),
}


@cache
def _load_model(client_name: str) -> Any:
    return ServiceModel(LOADER.load_service_model(client_name, "service-2"), client_name)


def require_service(name: str) -> None:
    if name not in SERVICES:
        raise ValueError(f"{name!r} is not one of {', '.join(SERVICES)}")


def denied(call: Call, message: str) -> Refusal:
    """The error with which this call's service says that IAM does not allow it."""
    code = "UnauthorizedOperation" if call.service == "ec2" else "AccessDenied"
    return Refusal(code, message, 400 if call.service in ("tagging", "acm") else 403)


def throttled(call: Call) -> Refusal:
    """The error with which this call's service says that it is called too often."""
    return Refusal(SERVICES[call.service].throttled, "Rate exceeded", 503 if call.service == "ec2" else 0)


def server_error(call: Call) -> Refusal:
    """This call's service's HTTP 500."""
    return Refusal(SERVICES[call.service].broken, "An internal error has occurred", 500)
