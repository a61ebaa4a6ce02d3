"""What went wrong, in words for a page."""

from dataclasses import dataclass

from gateway.ledger.errors import LedgerError, Unavailable, with_options_as
from gateway.model.errors import CallError


@dataclass(eq=False)
class Problem(Exception):
    status: int
    title: str
    advice: str


def problem_of(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case Unavailable():
            return Problem(503, "The ledger is not answering", str(error))
        case LedgerError():
            return Problem(400, "That did not work", with_options_as(str.title, error))
        case CallError():
            return Problem(error.status, "That did not work", error.message)
    return Problem(500, "This page failed", "Try again. If it keeps failing, the gateway's log says where.")
