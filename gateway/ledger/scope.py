"""Whose spend a budget counts."""

from dataclasses import dataclass

import orjson

from gateway.ledger.labels import storable
from gateway.ledger.reports.fields import Field, read_field
from gateway.ledger.rows import Row
from gateway.ledger.schema import spend

_COLUMNS = spend.columns.keys()


@dataclass(frozen=True, slots=True)
class Scope:
    """`Scope()` is the whole gateway, and `Scope("acme")` a tenant. A value of None selects the calls with none."""

    tenant: str | None = None
    field: str | None = None  # as in a report
    value: str | None = None
    loose_bounds: bool = True  # as `Budget.counts_loose_bounds`. Without it, those calls count at their cost

    def where(self) -> dict[Field, str | None]:
        where: dict[Field, str | None] = {} if self.tenant is None else {read_field("tenant"): self.tenant}
        return where if self.field is None else where | {read_field(self.field): self.value}

    def mention(self) -> bytes:
        """What the JSON of every call in the scope contains, however it escapes characters."""
        names = (name for name in (self.value, self.tenant) if name and name.isascii() and name.isprintable())
        return next(map(orjson.dumps, names), b"")

    def includes(self, spend_row: Row) -> bool:
        row = dict(zip(_COLUMNS, spend_row, strict=True))
        return all(
            field.label(row) == (value if field.tag else storable(value)) for field, value in self.where().items()
        )
