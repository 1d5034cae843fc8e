"""Strict, stateful stand-ins for the parts of AWS that netsteady calls, behind one endpoint.

Paths, members, limits and error statuses come from botocore's service models. Behaviour comes from AWS's
documentation and has not been compared with AWS: `elb`, `ec2`, `sts`, `iam`, `lattice` and `dataplane` each
list what they assume. For all of them:

- Signatures and regions are not checked. A role in another account may call only ELBv2 and STS.
- Where reads lag writes, every write shows after the same time, and a read never goes back in time.
- An operation that is not implemented gives AccessDenied.
- Patterns that use Unicode classes, as those of ELBv2's tags do, are not checked.
"""

from .account import ACCOUNT, OTHER_ACCOUNT, REGION, SUBNET, VPC, ZONE
from .calls import Call, Hangup, Interceptor, Refusal
from .elb import HealthCheck
from .endpoint import Aws
from .iam import ALLOW_ALL
from .services import server_error, throttled

__all__ = [
    "ACCOUNT",
    "ALLOW_ALL",
    "OTHER_ACCOUNT",
    "REGION",
    "SUBNET",
    "VPC",
    "ZONE",
    "Aws",
    "Call",
    "Hangup",
    "HealthCheck",
    "Interceptor",
    "Refusal",
    "server_error",
    "throttled",
]
