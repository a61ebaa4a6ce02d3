"""Counts of the tokens and other billable units that a provider used."""

import msgspec


class Usage(msgspec.Struct, gc=False):
    """What an attempt consumed, in the same terms for every provider.

    `input_tokens` and `output_tokens` are totals. The token counts listed under each are included in it.
    """

    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0  # part of cache_write_tokens
    input_audio_tokens: int = 0
    cache_audio_read_tokens: int = 0  # part of both cache_read_tokens and input_audio_tokens
    input_image_tokens: int = 0

    output_tokens: int = 0
    reasoning_tokens: int = 0
    output_audio_tokens: int = 0
    output_image_tokens: int = 0

    web_searches: int = 0
    file_searches: int = 0

    service_tier: str | None = None
    side_calls: tuple["SideCall", ...] = ()  # not included in the counts above

    def with_side_calls_added(self) -> "Usage":
        """Return the usage with the counts of its side calls added to its own."""
        if not self.side_calls:
            return self
        total = sum_of([self, *(call.usage for call in self.side_calls)])
        total.service_tier = self.service_tier
        return total


class SideCall(msgspec.Struct, frozen=True, gc=False):
    """Work that a provider bills beside the main call, such as a compaction or an advisor model's answer."""

    model: str | None  # None: the same model
    usage: Usage


COUNTS = tuple(field.name for field in msgspec.structs.fields(Usage) if field.type is int)


def sum_of(parts: list[Usage]) -> Usage:
    """Add up the counts. The result has no service tier and no side calls."""
    total = Usage()
    for part in parts:
        for name in COUNTS:
            setattr(total, name, getattr(total, name) + getattr(part, name))
    return total
