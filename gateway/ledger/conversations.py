"""Whose each conversation at a provider is."""

from sqlalchemy import Connection, select

from gateway.ledger import bulk
from gateway.ledger.labels import storable
from gateway.ledger.schema import owned_ids


def claim_conversation(connection: Connection, conversation: str, tenant: str, provider: str) -> str | None:
    """The provider that keeps it, or None if another tenant named it first."""
    bulk.insert(connection, owned_ids, [(conversation, storable(tenant), provider, None)])
    holder = connection.execute(select(owned_ids).where(owned_ids.c.id == conversation)).one()
    return str(holder.provider) if holder.tenant == storable(tenant) else None
