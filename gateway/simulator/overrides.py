"""The `simulate` body field, with which one request sets its own pace, length or failure."""

from dataclasses import dataclass

from gateway.simulator.fields import Fields

MAX_OUTPUT_TOKENS = 100_000
MAX_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class Overrides:
    first_token: float | None = None
    tokens_per_second: float | None = None
    output_tokens: int | None = None
    error_status: int | None = None
    error_after: int | None = None
    retry_after: float | None = None
    only_model: str | None = None


NO_OVERRIDES = Overrides()


def read_overrides(body: Fields) -> Overrides:
    asked = body.child("simulate")
    if not asked.values:
        return NO_OVERRIDES
    for name in asked.values:
        if name not in Overrides.__match_args__:
            raise asked.invalid(name, f"is unknown; use {', '.join(Overrides.__match_args__)}")
    return Overrides(
        first_token=asked.number("first_token", 0, MAX_SECONDS),
        tokens_per_second=asked.number("tokens_per_second", 0, 1_000_000),
        output_tokens=asked.integer("output_tokens", 1, MAX_OUTPUT_TOKENS),
        error_status=asked.integer("error_status", 400, 599),
        error_after=asked.integer("error_after", 0, MAX_OUTPUT_TOKENS),
        retry_after=asked.number("retry_after", 0, MAX_SECONDS),
        only_model=asked.optional("only_model", str),
    )
