"""Sizes, durations and times, from the forms that people write to those of the API."""

import re
from datetime import datetime, timedelta, timezone

from .errors import InvalidRequestError

Size = int | str
"""A number of bytes, or text such as `"512M"` or `"2GiB"`. All units are powers of 1024."""

Duration = float | str | timedelta
"""A number of seconds, a `timedelta`, or text such as `"500ms"` or `"1h30m"`."""

_NUMBER = r"(\d+\.?\d*|\.\d+)\s*"
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def to_bytes(option: str, size: Size) -> int:
    found = re.fullmatch(_NUMBER + r"(?:([KMGT])I?)?B?", str(size).strip().upper())
    if not found:
        raise InvalidRequestError(
            f'invalid {option} {size!r}: give a number of bytes, or a size such as "512M"'
        )
    power = "KMGT".index(found[2]) + 1 if found[2] else 0
    return int(float(found[1]) * (1 << 10 * power))


def to_seconds(option: str, duration: Duration) -> float:
    """Refuses zero, which the server would take for no limit."""
    seconds = 0.0
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str):
        seconds = _parse_seconds(duration.strip().lower())
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = duration
    if not 1e-9 <= seconds < 1 << 32:
        fix = 'give seconds above zero, a timedelta, or text such as "90s" or "1h30m"; None is no limit'
        raise InvalidRequestError(f"invalid {option} {duration!r}: {fix}")
    return seconds


def _parse_seconds(text: str) -> float:
    """Zero if it is no duration."""
    if re.fullmatch(_NUMBER, text):
        return float(text)
    part = re.compile(_NUMBER + r"(ms|sec|min|[smhd])\s*")
    if part.sub("", text):
        return 0
    return sum(float(amount) * _SECONDS[unit] for amount, unit in part.findall(text))


def write_duration(option: str, duration: Duration | None) -> str | None:
    return None if duration is None else f"{to_seconds(option, duration):.9f}s"


def write_time(time: datetime | None) -> str | None:
    """A time without a zone is a local one."""
    return None if time is None else time.astimezone(timezone.utc).isoformat()


def read_time(text: str) -> datetime:
    """Python 3.10 reads neither `Z` nor nanoseconds, and no Python has the year 0."""
    whole, _, fraction = text.removesuffix("Z").partition(".")
    if whole.startswith(("0000", "-")):
        return datetime.min.replace(tzinfo=timezone.utc)
    return datetime.fromisoformat(f"{whole}.{fraction[:6]:0<6}+00:00")
