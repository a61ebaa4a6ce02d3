"""`gateway spend`"""

import logging
import sys
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import typer

from gateway.cli.options import DEFAULT_DATA_DIR, DEFAULT_POLICIES, DataDir, Policies


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


Month = Annotated[
    str | None,
    typer.Option("--month", envvar="GATEWAY_MONTH", metavar="YYYY-MM", help="The month to report; this one if absent."),
]
FirstDay = Annotated[
    str | None, typer.Option("--from", envvar="GATEWAY_FROM", metavar="YYYY-MM-DD", help="The first day to report.")
]
LastDay = Annotated[
    str | None,
    typer.Option("--to", envvar="GATEWAY_TO", metavar="YYYY-MM-DD", help="The last day, included; today if absent."),
]
By = Annotated[
    str,
    typer.Option(
        "--by",
        envvar="GATEWAY_BY",
        metavar="FIELD,...",
        help="Any of tenant, cost_center, key, user, tag:NAME, model, provider, provider_model, prompt, "
        "prompt_version and day.",
    ),
]
OutputFormat = Annotated[
    Format, typer.Option("--format", envvar="GATEWAY_FORMAT", case_sensitive=False, help="How to print the report.")
]


def spend(
    month: Month = None,
    first_day: FirstDay = None,
    last_day: LastDay = None,
    by: By = "tenant",
    output_format: OutputFormat = Format.TABLE,
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Show what calls cost. Days follow the policy's time zone."""
    from gateway.config.faults import PolicyError
    from gateway.config.loader import load_report_settings
    from gateway.ledger import formats
    from gateway.ledger.errors import LedgerError
    from gateway.ledger.fields import read_fields
    from gateway.ledger.period import read_period
    from gateway.ledger.reader import read_spend

    # The ledger's log lines are for a server. What matters here comes back as warnings.
    logging.getLogger("gateway.ledger").addHandler(logging.NullHandler())
    try:
        settings = load_report_settings(policies)
        period = read_period(month, first_day, last_day, settings.timezone, datetime.now(UTC))
        report, warnings = read_spend(data_dir, settings.currency, period, read_fields(by, settings.timezone))
    except (PolicyError, LedgerError) as error:
        typer.echo(str(error), err=True)
        raise typer.Exit(1) from None
    render = {Format.TABLE: formats.as_table, Format.CSV: formats.as_csv, Format.JSON: formats.as_json}[output_format]
    # Files are UTF-8 whatever the locale. A table is for this terminal, which may not know every character.
    encoding = sys.stdout.encoding if output_format is Format.TABLE else "utf-8"
    typer.echo(render(report).encode(encoding, "backslashreplace"), nl=False)
    for warning in warnings:
        typer.echo(f"Warning: {warning}", err=True)
