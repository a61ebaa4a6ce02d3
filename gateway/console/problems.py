"""What went wrong, in words for a page."""

import re
from dataclasses import dataclass

from gateway.ledger.errors import LedgerError, Unavailable
from gateway.model.errors import CallError

_OPTION = re.compile(r"--(from|to|month|by)\b")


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
            # Its words are also the command's, whose options are fields here.
            return Problem(400, "That did not work", _OPTION.sub(lambda name: name[1].title(), str(error)))
        case CallError():
            return Problem(error.status, "That did not work", error.message)
    return Problem(500, "This page failed", "Try again. If it keeps failing, the gateway's log says where.")
