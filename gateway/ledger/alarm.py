import logging

from gateway.ledger.errors import cause_of

log = logging.getLogger("gateway.ledger")


class Alarm:
    """Logs a fault when it starts and when it ends, not each time it is met."""

    def __init__(self, fault: str, recovery: str) -> None:
        self.raised = False
        self._fault = fault
        self._recovery = recovery

    def fail(self, error: BaseException, **fields: object) -> None:
        if not self.raised:
            self.raised = True
            log.error(self._fault, extra={"fields": {"cause": cause_of(error), **fields}})

    def clear(self, **fields: object) -> None:
        if self.raised:
            self.raised = False
            log.warning(self._recovery, extra={"fields": fields})
