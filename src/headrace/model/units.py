"""Durations and sizes as people write them."""

import re
from datetime import timedelta

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_BYTES = {"B": 1, "KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30, "TB": 1 << 40}
DURATION_PATTERN = r"^(\d{1,6}) ?([smhdw])$"
SIZE_PATTERN = r"^(\d{1,12}(?:\.\d{1,6})?) ?([KMGTkmgt]?[Bb])$"


def parse_duration(text: str) -> timedelta:
    found = re.match(DURATION_PATTERN, text)
    if not found:
        raise ValueError("must be a number and a unit (s, m, h, d or w), such as 30m or 7d")
    return timedelta(seconds=int(found[1]) * _SECONDS[found[2]])


def parse_size(text: str) -> int:
    found = re.match(SIZE_PATTERN, text)
    if not found:
        raise ValueError("must be a number and a unit (B, KB, MB, GB or TB), such as 10GB")
    return int(float(found[1]) * _BYTES[found[2].upper()])


def format_size(size: int) -> str:
    unit = next((unit for unit, factor in reversed(_BYTES.items()) if size >= factor), "B")
    return f"{size} B" if unit == "B" else f"{size / _BYTES[unit]:.1f} {unit}"


def format_duration(duration: timedelta) -> str:
    seconds = duration.total_seconds()
    unit = next((unit for unit in "dhm" if seconds >= 2 * _SECONDS[unit]), "s")
    return f"{seconds / _SECONDS[unit]:.0f}{unit}"
