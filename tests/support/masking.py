"""An output guardrail as someone would add it: one small class that knows no API format."""

from gateway.wire.filters.base import TextFilter


class MaskWord(TextFilter):
    def __init__(self, word, mask):
        self.word, self.mask = word, mask

    def apply(self, text, *, last):
        *before, rest = text.split(self.word)
        starts = (start for start in range(len(rest)) if not last and self.word.startswith(rest[start:]))
        end = next(starts, len(rest))
        return self.mask.join([*before, rest[:end]]), rest[end:]

    def cache_key(self):
        return "mask", self.word, self.mask
