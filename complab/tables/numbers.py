"""Numbers as spreadsheets write them. `20.000` means twenty in London and twenty thousand in Berlin."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

from complab.errors import excerpt

_NO_VALUE = {"", "-", "\u2013", "\u2014", "nan", "na", "n/a", "#n/a", "<na>", "none", "null"}
_SHAPE = re.compile(r"([-+]?)([\d.,' _]*\d[.,]?)(e[-+]?\d{1,3})? ?([kmb%]?)", re.ASCII)
_PLAIN = re.compile(r"\d{1,20}|0\.\d{1,20}", re.ASCII)
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' _])(\d{2,3}\1)*\d{3}")
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_OTHER_MARK = {".": ",", ",": "."}
_LARGEST_INTEGER = 2**63 - 1


def is_blank(text: str) -> bool:
    return text.strip().lower() in _NO_VALUE


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that the cells prove, or None if they prove neither or both."""
    shapes = (_shape(cell) for cell in set(cells) if not cell.isdigit())
    marks = {_proven_mark(shape[2]) for shape in shapes if shape} - {None}
    return marks.pop() if len(marks) == 1 else None


def parse_integer(text: str, mark: str | None) -> int:
    """A whole number, in a column whose decimal mark is `mark` if that is known."""
    number, suffix = _parse(text, mark, "Write a whole number, like 2000, 2k or 2e3")
    if suffix == "%" or (number := number * _SCALES[suffix]) != number.to_integral_value():
        raise ValueError(f"{excerpt(text)} is not a whole number. Write it like 2000, 2k or 2e3")
    if abs(number) > _LARGEST_INTEGER:
        raise ValueError(f"{excerpt(text)} is too large. Write a number below 2^63")
    return int(number)


def parse_share(text: str, is_percent: bool) -> float:
    """An accuracy from 0 to 1, or NaN for none. `is_percent` gives the unit of a bare number."""
    if is_blank(text):
        return math.nan
    # No accuracy reaches a thousand, so a lone mark is always the decimal one.
    number, suffix = _parse(text, "," if "," in text else ".", "Write it like 0.95 or 95%")
    if suffix == "%" or (is_percent and not suffix):
        number /= 100
    elif 1 < number <= 100 and not suffix:
        raise ValueError(
            f"{excerpt(text)} is more than 1. If it is a percentage, write {text}% or {number / 100}, "
            "or add --percent if all are"
        )
    if suffix not in ("", "%") or not 0 <= number <= 1:
        raise ValueError(f"{excerpt(text)} is not an accuracy. Write a share from 0 to 1, or 0% to 100%")
    return float(abs(number))


def is_plain_number(text: str) -> bool:
    """Whether the text is a finite number without a unit. `28m` may well be the name of a model."""
    shape = _shape(text)
    if shape is None or shape[4]:
        return False
    try:
        return math.isfinite(_parse(text, ".", "")[0])
    except ValueError:
        return False


def parse_number(text: str, mark: str | None) -> Decimal:
    return _parse(text, mark, "Write it like 0.5 or 2000")[0]


def _shape(text: str) -> re.Match[str] | None:
    # Normalising flattens superscripts, so ten to the fifth would read as 105.
    if re.search("[\xb9\xb2\xb3\u2070-\u209f]", text) or len(text) > 60:
        return None
    plain = unicodedata.normalize("NFKC", text)
    return _SHAPE.fullmatch(plain.lower().replace("\u2212", "-").replace("\u2019", "'").strip().lstrip("'"))


def _proven_mark(digits: str) -> str | None:
    marks = re.findall("[.,]", digits)
    if not marks or _EITHER_WAY.fullmatch(digits):
        return None
    return _OTHER_MARK[marks[-1]] if marks.count(marks[-1]) > 1 else marks[-1]


def _parse(text: str, mark: str | None, fix: str) -> tuple[Decimal, str]:
    if _PLAIN.fullmatch(text):
        return Decimal(text), ""
    shape = _shape(text)
    if shape is None:
        raise ValueError(f"{excerpt(text)} is not a number. {fix}" if text else f"the cell is empty. {fix}")
    sign, digits, exponent, suffix = shape.groups("")
    if _EITHER_WAY.fullmatch(digits):
        # Nobody groups thousands in 1.250e5 or 1.250M.
        mark = digits[-4] if exponent or (suffix and digits[-4] == ".") else mark
        if mark is None:
            small, large = float(digits.replace(",", ".")), digits[:-4] + digits[-3:]
            raise ValueError(
                f"{excerpt(text)} could mean {small:g}{suffix} or {large}{suffix}. "
                "Write the one that you mean, without a thousands separator"
            )
    else:
        mark = _proven_mark(digits) or "."
    whole, _, fraction = digits.partition(mark)
    if not (re.fullmatch(r"\d*", whole) or _GROUPED.fullmatch(whole)) or not re.fullmatch(r"\d*", fraction):
        raise ValueError(f"{excerpt(text)} is not a number. {fix}")
    whole = re.sub(r"\D", "", whole)
    return Decimal(f"{sign}{whole or 0}.{fraction}{exponent}"), suffix
