"""A stand-in for VPC Lattice, with the tagging API and ACM's certificate list.

`store` has the resources and the knobs, and `api` the hooks and `route`. The other modules hold the
operations, written from the service model's documentation and the Lattice user guide. None of it has been
compared with AWS. These are assumptions:

- Which of Validation, Conflict and ServiceQuotaExceeded a broken constraint gives.
- A group with targets, draining ones included, cannot be deleted. A GRPC group needs an HTTPS
  listener and a TCP group a TLS one. An action names a group once. A TCP group has no version.
- Whatever is CREATE_IN_PROGRESS cannot be deleted. With `conflicts` it cannot be used or changed either.
  What ends in CREATE_FAILED keeps its name, and can only be deleted.
- With `read_lag`, every read lags, so a Get answers 404 for what has just been created.
- A group's targets are checked once a rule names the group, even at weight 0.
- The quota of groups in a service counts those that its rules name, at any weight.
- Two rules of a listener may have the same match. The default rule does not count towards the
  quota and has priority 99999. A path prefix is a plain string prefix.
- BatchUpdateRule judges priorities by the batch's outcome, so a swap works; an entry whose
  priority would clash is listed as unsuccessful and the others are applied.
- UpdateTargetGroup keeps the health-check fields it is not given, and 0 or "" restores a default.
  Defaults are reported even while checks are off.
- Registering a known target, or deregistering an unknown one, succeeds.
- A client token is remembered for ever, even after its resource has been deleted.
- An auth policy may span lines, though the documentation says not, and comes back compacted,
  with a lone account id as its root's ARN. A service with no custom domain takes no certificate.
  GetAuthPolicy answers 404 when there is none. A VPC is in at most one service network.
- A page may be shorter than `maxResults` and still have a successor.
- VPC and security group ids are not looked up in EC2.
- The tagging API reports every failure for a resource as InvalidParameterException.
"""

from ..calls import Refusal
from .api import Lattice
from .store import SERVICE_LINK, VPC_LINK
from .traffic import Share

__all__ = ["SERVICE_LINK", "VPC_LINK", "Lattice", "Refusal", "Share"]
