"""ISO 8601 times, as catalogues and people write them."""

import re
from datetime import datetime, timezone


def parse_time(text: str) -> datetime:
    """Return the time with the zone that it names, if any. Raises ValueError."""
    # Python 3.10 reads no Z, and only three or six decimals.
    plain = re.sub(r"\.(\d+)", lambda found: f".{found[1]:0<6.6}", text.strip().upper())
    return datetime.fromisoformat(plain.replace("Z", "+00:00"))


def parse_utc(text: str) -> datetime:
    """Return the time in UTC, which it is taken to be in unless it names a zone."""
    moment = parse_time(text)
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).astimezone(timezone.utc)
