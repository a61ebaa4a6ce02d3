"""Who typed a command, and how its output is written."""

import getpass
import json
import sys
from collections.abc import Mapping
from typing import Any

import typer


def actor() -> str:
    """For the audit trail."""
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "cli"


def show(text: str, *, as_file: bool = False) -> None:
    """Files are UTF-8 whatever the locale. All else is for this terminal, which may not know every character."""
    typer.echo(text.encode("utf-8" if as_file else sys.stdout.encoding, "backslashreplace"), nl=False)


def show_lines(*lines: str) -> None:
    """Control characters in them are spelt out."""
    from gateway.ledger.text import terminal_text

    show("".join(f"{terminal_text(line)}\n" for line in lines))


def show_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def change_line(at: float, who: str, *what: str) -> str:
    return "  ".join(filter(None, [moment(at), f"{who:12}", *what]))


def pairs(fields: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in fields.items() if not isinstance(value, dict | list))


def moment(at: float) -> str:
    from gateway.ledger.audit import iso

    return f"{iso(at)[:19]}Z"
