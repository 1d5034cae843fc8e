"""What a planner is told of the writes that were refused before."""

from dataclasses import dataclass, field

from netsteady.model.errors import RemoteError


@dataclass(frozen=True, slots=True)
class Refusal:
    code: str
    message: str
    standing: bool = True  # False while the cause may be a passing conflict
    accepted: bool = False  # AWS accepted the write, but the failure that it cleans up will probably recur
    batch: int = 0  # if only a batch was refused: the most items to send together next time
    error: RemoteError | None = field(default=None, compare=False)
    # `RefusalMemory` fills in the rest.
    due: bool = True  # whether it is time to try again
    retry_at: float = field(default=0, compare=False)  # on the monotonic clock
    count: int = field(default=1, compare=False)  # refusals in a row

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def over_quota(self) -> bool:
        return self.code.startswith("TooMany") or self.code.endswith(
            ("QuotaExceededException", "LimitExceeded")
        )
