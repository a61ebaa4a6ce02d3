"""`gateway demo`: serves the example policy, and plays the scenes of `gateway.demo` against it."""

import contextlib
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.common import DEFAULT_DATA_DIR, Port, exit_on_error, fail

_WELCOME = """\
The demo is at {address}. Its providers are simulated: no model is behind them, and its prices are invented.

Tenant key:    {key}

  curl {address}/v1/chat/completions -H 'Authorization: Bearer {key}' -H 'Content-Type: application/json' \
-d '{{"model": "chat", "messages": [{{"role": "user", "content": "Hello"}}]}}'

Console:       {address}/console
Operator key:  {operator_key}

Spend:         {spend}
Log:           {log}

It serves until Ctrl-C.
"""

DemoDataDir = Annotated[
    Path, typer.Option("--data-dir", envvar="GATEWAY_DATA_DIR", help="Each run gets a new folder in its demo/.")
]
WithStory = Annotated[
    bool, typer.Option("--story/--no-story", envvar="GATEWAY_STORY", help="Show the gateway at work, or only serve.")
]
Pause = Annotated[
    int, typer.Option("--pause", envvar="GATEWAY_PAUSE", min=0, max=600, help="Seconds to read between the scenes.")
]


def demo(
    port: Port = 8080, data_dir: DemoDataDir = DEFAULT_DATA_DIR, with_story: WithStory = True, pause: Pause = 5
) -> None:
    """Serve the example policy in front of a simulated provider. It needs no key, Redis or database."""
    from gateway.config.compile.keys import new_key
    from gateway.config.reload import PolicySource
    from gateway.config.starter import DEMO_VARIABLES, OPERATOR_VARIABLE, TENANT_VARIABLES, example_policies
    from gateway.demo.context import DemoOutput
    from gateway.demo.runner import DemoRunner, new_run_folder, refuse_shared_services
    from gateway.server.process.listener import address_of, listen
    from gateway.server.process.worker import run_worker

    keys = {name: new_key() for name in DEMO_VARIABLES}
    with exit_on_error():
        source = PolicySource(example_policies(), {**os.environ, **keys})
        refuse_shared_services(source.current)
    source.checks.append(lambda _, edited: refuse_shared_services(edited))
    try:
        listener = listen("127.0.0.1", port)
    except OSError as error:
        fail(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. `gateway demo --port 0` picks another.")
    try:
        folder = new_run_folder(data_dir)
        log_path = folder / "gateway.log"
        log_file = log_path.open("x")
    except OSError as error:
        fail(f"Cannot keep the demo's data in {data_dir}: {error.strerror}. Name another folder with --data-dir.")

    address, output = address_of(listener), DemoOutput(sys.stdout.fileno())
    own_paths = ["--policies", _relative(source.path), "--data-dir", _relative(folder)]
    welcome = _WELCOME.format(
        address=address,
        key=keys[TENANT_VARIABLES["acme"]],
        operator_key=keys[OPERATOR_VARIABLE],
        spend=shlex.join([_relative(Path(sys.argv[0])), "spend", *own_paths]),
        log=_relative(log_path),
    )
    runner = DemoRunner(address, keys, lambda: source.current, output, pause, closing_text=welcome)

    def begin() -> None:
        output.write(welcome)
        if with_story:
            output.write("Meanwhile, a story of about a minute. Its calls are real, and its figures are measured.\n")
            runner.start()

    try:
        # A worker logs to standard output, where a line for each call would drown the story.
        with exit_on_error(), log_file, contextlib.redirect_stdout(log_file):
            run_worker(source, folder, listener, on_ready=begin)
    finally:
        runner.stop()
    output.write(f"\nStopped. This run's ledger and log stay in {_relative(folder)}.\n")


def _relative(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
