"""Strict, stateful stand-ins for the parts of AWS that netsteady calls, behind one loopback endpoint.

Paths, members, limits and error statuses come from botocore's service models. Behaviour comes from AWS's
documentation and has not been compared with AWS: `elb`, `ec2`, `sts` and `lattice` each list what they
assume. For all of them:

- Signatures and regions are not checked, and there are no IAM policies, except that a role in another
  account may call only ELBv2 and STS.
- An operation that is not implemented gives AccessDenied.
- Patterns that use Unicode classes, as those of ELBv2's tags do, are not checked.
"""

from .account import ACCOUNT, OTHER_ACCOUNT, REGION, SUBNET, VPC, ZONE
from .calls import Call, Hangup, Interceptor, Refusal
from .endpoint import Aws
from .services import server_error, throttled

__all__ = [
    "ACCOUNT",
    "OTHER_ACCOUNT",
    "REGION",
    "SUBNET",
    "VPC",
    "ZONE",
    "Aws",
    "Call",
    "Hangup",
    "Interceptor",
    "Refusal",
    "server_error",
    "throttled",
]
