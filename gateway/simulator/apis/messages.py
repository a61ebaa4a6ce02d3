"""Anthropic messages, and the count of their tokens."""

from collections.abc import Iterator
from typing import Any

import orjson

from gateway.simulator import tokens
from gateway.simulator.answer import SimulatedAnswer
from gateway.simulator.apis.base import ApiHandler, StreamingHandler
from gateway.simulator.reply import ReplyFrame, named_event
from gateway.simulator.request import MAX_OUTPUT_CAP, CheckedFields, OfferedTool, SimulatedRequest
from gateway.simulator.tools import force_tool
from gateway.simulator.vendors import ANTHROPIC

_ROLES = ("user", "assistant", "system")
_MAX_STOPS = 1000  # Anthropic states no limit; this one bounds the search
_STOP_REASONS = {
    "finished": "end_turn",
    "stop_sequence": "stop_sequence",
    "length": "max_tokens",
    "tool_call": "tool_use",
}


class MessagesHandler(StreamingHandler):
    vendor = ANTHROPIC

    def __init__(self, body: CheckedFields) -> None:
        self.request = SimulatedRequest(
            model=body.required("model", str),
            input_tokens=_input_tokens(body),
            stream=body.flag("stream"),
            output_cap=body.integer("max_tokens", 0, MAX_OUTPUT_CAP),
            stops=_stops(body),
            forced_tool=_forced_tool(body),
            answer_schema=body.child("output_config").child("format").optional("schema", dict),
        )
        if self.request.output_cap is None:
            raise body.invalid("max_tokens", "is required")

    def whole(self, answer: SimulatedAnswer) -> dict[str, Any]:
        content = [_block(answer, done=True)] if answer.output_tokens else []
        return {**self._message(answer, answer.output_tokens), "content": content, **_ending(answer)}

    def events(self, answer: SimulatedAnswer) -> Iterator[ReplyFrame]:
        choice = answer.choices[0]
        # As at Anthropic, the first output count is provisional and `message_delta` overwrites it.
        yield named_event({"type": "message_start", "message": self._message(answer, min(1, answer.output_tokens))})
        if choice.pieces:
            yield named_event({"type": "content_block_start", "index": 0, "content_block": _block(answer, done=False)})
            yield named_event({"type": "ping"})
            kind, field = ("text_delta", "text") if choice.tool_name is None else ("input_json_delta", "partial_json")
            for piece in choice.pieces:
                yield named_event({"type": "content_block_delta", "index": 0, "delta": {"type": kind, field: piece}}, 1)
            yield named_event({"type": "content_block_stop", "index": 0})
        yield named_event({"type": "message_delta", "delta": _ending(answer), "usage": self._usage(len(choice.pieces))})
        yield named_event({"type": "message_stop"})

    def error_event(self, error_body: dict[str, Any], events_sent: int) -> ReplyFrame:
        return named_event(error_body)

    def _message(self, answer: SimulatedAnswer, output_tokens: int) -> dict[str, Any]:
        return {
            "id": f"msg_{answer.id}",
            "type": "message",
            "role": "assistant",
            "model": self.request.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {**self._usage(output_tokens), "service_tier": "standard"},
        }

    def _usage(self, output_tokens: int) -> dict[str, Any]:
        return {
            "input_tokens": self.request.input_tokens,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": 0,
            "output_tokens": output_tokens,
        }


class CountTokensHandler(ApiHandler):
    vendor = ANTHROPIC
    free = True

    def __init__(self, body: CheckedFields) -> None:
        self.request = SimulatedRequest(body.required("model", str), _input_tokens(body), choices=0)

    def whole(self, answer: SimulatedAnswer) -> dict[str, Any]:
        return {"input_tokens": self.request.input_tokens, "simulated": True}


def _block(answer: SimulatedAnswer, *, done: bool) -> dict[str, Any]:
    choice = answer.choices[0]
    if choice.tool_name is None:
        return {"type": "text", "text": choice.text if done else ""}
    # Arguments that the cap cut short are not JSON.
    arguments = orjson.Fragment(choice.text) if done and choice.ending == "tool_call" else {}
    return {"type": "tool_use", "id": f"toolu_{answer.id}", "name": choice.tool_name, "input": arguments}


def _ending(answer: SimulatedAnswer) -> dict[str, Any]:
    choice = answer.choices[0]
    return {"stop_reason": _STOP_REASONS[choice.ending], "stop_sequence": choice.stop_sequence}


def _input_tokens(body: CheckedFields) -> int:
    system = tokens.count_content(body.text_or_parts("system"))
    return system + tokens.count_messages(body, _ROLES) + tokens.count_bytes(body.encoded("tools"))


def _stops(body: CheckedFields) -> list[str]:
    stops = body.array("stop_sequences", str)
    if len(stops) > _MAX_STOPS:
        raise body.invalid("stop_sequences", f"takes at most {_MAX_STOPS} sequences")
    if not all(stop.strip() for stop in stops):
        raise body.invalid("stop_sequences", "must each hold more than whitespace")
    return stops


def _forced_tool(body: CheckedFields) -> OfferedTool | None:
    own_tools = [tool for tool in body.children("tools") if "input_schema" in tool.values]
    tools = [OfferedTool(tool.required("name", str), tool.child("input_schema").values) for tool in own_tools]
    choice = body.child("tool_choice")
    if choice.values.get("type") == "any":
        return force_tool(tools, None)
    if choice.values.get("type") == "tool":
        return force_tool(tools, choice.required("name", str))
    return None
