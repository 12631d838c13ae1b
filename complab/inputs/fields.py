"""Counts, ranges and groups of settings as users write them, and plain wording for what pydantic rejects."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from complab.errors import InputError, excerpt, suggest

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


MAX_SIZE = 10_000


class Settings(BaseModel):
    """A frozen group of settings that refuses unknown keys. A field's docstring is its help."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        serialize_by_alias=True,
    )


def parse_span(value: object) -> tuple[int, int]:
    """A size as an inclusive range, from `4`, `[3, 6]` or `3-6`."""
    if isinstance(value, str):
        value = re.split(r"(?<=\d)\s*-\s*(?=\d)", value)
    ends = list(value) if isinstance(value, list | tuple) else [value]
    if len(ends) not in (1, 2):
        raise ValueError(f"{excerpt(value)} is not a size. Write one number, or a range like [3, 6]")
    low, high = parse_count(ends[0]), parse_count(ends[-1])
    if low > high:
        raise ValueError(f"the range starts above its end. Write [{high}, {low}]")
    if low < 1 or high > MAX_SIZE:
        raise ValueError(f"sizes must lie between 1 and {MAX_SIZE:,}")
    return low, high


def _parse_real(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    return value


Span = Annotated[tuple[int, int], BeforeValidator(parse_span)]
"""An inclusive range of sizes. One number stands for a range of one."""
Natural = Annotated[int, BeforeValidator(parse_count), Field(ge=0)]
Count = Annotated[int, BeforeValidator(parse_count), Field(ge=1)]
Real = Annotated[float, BeforeValidator(_parse_real)]

Model = TypeVar("Model", bound=BaseModel)


def keys_of(model: type[BaseModel]) -> list[str]:
    """A group's keys as users write them: Python allows no field called `class`."""
    return [field.alias or name for name, field in model.model_fields.items()]


def is_span(model: type[BaseModel], name: str) -> bool:
    field = model.model_fields[name]
    return Span in get_args(field.annotation) or get_args(Span)[1] in field.metadata


def check_fields(model: type[BaseModel], values: object, prefix: str) -> None:
    """Check keys and values one by one, for settings that are only complete once merged with others."""
    try:
        model.model_validate(values)
    except ValidationError as failure:
        if any(error["loc"] or error["type"] != "value_error" for error in failure.errors()):
            validated(model, values, "", prefix)


def validated(model: type[Model], values: object, source: str, prefix: str = "") -> Model:
    """`values` as a `model`, or an InputError that names `source` and the field below `prefix`."""
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        # A misspelt key also shows up as a missing one, and the misspelling is the cause.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    place = ".".join(str(part) for part in (prefix, *error["loc"]) if part not in ("", "[key]"))
    raise InputError(": ".join(part for part in (source, place, _explain(model, error)) if part))


def _explain(model: type[BaseModel], error: Mapping[str, Any]) -> str:
    """A pydantic error as a message that gives the fix."""
    kind, given = error["type"], error["input"]
    if kind == "extra_forbidden":
        *path, key = error["loc"]
        group = _model_at(model, path)
        if home := getattr(group, "nested_keys", {}).get(key):
            return f"unknown key here. Did you mean '{home}.{key}'?"
        return f"unknown key. {suggest(str(key), keys_of(group))}"
    if kind == "missing":
        return "is missing. Add it."
    if kind == "value_error":
        return f"{error['ctx']['error']}."
    if kind in ("model_type", "dict_type"):
        return f"expected `key: value` settings, not {excerpt(given)}."
    if kind == "tuple_type":
        return f"expected a list like [a, b], not {excerpt(given)}."
    return f"{error['msg'].replace('Input should be', 'must be')}, not {excerpt(given)}."


def _model_at(model: type[BaseModel], path: list[Any]) -> type[BaseModel]:
    """The settings group at an error's path within `model`."""
    for part in path:
        # Parts that name no field are list positions and dictionary keys.
        if field := model.model_fields.get(part):
            model = _model_within(field.annotation) or model
    return model


def _model_within(annotation: object) -> type[BaseModel] | None:
    """The settings group inside a type such as `Search | None`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, get_args(annotation))), None)
