"""Text for fuzzing a parser. Plain random text almost never gets past its first check."""

from hypothesis import strategies as st

_PIECES = [*"/:=,.[]()-+* \n\\0159", "ms", "s", "h", "µs", "Pod", "a", "true", "::1", "٣", "9" * 30, "\x1b"]


def text(*more_pieces):
    return st.lists(st.sampled_from([*_PIECES, *more_pieces]), max_size=10).map("".join) | st.text()
