"""Reading options that several commands share."""

from typing import Any

from complab.config.document import parse_setting
from complab.counts import parse_count
from complab.errors import InputError


def count_of(text: str) -> int:
    try:
        count = parse_count(text)
    except ValueError as error:
        raise InputError(f"-n: {error}.") from None
    if count < 1:
        raise InputError("-n: must be at least 1.")
    return count


def sizes_of(settings: list[str] | None) -> dict[str, Any]:
    return {path.removeprefix("sizes."): value for path, value in map(parse_setting, settings or [])}
