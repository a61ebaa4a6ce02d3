"""Other gateways, installed in a scratch folder and never as dependencies. They run with no policies at all."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import yaml

from bench import processes

LITELLM = "litellm[proxy]==1.108.22"
PORTKEY = "@portkey-ai/gateway@1.15.2"

# Portkey has no option for the address that it listens on.
_ON_LOOPBACK = """
const { Server } = require("net"), listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", rest.find((argument) => typeof argument === "function"));
};
"""


def _environment(**settings):
    """None of the keys of whoever runs this."""
    return {"PATH": os.environ["PATH"], **settings}


def litellm(scratch: Path, upstream):
    program = scratch / "litellm/bin/litellm"
    if not program.exists():
        subprocess.run([sys.executable, "-m", "venv", scratch / "litellm"], check=True)
        subprocess.run([program.with_name("pip"), "install", "--quiet", LITELLM], check=True)
    target = {"model": "openai/bench", "api_base": f"{upstream.url}/v1", "api_key": "unused"}
    settings = {"model_list": [{"model_name": "chat", "litellm_params": target}]}
    (scratch / "litellm.yaml").write_text(yaml.safe_dump(settings))
    environment = _environment(
        LITELLM_MASTER_KEY=processes.KEY,
        LITELLM_LOCAL_MODEL_COST_MAP="True",
        LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
        LITELLM_LOCAL_BLOG_POSTS="True",
        LITELLM_LOG="ERROR",
    )
    options = ["--config", scratch / "litellm.yaml", "--host", "127.0.0.1", "--port", "{port}"]
    return processes.server(program, *options, env=environment, cwd=scratch, stderr=subprocess.DEVNULL)


@contextlib.contextmanager
def portkey(scratch: Path, upstream):
    program = scratch / "portkey/node_modules/@portkey-ai/gateway/build/start-server.js"
    if not program.exists():
        subprocess.run(["npm", "install", "--ignore-scripts", "--prefix", scratch / "portkey", PORTKEY], check=True)
    (scratch / "loopback.cjs").write_text(_ON_LOOPBACK)
    command = ["node", "--require", scratch / "loopback.cjs", program, "--port={port}", "--headless"]
    with processes.server(*command, env=_environment(NODE_ENV="production"), cwd=scratch) as server:
        server.headers = {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{upstream.url}/v1"}
        yield server
