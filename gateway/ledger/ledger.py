"""The ledger as one worker sees it."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from gateway.ledger import budget_spend, search
from gateway.ledger.budget_spend import SpendScope
from gateway.ledger.db.database import Database
from gateway.ledger.db.executor import DatabaseExecutor
from gateway.ledger.db.rows import response_ids, to_milliseconds
from gateway.ledger.errors import LedgerError, LedgerUnavailable, cause_of, log
from gateway.ledger.journal.files import Journal
from gateway.ledger.journal.shipper import JournalShipper
from gateway.ledger.journal.store import RecordStore
from gateway.ledger.journal.writer import JournalWriter
from gateway.model.money import Money
from gateway.model.secret import Secret

T = TypeVar("T")

PREPARE_TIMEOUT = 10.0
ADOPTION_TIMEOUT = 10.0
CLOSE_TIMEOUT = 10.0
FIND_TIMEOUT = 3.0
REPORT_TIMEOUT = 60.0
_UTC = ZoneInfo("UTC")


@dataclass(frozen=True, slots=True)
class LedgerHealth:
    undrained_bytes: int
    oldest_undrained_seconds: float  # an upper bound: the time since the drain last caught up
    journal_writable: bool
    database_writable: bool
    dropped_lines: int  # since the start; lines that neither the disk nor the spare memory could take


class Ledger:
    """Call `open` before anything else. What needs the database raises Unavailable while it is down, locked or slow."""

    _appender: JournalWriter
    _drain: JournalShipper

    def __init__(
        self,
        data_dir: Path,
        currency: str,
        *,
        url: Secret | None = None,
        timezone: ZoneInfo = _UTC,
        retention: float | None = None,
    ) -> None:
        self.data_dir = data_dir.absolute()
        self._database = Database(self.data_dir, url)
        self._store = RecordStore(self._database, currency, timezone)
        self._retention = retention
        self._recent = RecentRecords()
        self._finds, self._budgets, self._reports, self._others = map(
            DatabaseExecutor, ("find", "budget", "report", "other")
        )
        self._is_open = False

    async def open(self) -> None:
        """Raises LedgerError for what a person must put right, but not for a database that is down."""
        await asyncio.to_thread(self._start_journal)
        try:
            await self._others.run(lambda: self._database.prepare(self._store.currency), PREPARE_TIMEOUT)
        except LedgerUnavailable as error:
            self._drain.database_failed(error)
        except BaseException:
            await asyncio.to_thread(self._drain.discard)
            raise
        self._drain.start()
        self._is_open = True
        if self._database.is_prepared:
            # A long backlog goes on in the background rather than keep the gateway down.
            await asyncio.to_thread(self._drain.first_round_done.wait, ADOPTION_TIMEOUT)

    async def close(self) -> None:
        """Calls still in flight become lost. What cannot be drained in time stays in the journal."""
        if self._is_open:
            self._is_open = False
            await asyncio.to_thread(self._close)

    def reconfigure(self, *, timezone: ZoneInfo, retention: float | None) -> None:
        """For a policy that has been reloaded."""
        self._store.timezone, self._drain.retention = timezone, retention

    @property
    def journal_name(self) -> str:
        return self._drain.journal.name

    @property
    def can_record(self) -> bool:
        """Whether the journal can be written. While it cannot, new calls are to be refused. This is cheap to ask."""
        return self._appender.writable

    def begin(self, request_id: str, line: bytes) -> bool:
        """Note the record that stands if this process dies before the call's next `begin` or `finish`.

        Return whether it is safely on disk. If it is not, the call's earlier line stands, and no attempt may be sent.
        """
        return self._appender.begin(request_id, line)

    def has_begun(self, request_id: str) -> bool:
        """Return whether this call in flight has a line in the journal."""
        return self._appender.has_begun(request_id)

    def note_calls_journaled(self, *, until: float) -> None:
        """Say that every call which began before this time has a line. Reports take no later time as complete."""
        self._drain.calls_journaled_until = until

    def finish(self, request_id: str, tenant: str, line: bytes) -> None:
        self._appender.finish(request_id, line)
        self._recent.add(request_id, tenant, line)

    async def find(self, request_id: str, tenant: str) -> bytes | None:
        """The JSON of a call of this tenant's that has ended."""
        return self._recent.get(request_id, tenant) or await self._look_up(
            search.find_tenant_record, request_id, tenant
        )

    async def find_response(self, response_id: str, tenant: str) -> bytes | None:
        """The JSON of this tenant's call in which a provider gave that response."""
        recent = self._recent.get_by_response(response_id, tenant)
        return recent or await self._look_up(search.find_tenant_response, response_id, tenant)

    async def spent(
        self, scope: SpendScope, start: datetime | float, end: datetime | float, upper_bounds: bool
    ) -> Money:
        """By calls that have ended and began at `start` or later, but before `end`. A number is in epoch seconds."""
        self._check_prepared()
        first, after = (to_milliseconds(at) if isinstance(at, datetime) else round(at * 1000) for at in (start, end))
        books = budget_spend.Spent(self._database, self.data_dir, self._store.currency, self._appender)
        return await self._budgets.run(lambda: books.between(first, after, scope, upper_bounds), budget_spend.TIMEOUT)

    async def read_report(self, work: Callable[[Connection], T], seconds: float = REPORT_TIMEOUT) -> T:
        """As `read`, for heavy work, which then waits only for other reports."""
        return await self._run(self._reports, work, seconds, writing=False)

    async def read(self, work: Callable[[Connection], T], seconds: float = 5.0) -> T:
        """Runs `work` in a thread, on a connection that cannot write and sees a single moment throughout."""
        return await self._run(self._others, work, seconds, writing=False)

    async def write(self, work: Callable[[Connection], T], seconds: float = 5.0) -> T:
        """Runs `work` in a thread, in one transaction, which an exception undoes. After a timeout it may yet commit.

        Keep it short: on SQLite the drain waits for it.
        """
        return await self._run(self._others, work, seconds, writing=True)

    def health(self) -> LedgerHealth:
        undrained = self._appender.written_bytes + self._appender.waiting_bytes - self._drain.drained_bytes
        return LedgerHealth(
            undrained_bytes=undrained,
            oldest_undrained_seconds=time.monotonic() - self._drain.caught_up_at if undrained else 0.0,
            journal_writable=not self._appender.alarm.raised,
            database_writable=not self._drain.alarm.raised,
            dropped_lines=self._appender.dropped_lines,
        )

    async def _look_up(
        self, find: Callable[[Connection, str, str], bytes | None], key: str, tenant: str
    ) -> bytes | None:
        if not key.isprintable():  # No id is like that, and drivers refuse NUL and lone surrogates.
            return None
        return await self._run(self._finds, lambda db: find(db, key, tenant), FIND_TIMEOUT, writing=False)

    async def _run(
        self, lane: DatabaseExecutor, work: Callable[[Connection], T], seconds: float, *, writing: bool
    ) -> T:
        def in_transaction() -> T:
            with (self._database.writing if writing else self._database.reading)(seconds) as connection:
                return work(connection)

        self._check_prepared()
        return await lane.run(in_transaction, seconds)

    def _check_prepared(self) -> None:
        if not self._database.is_prepared:
            raise LedgerUnavailable(
                "The ledger's database has not been opened yet; the log says why. Try again shortly."
            )

    def _start_journal(self) -> None:
        for orphan in Journal.all_in(self.data_dir):
            with suppress(OSError):  # Not left to adoption, which needs the database, and may need this room.
                if not orphan.has_writer():
                    orphan.remove_reserve()
        journal = Journal.new_in(self.data_dir)
        self._appender = JournalWriter(journal)
        try:
            self._appender.open()
        except OSError as error:
            cause = "it is a file" if self.data_dir.is_file() else cause_of(error)
            raise LedgerError(
                f"Cannot write to the data folder {self.data_dir}: {cause}. "
                "Make it a folder that this user can write to, or name another with --data-dir."
            ) from None
        self._drain = JournalShipper(self.data_dir, journal, self._appender, self._store, self._retention)

    def _close(self) -> None:
        self._appender.close()
        self._drain.stop()
        self._drain.join(CLOSE_TIMEOUT)
        self._appender.drop_unwritten()
        if self._drain.is_alive():
            log.warning("ledger left records in its journal for the next start", extra={"fields": {"cause": "timeout"}})
        self._database.close()


MAX_RECENT_BYTES = 4 * 1024 * 1024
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
        while self._bytes > MAX_RECENT_BYTES:
            _, (owner, oldest, responses) = self._records.popitem(last=False)
            self._bytes -= len(oldest) + _BYTES_PER_ENTRY
            for name in responses:
                self._by_response.pop((owner, name), None)

    def get(self, request_id: str, tenant: str) -> bytes | None:
        found = self._records.get(request_id)
        return found[1] if found and found[0] == tenant else None

    def get_by_response(self, response_id: str, tenant: str) -> bytes | None:
        return self._by_response.get((tenant, response_id))
