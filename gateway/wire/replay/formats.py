"""The formats whose answers can be cached, by the name of their API."""

from gateway.wire.endpoint import Endpoint
from gateway.wire.replay.base import Replay
from gateway.wire.replay.chat import ChatReplay
from gateway.wire.replay.gemini import GeminiArrayReplay, GeminiReplay
from gateway.wire.replay.messages import MessagesReplay
from gateway.wire.replay.responses import ResponsesReplay

REPLAYS: dict[str, Replay] = {
    "chat": ChatReplay(),
    "responses": ResponsesReplay(),
    "messages": MessagesReplay(),
    "gemini": GeminiReplay(),
}
_GEMINI_ARRAY = GeminiArrayReplay()


def replay_for(api: Endpoint) -> Replay:
    return _GEMINI_ARRAY if api.name == "gemini" and "json" in api.stream_type else REPLAYS[api.name]
