"""What a provider's stream shows of the work behind it, in any format. It bounds the cost of a call that ends early."""

from gateway.rules.estimate import most_tokens_in
from gateway.wire.documents import Document, as_object, as_objects, as_text

_RESPONSES_ANSWER_EVENTS = frozenset(
    {"response.output_text.delta", "response.function_call_arguments.delta", "response.custom_tool_call_input.delta"}
)


class Progress:
    """Tells the answer, whose every token is in the stream, from reasoning, which may be summarised or left out."""

    __slots__ = ("answer_tokens", "is_answering", "searches")

    def __init__(self) -> None:
        self.answer_tokens = 0  # the most that its text and its tool calls' arguments can have had so far
        self.is_answering = False  # whether the latest event was a piece of those
        self.searches = 0  # that the provider has begun; only Responses and Messages streams announce them

    def note_event(self, kind: str, event: Document) -> None:
        self.note_answer(_piece_of_answer(kind, event))
        if kind == "response.output_item.added":
            self.searches += as_object(event.get("item")).get("type") in ("web_search_call", "file_search_call")
        elif kind == "content_block_start":
            self.searches += as_object(event.get("content_block")).get("type") == "server_tool_use"

    def note_answer(self, piece: str) -> None:
        self.is_answering = bool(piece)
        self.answer_tokens += most_tokens_in(piece)


def _piece_of_answer(kind: str, event: Document) -> str:
    if kind in _RESPONSES_ANSWER_EVENTS:
        return as_text(event.get("delta"))
    if kind in ("content_block_delta", "contentBlockDelta"):
        delta = as_object(event.get("delta"))
        return as_text(delta.get("text") or delta.get("partial_json") or as_object(delta.get("toolUse")).get("input"))
    for choice in as_objects(event.get("choices")):
        delta = as_object(choice.get("delta"))
        functions = (as_object(call.get("function")) for call in as_objects(delta.get("tool_calls")))
        return as_text(delta.get("content")) + "".join(as_text(function.get("arguments")) for function in functions)
    for candidate in as_objects(event.get("candidates")):
        parts = as_objects(as_object(candidate.get("content")).get("parts"))
        return "".join(as_text(part.get("text")) for part in parts if not part.get("thought"))
    return ""
