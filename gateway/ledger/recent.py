from collections import OrderedDict

MAX_BYTES = 4 * 1024 * 1024
_BYTES_PER_ENTRY = 300  # the key, the tuple and the table's own links


class RecentRecords:
    """The newest records of this worker, so that a caller can read one before it has been drained."""

    def __init__(self) -> None:
        self._records: OrderedDict[str, tuple[str, bytes]] = OrderedDict()
        self._bytes = 0

    def add(self, request_id: str, tenant: str, record: bytes) -> None:
        if request_id in self._records:
            return
        # A copy, because orjson's result keeps a buffer several times its length.
        self._records[request_id] = (tenant, bytes(memoryview(record)))
        self._bytes += len(record) + _BYTES_PER_ENTRY
        while self._bytes > MAX_BYTES:
            _, (_, oldest) = self._records.popitem(last=False)
            self._bytes -= len(oldest) + _BYTES_PER_ENTRY

    def get(self, request_id: str) -> tuple[str, bytes] | None:
        """The tenant and the record."""
        return self._records.get(request_id)
