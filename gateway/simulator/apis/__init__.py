"""The APIs that the simulator speaks, one module each. Start with `base.py`; this module routes a path to its API."""

from collections.abc import Callable

from gateway.simulator.apis.base import ApiHandler
from gateway.simulator.apis.chat import ChatHandler
from gateway.simulator.apis.embeddings import EmbeddingsHandler
from gateway.simulator.apis.messages import CountTokensHandler, MessagesHandler
from gateway.simulator.apis.responses import ResponsesHandler
from gateway.simulator.errors import SimulatedError
from gateway.simulator.request import CheckedFields
from gateway.simulator.vendors import ANTHROPIC, OPENAI, Vendor

_BY_PATH_SUFFIX: dict[str, Callable[[CheckedFields], ApiHandler]] = {
    "/chat/completions": ChatHandler,
    "/responses": ResponsesHandler,
    "/embeddings": EmbeddingsHandler,
    "/messages": MessagesHandler,
    "/messages/count_tokens": CountTokensHandler,
}


def api_for(method: str, path: str) -> Callable[[CheckedFields], ApiHandler]:
    for suffix, api in _BY_PATH_SUFFIX.items():
        if path.endswith(suffix):
            if method != "POST":
                raise SimulatedError(405, f"{suffix} takes POST.")
            return api
    raise unknown_path()


def unknown_path() -> SimulatedError:
    return SimulatedError(404, f"Unknown path. These are served under /v1: {', '.join(_BY_PATH_SUFFIX)}.")


def vendor_for(path: str) -> Vendor:
    return ANTHROPIC if "/messages" in path else OPENAI
