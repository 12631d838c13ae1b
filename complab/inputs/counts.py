"""Counts as people write them: `100000`, `1e5`, `100k` and `100_000` are one number."""

import re
from decimal import Decimal

from complab.errors import excerpt

_COUNT = re.compile(r"([-+]?\d+(?:\.\d*)?(?:e[-+]?\d{1,2})?)\s*([km]?)", re.ASCII)
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6}
DOTTED_THOUSANDS = re.compile(r"[1-9]\d{0,2}(\.000|(\.\d{3}){2,})", re.ASCII)
"""A number such as `3.000`, which is three thousand in much of Europe."""


def parse_count(value: object) -> int:
    """The whole number that `value` spells. Raises ValueError, with the fix, if it spells none."""
    text = str(value).strip().lower().replace("_", "") if isinstance(value, int | float | str) else ""
    if DOTTED_THOUSANDS.fullmatch(text):
        raise ValueError(f"{text} is ambiguous. Write {text.replace('.', '')} if its dots mark thousands")
    if match := _COUNT.fullmatch(text):
        number = Decimal(match[1]) * _SUFFIXES[match[2]]
        if number == number.to_integral_value():
            return int(number)
    raise ValueError(f"{excerpt(value)} is not a whole number. Write it like 2000, 2k or 2e3")


def format_count(count: float) -> str:
    """A count to three significant digits, for people to read: 850, 5.2K, 1.6M."""
    rounded = float(f"{count:.3g}")
    for suffix, size in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:g}"
