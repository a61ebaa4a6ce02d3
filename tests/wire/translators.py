"""A stand-in for the pipeline's use of a translator, and what each provider would send for a given answer."""

import json
import struct
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from zlib import crc32

from gateway.wire.body import Body
from gateway.wire.filters.stops import StopFilter
from gateway.wire.gemini.endpoint import gemini_endpoint
from gateway.wire.registry import ENDPOINTS
from gateway.wire.reply import ReplyInfo
from gateway.wire.request import AttemptSettings
from gateway.wire.translate.translator import make_translator
from tests.wire import traffic
from tests.wire.traffic import DONE, ESTIMATE, HI, framed

CALLERS = ("chat", "responses", "messages", "gemini")
PROVIDERS = ("chat", "responses", "messages", "vertex_messages", "gemini", "vertex_gemini", "converse")
PAIRS = [(caller, provider) for caller in CALLERS for provider in PROVIDERS]
TRANSLATED = [(caller, provider) for caller, provider in PAIRS if not provider.endswith(caller)]
PLAIN = {
    "chat": {"messages": HI},
    "responses": {"input": "hi"},
    "embeddings": {"input": "hi"},
    "messages": {"messages": HI, "max_tokens": 4000},
    "gemini": {"contents": [{"role": "user", "parts": [{"text": "hi"}]}]},
}
SIGNATURE = "c2lnLTE="
_calls = count()


def charged(reply_info):
    return reply_info.usage if reply_info.usage_is_final else ESTIMATE


class Attempt:
    def __init__(self, caller, provider, fields=None, *, stream=False, issuer="p", model="up", alt="sse", **options):
        body = PLAIN[caller] | (fields or {})
        if caller == "gemini":
            self.api = gemini_endpoint("m:streamGenerateContent" if stream else "m:generateContent", alt)
        else:
            self.api, body = ENDPOINTS[caller], {"model": "m", **body, **({"stream": True} if stream else {})}
            if stream and caller == "chat":
                body.setdefault("stream_options", {"include_usage": True})
        self.provider, self.stream, self.model, self.reply_info = provider, stream, model, ReplyInfo()
        self.request = self.api.read_request(Body(json.dumps(body).encode()))
        options |= {"model": model, "request_id": f"req_{next(_calls)}", "created": 1}
        self.translator = make_translator(self.api, self.request, provider, issuer, **options)

    def sent(self, cap=None, stops=()):
        if cap is None and self.translator.needs_output_cap and self.request.output_cap is None:
            cap = 4096
        return json.loads(self.translator.bodies(AttemptSettings(self.model, cap, stops))[0])

    def receive(self, reply, stops=()):
        """Takes a `Said`, a whole reply or a stream's pieces. Gives the caller's bytes, or raises the failure."""
        if isinstance(reply, Said):
            reply = reply.pieces(self.provider) if self.stream else reply.whole(self.provider)
        stops = partial(StopFilter, stops) if stops else None
        if not self.stream:
            raw = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            return self.translator.read_reply(raw, self.reply_info, stops, charged)
        self.relay = relay = self.translator.relay(self.reply_info, stops)
        self.relayed = b""
        for piece in reply:
            self.relayed += relay.feed(amazon_event(*piece) if isinstance(piece, tuple) else framed(piece))
            if relay.over:
                break
        else:
            self.relayed += relay.feed_end()
        if relay.failure:
            raise relay.failure
        return self.relayed + relay.ending(charged(self.reply_info))


def amazon_frame(headers, payload, more_headers=b""):
    encoded = more_headers + b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    lengths = struct.pack(">II", 16 + len(encoded) + len(payload), len(encoded))
    frame = lengths + struct.pack(">I", crc32(lengths)) + encoded + payload
    return frame + struct.pack(">I", crc32(frame))


def amazon_event(name, payload):
    kind = "exception" if name.endswith("Exception") else "event"
    return amazon_frame({f":{kind}-type": name, ":message-type": kind}, json.dumps(payload).encode())


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


@dataclass
class Said:
    """Always 100 tokens in, of which 60 are cached, and 20 out."""

    texts: list = field(default_factory=list)
    calls: list = field(default_factory=list)  # each one's arguments
    thought: str | None = None  # always signed
    name: str = "look"
    out_of_room: bool = False

    def whole(self, provider):
        return getattr(self, "_" + provider.removeprefix("vertex_"))()[0]

    def pieces(self, provider):
        return getattr(self, "_" + provider.removeprefix("vertex_"))()[1]

    def _chat(self):
        reason = "length" if self.out_of_room else "tool_calls" if self.calls else "stop"
        usage = traffic.usage_chunk()
        usage["usage"]["prompt_tokens_details"] = {"cached_tokens": 60}
        message = {"role": "assistant", "content": "".join(self.texts)}
        deltas = [{"role": "assistant"}]
        if self.thought is not None:
            details = [{"type": "reasoning.text", "index": 0, "text": self.thought, "signature": SIGNATURE}]
            deltas.append({"reasoning_content": self.thought, "reasoning_details": details})
            message |= deltas[-1]
        deltas += self.texts
        for index, arguments in enumerate(map(json.dumps, self.calls)):
            call = {"id": f"call_{index}", "type": "function", "function": {"name": self.name, "arguments": arguments}}
            message.setdefault("tool_calls", []).append(call)
            deltas.append({"tool_calls": [{**call, "index": index, "function": {"name": self.name, "arguments": ""}}]})
            deltas += [{"tool_calls": [{"index": index, "function": {"arguments": it}}]} for it in halves(arguments)]
        choice = {"index": 0, "message": message, "finish_reason": reason}
        events = [*map(traffic.chunk, deltas), traffic.chunk(finish=reason), usage, DONE]
        return usage | {"object": "chat.completion", "choices": [choice]}, events

    def _messages(self):
        blocks = []  # each one whole, as it starts, and its deltas
        if self.thought is not None:
            block = {"type": "thinking", "thinking": self.thought, "signature": SIGNATURE}
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in halves(self.thought)]
            deltas.append({"type": "signature_delta", "signature": SIGNATURE})
            blocks.append((block, {"thinking": "", "signature": ""}, deltas))
        if self.texts:
            deltas = [{"type": "text_delta", "text": piece} for piece in self.texts]
            blocks.append(({"type": "text", "text": "".join(self.texts)}, {"text": ""}, deltas))
        for index, arguments in enumerate(self.calls):
            deltas = [{"type": "input_json_delta", "partial_json": it} for it in halves(json.dumps(arguments))]
            block = {"type": "tool_use", "id": f"toolu_{index}", "name": self.name, "input": arguments}
            blocks.append((block, {"input": {}}, deltas))
        stop = {"stop_reason": "max_tokens" if self.out_of_room else "tool_use" if self.calls else "end_turn"}
        usage = {"input_tokens": 40, "cache_read_input_tokens": 60}
        events = [{"type": "message_start", "message": traffic.message(**usage, output_tokens=1)}]
        for index, (block, empty, deltas) in enumerate(blocks):
            events += traffic.block_events(index, block | empty, *deltas)
        events += [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": 20}}, {"type": "message_stop"}]
        return traffic.message([it[0] for it in blocks], **usage, output_tokens=20) | stop, events

    def _responses(self):
        items, events = [], [{"type": "response.created", "response": traffic.response(status="in_progress")}]

        def add(item, empty, kind, pieces, **place):
            at = {"output_index": len(items)}
            events.append({"type": "response.output_item.added", **at, "item": item | empty})
            events.extend({"type": kind, **at, **place, "item_id": item["id"], "delta": it} for it in pieces)
            events.append({"type": "response.output_item.done", **at, "item": item})
            items.append(item)

        if self.thought is not None:
            summary = [{"type": "summary_text", "text": self.thought}]
            item = {"id": "rs_1", "type": "reasoning", "summary": summary, "encrypted_content": SIGNATURE}
            add(item, {"summary": []}, "response.reasoning_summary_text.delta", [self.thought], summary_index=0)
        if self.texts:
            events += traffic.text_item_events(len(items), self.texts)
            items.append(traffic.text_item(len(items), "".join(self.texts)))
        for index, arguments in enumerate(map(json.dumps, self.calls)):
            item = {"id": f"fc_{index}", "type": "function_call", "call_id": f"call_{index}", "name": self.name}
            kind = "response.function_call_arguments.delta"
            add(item | {"arguments": arguments}, {"arguments": ""}, kind, halves(arguments))
        response = traffic.response(items)
        response["usage"]["input_tokens_details"]["cached_tokens"] = 60
        if self.out_of_room:
            response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        events.append({"type": f"response.{response['status']}", "response": response})
        return response, [event | {"sequence_number": number} for number, event in enumerate(events)]

    def _gemini(self):
        parts = [{"text": self.thought, "thought": True}] if self.thought else []
        parts += [{"text": piece} for piece in self.texts]
        parts += [{"functionCall": {"name": self.name, "args": arguments}} for arguments in self.calls]
        if self.thought is not None:
            parts[-len(self.calls) or -1]["thoughtSignature"] = SIGNATURE
        reason = "MAX_TOKENS" if self.out_of_room else "STOP"
        return gemini_chunk(parts, reason), [
            *(gemini_chunk([it]) for it in parts),
            gemini_chunk([{"text": ""}], reason),
        ]

    def _converse(self):
        content, events = [], [("messageStart", {"role": "assistant"})]

        def add(block, deltas, start=None):
            at = {"contentBlockIndex": len(content)}
            events.extend([("contentBlockStart", {**at, "start": start})] if start else [])
            events.extend(("contentBlockDelta", {**at, "delta": delta, "p": "abc"}) for delta in deltas)
            events.append(("contentBlockStop", at))
            content.append(block)

        if self.thought is not None:
            signed = {"text": self.thought, "signature": SIGNATURE}
            add(
                {"reasoningContent": {"reasoningText": signed}},
                [{"reasoningContent": dict([it])} for it in signed.items()],
            )
        if self.texts:
            add({"text": "".join(self.texts)}, [{"text": piece} for piece in self.texts])
        for index, arguments in enumerate(self.calls):
            call = {"toolUseId": f"tooluse_{index}", "name": self.name}
            deltas = [{"toolUse": {"input": piece}} for piece in halves(json.dumps(arguments))]
            add({"toolUse": call | {"input": arguments}}, deltas, {"toolUse": call})
        stop = {"stopReason": "max_tokens" if self.out_of_room else "tool_use" if self.calls else "end_turn"}
        usage = {"usage": {"inputTokens": 40, "cacheReadInputTokens": 60, "outputTokens": 20, "totalTokens": 120}}
        output = {"output": {"message": {"role": "assistant", "content": content}}}
        return output | stop | usage, [*events, ("messageStop", stop), ("metadata", usage)]


def gemini_chunk(parts, reason=None, index=0):
    candidate = {"content": {"role": "model", "parts": parts}, "index": index}
    usage = {"promptTokenCount": 169}  # Google's early counts are provisional
    if reason:
        candidate["finishReason"] = reason
        usage = {"promptTokenCount": 100, "cachedContentTokenCount": 60}
        usage |= {"candidatesTokenCount": 15, "thoughtsTokenCount": 5}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "m-1", "responseId": "c1"}
