from collections import OrderedDict

from gateway.ledger.rows import response_ids

MAX_BYTES = 4 * 1024 * 1024
_BYTES_PER_ENTRY = 300  # the key, the tuple and the table's own links


class RecentRecords:
    """The newest records of this worker, so that a caller can read one before it has been drained."""

    def __init__(self) -> None:
        self._records: OrderedDict[str, tuple[str, bytes, list[str]]] = OrderedDict()
        self._by_response: dict[tuple[str, str], bytes] = {}
        self._bytes = 0

    def add(self, request_id: str, tenant: str, record: bytes) -> None:
        if request_id in self._records:
            return
        # A copy, because orjson's result keeps a buffer several times its length.
        record = bytes(memoryview(record))
        responses = [name for name in response_ids(record) if (tenant, name) not in self._by_response]
        for name in responses:
            self._by_response[tenant, name] = record
        self._records[request_id] = (tenant, record, responses)
        self._bytes += len(record) + _BYTES_PER_ENTRY
        while self._bytes > MAX_BYTES:
            _, (owner, oldest, responses) = self._records.popitem(last=False)
            self._bytes -= len(oldest) + _BYTES_PER_ENTRY
            for name in responses:
                self._by_response.pop((owner, name), None)

    def get(self, request_id: str, tenant: str) -> bytes | None:
        found = self._records.get(request_id)
        return found[1] if found and found[0] == tenant else None

    def get_by_response(self, response_id: str, tenant: str) -> bytes | None:
        return self._by_response.get((tenant, response_id))
