"""Reads relayed bytes with the official SDKs, which are made to validate every event."""

import anthropic
import httpx2
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.wire.traffic import HI

_pending = []


def _options():
    def reply(_):
        return httpx2.Response(200, content=_pending.pop(), headers={"content-type": "text/event-stream"})

    client = httpx2.Client(transport=httpx2.MockTransport(reply), trust_env=False)
    return {"api_key": "k", "base_url": "http://127.0.0.1", "http_client": client, "_strict_response_validation": True}


_openai, _anthropic = openai.OpenAI(**_options()), anthropic.Anthropic(**_options())


def assemble(api, raw):
    """The answer's text, and the object that the SDK accumulates."""
    _pending.append(raw)
    if api == "chat":
        state = ChatCompletionStreamState()
        for part in _openai.chat.completions.create(model="m", messages=HI, stream=True):
            state.handle_chunk(part)
        return state.current_completion_snapshot.choices[0].message.content, state.current_completion_snapshot
    if api == "messages":
        with _anthropic.messages.stream(model="m", messages=HI, max_tokens=9) as stream:
            final = stream.get_final_message()
        return "".join(block.text for block in final.content if block.type == "text"), final
    with _openai.responses.stream(model="m", input="hi") as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        return text, stream.get_final_response()


def responses_text(raw):
    """For any ending: the SDK has a final response only where the stream completed."""
    _pending.append(raw)
    with _openai.responses.stream(model="m", input="hi") as stream:
        return "".join(event.delta for event in stream if event.type == "response.output_text.delta")
