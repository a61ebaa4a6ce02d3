"""The operations, for commands, the API and the console alike. Each raises BadQuery or Unavailable."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

from sqlalchemy import Connection

from gateway.config.schema import readers
from gateway.control.incidents.names import KnownKey, PolicyNames
from gateway.ledger import audit, overrides
from gateway.ledger.errors import BadQuery
from gateway.ledger.overrides import ONE_SHOT_KINDS, Override, OverrideKind, OverrideTerms
from gateway.model.money import format_money, to_money
from gateway.rules.budgets import budget_id
from gateway.rules.periods import period_at

T = TypeVar("T")

MAX_TEXT = 1000
ORDER_KEPT_FOR = 86400.0  # for a worker that cannot reach the database meanwhile
_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")  # Bytes of a command line that are not UTF-8 become surrogates.
_NAMING_TERMS = ("provider", "tenant", "budget", "model", "key", "sha256")


class OverrideDatabase(Protocol):
    async def read(self, work: Callable[[Connection], T], /) -> T: ...

    async def write(self, work: Callable[[Connection], T], /) -> T: ...


@dataclass(frozen=True, slots=True)
class IncidentControls:
    """One operator's, for one moment."""

    books: OverrideDatabase
    roster: PolicyNames
    actor: str
    now: float
    # Purges the cache that is within reach. None if that is only in other processes' memory.
    purge_now: Callable[[Override], Awaitable[int | None]]

    async def disable_target(self, provider: str, model: str | None = None, *, reason: str) -> Override:
        return await self._disable("target", self.roster.target(provider, model), reason)

    async def disable_tenant(self, tenant: str, *, reason: str) -> Override:
        return await self._disable("tenant", self.roster.tenant(tenant), reason)

    async def disable_key(self, key: str, tenant: str | None = None, *, reason: str) -> Override:
        """`key` is a name, a hash or the key itself."""
        terms = self.roster.key(key, tenant)
        # With the hashes that the name stands for now, so that renaming a leaked key does not enable it.
        if "key" in terms and (hashes := self.roster.hashes_named(terms["tenant"], terms["key"])):
            terms = terms | {"hashes": " ".join(sorted(hashes))}
        return await self._disable("key", terms, reason)

    # What is lifted is looked for among the overrides, since the policy may no longer have it.

    async def enable_target(self, provider: str, model: str | None = None, *, reason: str = "") -> Override:
        wanted = {"provider": provider} if model is None else {"provider": provider, "model": model}
        return await self._lift("target", "enable", lambda each: each.terms == wanted, reason)

    async def enable_tenant(self, tenant: str, *, reason: str = "") -> Override:
        return await self._lift("tenant", "enable", lambda each: each.terms["tenant"] == tenant, reason)

    async def enable_key(self, key: str, tenant: str | None = None, *, reason: str = "") -> Override:
        def fits(each: Override) -> bool:
            disabled = KnownKey(each.terms["tenant"], each.terms.get("key"), each.terms.get("sha256"))
            return tenant in (None, disabled.tenant) and (disabled.name == key or disabled.is_hashed_as(key))

        return await self._lift("key", "enable", fits, reason)

    async def clear(
        self, kind: Literal["pause", "circuit"], provider: str, model: str | None = None, *, reason: str = ""
    ) -> Override:
        return await self._add(kind, "clear", self.roster.target(provider, model), reason, self.now + ORDER_KEPT_FOR)

    async def top_up(self, budget: str, amount: str, value: str | None = None, *, reason: str) -> Override:
        """`value` picks the user, key name or tag value under `each`, and is empty for the calls that have none."""
        found = self.roster.budget(budget)
        if found.each and value is None:
            raise BadQuery(f"This budget is for each {found.each}. Give the value that gets the top-up.")
        if not found.each and value is not None:
            raise BadQuery("This budget has no `each`. Leave the value out.")
        try:
            money = to_money(readers.amount(amount))
        except ValueError as error:
            raise BadQuery(f"The amount cannot be used. {error}") from None
        if money <= 0:
            raise BadQuery("The amount must be above 0.")
        terms = {"budget": budget_id(found), "amount": format_money(money)} | _given(value=value)
        _, end = period_at(self.now, found.per, found.timezone)
        return await self._add("top_up", "grant", terms, _demanded(reason), end)

    async def withdraw_top_up(self, id: str, *, reason: str = "") -> Override:
        return await self._lift("top_up", "withdraw", lambda each: each.id == id, reason)

    async def purge(
        self,
        tenant: str | None = None,
        model: str | None = None,
        prompt: str | None = None,
        source: str | None = None,
        *,
        everything: bool = False,
        reason: str = "",
    ) -> tuple[Override, int | None]:
        """With the number of entries that `purge_now` removed."""
        terms = _given(tenant=tenant, model=model, prompt=prompt, source=source)
        if bool(terms) == everything or "" in terms.values():
            raise BadQuery("Name a tenant, model, prompt or source, or else ask for all; not both.")
        if tenant:
            self.roster.tenant(tenant)
        order = await self._add("cache", "purge", terms, reason, self.now + ORDER_KEPT_FOR)
        return order, await self.purge_now(order)

    async def in_force(self) -> list[Override]:
        stored = await self.books.read(overrides.read_all)
        return [each for each in stored if each.kind not in ONE_SHOT_KINDS and each.is_active_at(self.now)]

    async def audit_trail(
        self, subject: str | None = None, before: int | None = None, limit: int = 100
    ) -> list[audit.AuditEntry]:
        return await self.books.read(
            lambda connection: audit.list_entries(connection, subject, before=before, limit=limit)
        )

    async def _disable(self, kind: OverrideKind, terms: OverrideTerms, reason: str) -> Override:
        return await self._add(kind, "disable", terms, _demanded(reason), None)

    async def _add(
        self, kind: OverrideKind, verb: str, terms: OverrideTerms, reason: str, expires_at: float | None
    ) -> Override:
        _check_texts(reason, *_as_named(terms).values())
        new = Override(kind, terms, self.now, self.actor, reason, expires_at)

        def change(connection: Connection) -> Override:
            present = overrides.begin_change(connection, self.now)
            named = kind, _as_named(terms)
            same = [each for each in present if verb == "disable" and (each.kind, _as_named(each.terms)) == named]
            if same:
                return same[0]
            overrides.add(connection, new, present)
            self._note(connection, verb, new, reason)
            return new

        return await self.books.write(change)

    async def _lift(self, kind: OverrideKind, verb: str, fits: Callable[[Override], bool], reason: str) -> Override:
        _check_texts(reason)

        def change(connection: Connection) -> Override:
            present = [each for each in overrides.begin_change(connection, self.now) if each.kind == kind]
            if len(found := list(filter(fits, present))) != 1:
                fault = "That fits several. Name the tenant too." if found else "No such override is in force."
                shown = [each.id if kind == "top_up" else subject_of(each) for each in (found or present)[:20]]
                raise BadQuery(f"{fault} Of this kind there are: {', '.join(shown) or 'none'}.")
            overrides.remove(connection, found[0])
            self._note(connection, verb, found[0], reason)
            return found[0]

        return await self.books.write(change)

    def _note(self, connection: Connection, verb: str, override: Override, reason: str) -> None:
        details: dict[str, Any] = {"id": override.id, **override.terms}
        action = f"{override.kind}.{verb}"
        audit.append(connection, audit.AuditEntry(self.now, self.actor, action, subject_of(override), reason, details))


def subject_of(override: Override) -> str:
    """Such as `target:openai/gpt-4o`, `key:acme/ci` or `budget:acme/month`."""
    if override.kind == "cache":
        return "cache"
    noun = {"pause": "target", "circuit": "target", "top_up": "budget"}.get(override.kind, override.kind)
    return f"{noun}:{'/'.join(override.terms[name] for name in _NAMING_TERMS if name in override.terms)}"


def _as_named(terms: OverrideTerms) -> OverrideTerms:
    """Return the terms that the operator gave, without the hashes that were looked up for them."""
    return {name: text for name, text in terms.items() if name != "hashes"}


def _given(**terms: str | None) -> OverrideTerms:
    return {name: text for name, text in terms.items() if text is not None}


def _demanded(reason: str) -> str:
    if not reason.strip():
        raise BadQuery("Give a reason, for whoever has to decide later whether this still holds.")
    return reason


def _check_texts(*texts: str) -> None:
    if any(len(text) > MAX_TEXT or _UNSTORABLE.search(text) for text in texts):
        raise BadQuery(f"A reason or a name is UTF-8, with no NUL and at most {MAX_TEXT:,} characters. Correct it.")
