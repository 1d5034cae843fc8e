"""What an operator can do about the errors and health reasons that AWS gives."""

_BY_CODE = {
    "TargetGroupNotFound": "Check that the target group exists in this account and region. A new group has "
    "a new ARN, so it needs a new binding.",
    "AccessDenied": "Grant the controller's IAM role the action that the error names.",
    "UnauthorizedOperation": "Grant the controller's IAM role the action that the error names.",
    "AssumeRoleFailed": "Check the role's trust policy, the binding's external id, and that the controller "
    "may call sts:AssumeRole. With EKS Pod Identity, both must allow sts:TagSession too.",
    "Forbidden": "Grant the service's account the verb that the error names.",
    "InvalidVpcID.NotFound": "Correct the binding's vpcID, or --aws-vpc-id.",
    "InvalidTarget": "Check that the target is running and can be reached from the group's VPC.",
    "TooManyTargets": "Raise the quota or the cap, run fewer backends, or wait for targets to drain.",
    "TooManyRegistrationsForTargetId": "Register this backend with fewer target groups.",
    "Target.NotInUse": "Point a listener rule at the target group, and enable the pod's zone on the load "
    'balancer. For a standby group, annotate the binding netsteady.io/standby: "true".',
    "Target.Timeout": "Let the load balancer reach the health check port through the pod's security group "
    "and any network policy.",
    "Target.FailedHealthChecks": "Check that the pod answers on the group's health check port and path.",
    "Target.ResponseCodeMismatch": "Have the health check path return a code that the group accepts.",
    "Target.HealthCheckDisabled": "Turn the group's health checks on: only health opens the gate.",
}


def remedy(code: str) -> str:
    return _BY_CODE.get(code, "")
