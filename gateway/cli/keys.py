"""`gateway keys`: makes API keys for tenants and operators."""

from typing import Annotated

import typer

from gateway.cli.common import DEFAULT_POLICIES, Policies

app = typer.Typer(help="Make keys for tenants and operators.", no_args_is_help=True)


@app.command()
def new(
    tenant: Annotated[str, typer.Argument(help="The tenant that the key is for.")],
    policies: Policies = DEFAULT_POLICIES,
) -> None:
    """Print a new key once, and the line for the policy. No file is changed."""
    from gateway.config.compile.keys import hash_key, new_key

    key = new_key()
    typer.echo(f"A key for tenant `{tenant}`, shown only this once:\n\n  {key}\n")
    typer.echo(f'Add this line under tenants.{tenant}.keys in {policies}:\n\n  - "{hash_key(key)}"')
