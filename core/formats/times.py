"""Parsing ISO 8601 timestamps, including variants that `fromisoformat` rejects."""

import re
from datetime import datetime, timezone


def parse_time(text: str) -> datetime:
    """Return the time, naive unless the text names a zone. Raises ValueError."""
    # Python 3.10 accepts no Z, and only three or six decimals.
    normalized = re.sub(r"\.(\d+)", lambda match: f".{match[1]:0<6.6}", text.strip().upper())
    return datetime.fromisoformat(normalized.replace("Z", "+00:00"))


def parse_utc(text: str) -> datetime:
    """Return the time in UTC. A time without a zone is taken to be UTC."""
    time = parse_time(text)
    return time.replace(tzinfo=time.tzinfo or timezone.utc).astimezone(timezone.utc)
