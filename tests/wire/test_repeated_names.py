"""A provider may take the first value of a repeated name, or merge them, so it gets only the one that was checked."""

import json

import pytest

from gateway.wire.body import Body

MIB = 2**20
# Each leads to another way of parsing: at once, a large body's small field, a long list by its items, one long text.
SHAPES = {
    "small": b'{"a":%b}',
    "beside a long field": b'{"a":%%b,"b":"%b"}' % (b"x" * MIB),
    "in a long list": b'{"a":[%%b,"%b"]}' % (b"x:" * MIB),
    "in a long object": b'{"a":{"b":%%b,"c:":["%b"]}}' % (b"x:" * MIB),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "value",
    [
        rb'{"id":"unchecked","id":123456789012345678901234567890}',
        rb'[{"parts":[{"id":"unchecked"}],"p\u0061rts":[]}]',
        rb'{"id":"unchecked","id":"\u003a"}',
        rb'{"id":"unchecked","id":"\u003A"}',
    ],
)
def test_only_the_last_value_is_sent(shape, value):
    raw = SHAPES[shape] % value
    sent = Body(raw).patched({})
    assert b"unchecked" not in sent and json.loads(sent) == json.loads(raw)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_body_that_repeats_no_name_keeps_its_bytes(shape):
    raw = SHAPES[shape] % rb'[{"id": "a:\u003a\u003A\u003d"}, {"id": 1.10, "b:": {"id": 1E5}}]'
    assert Body(raw).patched({}) == raw


@pytest.mark.parametrize("offset", range(7))
def test_an_escaped_colon_counts_once_wherever_it_falls(offset):
    start = b'{"a":{"b": "' + b"x" * (MIB - 7 - offset) + rb'\u003a"'
    assert Body(start + b"}}").patched({}) == start + b"}}"
    assert b"unchecked" not in Body(start + b',"id":"unchecked","id":1}}').patched({})
