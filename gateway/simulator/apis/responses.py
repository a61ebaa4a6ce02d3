"""OpenAI Responses. Nothing is stored, so `previous_response_id` is accepted and adds no input."""

from collections.abc import Iterator
from typing import Any

import orjson

from gateway.simulator import tokens
from gateway.simulator.answer import SimulatedAnswer
from gateway.simulator.apis.base import StreamingHandler
from gateway.simulator.reply import ReplyFrame, named_event
from gateway.simulator.request import MAX_OUTPUT_CAP, CheckedFields, SimulatedRequest
from gateway.simulator.tools import openai_answer_schema, openai_forced_tool
from gateway.simulator.vendors import OPENAI

_ECHOED_WITH_DEFAULTS = {
    "instructions": b"null",
    "max_output_tokens": b"null",
    "metadata": b"{}",
    "parallel_tool_calls": b"true",
    "previous_response_id": b"null",
    "tool_choice": b'"auto"',
    "tools": b"[]",
}


class ResponsesHandler(StreamingHandler):
    vendor = OPENAI

    def __init__(self, body: CheckedFields) -> None:
        if "stop" in body.values:
            raise body.invalid("stop", "is not a parameter of the Responses API")
        self.request = SimulatedRequest(
            model=body.required("model", str),
            input_tokens=_input_tokens(body),
            stream=body.flag("stream"),
            output_cap=body.integer("max_output_tokens", 1, MAX_OUTPUT_CAP),
            forced_tool=openai_forced_tool(body, nested=False),
            answer_schema=openai_answer_schema(body.child("text").child("format"), nested=False),
        )
        self._echoed = {
            name: orjson.Fragment(body.encoded(name) or default) for name, default in _ECHOED_WITH_DEFAULTS.items()
        }

    def whole(self, answer: SimulatedAnswer) -> dict[str, Any]:
        cut = answer.choices[0].ending == "length"
        return {
            **self._in_progress(answer),
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": [_item(answer, done=True)],
            "usage": {
                "input_tokens": self.request.input_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": answer.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": self.request.input_tokens + answer.output_tokens,
            },
        }

    def events(self, answer: SimulatedAnswer) -> Iterator[ReplyFrame]:
        for number, event in enumerate(self._lifecycle(answer)):
            event["sequence_number"] = number
            yield named_event(event, tokens=1 if "delta" in event else 0)

    def error_event(self, error_body: dict[str, Any], events_sent: int) -> ReplyFrame:
        error = error_body["error"]
        code = error["code"] or error["type"]
        return named_event({**error, "type": "error", "code": code, "sequence_number": events_sent})

    def _lifecycle(self, answer: SimulatedAnswer) -> Iterator[dict[str, Any]]:
        choice = answer.choices[0]
        yield {"type": "response.created", "response": self._in_progress(answer)}
        yield {"type": "response.in_progress", "response": self._in_progress(answer)}
        item = _item(answer, done=False)
        yield {"type": "response.output_item.added", "output_index": 0, "item": item}
        place = {"item_id": item["id"], "output_index": 0}
        if choice.tool_name is None:
            place["content_index"] = 0
            yield {"type": "response.content_part.added", **place, "part": _text_part("")}
            for piece in choice.pieces:
                yield {"type": "response.output_text.delta", **place, "delta": piece, "logprobs": []}
            yield {"type": "response.output_text.done", **place, "text": choice.text, "logprobs": []}
            yield {"type": "response.content_part.done", **place, "part": _text_part(choice.text)}
        else:
            for piece in choice.pieces:
                yield {"type": "response.function_call_arguments.delta", **place, "delta": piece}
            yield {"type": "response.function_call_arguments.done", **place, "arguments": choice.text}
        response = self.whole(answer)
        yield {"type": "response.output_item.done", "output_index": 0, "item": response["output"][0]}
        yield {"type": f"response.{response['status']}", "response": response}

    def _in_progress(self, answer: SimulatedAnswer) -> dict[str, Any]:
        return {
            "id": f"resp_{answer.id}",
            "object": "response",
            "created_at": answer.created,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "model": self.request.model,
            "output": [],
            "service_tier": "default",
            **self._echoed,
            "usage": None,
        }


def _item(answer: SimulatedAnswer, *, done: bool) -> dict[str, Any]:
    choice = answer.choices[0]
    status = "in_progress" if not done else "incomplete" if choice.ending == "length" else "completed"
    if choice.tool_name is None:
        content = [_text_part(choice.text)] if done else []
        return {"id": f"msg_{answer.id}", "type": "message", "status": status, "role": "assistant", "content": content}
    return {
        "id": f"fc_{answer.id}",
        "type": "function_call",
        "status": status,
        "call_id": f"call_{answer.id}",
        "name": choice.tool_name,
        "arguments": choice.text if done else "",
    }


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "output_text", "annotations": [], "logprobs": [], "text": text}


def _input_tokens(body: CheckedFields) -> int:
    given = body.text_or_parts("input")
    if not given and not any(body.values.get(name) for name in ("previous_response_id", "conversation", "prompt")):
        raise body.invalid("input", "is required and cannot be empty")
    messages = 1 if isinstance(given, str) else len(given)
    text = tokens.count_content([given, body.optional("instructions", str)])
    return text + tokens.TOKENS_PER_MESSAGE * messages + tokens.count_bytes(body.encoded("tools"))
