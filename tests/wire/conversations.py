"""One conversation with a tool, as each format's client writes it."""

from tests.wire.traffic import HI
from tests.wire.translators import PLAIN

SCHEMA = {"type": "object", "properties": {"pattern": {"type": "string"}}, "required": ["pattern"]}
_LOOK = {"name": "look", "description": "Search"}

OPENING = {
    "chat": {
        "messages": [{"role": "system", "content": "Be brief."}, *HI],
        "tools": [{"type": "function", "function": {**_LOOK, "parameters": SCHEMA}}],
        "reasoning_effort": "medium",
    },
    "responses": {
        "instructions": "Be brief.",
        "input": HI,
        "tools": [{"type": "function", **_LOOK, "parameters": SCHEMA, "strict": False}],
        "reasoning": {"effort": "medium", "summary": "auto"},
    },
    "messages": {
        "system": "Be brief.",
        "messages": HI,
        "tools": [{**_LOOK, "input_schema": SCHEMA}],
        "thinking": {"type": "enabled", "budget_tokens": 2048},
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": PLAIN["gemini"]["contents"],
        "tools": [{"functionDeclarations": [{**_LOOK, "parametersJsonSchema": SCHEMA}]}],
        "generationConfig": {"thinkingConfig": {"includeThoughts": True, "thinkingLevel": "MEDIUM"}},
    },
}


def with_results(caller, heard, opening=None):
    results = [(call_id, name, f"found {arguments.get('pattern')}") for call_id, name, arguments in heard.calls]
    if caller == "chat":
        name, more = "messages", [{"role": "tool", "tool_call_id": i, "content": text} for i, _, text in results]
    elif caller == "responses":
        name, more = "input", [{"type": "function_call_output", "call_id": i, "output": text} for i, _, text in results]
    elif caller == "messages":
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": text} for i, _, text in results]
        name, more = "messages", [{"role": "user", "content": blocks}]
    else:
        parts = [{"functionResponse": {"name": tool, "response": {"result": text}}} for _, tool, text in results]
        name, more = "contents", [{"role": "user", "parts": parts}]
    opening = opening or OPENING[caller]
    return opening | {name: [*opening[name], *heard.history, *more]}


def calls_and_results(provider, body):
    """From a provider's request: each call's (id, arguments), and each result's id and content."""
    if provider == "chat":
        calls = [
            (it["id"], it["function"]["arguments"]) for turn in body["messages"] for it in turn.get("tool_calls", [])
        ]
        return calls, [(it["tool_call_id"], it["content"]) for it in body["messages"] if it["role"] == "tool"]
    if provider == "responses":
        calls = [(it["call_id"], it["arguments"]) for it in body["input"] if "arguments" in it]
        return calls, [(it["call_id"], it["output"]) for it in body["input"] if "output" in it]
    if provider.endswith("gemini"):
        parts = [part for turn in body["contents"] for part in turn["parts"]]
        calls = [call for part in parts if (call := part.get("functionCall") or part.get("function_call"))]
        results = [part["functionResponse"] for part in body["contents"][-1]["parts"]]
        return [(it["name"], it["args"]) for it in calls], [(it["name"], it["response"]) for it in results]
    uses, results = (turn["content"] for turn in body["messages"][-2:])
    if provider == "converse":
        calls = [(it["toolUse"]["toolUseId"], it["toolUse"]["input"]) for it in uses if "toolUse" in it]
        return calls, [(it["toolResult"]["toolUseId"], it["toolResult"]["content"]) for it in results]
    calls = [(it["id"], it["input"]) for it in uses if it["type"] == "tool_use"]
    return calls, [(it["tool_use_id"], it["content"]) for it in results]
