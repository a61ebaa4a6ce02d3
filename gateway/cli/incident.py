"""`gateway incident`. These commands work on the ledger's database, whether or not a gateway is running."""

import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from gateway.cli.common import (
    DEFAULT_DATA_DIR,
    DEFAULT_POLICIES,
    DataDir,
    ListFormat,
    ListFormatOption,
    Policies,
    Reason,
    actor,
    exit_on_error,
    fail,
    format_fields,
    format_time,
    history_line,
    show_json,
    show_lines,
)

if TYPE_CHECKING:
    from gateway.control.incidents.controls import IncidentControls
    from gateway.ledger.overrides import Override

T = TypeVar("T")

app = typer.Typer(help="Act on every replica within seconds, without editing the policy.", no_args_is_help=True)


SubjectKind = Annotated[Literal["target", "tenant", "key"], typer.Argument(metavar="target|tenant|key")]
Names = Annotated[
    list[str],
    typer.Argument(
        metavar="NAME...",
        help="target PROVIDER [MODEL]; tenant TENANT; key [TENANT] KEY, by its name, its hash or the key itself.",
    ),
]
Model = Annotated[str | None, typer.Argument(help="As the provider knows it. If absent, all of the provider's.")]


@app.command()
def disable(
    what: SubjectKind,
    names: Names,
    reason: Reason,
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Stop using a target or a provider, or refuse a tenant or a key."""
    _enable_or_disable("disable", what, names, reason, policies, data_dir)


@app.command()
def enable(
    what: SubjectKind,
    names: Names,
    reason: Reason = "",
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Undo a `disable`."""
    _enable_or_disable("enable", what, names, reason, policies, data_dir)


@app.command()
def clear(
    what: Annotated[Literal["pause", "circuit"], typer.Argument(metavar="pause|circuit")],
    provider: str,
    model: Model = None,
    reason: Reason = "",
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """End a target's pause, or close its circuit breaker."""
    _confirm(
        "Cleared",
        run_operation(policies, data_dir, lambda controls: controls.clear(what, provider, model, reason=reason)),
    )


@app.command()
def top_up(
    budget: Annotated[str, typer.Argument(help="Such as acme/month; or a tenant, if it has one budget.")],
    amount: Annotated[str, typer.Argument(help="In the policy's currency.")],
    reason: Reason,
    value: Annotated[
        str | None, typer.Option(envvar="GATEWAY_VALUE", help="The user, key name or tag value, under `each`.")
    ] = None,
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Raise a budget until its period ends."""
    _confirm(
        "Granted",
        run_operation(policies, data_dir, lambda controls: controls.top_up(budget, amount, value, reason=reason)),
    )


@app.command()
def withdraw(
    id: Annotated[str, typer.Argument(help="As `gateway incident list` shows it.")],
    reason: Reason = "",
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Take a top-up back."""
    _confirm(
        "Withdrew", run_operation(policies, data_dir, lambda controls: controls.withdraw_top_up(id, reason=reason))
    )


@app.command()
def purge(
    tenant: Annotated[str | None, typer.Option(envvar="GATEWAY_TENANT")] = None,
    model: Annotated[str | None, typer.Option(envvar="GATEWAY_MODEL", help="As callers name it.")] = None,
    prompt: Annotated[str | None, typer.Option(envvar="GATEWAY_PROMPT", help="NAME or NAME@VERSION.")] = None,
    source: Annotated[str | None, typer.Option(envvar="GATEWAY_SOURCE", help="A retrieved document's id.")] = None,
    everything: Annotated[bool, typer.Option("--all", envvar="GATEWAY_ALL", help="The whole cache.")] = False,
    reason: Reason = "",
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Remove the cached answers that match all that is given."""
    _, removed = run_operation(
        policies,
        data_dir,
        lambda controls: controls.purge(tenant, model, prompt, source, everything=everything, reason=reason),
    )
    show_lines("Each worker purges its cache within seconds." if removed is None else f"Entries removed: {removed:,}.")


@app.command("list")
def in_force(
    output_format: ListFormatOption = ListFormat.TABLE,
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Show what is disabled or topped up."""
    found = run_operation(policies, data_dir, lambda controls: controls.in_force())
    if output_format is ListFormat.JSON:
        show_json([each.to_json() for each in found])
    else:
        lines = [history_line(each.at, each.actor, _describe(each), each.reason) for each in found]
        show_lines(*lines or ["Nothing is disabled or topped up."])


def _enable_or_disable(verb: str, what: str, names: list[str], reason: str, policies: Path, data_dir: Path) -> None:
    if len(names) > (1 if what == "tenant" else 2):
        fail("That is too many names. Write target PROVIDER [MODEL], tenant TENANT or key [TENANT] KEY.")
    given = names[::-1] if what == "key" else names
    done = run_operation(
        policies, data_dir, lambda controls: getattr(controls, f"{verb}_{what}")(*given, reason=reason)
    )
    _confirm(f"{verb.capitalize()}d", done)


def run_operation(
    policies: Path, data_dir: Path, operation: Callable[["IncidentControls"], Coroutine[Any, Any, T]]
) -> T:
    """Run one operation of the incident controls, and exit with a plain message if it fails."""
    import asyncio

    from gateway.control.incidents.offline import offline_controls

    with exit_on_error():
        "".join(sys.argv[1:]).encode()  # Refuse arguments that are not UTF-8 before anything is stored.
        with offline_controls(policies, data_dir, actor()) as controls:
            return asyncio.run(operation(controls))


def _confirm(verb: str, override: "Override") -> None:
    show_lines(f"{verb} {_describe(override)}", "Every replica follows within seconds.")


def _describe(override: "Override") -> str:
    more = {"id": override.id, "until": format_time(override.expires_at or 0)} if override.kind == "top_up" else {}
    return f"{override.kind.replace('_', '-')} {format_fields(override.terms | more)}"
