"""Identity policies, enforced on every call, and IAM's policy simulator.

None of it has been compared with AWS. These are assumptions:

- A caller with no policy attached may do everything. In AWS it could do nothing.
- There are no permission boundaries, service control policies or policy variables. A role's trust policy
  is only its external id.
- A call is judged on one resource: the one that it names most closely, or "*" if it names none.
- The condition keys are aws:RequestedRegion, aws:RequestTag/KEY, aws:ResourceTag/KEY and ec2:ResourceTag/KEY.
- A change of policy holds from the next call.
"""

from .api import Iam
from .policy import ALLOW_ALL, Access, decide

__all__ = ["ALLOW_ALL", "Access", "Iam", "decide"]
