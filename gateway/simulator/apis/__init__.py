"""The APIs that the simulator speaks, one module each."""

from collections.abc import Callable

from gateway.simulator.apis.base import Call
from gateway.simulator.apis.chat import ChatCall
from gateway.simulator.apis.embeddings import EmbeddingsCall
from gateway.simulator.apis.messages import CountTokensCall, MessagesCall
from gateway.simulator.apis.responses import ResponsesCall
from gateway.simulator.errors import Refusal
from gateway.simulator.fields import Fields
from gateway.simulator.vendors import ANTHROPIC, OPENAI, Vendor

_BY_PATH_SUFFIX: dict[str, Callable[[Fields], Call]] = {
    "/chat/completions": ChatCall,
    "/responses": ResponsesCall,
    "/embeddings": EmbeddingsCall,
    "/messages": MessagesCall,
    "/messages/count_tokens": CountTokensCall,
}


def api_for(method: str, path: str) -> Callable[[Fields], Call]:
    for suffix, api in _BY_PATH_SUFFIX.items():
        if path.endswith(suffix):
            if method != "POST":
                raise Refusal(405, f"{suffix} takes POST.")
            return api
    raise unknown_path()


def unknown_path() -> Refusal:
    return Refusal(404, f"Unknown path. These are served under /v1: {', '.join(_BY_PATH_SUFFIX)}.")


def vendor_for(path: str) -> Vendor:
    return ANTHROPIC if "/messages" in path else OPENAI
