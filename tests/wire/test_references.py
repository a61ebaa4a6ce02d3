import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.pipeline.phases.cache.phase import names_changeable_state
from gateway.wire.scan.references import find_references, provider_context_field

ISSUED = "rs_0fabc13af1ee0049006a691dfe60b081"
GEMINI_FILE = "https://generativelanguage.googleapis.com/v1beta/files/abc"


def items(*entries):
    return {"input": list(entries)}


def parts(*entries):
    return {"messages": [{"role": "user", "content": list(entries)}]}


def gemini(*entries):
    return {"contents": {"parts": list(entries)}}


def tools(*entries):
    return {"tools": list(entries)}


def ids_in(fields):
    return {(found.kind, found.id) for found in find_references(fields) if found.kind != "url"}


CONTEXT = [
    ({"conversation": {"id": "c"}}, "conversation", "c"),
    ({"prompt": {"id": "p"}}, "prompt", "p"),
    (items({"type": "item_reference", "id": "msg_1"}), "item", "msg_1"),
    (items({"id": "msg_1", "type": None}), "item", "msg_1"),
    (items({"type": "reasoning", "id": "rs_1", "summary": [{"text": "x"}]}), "partial_item", "rs_1"),
    (items({"type": "image_generation_call", "id": "ig_1", "size": "auto"}), "partial_item", "ig_1"),
    (items({"type": "message", "id": "msg_1", "role": "assistant", "content": []}), "partial_item", "msg_1"),
    (items({"type": "code_interpreter_call", "id": "ci_1", "container_id": "c"}), "container", "c"),
    (items({"type": "function_call_output", "output": [{"type": "input_file", "file_id": "f"}]}), "file", "f"),
    (items({"type": "computer_call_output", "output": {"type": "computer_screenshot", "file_id": "f"}}), "file", "f"),
    (items({"type": "tool_search_output", **tools({"vector_store_ids": ["v"]})}), "search_store", "v"),
    (tools({"type": "file_search", "vector_store_ids": ["v"]}), "search_store", "v"),
    (tools({"type": "code_interpreter", "container": "c"}), "container", "c"),
    (tools({"type": "code_interpreter", "container": {"type": "auto", "file_ids": ["f"]}}), "file", "f"),
    (tools({"type": "shell", "environment": {"container_id": "c"}}), "container", "c"),
    (tools({"type": "shell", "environment": {"skills": [{"skill_id": "skill_1"}]}}), "skill", "skill_1"),
    (tools({"type": "image_generation", "input_image_mask": {"file_id": "f"}}), "file", "f"),
    ({"prompt": {"variables": {"report": {"type": "input_file", "file_id": "f"}}}}, "file", "f"),
    ({"prompt": {"variables": {"input": {"type": "input_file", "file_id": "f"}}}}, "file", "f"),
    ({"prompt": {"id": "p", "variables": {"file_id": "7", "container": "MSKU123"}}}, "prompt", "p"),
    (parts({"type": "input_audio", "input_audio": {"data": "gs://b/a.mp3 "}}), "bucket_object", "gs://b/a.mp3"),
    (tools({"retrieval": {"vertexAiSearch": {"engine": "p/engines/e"}}}), "search_store", "engines/e"),
    (parts({"type": "file", "file": {"file_id": " f "}}), "file", "f"),
    (parts({"type": "image_url", "image_url": {"url": GEMINI_FILE}}), "gemini_file", "files/abc"),
    (parts({"type": "image_url", "image_url": {"url": "S3://b/a.png"}}), "bucket_object", "s3://b/a.png"),
    ({"messages": [{"role": "assistant", "audio": {"id": "a"}}]}, "audio", "a"),
    ({"extra_body": {"google": {"cached_content": "cachedContents/c"}}}, "cached_content", "cachedContents/c"),
    (parts({"type": "tool_result", "content": [{"source": {"type": "file", "file_id": "f"}}]}), "file", "f"),
    (parts({"type": "container_upload", "file_id": "f"}), "file", "f"),
    ({"container": "c"}, "container", "c"),
    ({"container": {"id": "c", "skills": [{"type": "anthropic", "skill_id": "pptx"}]}}, "container", "c"),
    ({"container": {"skills": [{"type": "custom", "skill_id": "s"}]}}, "skill", "s"),
    ({"thread": {"type": "continue", "previous_message_id": "m"}}, "thread", "m"),
    (gemini({"fileData": {"fileUri": GEMINI_FILE + ":download?alt=media"}}), "gemini_file", "files/abc"),
    (gemini({"file_data": {"file_uri": "files/%61bc"}}), "gemini_file", "files/abc"),
    (gemini({"functionResponse": {"parts": [{"fileData": {"fileUri": "gs://b/o"}}]}}), "bucket_object", "gs://b/o"),
    ({"system_instruction": {"parts": {"fileData": {"fileUri": GEMINI_FILE}}}}, "gemini_file", "files/abc"),
    ({"cachedContent": "projects/12/locations/us/cachedContents/c"}, "cached_content", "cachedContents/c"),
    ({"cachedContent": None, "cached_content": "c"}, "cached_content", "cachedContents/c"),
    ({"generate_content_request": {"cachedContent": "cachedContents/c"}}, "cached_content", "cachedContents/c"),
    (tools({"file_search": {"fileSearchStoreNames": "fileSearchStores/s"}}), "search_store", "fileSearchStores/s"),
    (tools({"retrieval": {"vertexRagStore": {"rag_corpora": ["p/ragCorpora/1"]}}}), "search_store", "ragCorpora/1"),
    (tools({"retrieval": {"vertexAiSearch": {"datastore": "p/dataStores/d"}}}), "search_store", "dataStores/d"),
]
OWNED_BUT_NOT_CONTEXT = [
    (items({"type": "reasoning", "id": ISSUED, "encrypted_content": "x"}), "whole_item", ISSUED),
    (items({"type": "mcp_approval_response", "approval_request_id": ISSUED}), "whole_item", ISSUED),
    (tools({"type": "mcp", "tunnel_id": "t"}), "tunnel", "t"),
    ({"audio": {"voice": {"id": "voice_1"}}}, "voice", "voice_1"),
    ({"generationConfig": {"speechConfig": {"voiceConfig": {"voice": "voice_1"}}}}, "voice", "voice_1"),
]


@pytest.mark.parametrize(("fields", "kind", "name"), CONTEXT + OWNED_BUT_NOT_CONTEXT)
def test_an_id_is_found(fields, kind, name):
    assert ids_in(fields) == {(kind, name)}
    assert bool(provider_context_field(fields)) == ((fields, kind, name) in CONTEXT)


@pytest.mark.parametrize(
    "fields",
    [
        items({"type": "message", "id": "msg_1", "role": "assistant", "content": "Hi"}),
        items({"type": "function_call", "id": "__fake_id__", "call_id": "call_0", "arguments": '{"file_id":"f"}'}),
        items({"type": "reasoning", "id": "rs_gwseal01" + "a1" * 12, "summary": []}),
        items({"role": "assistant", "content": [{"annotations": [{"type": "file_citation", "file_id": "f"}]}]}),
        items({"type": "file_search_call", "id": "fs_1", "results": [{"file_id": "f"}]}),
        parts({"type": "tool_use", "id": "toolu_" + "a1" * 12, "input": {"file_id": "f", "container": "c"}}),
        parts({"type": "image_url", "image_url": {"url": "https://a.invalid/files/abc"}}),
        gemini({"functionCall": {"args": {"fileUri": "f"}}}, {"functionResponse": {"response": {"file_id": "f"}}}),
        tools({"name": "a", "input_schema": {"default": {"file_id": "f"}}, "input_examples": [{"file_id": "f"}]}),
        tools({"type": "code_interpreter", "container": {"type": "auto"}}),
        tools({"type": "web_search", "engine": "exa"}),
        parts({"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}}),
        {"thread": {"type": "create"}, "metadata": {"file_id": "f"}, "audio": {"voice": "alloy"}},
    ],
)
def test_an_applications_own_data_names_nothing(fields):
    assert (ids_in(fields), provider_context_field(fields)) == (set(), None)


@pytest.mark.parametrize("url", ["https://a.invalid/files/abc", "gs://cloud-samples-data/a.pdf"])
def test_a_public_url_is_context_that_nobody_owns(url):
    fields = gemini({"fileData": {"fileUri": url}})
    assert (ids_in(fields), provider_context_field(fields)) == (set(), "fileUri")


def test_the_cache_is_bypassed_for_what_can_change():
    assert names_changeable_state(tools({"vector_store_ids": ["v"]})) and names_changeable_state(
        {"thread": {"type": "create"}}
    )
    assert not names_changeable_state(parts({"type": "file", "file": {"file_id": "f"}}))


NAMES = st.sampled_from(
    [
        *("input", "messages", "tools", "prompt", "container", "conversation", "audio", "voice", "id", "type"),
        *("source", "url", "file_id", "file_ids", "cachedContent", "generateContentRequest", "content", "skill_id"),
    ]
)
LEAVES = st.none() | st.integers() | st.sampled_from(["", "x", "document", "url", "reasoning", "gs://", "files/"])
TREES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4))


@given(st.dictionaries(NAMES, TREES, max_size=4))
def test_any_json_can_be_searched(fields):
    assert all(type(found.id) is str for found in find_references(fields))
