import hashlib
from functools import lru_cache

MAX_LENGTH = 256  # Two labels of four-byte characters still fit in an entry of a PostgreSQL index.


@lru_cache(4096)  # Most labels repeat from call to call.
def storable(text: str | None) -> str | None:
    """Text that either database can hold and index. Different texts stay different, and the record keeps the original.

    Compare a column only with text that has passed through here. Passing through twice changes nothing.
    """
    if text is None or (len(text) <= MAX_LENGTH and "\0" not in text):
        return text
    suffix = "…" + hashlib.sha256(text.encode()).hexdigest()[:24]
    return text[: MAX_LENGTH - len(suffix)].replace("\0", "␀") + suffix
