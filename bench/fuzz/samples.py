"""Seeds that reach the less usual parts of each format."""

_WRAPPED = {
    "$wrap": [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln", "call": "c2ln", "extra_content": {}}]
}
_MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
_PNG = "data:image/png;base64,iVBO"
_SCHEMA = {"type": "object", "properties": {"a": {"oneOf": [{"type": "array", "minItems": 2}]}}, "required": ["a"]}
_PDF = {"type": "document", "title": "t", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBE"}}
_OPENAPI = {
    "type": "OBJECT",
    "properties": {"a": {"type": "STRING", "nullable": True, "enum": ["x"], "minLength": "1"}},
}

REQUESTS = {
    "chat": {
        "messages": [
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": _PNG}, **_MARK}]},
            {
                "role": "assistant",
                "reasoning_details": [{"type": "reasoning.text", "signature": _WRAPPED}],
                "tool_calls": [{"id": _WRAPPED, "function": {"name": "a.b", "arguments": '{"k": 1}'}}],
            },
            {"role": "tool", "tool_call_id": "a", "content": "found"},
        ],
        "tools": [{"function": {"name": "a.b", "parameters": _SCHEMA, "strict": True}}],
        "response_format": {"type": "json_schema", "json_schema": {"schema": _SCHEMA}},
        "temperature": 0.5,
    },
    "responses": {
        "input": [
            {"role": "user", "content": [{"type": "input_file", "filename": "a.txt", "file_data": "aGk="}]},
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": _WRAPPED},
            {"type": "custom_tool_call", "id": "fc_1", "call_id": "a", "name": "patch", "input": "x"},
            {"type": "custom_tool_call_output", "call_id": "a", "output": [{"type": "input_image", "image_url": _PNG}]},
        ],
        "tools": [{"type": "custom", "name": "patch"}, {"type": "namespace", "name": "n", "tools": []}],
    },
    "messages": {
        "system": [{"type": "text", "text": "rules", **_MARK}],
        "messages": [
            {"role": "user", "content": [_PDF]},
            {"role": "assistant", "content": [{"type": "thinking", "signature": _WRAPPED}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "is_error": True}]},
        ],
        "thinking": {"type": "enabled", "budget_tokens": 2048},
        "tool_choice": {"type": "tool", "name": "look"},
    },
    "gemini": {
        "contents": [
            {"parts": [{"inline_data": {"mime_type": "image/png", "data": "iV-_"}}]},
            {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {}}, "thoughtSignature": _WRAPPED}]},
            {"parts": {"functionResponse": {"name": "look", "response": {"error": "no"}}}},
        ],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["look"]}},
        "generation_config": {"responseSchema": _OPENAPI, "maxOutputTokens": "9", "stopSequences": ["x"]},
    },
}

_DETAILS = {"cached_tokens": 2, "audio_tokens": 1, "cache_write_tokens": 1, "reasoning_tokens": 1}
_COUNTS = {"input_tokens": 9, "output_tokens": 3, "cache_creation": {"ephemeral_1h_input_tokens": 2}}
_AUDIO = [{"modality": "AUDIO", "tokenCount": 2}]
USAGE = {
    "chat": {"usage": {"prompt_tokens": 9, "total_tokens": 12, "prompt_tokens_details": _DETAILS}},
    "responses": {"usage": _COUNTS | {"output_tokens_details": _DETAILS}, "tool_usage": {"image_gen": _COUNTS}},
    "messages": {"usage": _COUNTS | {"speed": "fast", "iterations": [{"type": "compaction", **_COUNTS}]}},
    "gemini": {"usageMetadata": {"promptTokenCount": 9, "promptTokensDetails": _AUDIO, "serviceTier": "FLEX"}},
    "converse": {"usage": {"inputTokens": 9, "cacheDetails": [{"ttl": "1h", "inputTokens": 2}]}},
}

# By model: its provider's format, and a reply.
EMBEDDERS = {
    "gemini-embedding": ("gemini", {"embeddings": [{"values": [0.5, 1]}], "usageMetadata": {"promptTokenCount": 1}}),
    "text-embedding": ("vertex_gemini", {"predictions": [{"embeddings": {"values": [0.5], "statistics": {}}}]}),
    "titan": ("converse", {"embedding": [0.5], "inputTextTokenCount": 1}),
    "cohere": ("converse", {"embeddings": {"float": [[0.5]]}, "meta": {"billed_units": {"input_tokens": 1}}}),
}
