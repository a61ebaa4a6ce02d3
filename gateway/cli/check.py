"""`gateway check`"""

import typer

from gateway.cli.options import DEFAULT_POLICIES, Policies


def check(policies: Policies = DEFAULT_POLICIES) -> None:
    """Validate the policy, and show every fault with its file, line and fix."""
    from gateway.config.faults import PolicyError
    from gateway.config.loader import load_policy

    try:
        policy = load_policy(policies)
    except PolicyError as error:
        typer.echo(f"{error}\n\nThe policy has {_counted(len(error.faults), 'fault')}.", err=True)
        raise typer.Exit(1) from None
    for warning in policy.warnings:
        typer.echo(f"warning: {warning}", err=True)
    contents = (
        _counted(len(policy.providers), "provider"),
        _counted(len(policy.models) + len(policy.patterns), "model"),
        _counted(len(policy.tenants), "tenant"),
    )
    typer.echo(f"The policy is valid: {', '.join(contents)}.")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
