"""Server-sent events, and Amazon's binary event stream."""

import re
import struct
from zlib import crc32

from bench.fuzz.target import Target, pieces_of
from gateway.wire.converse.eventstream import DAMAGED, EventStreamParser
from gateway.wire.gemini.stream import GeminiParser
from gateway.wire.sse import EventTooLarge, SseParser, StreamEvent, encode_event
from tests.wire.translators import amazon_event, amazon_frame

TOO_LARGE = "too large"
_PARSERS = (SseParser, GeminiParser, lambda: SseParser(limit=24))


def events_of(parser, pieces):
    events = []
    try:
        for piece in pieces:
            events += parser.feed(piece)
        return events + parser.close()
    except EventTooLarge as error:
        return [*events, *error.earlier, TOO_LARGE]


def check_sse(data):
    make = _PARSERS[crc32(data) // 3 % len(_PARSERS)]
    whole = events_of(make(), [data])
    assert events_of(make(), pieces_of(data)) == whole
    if b"\n\n" in data:  # a piece that is one whole event takes a short cut
        assert events_of(make(), re.split(rb"(?<=\n\n)", data)) == whole
    if events := [event for event in whole if event is not TOO_LARGE]:
        written = b"".join(encode_event(*event) for event in events)
        assert events_of(SseParser(), [written]) == [
            StreamEvent(name, text.replace(b"\n", b" ")) for name, text in events
        ]


def check_eventstream(data):
    # No mutation finds a checksum, so the input is also tried as the headers of a sound frame.
    lengths = struct.pack(">II", 18 + len(data), len(data))
    wrapped = lengths + struct.pack(">I", crc32(lengths)) + data + b"{}"
    wrapped += struct.pack(">I", crc32(wrapped))
    claimed = data[:8] + struct.pack(">I", crc32(data[:8])) + data[12:]
    for raw in (data, wrapped * 2, claimed):
        whole = events_of(EventStreamParser(), [raw])
        assert events_of(EventStreamParser(), pieces_of(raw)) == whole
        assert not any(event is DAMAGED for event in whole[:-1])
    damaged = bytearray(wrapped)
    damaged[crc32(data) % len(damaged)] ^= 1
    assert events_of(EventStreamParser(), [bytes(damaged)]) == [DAMAGED]


_FRAMES = [
    amazon_event("messageStop", {"stopReason": "end_turn"}),
    amazon_event("throttlingException", {"message": "busy"}),
    amazon_frame({":message-type": "error", ":error-code": "E"}, b"", b"\x01a\x04\0\0\0\1\x01b\x00"),
]
_STREAMS = [
    b'event: a\ndata: {"b":1}\n\ndata: [DONE]\n\n',
    b"\xef\xbb\xbf: hi\r\nid: 1\r\ndata:a\r\ndata\r\n\r\ndata: b\r\r",
    b'data: {}\n\n{"error": {\n  "code": 503\n}}\nerror: x\n\n',
]
TARGETS = {
    "sse": Target(check_sse, _STREAMS, most_bytes=128),
    "eventstream": Target(check_eventstream, [*_FRAMES, *(it[12:-4].partition(b"{")[0] for it in _FRAMES)]),
}
