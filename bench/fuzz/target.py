from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from zlib import crc32

# The module of each target, which is imported only once atheris can instrument the gateway.
MODULES = {
    "sse": "framing",
    "eventstream": "framing",
    "usage": "formats",
    "requests": "formats",
    "replies": "formats",
    "streams": "formats",
    "policy": "policy",
    "reconcile": "reconcile",
}


@dataclass(frozen=True)
class Target:
    check: Callable[[bytes], None]  # raises on a fault
    seeds: list[bytes]
    mutate: Callable[[bytes, Random], bytes] | None = None


def pieces_of(raw):
    """Cut at random, but the same way whenever this input is run."""
    random = Random(crc32(raw))
    cuts = sorted(random.randint(0, len(raw)) for _ in range(random.choice((1, 4, 40))))
    return [raw[start:end] for start, end in zip([0, *cuts], [*cuts, len(raw)], strict=True)]
