"""Booking what a worker left behind."""

from collections.abc import Generator, Iterator

from gateway.ledger.alarm import log
from gateway.ledger.journal import Journal
from gateway.ledger.store import Store


def wind_up(journal: Journal, store: Store) -> Iterator[None]:
    """Books the rest of a locked journal that nobody writes to any more, and removes it.

    Yields after each batch, so that a worker can keep up with its own journal meanwhile.
    """
    position = store.position(journal.name)
    while True:
        lines, position = journal.read(position, growing=False)
        if not lines:
            break
        store.book(journal.name, lines, position, None)
        journal.remove_before(position)
        yield
    if lost := store.close_journal(journal.name):
        log.warning("calls in flight were booked as lost", extra={"fields": {"journal": journal.name, "calls": lost}})
    journal.remove()


def adopt(journal: Journal, store: Store) -> Generator[None, None, None]:
    """Winds up a journal if its worker is dead."""
    if journal.try_lock():
        try:
            yield from wind_up(journal, store)
        finally:
            journal.unlock()
