import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from gateway.ledger.errors import LedgerUnavailable, cause_of

T = TypeVar("T")

THREADS = 2
MAX_WAITING = 10_000


class DatabaseExecutor:
    """Threads for one kind of database work, so that no kind waits for another, nor for asyncio's own threads."""

    def __init__(self, name: str) -> None:
        self._name = f"ledger-{name}"
        self._free = asyncio.Semaphore(THREADS)
        self._waiting = 0

    async def run(self, work: Callable[[], T], seconds: float) -> T:
        if self._waiting >= MAX_WAITING:
            raise _unavailable("too much work is waiting for it")
        self._waiting += 1
        try:
            async with asyncio.timeout(seconds):
                await self._free.acquire()
                job = self._start(work)
                await asyncio.wait([job])
            return job.result()
        except TimeoutError:
            raise _unavailable("it took too long") from None
        except IntegrityError:
            raise  # The database is well, and what a broken constraint means is for the caller to say.
        except (SQLAlchemyError, OSError) as error:
            raise _unavailable(cause_of(error)) from None
        finally:
            self._waiting -= 1

    def _start(self, work: Callable[[], T]) -> asyncio.Future[T]:
        result: Future[T] = Future()
        job = asyncio.wrap_future(result)
        # The slot is freed when the thread ends, not when its caller gives up, so abandoned work cannot pile up.
        job.add_done_callback(self._ended)
        try:
            # A daemon, unlike a pool's threads, so that a stuck database cannot keep the process alive.
            threading.Thread(target=_work_into, args=(result, work), name=self._name, daemon=True).start()
        except RuntimeError as error:
            result.set_exception(_unavailable(cause_of(error)))
        return job

    def _ended(self, job: asyncio.Future[Any]) -> None:
        self._free.release()
        job.exception()  # or asyncio logs the failure of abandoned work


def _work_into(result: Future[T], work: Callable[[], T]) -> None:
    try:
        result.set_result(work())
    except Exception as error:
        result.set_exception(error)


def _unavailable(cause: str) -> LedgerUnavailable:
    return LedgerUnavailable(f"The ledger's database did not answer: {cause}. Try again shortly.")
