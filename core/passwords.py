"""Passwords in database connections and addresses, which no message or file may repeat."""

import re

MASK = "***"
QUOTED = r"""'(?:\\.|[^'])*'\S*|"(?:\\.|[^"])*"\S*|\{[^}]*\}\S*"""
# In each, the first group is what comes before the password.
PATTERNS = (
    re.compile(rf"((?:password|passwd|pwd)(?:\s*=\s*|%3D))(?:{QUOTED}|\S+)", re.IGNORECASE),
    re.compile(r"(\b[a-z][a-z0-9+]+://[^\s/:@]*:)[^\s/]+(?=@)", re.IGNORECASE),
    re.compile(r"(\b(?:OCI|ODBC):[^\s/@]+/|\bgeor(?:aster)?:\w+[/,])[^\s@,]+", re.IGNORECASE),
)


def without_passwords(text: str) -> str:
    """Mask the passwords in a text."""
    for pattern in PATTERNS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def has_password(text: str) -> bool:
    return any(pattern.search(text) for pattern in PATTERNS)
