"""Takes out of text whatever could let its reader in, or show who may come in. Pure."""

import re

GONE = "[redacted]"
_RULES = [
    (re.compile(pattern, re.IGNORECASE | re.DOTALL), replacement)
    for pattern, replacement in (
        (r"-----BEGIN [A-Z ]+-----.*", GONE),
        # An auth document, however often it has been quoted, and all that follows it.
        (r"""\{[^{]*?["'](Statement|Principal|Effect)\\*["']\s*:.*""", GONE),
        (r"\beyJ[\w-]{5,}\.[\w.-]+|\bk8s-aws-v1\.[\w-]+|\b(?-i:A[KS]IA[A-Z0-9]{16})\b", GONE),
        (r"\b(Bearer|Basic) [\w.~+/=-]{8,}", rf"\1 {GONE}"),
        (r"://[^/\s]+@", f"://{GONE}@"),
        (
            r"""((?:token|password|secret(?:_?access)?_?key|signature|external_?id)\\*["']?\s*[=:]\s*\\*["']?)"""
            r"""[^\s"'&,\\]+""",
            rf"\1{GONE}",
        ),
    )
]
# What a write sends, which for a policy is its document.
_PAYLOADS = ("detail", "body", "params")


def redact(value: object) -> object:
    """Of anything that JSON can hold."""
    if isinstance(value, dict):
        return {
            name: GONE if name in _PAYLOADS or _is_secret(name) else redact(inner)
            for name, inner in value.items()
        }
    if isinstance(value, list | tuple):
        return list(map(redact, value))
    if isinstance(value, str):
        for pattern, replacement in _RULES:
            value = pattern.sub(replacement, value)
    return value


def _is_secret(name: str) -> bool:
    return bool(re.search("token|password|secret|authorization|^statement$", name, re.IGNORECASE))
