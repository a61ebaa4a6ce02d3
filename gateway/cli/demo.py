"""`gateway demo`"""

import os
import shlex
import sys
from pathlib import Path

import typer

from gateway.cli.exits import fail
from gateway.cli.options import DEFAULT_DATA_DIR, DataDir, Port
from gateway.cli.serve import open_port

_WELCOME = """\
The demo is at {address}. Its providers are simulated: no model is behind them, and its prices are invented.

Key: {key}

  curl {address}/v1/chat/completions -H 'Authorization: Bearer {key}' -H 'Content-Type: application/json' \
-d '{{"model": "chat", "messages": [{{"role": "user", "content": "Hello"}}]}}'

Then see what it cost:

  {spend}

Ctrl-C stops it. Its log follows.
"""


def demo(port: Port = 8080, data_dir: DataDir = DEFAULT_DATA_DIR) -> None:
    """Serve the example policy in front of a simulated provider. It needs no key, Redis or database."""
    from gateway.config.example import DEMO_VARIABLES, example_policies
    from gateway.config.faults import PolicyError
    from gateway.config.keys import new_key
    from gateway.config.reload import PolicySource
    from gateway.ledger.errors import LedgerError
    from gateway.server.listener import address_of
    from gateway.server.worker import run_worker

    keys = {name: new_key() for name in DEMO_VARIABLES}
    policies, own_data = example_policies(), data_dir / "demo"  # invented spend stays out of the real ledger
    listener = open_port("127.0.0.1", port)
    spend = [_short(Path(sys.argv[0])), "spend", "--policies", _short(policies), "--data-dir", _short(own_data)]
    welcome = _WELCOME.format(address=address_of(listener), key=keys["DEMO_KEY"], spend=shlex.join(spend))
    try:
        source = PolicySource(policies, {**os.environ, **keys})
        run_worker(source, own_data, listener, on_ready=lambda: typer.echo(welcome))
    except (PolicyError, LedgerError) as error:
        fail(error)


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
