"""`gateway migrate`: create the ledger's tables, or upgrade them to this release."""

from typing import Annotated

import typer

from gateway.cli.common import DEFAULT_DATA_DIR, DEFAULT_POLICIES, DataDir, Policies, exit_on_error, option

LedgerToMigrate = Annotated[str | None, option("ledger", "Migrate this ledger, not the policy's.", "URL")]


def migrate(
    policies: Policies = DEFAULT_POLICIES, data_dir: DataDir = DEFAULT_DATA_DIR, ledger_url: LedgerToMigrate = None
) -> None:
    """Bring the ledger's tables up to this release. Older releases cannot start on it afterwards."""
    from gateway.config.loader import load_report_settings
    from gateway.ledger import offline
    from gateway.ledger.db import schema
    from gateway.model.secret import Secret

    with exit_on_error():
        settings = load_report_settings(policies)
        if ledger_url:
            # The policy need not be this ledger's, so it must not fix a new ledger's currency.
            name, before = offline.migrate(data_dir, Secret(ledger_url), currency_if_new=None)
        else:
            name, before = offline.migrate(data_dir, settings.ledger, currency_if_new=settings.currency)
    if before is None:
        typer.echo(f"Created the ledger {name} in {settings.currency}, with schema {schema.REVISION}.")
    elif before == schema.REVISION:
        typer.echo(f"The ledger {name} already has schema {schema.REVISION}. Nothing was changed.")
    else:
        typer.echo(
            f"Migrated the ledger {name} from schema {before} to {schema.REVISION}.\n"
            "The older release's running workers go on, but none can start. Replace every replica now."
        )
