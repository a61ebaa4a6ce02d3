"""The keys of a target's `price`."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from gateway.config.schema import values as v
from gateway.config.schema.section import Section, or_short_form


class RatesSection(Section):
    input: v.Amount = Field(description="Per million input tokens.")
    output: v.Amount | None = Field(None, description="Per million output tokens. Only embeddings may leave it out.")
    cache_read: v.Amount | None = Field(None, description="Per million tokens read from the provider's cache.")
    cache_write: v.Amount | None = Field(None, description="Per million tokens written to it.")
    cache_write_1h: v.Amount | None = Field(None, description="Per million tokens written to it for an hour.")
    input_audio: v.Amount | None = Field(None, description="Per million audio input tokens.")
    cache_audio_read: v.Amount | None = Field(None, description="Per million audio tokens read from the cache.")
    output_audio: v.Amount | None = Field(None, description="Per million audio output tokens.")
    input_image: v.Amount | None = Field(None, description="Per million image input tokens.")
    output_image: v.Amount | None = Field(None, description="Per million image output tokens.")
    web_search: v.Amount | None = Field(None, description="Per thousand web searches.")
    file_search: v.Amount | None = Field(None, description="Per thousand file searches.")
    request: v.Amount | None = Field(None, description="Per thousand calls.")


class LongContextSection(RatesSection):
    above: v.PositiveCount = Field(description="A call with more input tokens than this is priced here in whole.")


class TariffSection(RatesSection):
    long_context: v.OneOrMore[LongContextSection] = Field([], description="Prices for calls with a large input.")


class PriceSection(TariffSection):
    service_tiers: dict[str, TariffSection] = Field({}, description="Prices by the tier that the provider reports.")


def _free_as_zeros(value: object) -> object:
    if not isinstance(value, str):
        return value
    if value.strip().lower() != "free":
        raise ValueError("Write prices per million tokens, such as {input: 2, output: 10}, or `free`.")
    return dict.fromkeys(RatesSection.model_fields, "0")


Price = Annotated[PriceSection, BeforeValidator(_free_as_zeros), or_short_form({"const": "free"})]
