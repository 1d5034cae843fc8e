"""A stand-in for EC2's descriptions of networks and instances, and for inbound security group rules.

It starts with `VPC` (10.0.0.0/16 and 2001:db8::/56), whose one subnet `SUBNET` in `ZONE` has 10.0.0.0/16
and 2001:db8::/64. It has not been compared with AWS. These are assumptions:

- A call takes at most 200 filter values. A filter that AWS has but `search` does not list is refused.
- Ids cannot be combined with MaxResults. An id that is not known is NotFound, well-formed or not.
- A page may be shorter than MaxResults and still have a successor.
- No VPC is a default VPC in AWS's sense, so revoking a rule that is not there is always an error.
- Rules are equal when protocol, ports and peer are. The quota counts IPv4 and IPv6 rules apart, and a
  rule whose peer is a group or a prefix list once in each.
- A CIDR with host bits set is stored without them.
- Of all that can be read, only security groups' rules lag writes.
- A managed instance or interface, such as one of EKS Auto Mode's, is hidden unless the call has
  IncludeManagedResources, even when it is asked for by id.
"""

from .api import Ec2
from .rules import Rule

__all__ = ["Ec2", "Rule"]
