"""Single records in the database."""

from sqlalchemy import Connection, select

from gateway.ledger.labels import storable
from gateway.ledger.schema import calls, responses


def find_call(connection: Connection, request_id: str, tenant: str) -> bytes | None:
    query = select(calls.c.record).where(calls.c.request_id == request_id, calls.c.tenant == storable(tenant))
    record: str | None = connection.scalar(query)
    return None if record is None else record.encode()


def find_response(connection: Connection, response_id: str, tenant: str) -> bytes | None:
    match = (responses.c.response_id == storable(response_id)) & (responses.c.tenant == storable(tenant))
    request_id = connection.scalar(select(responses.c.request_id).where(match))
    return None if request_id is None else find_call(connection, request_id, tenant)
