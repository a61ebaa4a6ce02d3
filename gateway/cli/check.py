"""`gateway check`"""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from gateway.cli.exits import fail
from gateway.cli.options import DEFAULT_DATA_DIR, DEFAULT_POLICIES, DataDir, Policies

if TYPE_CHECKING:
    from gateway.config.faults import Fault
    from gateway.config.policy import Policy


def check(policies: Policies = DEFAULT_POLICIES, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Validate the policy, and show every fault with its file, line and fix."""
    from gateway.cli.capacity import capacity_lines
    from gateway.config.faults import PolicyError
    from gateway.config.loader import load_policy

    try:
        policy = load_policy(policies)
        if faults := _edited_versions(policy, data_dir):
            raise PolicyError(*faults)
    except PolicyError as error:
        fail(f"{error}\n\nThe policy has {_counted(len(error.faults), 'fault')}.")
    for warning in policy.warnings:
        typer.echo(f"warning: {warning}", err=True)
    contents = [
        _counted(len(policy.providers), "provider"),
        _counted(len(policy.models) + len(policy.patterns), "model"),
        _counted(len(policy.tenants), "tenant"),
        *([_counted(len(policy.prompts), "prompt")] if policy.prompts else []),
    ]
    typer.echo("\n".join([f"The policy is valid: {', '.join(contents)}.", *capacity_lines(policy)]))


def _edited_versions(policy: "Policy", data_dir: Path) -> list["Fault"]:
    """Only reads: a check in CI must neither create a ledger nor migrate production's."""
    if not policy.prompts:
        return []
    from sqlalchemy import inspect
    from sqlalchemy.exc import SQLAlchemyError

    from gateway.control.immutability import edited, fault_for
    from gateway.ledger import schema, sqlite
    from gateway.ledger.database import Database
    from gateway.ledger.errors import LedgerError, cause_of
    from gateway.ledger.prompts import versions

    if policy.ledger is None and not (data_dir / sqlite.FILE_NAME).is_file():
        typer.echo(f"There is no ledger in {data_dir}, so no prompt was compared with what has been served.")
        return []
    try:
        with closing(Database(data_dir, policy.ledger)) as database, database.reading() as connection:
            served = versions.load(connection) if inspect(connection).has_table(schema.prompt_versions.name) else {}
    except (LedgerError, SQLAlchemyError, OSError) as error:
        typer.echo(
            f"warning: No prompt was compared with what has been served. The ledger: {cause_of(error)}", err=True
        )
        return []
    return [fault_for(name, version) for name, version in edited(policy, served)]


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
