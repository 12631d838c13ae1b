"""Reading options that several commands share."""

from typing import Any

from complab.config.document import parse_setting
from complab.errors import InputError
from complab.inputs.counts import parse_count


def count_of(text: str, option: str) -> int:
    """An option's value, such as `10k`, as a positive number."""
    try:
        count = parse_count(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}.") from None
    if count < 1:
        raise InputError(f"{option}: must be at least 1.")
    return count


def sizes_of(settings: list[str] | None) -> dict[str, Any]:
    """The values of `--set SIZE=VALUE`, by size."""
    return {path.removeprefix("sizes."): value for path, value in map(parse_setting, settings or [])}
