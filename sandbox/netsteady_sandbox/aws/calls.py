"""A call to AWS, and the ways in which one can end badly."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .account import ACCOUNT

Json = dict[str, Any]

PRODUCT_KEY = "product"
OWN_KEY = "sandbox"


@dataclass
class Call:
    """One HTTP request, so each of boto3's retries is a call of its own."""

    service: str  # the signing name: elasticloadbalancing, ec2, sts, iam, vpc-lattice, tagging or acm
    operation: str  # such as RegisterTargets
    params: Json  # as they were given to boto3
    key: str  # the access key id
    account: str = ACCOUNT  # another one if the key is that of an assumed role
    time: float = field(default_factory=time.monotonic)
    applied: bool = False  # the stand-in carried it out, whatever became of the reply
    error: str = ""  # the error code, or "Hangup"
    message: str = ""  # the error's text

    @property
    def mutates(self) -> bool:
        return not self.operation.startswith(("Describe", "Get", "List", "AssumeRole", "Simulate"))


class Refusal(Exception):
    """An error reply.

    The JSON services end every code in "Exception", which may be left out here. Without a `status`,
    the reply has the one that the service's model gives for the code, or else 400.
    """

    def __init__(self, code: str, message: str = "refused by the sandbox", status: int = 0) -> None:
        super().__init__(message)
        self.code, self.status = code, status


class Hangup(Exception):
    """Closes the connection without a reply."""


Interceptor = Callable[[Call, Callable[[], Json]], Json]
