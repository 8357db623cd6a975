"""The types of recipe values, and their conversion from text."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainSerializer

from mvkubric.common.errors import MvkubricError
from mvkubric.scene_specs.recipe.yaml_syntax import UnquotedText
from mvkubric.scene_specs.splits import expand_ranges, format_numbers

# A smaller number without a unit was meant as gigabytes or megabytes.
MIN_UNITLESS_BYTES = 1_000_000

_DIGITS = r"\d+(?:_\d+)*"
_NUMBER = rf"(?:{_DIGITS}\.?\d*|\.\d+)(?:[eE][-+]?\d{{1,3}})?"
_NUMBER_PATTERN = re.compile(rf"[-+]?{_NUMBER}")
_INTEGER_PATTERN = re.compile(rf"[-+]?{_DIGITS}")
_BYTE_SIZE_PATTERN = re.compile(rf"(?P<number>{_NUMBER})\s*(?P<unit>(?P<prefix>[kmgtp]i?)?b?)")
_AMBIGUOUS_OPTION_PATTERN = re.compile(r"yes|no|on|off|[-+]?0(?:[\d_]+|x[\da-f_]+|[ob][\d_]+)", re.IGNORECASE)


class Section(BaseModel):
    """An immutable group of recipe keys, which rejects unknown keys, infinity and NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)


def parse_byte_size(value: str | int, name: str) -> int:
    """Return the bytes in a user's size, such as `4GB`, `1.5 GiB` or `500000000`.

    Args:
        value: The size. Without a unit it is bytes, and must be at least `MIN_UNITLESS_BYTES`.
        name: The key or option, for error messages.

    Raises:
        MvkubricError: `value` is not a size, or needs a unit.
    """
    match = _BYTE_SIZE_PATTERN.fullmatch(str(value).strip().lower())
    if not match:
        raise MvkubricError(f"{name} is {value!r}; write it as 4GB or 500MB")
    byte_count = Decimal(match["number"])
    if not match["unit"] and byte_count < MIN_UNITLESS_BYTES:
        raise MvkubricError(f"{name} is {value}, which has no unit and would be bytes; write it as 4GB or 500MB")
    if match["prefix"]:
        base = 1024 if match["prefix"].endswith("i") else 1000
        byte_count *= base ** ("kmgtp".index(match["prefix"][0]) + 1)
    if not 1 <= byte_count < 2**63:
        raise MvkubricError(f"{name} is {value}; it must be from 1B to 9000PB, such as 4GB or 500MB")
    return int(byte_count)


def _parse_shard_size(value: object) -> object:
    return parse_byte_size(value, "shard_size") if isinstance(value, str) else value


def _format_shard_size(byte_count: int) -> int | str:
    """Return a value that `parse_byte_size` accepts, so that a printed recipe loads again."""
    return int(byte_count) if byte_count >= MIN_UNITLESS_BYTES else f"{byte_count}B"


def _parse_decimal(text: str) -> Decimal:
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if not _NUMBER_PATTERN.fullmatch(text):
        raise ValueError("must be a number in decimal notation without commas or a unit, such as 1500 or 0.5")
    return Decimal(text)


def _parse_real(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number, not a boolean")
    return float(_parse_decimal(value)) if isinstance(value, str) else value


def _parse_integer(value: object) -> object:
    if not isinstance(value, str):
        return _parse_real(value)
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", value.strip()):
        raise ValueError("the point could be a thousands separator; write a whole number without it")
    number = _parse_decimal(value)
    if number != int(number):
        raise ValueError("must be a whole number")
    return int(number)


def _parse_option(value: object) -> object:
    """Infer the type of a value of `kubric.options`, the only key whose type is not declared."""
    if not isinstance(value, UnquotedText):
        return value
    if _AMBIGUOUS_OPTION_PATTERN.fullmatch(value):
        raise ValueError(f"{value} is ambiguous; quote it for text, or write true, false or a plain decimal number")
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if _INTEGER_PATTERN.fullmatch(value):
        return int(value)
    if _NUMBER_PATTERN.fullmatch(value):
        return float(Decimal(value))
    return str(value)


def _convert_to_pair(value: object) -> object:
    return value if isinstance(value, list | tuple) else (value, value)


def _convert_to_list(value: object) -> object:
    if value is None:
        return []
    return value.split(",") if isinstance(value, str) else value


def _validate_ascending(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("must be [minimum, maximum], in that order")
    return pair


def _normalize_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def list_id_ranges(value: object) -> list[str]:
    """Return the texts in a split's `value`, which is None, an id, a text such as `1-30,45`, or a list of these."""
    if value is None:
        return []
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, int | str) for item in items):
        raise ValueError("must be ids such as 1-30,45")
    return [str(item).strip() for item in items]


def _normalize_scene_ids(value: object) -> str:
    return format_numbers(expand_ranges(",".join(list_id_ranges(value))))


Integer = Annotated[int, BeforeValidator(_parse_integer)]
Real = Annotated[float, BeforeValidator(_parse_real)]
Row3 = tuple[Real, Real, Real]
Row4 = tuple[Real, Real, Real, Real]
Matrix3 = tuple[Row3, Row3, Row3]
SceneIds = Annotated[str, BeforeValidator(_normalize_scene_ids)]
ShardSize = Annotated[
    Integer, BeforeValidator(_parse_shard_size), PlainSerializer(_format_shard_size, when_used="json")
]
OptionValue = Annotated[bool | int | float | str | tuple[Real, ...] | None, BeforeValidator(_parse_option)]

type Pair[Value] = Annotated[tuple[Value, Value], BeforeValidator(_convert_to_pair)]
type Range[Value] = Annotated[Pair[Value], AfterValidator(_validate_ascending)]
type CommaSeparated[Value] = Annotated[tuple[Value, ...], BeforeValidator(_convert_to_list)]
type CaseInsensitive[Value] = Annotated[Value, BeforeValidator(_normalize_case)]
