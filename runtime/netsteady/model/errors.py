"""The errors that cross module boundaries. None of them needs a client to be imported."""

from typing import Self


class StartupError(Exception):
    """A command cannot go on. The message is one line: the cause, and what to do about it."""


class NotFound(Exception):
    """The object that somebody asked about does not exist."""


class InvalidRequest(ValueError):
    """The caller's mistake. Any other ValueError is ours."""


class Unavailable(Exception):
    """The answer depends on data that is not available now."""


class Halted(Exception):
    """A write was not sent, because this replica may no longer write."""


class RemoteError(Exception):
    """A call failed. `status` is the HTTP status, or 0 if no reply came.

    The message holds no request id or time, so a status that quotes it does not change on each try.
    """

    def __init__(self, status: int, code: str, message: str, retry_after: float = 0) -> None:
        super().__init__(f"{code}: {message}")
        self.status, self.code, self.message, self.retry_after = status, code, message, retry_after
        self._origin = "", ""

    def of(self, who: str, call: str) -> Self:
        self._origin = who, call
        return self

    def attributed(self) -> str:
        """The error for a user, naming the system that it came from."""
        who, call = self._origin
        return f"{who} {'refused' if self.status else 'did not answer'} {call}: {self}" if who else str(self)

    def detached(self) -> Self:
        """A copy that is safe to store. A traceback would keep frames and earlier errors alive."""
        copy = type(self).__new__(type(self), *self.args)
        vars(copy).update(vars(self))
        return copy

    @property
    def outcome_unknown(self) -> bool:
        """Whether the request may have taken effect, or may yet."""
        return self.status in (0, 408) or self.status >= 500

    @property
    def throttled(self) -> bool:
        return self.status == 429

    @property
    def transient(self) -> bool:
        """Whether the same request may well succeed in a moment."""
        return self.throttled or self.outcome_unknown


class KubeError(RemoteError):
    """From the API server. `code` is the reason of its Status, such as `Conflict`."""


class AwsError(RemoteError):
    """From AWS. `code` is its error code, such as `TargetGroupNotFound`."""

    @property
    def throttled(self) -> bool:
        return super().throttled or "Throttl" in self.code or self.code in _OVER_RATE

    @property
    def unauthenticated(self) -> bool:
        """Whether the credentials are missing, expired or unknown to AWS."""
        return self.code in _BAD_CREDENTIALS

    @property
    def denied(self) -> bool:
        """Whether AWS knows the caller, and IAM does not allow the call."""
        refused = self.status in (401, 403) or self.code.startswith(("AccessDenied", "Unauthorized"))
        return refused and not self.unauthenticated and not self.throttled


class NotSent(AwsError):
    """A call was not made, for a cause that may pass: its API is not answering, or STS is not."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(0, code, message)

    @property
    def outcome_unknown(self) -> bool:
        return False

    @property
    def transient(self) -> bool:
        return True


_OVER_RATE = "RequestLimitExceeded", "TooManyRequestsException"  # other such codes mention throttling
_BAD_CREDENTIALS = {
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "MissingAuthenticationToken",
    "MissingAuthenticationTokenException",
    "NoCredentialsError",  # ours, for whatever keeps botocore from getting any
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}


def first_of(errors: BaseException) -> BaseException:
    """The first real error in a group, however many task groups it has passed through."""
    return first_of(errors.exceptions[0]) if isinstance(errors, BaseExceptionGroup) else errors


def attributed(error: BaseException) -> str:
    return error.attributed() if isinstance(error, RemoteError) else str(error)
