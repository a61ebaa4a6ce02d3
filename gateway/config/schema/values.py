"""The types of a policy's values: how each is read, and what an editor accepts for it."""

import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, TypeVar
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, GetPydanticSchema, WithJsonSchema
from pydantic_core import core_schema

from gateway.config.schema.readers import (
    FLAGS,
    amount,
    credential,
    currency,
    duration,
    duration_or_off,
    exact_percent,
    exchange_rate,
    flag,
    fraction,
    header_text,
    label,
    moment,
    number,
    percent,
    positive_duration,
    retention,
    single,
    size,
    timezone,
    whole_number,
)
from gateway.model.secret import Secret

T = TypeVar("T")

VARIABLE = {"type": "string", "pattern": r"\$\{"}


def scalar(read: Callable[[str], object], json_schema: dict[str, Any]) -> GetPydanticSchema:
    """Annotates a type with how it is read, and with what an editor should accept for it."""
    validator = core_schema.no_info_plain_validator_function(lambda value: read(single(value)))
    return GetPydanticSchema(lambda *_: validator, lambda *_: dict(json_schema))


def _as_list(value: object) -> object:
    # An empty `models:` must never be taken for an absent one, which allows everything.
    if value == "":
        raise ValueError("This is empty. List its items, write [] for none, or remove it.")
    return value if isinstance(value, list) else [value]


def _list_or_item(schema: Any, handler: Any) -> dict[str, Any]:
    as_list = handler(schema)
    return {"anyOf": [as_list, as_list["items"]]}


def numeric(kind: str, **bounds: int) -> dict[str, Any]:
    return {"anyOf": [{"type": kind, **bounds}, {"type": "string", "pattern": r"^[0-9.]|\$\{"}]}


_TEXT = {"type": ["string", "number"], "minLength": 1}
_DURATION = {"anyOf": [{"type": "string", "pattern": r"^([0-9.]+ *[A-Za-z]+ *)+$|\$\{"}, {"const": 0}]}

Text = Annotated[str, scalar(str, _TEXT)]
Label = Annotated[str, scalar(label, _TEXT)]
HeaderText = Annotated[str, scalar(header_text, _TEXT)]
SecretText = Annotated[Secret, scalar(Secret, _TEXT)]
SecretHeader = Annotated[
    Secret, scalar(lambda text: Secret(header_text(text)), {"type": ["string", "number", "boolean"]})
]
Credential = Annotated[Secret, scalar(credential, _TEXT)]
Count = Annotated[int, scalar(whole_number, numeric("integer", minimum=0))]
PositiveCount = Annotated[int, scalar(lambda text: whole_number(text, 1), numeric("integer", minimum=1))]
ErrorStatus = Annotated[int, scalar(lambda text: whole_number(text, 400, 599), numeric("integer", minimum=400))]
Number = Annotated[float, scalar(lambda text: float(number(text)), numeric("number", minimum=0))]
Amount = Annotated[Decimal, scalar(amount, numeric("number", minimum=0))]
ExchangeRate = Annotated[Decimal, scalar(exchange_rate, numeric("number", exclusiveMinimum=0))]
Percent = Annotated[float, scalar(percent, numeric("number", minimum=0, maximum=100))]
ExactPercent = Annotated[Decimal, scalar(exact_percent, numeric("number", minimum=0, maximum=100))]
Retention = Annotated[float, scalar(retention, _DURATION)]
Fraction = Annotated[float, scalar(fraction, numeric("number", minimum=0, maximum=1))]
Size = Annotated[int, scalar(size, numeric("integer", minimum=1))]
Duration = Annotated[float, scalar(duration, _DURATION)]
PositiveDuration = Annotated[float, scalar(positive_duration, _DURATION)]
DurationOrOff = Annotated[float | None, scalar(duration_or_off, {"anyOf": [_DURATION, {"enum": ["off", False]}]})]
Flag = Annotated[bool, scalar(flag, {"anyOf": [{"type": "boolean"}, {"enum": list(FLAGS)}, VARIABLE]})]
Currency = Annotated[str, scalar(currency, {"type": "string", "pattern": r"^[A-Za-z]{3}$|\$\{"})]
Timezone = Annotated[ZoneInfo, scalar(timezone, {"type": "string"})]
Moment = Annotated[datetime, scalar(moment, {"type": "string"})]
Verbatim = Annotated[str, WithJsonSchema(_TEXT)]

Choice = Annotated[
    T,
    BeforeValidator(lambda value: single(value).lower()),
    GetPydanticSchema(get_pydantic_json_schema=lambda schema, handler: {"anyOf": [handler(schema), VARIABLE]}),
]
OneOrMore = Annotated[list[T], BeforeValidator(_as_list), GetPydanticSchema(get_pydantic_json_schema=_list_or_item)]


def _matching(pattern: str, fix: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(fix)
        return text

    return AfterValidator(check)


# Both become a part of a provider's URL.
Region = Annotated[Label, _matching(r"[a-z][a-z0-9-]{1,40}", "Write a region's id, such as us-east-1 or europe-west4.")]
Project = Annotated[Label, _matching(r"[a-z0-9][a-z0-9.:-]{0,99}", "Write the project's id or number, not its name.")]
