"""What is wrong with an object, in the terms of its status."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Problem:
    reason: str  # of a condition
    message: str  # of the same condition
    remedy: str = ""
    cause: str = ""  # for people, where the message is fixed and says too little

    def __str__(self) -> str:
        return self.cause or self.message
