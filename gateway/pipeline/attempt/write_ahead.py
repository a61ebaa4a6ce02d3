"""Journals a provisional record during each attempt, so that a call is still booked if the process dies."""

import asyncio

from gateway.pipeline.attempt.metering import meter
from gateway.pipeline.attempt.state import Attempt
from gateway.pipeline.call import Call
from gateway.wire.json import dump

_CHECK_EVERY = 1.0
_FIRST_LINE_COVERS = 3.0  # seconds of the attempt
# Both grow geometrically, so that a stream of an hour writes a few dozen lines.
_TIME_GROWTH = 1.5
_OUTPUT_GROWTH = 1.1
_MIN_NEW_TOKENS = 50


class WriteAheadRecord:
    """Writes a journal line before an attempt is sent, and again as the attempt goes on.

    A line's cost is what had been streamed when it was written. Its upper bound holds until the next line is due.
    """

    __slots__ = ("_attempt", "_call", "_covers", "_had_usage", "_timer", "_tokens")

    def __init__(self, call: Call, attempt: Attempt) -> None:
        self._call, self._attempt = call, attempt
        self._covers, self._tokens, self._had_usage = 0.0, 0.0, False
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> bool:
        """Write the first line, and return whether the journal has it. If it is, `stop` must follow."""
        if not self._write(_FIRST_LINE_COVERS):
            return False
        if self._call.endpoint.billed:
            self._check_later()
        return True

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _check_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_CHECK_EVERY, self._check)

    def _check(self) -> None:
        reply_info = self._attempt.reply_info
        next_check = self._call.runtime.clock.now() - self._attempt.started + _CHECK_EVERY
        if (
            next_check >= self._covers
            or reply_info.generated_tokens >= self._tokens * _OUTPUT_GROWTH + _MIN_NEW_TOKENS
            or (reply_info.usage is not None and not self._had_usage)
        ):
            self._write(next_check * _TIME_GROWTH)  # If the disk refuses it, the next check tries again.
        self._check_later()

    def _write(self, covers: float) -> bool:
        """Write a line whose upper bound holds for an attempt of `covers` seconds, and return whether that worked."""
        call, reply_info = self._call, self._attempt.reply_info
        provisional = call.record.to_json(meter(call, self._attempt, may_be_billed=True, seconds=covers))
        if not call.runtime.ledger.begin(call.record.request_id, dump(provisional)):
            return False
        self._covers, self._tokens, self._had_usage = covers, reply_info.generated_tokens, reply_info.usage is not None
        return True
