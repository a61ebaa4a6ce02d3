"""Accounts as budgets.lua takes them, and its figures."""

from collections.abc import Iterator
from typing import Any

from gateway.state.budgets.account import Account

_KEEP_AFTER_END = 86_400
CHUNK = 200  # Work on many accounts must not hold up the calls that share the connection.


def chunks(accounts: list[Account]) -> Iterator[list[Account]]:
    return (accounts[start : start + CHUNK] for start in range(0, len(accounts), CHUNK))


def ttl_of(account: Account, wall: float) -> int:
    return max(0, account.subject.end - int(wall)) + _KEEP_AFTER_END


def term_of(account: Account, wall: float) -> tuple[Any, ...]:
    limit = str(account.tightest.limit) if account.tightest else False
    lapses = False if account.lapses is None else account.lapses
    return (account.key, ttl_of(account, wall), limit, str(account.spent), lapses)


def entry_of(account: Account, worker: str, wall: float) -> tuple[Any, ...]:
    # An account that was dropped and made again starts a new running total.
    return (account.key, ttl_of(account, wall), f"{worker}.{account.serial}", str(account.own), str(account.base))


def totals_of(account: Account, ledger_name: str) -> list[tuple[str, str]]:
    return [(name, str(total)) for name, total in (*account.elsewhere.items(), (ledger_name, account.here)) if total]


def take_figures(account: Account, figures: Any, ledger_name: str) -> None:
    held, lapses, books = figures
    for name, total, base in books:
        if name == ledger_name:
            account.here, account.base = max(account.here, int(total)), int(base)
            account.counted = max(account.counted, int(total))
        else:
            account.elsewhere[name] = max(account.elsewhere.get(name, 0), int(total))
    account.others_held = max(0, int(held) - account.held)
    account.held_then, account.own_then, account.spent_then = account.held, account.own, account.spent
    if account.lapses is not None and lapses != account.lapses:
        account.read_after_doubt = -1  # A worker has died, and the ledger may have its calls.
    account.lapses = lapses
