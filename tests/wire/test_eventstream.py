import struct
from zlib import crc32

import pytest
from botocore.eventstream import EventStreamBuffer

from gateway.wire.converse.eventstream import EventStreamParser
from gateway.wire.errors import read_error
from gateway.wire.reply import ReportedError, UnusableReply
from tests.wire.translators import Attempt, Said, amazon_event, amazon_frame
from tests.wire.vendors import hear

PIECES = Said(["é🙂", "b"], [{"k": 1}], "Hm.").pieces("converse")
STREAM = b"".join(amazon_event(*piece) for piece in PIECES)
# One header of each type that is not a string.
OTHER_HEADERS = b"".join(
    b"\x01%c%c%b" % (65 + kind, kind, bytes(size))
    for kind, size in {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 6: 2, 8: 8, 9: 16}.items()
)


def receive(*pieces):
    return Attempt("chat", "converse", stream=True).receive(pieces)


def test_frames_are_read_as_botocore_reads_them_wherever_the_stream_is_split():
    stream = STREAM + amazon_frame({":event-type": "new", ":message-type": "event"}, b"{}", OTHER_HEADERS)
    reference = EventStreamBuffer()
    reference.add_data(stream)
    wanted = [(message.headers[":event-type"].encode(), message.payload) for message in reference]
    assert len(wanted) == len(PIECES) + 1
    for split in range(len(stream) + 1):
        parser = EventStreamParser()
        assert parser.feed(stream[:split]) + parser.feed(stream[split:]) == wanted


def test_a_stream_may_come_byte_by_byte():
    heard = hear("chat", receive(*(STREAM[index : index + 1] for index in range(len(STREAM)))), True)
    assert (heard.text, heard.calls[0][2], heard.usage) == ("é🙂b", {"k": 1}, (100, 60, 20))


def test_damage_to_any_byte_of_a_frame_is_a_failure():
    for index in range(len(amazon_event(*PIECES[0]))):
        with pytest.raises(UnusableReply, match="damaged"):
            receive(STREAM[:index] + bytes([STREAM[index] ^ 1]) + STREAM[index + 1 :])
    with pytest.raises(UnusableReply, match="damaged"):
        receive(amazon_frame({}, b"{}", b"\x01a\x63"))


def test_a_huge_frame_is_refused_before_it_is_buffered():
    lengths = struct.pack(">II", 2**31, 0)
    with pytest.raises(UnusableReply, match="more than 32 MiB"):
        receive(lengths + struct.pack(">I", crc32(lengths)))


def test_exception_frames_keep_their_message_and_status():
    with pytest.raises(ReportedError) as failure:
        receive(PIECES[0], ("throttlingException", {"message": "slow down"}))
    report = read_error(failure.value.body)
    assert (report.status, report.type, report.message) == (429, "throttlingException", "slow down")
    with pytest.raises(ReportedError, match="Broke: why"):
        receive(amazon_frame({":message-type": "error", ":error-code": "Broke", ":error-message": "why"}, b""))


def test_an_answer_is_whole_without_the_usage_that_follows_it():
    attempt = Attempt("chat", "converse", stream=True)
    assert hear("chat", attempt.receive([STREAM[:-9]]), True).finish == "tool_calls"
    assert not attempt.reply_info.usage_is_final and attempt.reply_info.generated_tokens > 0
