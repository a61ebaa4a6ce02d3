"""The ledger as one worker sees it."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from gateway.ledger.alarm import log
from gateway.ledger.appender import Appender
from gateway.ledger.database import Database
from gateway.ledger.drain import Drain
from gateway.ledger.errors import LedgerError, cause_of
from gateway.ledger.journal import BEGIN, FINISH, Journal, encode_line
from gateway.ledger.recent import RecentRecords
from gateway.ledger.store import Store

ADOPTION_TIMEOUT = 10.0
CLOSE_TIMEOUT = 10.0
FIND_TIMEOUT = 3.0
_READERS = 2


@dataclass(frozen=True, slots=True)
class Health:
    undrained_bytes: int
    oldest_undrained_seconds: float  # an upper bound: the time since the drain last caught up
    journal_writable: bool
    database_writable: bool
    dropped_lines: int  # since the start; lines that neither the disk nor the spare memory could take


class Ledger:
    """Call `open` before anything else."""

    _appender: Appender
    _drain: Drain

    def __init__(self, data_dir: Path, currency: str) -> None:
        self._data_dir = data_dir.absolute()
        self._currency = currency
        self._database = Database(self._data_dir)
        self._store = Store(self._database, currency)
        self._recent = RecentRecords()
        # Its own threads: a stuck database must not use up those that resolve providers' addresses.
        self._readers = ThreadPoolExecutor(_READERS, thread_name_prefix="ledger-read")
        self._free_readers = asyncio.Semaphore(_READERS)
        self._is_open = False

    async def open(self) -> None:
        await asyncio.to_thread(self._open)

    async def close(self) -> None:
        """Calls still in flight become lost. What cannot be drained in time stays in the journal."""
        if self._is_open:
            self._is_open = False
            self._drain.stop()
            await asyncio.to_thread(self._close)

    def begin(self, request_id: str, line: bytes) -> None:
        """Notes the record that stands if this process dies before the next `begin` or `finish` for the call."""
        self._appender.append(encode_line(BEGIN, request_id, line))

    def finish(self, request_id: str, tenant: str, line: bytes) -> None:
        self._appender.append(encode_line(FINISH, request_id, line))
        self._recent.add(request_id, tenant, line)

    async def find(self, request_id: str, tenant: str) -> bytes | None:
        """The JSON of a call of this tenant's that has ended."""
        return self._recent.get(request_id, tenant) or await self._look_up(self._store.find, request_id, tenant)

    async def find_response(self, response_id: str, tenant: str) -> bytes | None:
        """The JSON of this tenant's call in which a provider gave that response."""
        recent = self._recent.get_by_response(response_id, tenant)
        return recent or await self._look_up(self._store.find_response, response_id, tenant)

    async def _look_up(self, find: Callable[[str, str], bytes | None], key: str, tenant: str) -> bytes | None:
        if not key.isprintable():  # No id is like that, and drivers refuse NUL and lone surrogates.
            return None
        try:
            async with asyncio.timeout(FIND_TIMEOUT):
                return await self._find_stored(find, key, tenant)
        except (TimeoutError, SQLAlchemyError) as error:
            cause = "it took too long" if isinstance(error, TimeoutError) else cause_of(error)
            raise LedgerError(f"The ledger's database did not answer: {cause}. Try again shortly.") from None

    def health(self) -> Health:
        undrained = self._appender.accepted_bytes - self._drain.drained_bytes
        return Health(
            undrained_bytes=undrained,
            oldest_undrained_seconds=time.monotonic() - self._drain.caught_up_at if undrained else 0.0,
            journal_writable=not self._appender.alarm.raised,
            database_writable=not self._drain.alarm.raised,
            dropped_lines=self._appender.dropped_lines,
        )

    async def _find_stored(self, find: Callable[[str, str], bytes | None], key: str, tenant: str) -> bytes | None:
        # The slot is freed when the thread ends, not when its caller gives up, so abandoned reads cannot pile up.
        await self._free_readers.acquire()
        read = asyncio.wrap_future(self._readers.submit(find, key, tenant))
        read.add_done_callback(self._free_reader)
        await asyncio.wait([read])
        return read.result()

    def _free_reader(self, read: asyncio.Future[bytes | None]) -> None:
        self._free_readers.release()
        read.exception()  # or asyncio logs the failure of an abandoned read

    def _open(self) -> None:
        try:
            self._data_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
            self._check_currency(self._database.prepare(self._currency))
            journal = Journal.create(self._data_dir)
            self._appender = Appender(journal)
        except OSError as error:
            cause = "it is a file" if self._data_dir.is_file() else cause_of(error)
            raise LedgerError(
                f"Cannot write to the data folder {self._data_dir}: {cause}. "
                "Make it a folder that this user can write to, or name another with --data-dir."
            ) from None
        finally:
            self._database.close()  # so that a failure leaves no connection; the next use opens another
        self._drain = Drain(self._data_dir, journal, self._appender, self._store)
        self._drain.start()
        self._is_open = True
        # A long backlog goes on in the background rather than keep the gateway down.
        self._drain.first_round_done.wait(ADOPTION_TIMEOUT)

    def _check_currency(self, stored: str) -> None:
        if stored != self._currency:
            raise LedgerError(
                f"The ledger {self._database.path} is kept in {stored}, but the policy's currency is {self._currency}. "
                f"Set `currency: {stored}`, or start a new ledger with another --data-dir."
            )

    def _close(self) -> None:
        self._drain.join(CLOSE_TIMEOUT)
        if self._drain.is_alive():
            log.warning("ledger left records in its journal for the next start", extra={"fields": {"cause": "timeout"}})
        self._database.close()
