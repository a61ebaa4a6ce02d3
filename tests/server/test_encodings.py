import gzip
import random

import pytest

from gateway.model.errors import CallError
from gateway.server.encodings import MAX_PARTS, decode, zstd

pytestmark = pytest.mark.parametrize(("name", "compress"), [(b"gzip", gzip.compress), (b"zstd", zstd.compress)])

PARTS = [b"first", b"", random.Random(1).randbytes(200_000), b"a" * 3_000_000, b"last"]
WHOLE = b"".join(PARTS)


@pytest.mark.parametrize("limit", [len(WHOLE), 10**15])
def test_parts_are_joined_under_any_limit_that_they_fit(name, compress, limit):
    assert decode(b"".join(map(compress, PARTS)), name, limit) == WHOLE


@pytest.mark.parametrize("limit", [4, 5, 100_000, len(WHOLE) - 5, len(WHOLE) - 1])
def test_the_limit_counts_all_parts(name, compress, limit):
    with pytest.raises(CallError, match="larger than"):
        decode(b"".join(map(compress, PARTS)), name, limit)


def test_a_body_that_is_cut_or_has_a_tail_is_refused(name, compress):
    raw = compress(b"Hello")
    for damaged in [*(raw[:end] for end in range(len(raw))), raw + b"tail"]:
        with pytest.raises(CallError, match="not whole"):
            decode(damaged, name, 100)


def test_endless_empty_parts_are_refused(name, compress):
    assert decode(compress(b"") * MAX_PARTS, name, 100) == b""
    with pytest.raises(CallError, match="Compress it in one"):
        decode(compress(b"") * (MAX_PARTS + 1), name, 100)
