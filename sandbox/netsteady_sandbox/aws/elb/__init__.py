"""A stand-in for ELBv2's target groups and their targets. `dataplane` gives a group a load balancer.

It has not been compared with AWS. These are assumptions:

- A call takes at most 200 targets, and DescribeTargetGroups at most 20 ARNs or names.
- A registration is all or nothing. It leaves a live target as it is and starts a draining one afresh.
- Draining targets count towards the quota.
- The rules for Availability Zones and QUIC server ids hold for deregistration too.
- A server id is unique among a group's live targets. Deregistering with another id changes nothing.
- Another account's group is reported as not found.
- Any address of the group's family is accepted, though AWS refuses loopback and public ones, and any
  well-formed instance id, whether or not EC2 knows it.
- Of all that can be read, only a group's targets lag writes.
- The wording of every error message.
"""

from ..health import HealthCheck
from .api import Elb
from .group import Group, Target

__all__ = ["Elb", "Group", "HealthCheck", "Target"]
