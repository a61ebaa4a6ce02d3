"""`gateway incident` and `gateway audit`. These work on the ledger's database, whether or not a gateway is running."""

import getpass
import json
import logging
import sys
from collections.abc import Callable, Coroutine, Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from gateway.cli.exits import fail
from gateway.cli.options import DEFAULT_DATA_DIR, DEFAULT_POLICIES, DataDir, Policies

if TYPE_CHECKING:
    from gateway.control.incidents.desk import Desk
    from gateway.ledger.overrides import Override

T = TypeVar("T")

app = typer.Typer(help="Act on every replica within seconds, without editing the policy.", no_args_is_help=True)


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


What = Annotated[Literal["target", "tenant", "key"], typer.Argument(metavar="target|tenant|key")]
Names = Annotated[
    list[str],
    typer.Argument(
        metavar="NAME...",
        help="target PROVIDER [MODEL]; tenant TENANT; key [TENANT] KEY, by its name, its hash or the key itself.",
    ),
]
Model = Annotated[str | None, typer.Argument(help="As the provider knows it. If absent, all of the provider's.")]
Reason = Annotated[str, typer.Option(envvar="GATEWAY_REASON", help="For the audit trail.")]
OutputFormat = Annotated[Format, typer.Option("--format", envvar="GATEWAY_FORMAT", case_sensitive=False)]


@app.command()
def disable(
    what: What,
    names: Names,
    reason: Reason,
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Stop using a target or a provider, or refuse a tenant or a key."""
    _switch("disable", what, names, reason, policies, data_dir)


@app.command()
def enable(
    what: What,
    names: Names,
    reason: Reason = "",
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Undo a `disable`."""
    _switch("enable", what, names, reason, policies, data_dir)


@app.command()
def clear(
    what: Annotated[Literal["pause", "circuit"], typer.Argument(metavar="pause|circuit")],
    provider: str,
    model: Model = None,
    reason: Reason = "",
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """End a target's pause, or close its circuit."""
    _confirm("Cleared", _at_desk(policies, data_dir, lambda desk: desk.clear(what, provider, model, reason=reason)))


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
    _confirm("Granted", _at_desk(policies, data_dir, lambda desk: desk.top_up(budget, amount, value, reason=reason)))


@app.command()
def withdraw(
    id: Annotated[str, typer.Argument(help="As `gateway incident list` shows it.")],
    reason: Reason = "",
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Take a top-up back."""
    _confirm("Withdrew", _at_desk(policies, data_dir, lambda desk: desk.withdraw_top_up(id, reason=reason)))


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
    _, removed = _at_desk(
        policies, data_dir, lambda desk: desk.purge(tenant, model, prompt, source, everything=everything, reason=reason)
    )
    _show("Each worker purges its cache within seconds." if removed is None else f"Entries removed: {removed:,}.")


@app.command("list")
def in_force(
    output_format: OutputFormat = Format.TABLE,
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Show what is disabled or topped up."""
    found = _at_desk(policies, data_dir, lambda desk: desk.in_force())
    if output_format is Format.JSON:
        typer.echo(json.dumps([each.to_json() for each in found], indent=2))
    else:
        lines = [_line(each.at, each.actor, _words(each), each.reason) for each in found]
        _show(*lines or ["Nothing is disabled or topped up."])


def audit(
    subject: Annotated[str | None, typer.Option(envvar="GATEWAY_SUBJECT", help="Such as tenant:acme.")] = None,
    before: Annotated[int | None, typer.Option(envvar="GATEWAY_BEFORE", min=1, max=2**31 - 1, help="An id.")] = None,
    limit: Annotated[int, typer.Option(envvar="GATEWAY_LIMIT", min=1, max=1000)] = 100,
    output_format: OutputFormat = Format.TABLE,
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Show who changed what, when and why, newest first."""
    entries = _at_desk(policies, data_dir, lambda desk: desk.trail(subject, before, limit))
    if output_format is Format.JSON:
        typer.echo(json.dumps([entry.to_json() for entry in entries], indent=2))
    else:
        lines = [
            f"{each.id:>5}  {_line(each.at, each.actor, each.action, each.subject, _pairs(each.details), each.reason)}"
            for each in entries
        ]
        _show(*lines or ["The audit trail has no such entry."])


def _switch(verb: str, what: str, names: list[str], reason: str, policies: Path, data_dir: Path) -> None:
    if len(names) > (1 if what == "tenant" else 2):
        fail("That is too many names. Write target PROVIDER [MODEL], tenant TENANT or key [TENANT] KEY.")
    given = names[::-1] if what == "key" else names
    done = _at_desk(policies, data_dir, lambda desk: getattr(desk, f"{verb}_{what}")(*given, reason=reason))
    _confirm(f"{verb.capitalize()}d", done)


def _at_desk(policies: Path, data_dir: Path, operation: Callable[["Desk"], Coroutine[Any, Any, T]]) -> T:
    import asyncio

    from gateway.config.faults import PolicyError
    from gateway.control.incidents.offline import offline_desk
    from gateway.ledger.errors import LedgerError

    logging.getLogger("gateway").addHandler(logging.NullHandler())
    try:
        "".join(sys.argv[1:]).encode()
        with offline_desk(policies, data_dir, _actor()) as desk:
            return asyncio.run(operation(desk))
    except UnicodeEncodeError:
        fail("An argument is not valid text. Set the terminal to UTF-8, and type it again.")
    except (PolicyError, LedgerError) as error:
        fail(error)


def _actor() -> str:
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "cli"


def _confirm(verb: str, override: "Override") -> None:
    _show(f"{verb} {_words(override)}", "Every replica follows within seconds.")


def _words(override: "Override") -> str:
    more = {"id": override.id, "until": _moment(override.expires_at or 0)} if override.kind == "top_up" else {}
    return f"{override.kind.replace('_', '-')} {_pairs(override.terms | more)}"


def _pairs(fields: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in fields.items() if not isinstance(value, dict | list))


def _line(at: float, actor: str, *more: str) -> str:
    return "  ".join(filter(None, [_moment(at), f"{actor:12}", *more]))


def _moment(at: float) -> str:
    from gateway.ledger.audit import iso

    return f"{iso(at)[:19]}Z"


def _show(*lines: str) -> None:
    from gateway.ledger.text import terminal_text

    typer.echo("\n".join(map(terminal_text, lines)).encode(sys.stdout.encoding, "backslashreplace"))
