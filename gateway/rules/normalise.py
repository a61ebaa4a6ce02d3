"""Normalises text for the cache key, so that prompts which differ only in spacing or case share an answer."""

import re
from collections.abc import Iterator
from typing import Literal, TypeAlias

# Which spellings count as the same: none, those that differ in spacing, or also in case and final punctuation.
NormaliseMode: TypeAlias = Literal["exact", "whitespace", "question"]

# Longer texts are left as they are. A regular expression holds the GIL, so even in a thread it would stall other calls.
_MAX_LENGTH = 2**20

_FENCE = re.compile(r"`{3,}|~{3,}")
_SPACES = re.compile(r"  (?<=\S  ) *")  # begins with a literal, which makes the search quick


def normalised(text: str, *, any_case: bool = False) -> str:
    """Collapse runs of spaces, and with `any_case` fold the case. Line breaks, indentation and fenced code stay."""
    if len(text) > _MAX_LENGTH:
        return text
    text = text.strip()
    if not any_case and "  " not in text:
        return text
    return "".join(
        piece if is_code else _normalised_prose(piece, any_case) for piece, is_code in _split_at_fences(text)
    )


def without_end_marks(text: str) -> str:
    """Remove the punctuation that ends a sentence, but keep a factorial such as `5!` or `(n-1)!`."""
    bare = text.rstrip("?.! ")
    if bare[-1:].isdigit() or bare.endswith(")"):
        return text.rstrip("?. ")
    return bare


def _normalised_prose(text: str, any_case: bool) -> str:
    if "  " in text:
        text = _SPACES.sub(" ", text)
    return text.lower() if any_case else text


def _split_at_fences(text: str) -> Iterator[tuple[str, bool]]:
    """Yield the pieces of the text, each with whether it is fenced code.

    A fence may open in the middle of a line. One that is never closed runs to the end of the text.
    """
    start, opener, first_line_end = 0, "", 0
    for fence in _FENCE.finditer(text) if "```" in text or "~~~" in text else ():
        if not opener:
            yield text[start : fence.start()], False
            start, opener = fence.start(), fence[0]
            if first_line_end <= start:
                first_line_end = text.find("\n", start) % (len(text) + 1)  # `%` turns -1 into the text's end
        elif fence[0].startswith(opener) and (fence.start() < first_line_end or _stands_alone(text, fence)):
            # The fence itself goes with the prose, so that spaces after it are not taken for indentation.
            yield text[start : fence.start()], True
            start, opener = fence.start(), ""
    yield text[start:], bool(opener)


def _stands_alone(text: str, fence: re.Match[str]) -> bool:
    """Return whether the fence is the only thing on its line."""
    before, after = text[max(0, fence.start() - 80) : fence.start()], text[fence.end() : fence.end() + 80]
    return not before.rpartition("\n")[2].strip() and not after.partition("\n")[0].strip()
