"""Reads the usage and the ids in a message, whole or streamed."""

from gateway.model.usage import SideCall, Usage
from gateway.wire.json import Document, as_count, as_name, as_object, as_objects, as_text, is_count
from gateway.wire.reply import ReplyInfo

# The types of `usage.iterations` whose tokens the top-level counts leave out.
_SIDE_CALLS = ("compaction", "advisor_message")


def note_message_ids(message: Document, reply_info: ReplyInfo) -> None:
    """Note the id under which a thread would be kept, and those of the message's container and files."""
    reply_info.note_id("thread", message.get("id"))
    reply_info.note_id("container", as_object(message.get("container")).get("id"))
    for block in as_objects(message.get("content")):
        note_written_files(block, reply_info)


def note_written_files(block: Document, reply_info: ReplyInfo) -> None:
    """Note the ids of the files that a block of code execution has written."""
    if as_text(block.get("type")).endswith("code_execution_tool_result"):
        for output in as_objects(as_object(block.get("content")).get("content")):
            reply_info.note_id("file", output.get("file_id"))


def read_usage(usage: Document) -> Usage | None:
    """Return the usage, or None if it has no counts. Anthropic reports cached tokens apart from the input."""
    if not (is_count(usage.get("input_tokens")) or is_count(usage.get("output_tokens"))):
        return None
    result = _read_tokens(usage)
    result.web_searches = as_count(as_object(usage.get("server_tool_use")).get("web_search_requests"))
    result.service_tier = "fast" if usage.get("speed") == "fast" else as_name(usage.get("service_tier"))
    result.side_calls = tuple(
        SideCall(as_name(iteration.get("model")), _read_tokens(iteration))
        for iteration in as_objects(usage.get("iterations"))
        if iteration.get("type") in _SIDE_CALLS
    )
    for call in result.side_calls:
        if call.model is None:
            call.usage.service_tier = result.service_tier
    return result


def _read_tokens(usage: Document) -> Usage:
    lifetimes = as_object(usage.get("cache_creation"))
    long_lived = as_count(lifetimes.get("ephemeral_1h_input_tokens"))
    short_lived = as_count(lifetimes.get("ephemeral_5m_input_tokens"))
    written = as_count(usage.get("cache_creation_input_tokens")) or long_lived + short_lived
    read = as_count(usage.get("cache_read_input_tokens"))
    return Usage(
        input_tokens=as_count(usage.get("input_tokens")) + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=long_lived,
        output_tokens=as_count(usage.get("output_tokens")),
        reasoning_tokens=as_count(as_object(usage.get("output_tokens_details")).get("thinking_tokens")),
    )
