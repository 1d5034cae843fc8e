"""Other people's text, made safe to show."""


def printable(text: str) -> str:
    """With control and direction-changing characters spelt out, as in `\\x1b`."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
