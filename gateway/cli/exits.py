"""How a command fails: with the cause and the fix on standard error, and status 1."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer


def fail(message: object) -> NoReturn:
    typer.echo(str(message), err=True)
    raise typer.Exit(1) from None


@contextmanager
def failing_plainly() -> Iterator[None]:
    """For a command that works on a policy and a ledger."""
    from gateway.config.faults import PolicyError
    from gateway.ledger.errors import LedgerError

    # Log lines are for a server, which installs a handler of its own. A command's output says what matters.
    logging.getLogger("gateway").addHandler(logging.NullHandler())
    try:
        yield
    except (PolicyError, LedgerError) as error:
        fail(error)
    except UnicodeEncodeError:  # Bytes that are not UTF-8 reach Python as lone surrogates, which no database takes.
        fail("An argument is not valid text. Set the terminal to UTF-8, and type it again.")
