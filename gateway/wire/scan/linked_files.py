"""Finds the files that a request names by URL, in any format. Such a file can change while its URL does not."""

import re
from typing import Any

from gateway.wire.json import Fields
from gateway.wire.scan.known_fields import KNOWN_FIELDS

_CONVERSATION = (*KNOWN_FIELDS.turns, *KNOWN_FIELDS.instructions, "documents")
# Only these lead from a turn to its attachments, so a tool's arguments and JSON result are never entered.
_HOLD_PARTS = frozenset(
    {"content", "parts", "output", "functionResponse", "function_response", "extra_content", "google"}
)
# Each holds a URL, a list of them, or an object with one. Compatible providers have added many spellings.
_HOLD_A_FILE = frozenset(
    {
        *("image_url", "video_url", "audio_url", "file_url", "document_url"),
        *("image", "images", "video", "audio", "file", "input_audio", "input_video"),
        *("file_data", "file_id", "fileData"),
    }
)
_NAME_THE_FILE = frozenset({"url", "uri", "data", "fileUri", "file_uri"}) | _HOLD_A_FILE
_URL = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]{0,30}://")  # which `data:` and bare base64 do not match


def has_linked_file(fields: Fields) -> bool:
    """Return whether the provider would fetch an image, a document, audio or video from a URL for this request."""
    pending = [fields.get(name) for name in _CONVERSATION]
    while pending:
        if type(part := pending.pop()) is list:
            pending += part
        elif type(part) is dict:
            for name, value in part.items():
                if name in _HOLD_PARTS:
                    pending.append(value)
                elif name == "source":
                    # This is Anthropic's field. In a search result it is a label, and in a document it can hold blocks.
                    if type(value) is dict and value.get("type") == "url":
                        return True
                    pending.append(value)
                elif name in _HOLD_A_FILE and _is_a_link(value):
                    return True
    return False


def _is_a_link(file: Any) -> bool:
    pending = [file]
    while pending:
        if type(value := pending.pop()) is list:
            pending += value
        elif type(value) is dict:
            pending += [value[name] for name in _NAME_THE_FILE & value.keys()]
        elif type(value) is str and _URL.match(value):
            return True
    return False
