"""What a story says, apart from how it is shown."""

from collections.abc import Callable

from ..polling import settles, stays

PATIENCE = 60


class Disappointed(AssertionError):
    """Something that a story promised did not hold."""


class Narrator:
    """Checks a story's promises and shows nothing. The demo's terminal fills in `act` and `held`."""

    def act(self, sentence: str) -> None:
        """The story is about to do something, as a user, a kubelet or AWS."""

    def held(self, subject: str, value: object) -> None:
        """A promise held, with this value read back."""

    def expect(self, subject: str, read: Callable[[], object], expected: object) -> None:
        """Wait until `read` gives `expected`."""
        self._check(subject, expected, lambda: settles(read, expected, PATIENCE))

    def expect_lasting(
        self, subject: str, read: Callable[[], object], expected: object, seconds: float = 1.5
    ) -> None:
        """`read` must give `expected` now, and go on doing so."""
        self._check(subject, expected, lambda: stays(read, expected, seconds))

    def _check(self, subject: str, expected: object, check: Callable[[], None]) -> None:
        try:
            check()
        except AssertionError as error:
            raise Disappointed(f"{subject}: {error}") from error
        self.held(subject, expected)
