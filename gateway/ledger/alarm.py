import logging

from gateway.ledger.errors import cause_of

log = logging.getLogger("gateway.ledger")


class Alarm:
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
