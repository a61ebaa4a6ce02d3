from dataclasses import dataclass

from gateway.model.money import Money


@dataclass(frozen=True, slots=True)
class Rates:
    """A complete set of prices. Tokens are priced per million; searches and requests per thousand."""

    input: Money
    output: Money
    cache_read: Money
    cache_write: Money
    cache_write_1h: Money
    input_audio: Money
    cache_audio_read: Money
    output_audio: Money
    input_image: Money
    output_image: Money
    web_search: Money | None = None  # None: unknown, which is not the same as free
    file_search: Money | None = None
    request: Money = 0


FREE = Rates(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, web_search=0, file_search=0)
