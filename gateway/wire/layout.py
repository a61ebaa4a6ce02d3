"""`FieldLayout`: the names of the fields in which a format keeps its texts, tool calls, attachments and ids."""

from collections.abc import Mapping, Set
from functools import reduce
from operator import or_
from typing import Literal, NamedTuple, TypeAlias

# The kinds of thing that a provider keeps, and that a request can name by an id.
IdKind: TypeAlias = Literal[
    "audio",
    "bucket_object",  # in Cloud Storage or S3, which the provider reads with the gateway's credentials
    "cached_content",
    "container",
    "conversation",
    "file",
    "gemini_file",
    "item",  # named by a reference, with nothing but its id
    "partial_item",  # sent without its content, which the provider may fill in from its own copy
    "whole_item",  # sent with its content and an id
    "prompt",
    "search_store",
    "skill",
    "thread",
    "tunnel",
    "voice",
]


class FieldLayout(NamedTuple):
    """What each known field of a request holds. A field that no format lists is counted and checked as text."""

    # Fields at the top of a request.
    turns: Set[str] = frozenset()  # the conversation
    instructions: Set[str] = frozenset()  # the system prompt
    other_input: Set[str] = frozenset()  # any other text that the model reads
    tools: Set[str] = frozenset()  # definitions of tools, and schemas for the answer
    settings: Set[str] = frozenset()  # what the model does not read
    sections: Set[str] = frozenset()  # objects that hold more top-level fields
    unseen_input: Set[str] = frozenset()  # these have the provider read input that is not in the request

    # Fields inside a turn, which is one message of the conversation.
    texts: Set[str] = frozenset()  # text, or the parts and objects that lead to it
    tool_calls: Set[str] = frozenset()  # a tool's arguments or result, which are the application's own JSON
    signatures: Set[str] = frozenset()  # signed or encrypted reasoning
    attachment_fields: Set[str] = frozenset()  # a file, in formats whose parts have no `type`
    attachment_types: Mapping[str, str] = {}  # each `type` of part that holds a file, with its media if that is fixed

    # Fields at any depth.
    ids: Mapping[str, IdKind] = {}  # an id, or a list of ids, of something that the provider keeps
    key_order_ignored: Set[str] = frozenset()  # objects whose key order no model sees


def merged(*layouts: FieldLayout) -> FieldLayout:
    return FieldLayout(*(reduce(or_, same_field) for same_field in zip(*layouts, strict=True)))
