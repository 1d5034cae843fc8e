"""Load balancers that carry real requests to the targets of the ELB and Lattice stand-ins.

This is a small proxy of our own. HAProxy would need root to install, since conda-forge does not have it,
and its own health checks know nothing of `initial`, `unused`, failing open or a lag.

None of it has been compared with AWS. It follows the documentation, and assumes the rest:

- A target's first check comes one whole interval after its checks begin. A new target that passes one
  check is healthy; the thresholds hold for every other change.
- Requests go round the healthy targets. With none, they go round the unhealthy ones (the load balancer
  fails open), and with none of those the answer is 503. An initial or draining target gets no request.
- A target that cannot be reached gives 502, and one that is too slow 504. Nothing is retried, each request
  has a connection of its own, and a request in flight is never cut off.
- Lattice answers 404 for a host that is not the name of a service in a service network, or that has no
  listener on the port. It answers 503 for a rule whose weights are all 0, and does not pass a group's share
  to another group when the first has no targets. VPC associations are not looked at.
- Requests are unsigned, so where IAM auth is on they get 403 unless the policy lets anyone in without
  conditions.
- A load balancer follows every change equally late: a new target's first request too.
- Every listener speaks plain HTTP/1.1, to clients and to targets. There is no TLS, HTTP/2, gRPC or UDP.
"""

from .client import Client
from .lag import REPORTED_LAGS, Lags
from .plane import DataPlane
from .pods import EchoPod

__all__ = ["REPORTED_LAGS", "Client", "DataPlane", "EchoPod", "Lags"]
