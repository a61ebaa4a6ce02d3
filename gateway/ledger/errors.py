import logging
import re
from collections.abc import Callable

from gateway.model.errors import CallError, gateway_error

_OPTION = re.compile(r"--(from|to|month|by)\b")


class LedgerError(Exception):
    """The ledger cannot do what was asked. The message gives the cause and the fix."""


class BadQuery(LedgerError):
    """The fault is in what was asked for, such as a period or a field."""


class LedgerUnavailable(LedgerError):
    """The database is down, locked or slow. The same request may work later."""


class LedgerLocked(LedgerUnavailable):
    """The database is well, but another session held a lock for too long."""


class RecordsLost(LedgerError):
    """A worker has stopped, and some of its records reached neither the disk nor the database."""


def respell_options(spell: Callable[[str], str], error: LedgerError) -> str:
    """Messages name the command's options, which a page or a URL spells in its own way."""
    return _OPTION.sub(lambda option: spell(option[1]), str(error))


def cause_of(error: BaseException) -> str:
    """The driver's or the system's own words. SQLAlchemy's wrapper and the later lines would add the statement."""
    original = getattr(error, "orig", None) or error
    words = getattr(original, "strerror", None) or str(original) or type(original).__name__
    return words.partition("\n")[0]


def cannot_record_error() -> CallError:
    """Return the refusal for a call that the journal cannot take."""
    message = "This replica cannot record calls, so it sends none. Try again, and tell the gateway's operator."
    return gateway_error("ledger_unavailable", message, retry_after=1)


log = logging.getLogger("gateway.ledger")


class FaultLog:
    """Logs a fault when it starts, changes in kind and ends, not each time it is met."""

    def __init__(self, fault: str, recovery: str) -> None:
        self.raised = False
        self._kind: type[BaseException] | None = None
        self._fault = fault
        self._recovery = recovery

    def fail(self, error: BaseException, **fields: object) -> None:
        if not self.raised or type(error) is not self._kind:
            self.raised, self._kind = True, type(error)
            log.error(self._fault, extra={"fields": {"cause": cause_of(error), **fields}})

    def clear(self, **fields: object) -> None:
        if self.raised:
            self.raised = False
            log.warning(self._recovery, extra={"fields": fields})
