"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_POLICIES = Path("policies")
DEFAULT_DATA_DIR = Path(".gateway")


class Listing(StrEnum):
    TABLE = "table"
    JSON = "json"


ListingFormat = Annotated[Listing, typer.Option("--format", envvar="GATEWAY_FORMAT", case_sensitive=False)]
Limit = Annotated[int, typer.Option(envvar="GATEWAY_LIMIT", min=1, max=1000, help="How many of the latest to show.")]
Reason = Annotated[str, typer.Option(envvar="GATEWAY_REASON", help="For the audit trail.")]
LedgerUrl = Annotated[
    str | None,
    typer.Option("--ledger", envvar="GATEWAY_LEDGER", metavar="URL", help="Read this ledger, not the policy's."),
]
Policies = Annotated[
    Path, typer.Option("--policies", envvar="GATEWAY_POLICIES", help="A policy file, or a folder of them.")
]
DataDir = Annotated[Path, typer.Option("--data-dir", envvar="GATEWAY_DATA_DIR", help="Where the ledger is kept.")]
Host = Annotated[str, typer.Option("--host", envvar="GATEWAY_HOST", help="The address to listen on.")]
# Not GATEWAY_PORT: Kubernetes sets that to a URL when a Service is named `gateway`.
Port = Annotated[
    int, typer.Option("--port", envvar="GATEWAY_LISTEN_PORT", min=0, max=65535, help="The port to listen on.")
]
