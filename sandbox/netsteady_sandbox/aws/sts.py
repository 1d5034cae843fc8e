"""A stand-in for STS, which also says whose access key a call carries.

It has not been compared with AWS. These are assumptions:

- An unknown role and a wrong external id give the same AccessDenied.
- A role that asks for no external id accepts any.
- A role allows sessions of an hour at most, which is IAM's default.
"""

import math
import secrets
import time
from dataclasses import dataclass

from .account import ACCOUNT, OTHER_ACCOUNT
from .backend import Backend
from .calls import Json, Refusal

_HOUR = 3600
_TEMPORARY = "ASIA"  # how the id of every temporary key starts


@dataclass(frozen=True)
class Role:
    name: str
    account: str
    external_id: str


@dataclass(frozen=True)
class _Session:
    account: str
    arn: str
    token: str
    expires: float
    role: str  # its ARN


class Sts(Backend):
    def __init__(self) -> None:
        super().__init__()
        self.roles: dict[str, Role] = {}  # by ARN
        self.lifetime: float | None = None  # seconds that new sessions last, whatever was asked for
        self.revoked: set[str] = set()  # access keys that AWS no longer knows
        self._sessions: dict[str, _Session] = {}  # by access key id

    def add_role(self, name: str, *, account: str = OTHER_ACCOUNT, external_id: str = "") -> str:
        """Adds a role that anyone with its external id may assume, and returns its ARN."""
        arn = f"arn:aws:iam::{account}:role/{name}"
        self.roles[arn] = Role(name, account, external_id)
        return arn

    def run_as(self, key: str, role: str) -> None:
        """Makes a key stand for a session of a role that never ends, as a pod's own credentials do."""
        self._open_session(key, role, key, "", math.inf)

    def principal(self, key: str) -> str:
        """The ARN of the role or user whose policies hold for a key."""
        return self._sessions[key].role if key in self._sessions else self.caller_arn(key)

    def caller_arn(self, key: str) -> str:
        return self._sessions[key].arn if key in self._sessions else f"arn:aws:iam::{ACCOUNT}:user/{key}"

    def authenticate(self, key: str, token: str) -> str:
        """The account that these credentials act in. Any long-term key is one of `ACCOUNT`."""
        session = self._sessions.get(key)
        if not (session or key.startswith(_TEMPORARY) or key in self.revoked):
            return ACCOUNT
        if session is None or session.token != token or key in self.revoked:
            raise Refusal("InvalidClientTokenId", "The security token in the request is invalid", 403)
        if session.expires <= time.time():
            raise Refusal("ExpiredToken", "The security token in the request is expired", 403)
        return session.account

    def _assume_role(self, p: Json) -> Json:
        role = self.roles.get(p["RoleArn"])
        if role is None or role.external_id not in ("", p.get("ExternalId")):
            raise Refusal("AccessDenied", f"Not authorized to perform sts:AssumeRole on {p['RoleArn']}", 403)
        duration = p.get("DurationSeconds", _HOUR)
        if duration > _HOUR:
            raise Refusal("ValidationError", "DurationSeconds exceeds the role's MaxSessionDuration")
        key = _TEMPORARY + secrets.token_hex(8).upper()
        expires = time.time() + (duration if self.lifetime is None else self.lifetime)
        session = self._open_session(key, p["RoleArn"], p["RoleSessionName"], secrets.token_hex(16), expires)
        return {
            "AssumedRoleUser": {"AssumedRoleId": f"{key}:{p['RoleSessionName']}", "Arn": session.arn},
            "Credentials": {
                "AccessKeyId": key,
                "SecretAccessKey": "unused",
                "SessionToken": session.token,
                "Expiration": session.expires,
            },
        }

    def _get_caller_identity(self, p: Json) -> Json:
        key = self._call.key
        return {"UserId": key, "Account": self._call.account, "Arn": self.caller_arn(key)}

    def _open_session(self, key: str, role_arn: str, name: str, token: str, expires: float) -> _Session:
        role = self.roles[role_arn]
        # A session's ARN leaves out the role's path.
        arn = f"arn:aws:sts::{role.account}:assumed-role/{role.name.rpartition('/')[2]}/{name}"
        self._sessions[key] = _Session(role.account, arn, token, expires, role_arn)
        return self._sessions[key]
