from gateway.model.record import Record


class Observers:
    def call_ended(self, record: Record, traceparent: bytes | None) -> None: ...
