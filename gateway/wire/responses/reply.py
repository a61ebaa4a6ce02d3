"""The response object, which is both the unstreamed reply and the body of a stream's last event."""

from collections import Counter

from gateway.model.usage import SideCall, Usage
from gateway.wire.filters.logprobs import logprobs_of
from gateway.wire.filters.stops import StopSequences, cut_pieces
from gateway.wire.json import Document, as_count, as_name, as_object, as_objects, as_text, is_count
from gateway.wire.openai.usage import read_usage
from gateway.wire.reply import ReplyInfo
from gateway.wire.runs import text_runs

DEFAULT_IMAGE_MODEL = "gpt-image-1"


def usage_of(response: Document) -> Usage | None:
    usage = read_usage(response.get("usage"), "input_tokens", "output_tokens")
    if usage is None:
        return None
    usage.service_tier = as_name(response.get("service_tier"))
    calls = Counter(map(billed_tool, as_objects(response.get("output"))))
    tools = as_object(response.get("tool_usage"))
    searches = as_object(tools.get("web_search")).get("num_requests")
    usage.web_searches = as_count(searches) if is_count(searches) else usage.web_searches or calls["web_search"]
    usage.file_searches = calls["file_search"]
    images = read_usage(tools.get("image_gen"), "input_tokens", "output_tokens")
    if images and (images.input_tokens or images.output_tokens):
        declared = (tool for tool in as_objects(response.get("tools")) if tool.get("type") == "image_generation")
        usage.side_calls = (SideCall(as_name(next(declared, {}).get("model")) or DEFAULT_IMAGE_MODEL, images),)
    return usage


def write_usage(usage: Usage) -> Document:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }


def billed_tool(item: Document) -> str | None:
    """Opening a page that a search found is not billed again."""
    if item.get("type") == "web_search_call" and as_object(item.get("action")).get("type", "search") == "search":
        return "web_search"
    return "file_search" if item.get("type") == "file_search_call" else None


def finish_reason_of(response: Document) -> str | None:
    return as_name(as_object(response.get("incomplete_details")).get("reason")) or as_name(response.get("status"))


def cut_response(response: Document, stops: StopSequences) -> bool:
    """Ends the output at its first stop sequence, in place, and says whether there was one."""
    items = as_objects(response.get("output"))
    for run in text_runs(range(len(items)), lambda index: items[index].get("type") == "message"):
        places = [(index, part) for index in run for part in as_objects(items[index].get("content")) if is_text(part)]
        if cut := cut_pieces([as_text(part.get("text")) for _, part in places], stops):
            index, part = places[cut[0]]
            shorten(part, cut[1])
            parts = items[index]["content"]
            del parts[next(position for position, other in enumerate(parts) if other is part) + 1 :]
            items[index]["status"] = "completed"
            response.update(output=items[: index + 1], status="completed", incomplete_details=None)
            if "output_text" in response:  # some servers add what the SDKs compute
                kept = (part for item in response["output"] for part in as_objects(item.get("content")))
                response["output_text"] = "".join(as_text(part.get("text")) for part in kept if is_text(part))
            return True
    return False


def is_text(part: Document) -> bool:
    return part.get("type") == "output_text"


def shorten(part: Document, text: str) -> None:
    part["text"] = text
    if part.get("logprobs"):
        part["logprobs"] = logprobs_of(text, part["logprobs"])
    if notes := as_objects(part.get("annotations")):
        part["annotations"] = [
            note for note in notes if as_count(note.get("end_index", note.get("index"))) <= len(text)
        ]


def note_item_ids(item: Document, reply_info: ReplyInfo) -> None:
    """Note the ids of an output item, of the container that it ran in, and of the files that it wrote there."""
    reply_info.note_id("item", item.get("id"))
    reply_info.note_id("container", item.get("container_id") or as_object(item.get("environment")).get("container_id"))
    for part in as_objects(item.get("content")):
        for annotation in as_objects(part.get("annotations")):
            note_annotation_ids(annotation, reply_info)


def note_annotation_ids(annotation: Document, reply_info: ReplyInfo) -> None:
    """A `file_citation` is left out, since it cites a file that the call only searched."""
    if annotation.get("type") in ("container_file_citation", "file_path"):
        reply_info.note_id("container", annotation.get("container_id"))
        reply_info.note_id("file", annotation.get("file_id"))
