"""Which tags a report can be grouped by."""

from collections import Counter

import orjson
from sqlalchemy import Connection, select

from gateway.ledger.labels import storable
from gateway.ledger.period import Period
from gateway.ledger.schema import metadata

_EXAMINED = 20_000
_MOST_NAMES = 20
_DAY_MS = 86_400_000


def tag_names(connection: Connection, period: Period, tenant: str | None) -> list[str]:
    """The commonest first, from the period's latest days. Callers make names up, so there may be more."""
    rows, (start, end) = metadata.tables["daily_tags"].c, period.bounds()
    query = select(rows.tags).where(rows.day > start - _DAY_MS, rows.day < end, rows.tags.is_not(None))
    if tenant is not None:
        query = query.where(rows.tenant == storable(tenant))
    found = connection.scalars(query.order_by(rows.day.desc()).limit(_EXAMINED))
    names = Counter(name for tags in sorted(set(found)) for name in orjson.loads(tags))
    return [name for name, _ in names.most_common(_MOST_NAMES)]
