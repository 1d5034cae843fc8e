"""Where the stand-ins say that they are."""

import secrets

REGION = "us-west-2"
ZONE = f"{REGION}a"
ACCOUNT = "123456789012"
OTHER_ACCOUNT = "210987654321"
VPC = "vpc-0123456789abcdef0"
SUBNET = "subnet-0123456789abcdef0"


def new_id(prefix: str) -> str:
    return f"{prefix}-0{secrets.token_hex(8)}"
