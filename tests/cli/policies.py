"""Holds every service that a test starts to the policies that `netsteady iam-policy` prints."""

import importlib

from netsteady.model.descriptor import SERVICES
from netsteady.model.iam import policy
from netsteady_cli.components import descriptor
from netsteady_sandbox.aws import ACCOUNT, REGION
from netsteady_sandbox.aws.endpoint import PRODUCT_KEY
from netsteady_sandbox.aws.iam import Iam

TABLES = {
    name: importlib.import_module(f"netsteady_{name}.iam") for name in SERVICES if descriptor(name).uses_aws
}


def enforce_printed_policies(aws):
    """As a permissions boundary, so that a test can still attach a narrower policy of its own."""
    boundary, own = Iam(aws.sts), aws.iam.authorize
    boundary.attach(PRODUCT_KEY, *(policy(table.STATEMENTS, REGION, ACCOUNT) for table in TABLES.values()))

    def authorize(call, describe):
        boundary.authorize(call, describe)
        own(call, describe)

    aws.iam.authorize = authorize
