"""Journal lines, sorted into what each table gets from them."""

from gateway.ledger.journal import BEGIN, decode_line
from gateway.ledger.rows import Booking, to_booking

SECOND_RECORD = "the call already has another record"


class Batch:
    def __init__(self, currency: str) -> None:
        self.begun: dict[str, bytes] = {}  # not parsed, since nearly all are superseded
        self.ended: dict[str, Booking] = {}
        self.unusable: list[tuple[bytes, str]] = []  # each with its reason
        self._currency = currency

    def add_line(self, line: bytes) -> None:
        try:
            kind, request_id, record = decode_line(line)
        except ValueError as error:
            self.unusable.append((line, str(error)))
            return
        if kind == BEGIN:
            self.begun[request_id] = record
        else:
            self.add_ended(request_id, record)

    def add_ended(self, request_id: str, record: bytes) -> None:
        try:
            booking = to_booking(request_id, record, self._currency)
        except ValueError as error:
            # What `begin` wrote stands, so the call still reaches the books, as lost.
            self.unusable.append((record, str(error)))
            return
        self.begun.pop(request_id, None)
        if self.ended.setdefault(request_id, booking).record != booking.record:
            self.unusable.append((record, SECOND_RECORD))
