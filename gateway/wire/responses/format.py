"""Where things are in a Responses request and answer."""

from collections.abc import Mapping
from typing import ClassVar

from gateway.model.errors import invalid
from gateway.wire.body import Body
from gateway.wire.filters.base import FilterFactory
from gateway.wire.format import Format, PromptText
from gateway.wire.json import Document
from gateway.wire.layout import FieldLayout
from gateway.wire.reply import ReplyInfo
from gateway.wire.responses.reply import filter_response


class ResponsesFormat(Format):
    name = "responses"
    layout = FieldLayout(
        turns={"input"},
        instructions={"instructions"},
        other_input={"prompt"},
        tools={"tools"},
        settings={"max_output_tokens", "max_tool_calls", "reasoning", "include", "truncation", "client_metadata"}
        | {"previous_response_id", "background", "context_management"},
        unseen_input={"conversation"},
        texts={"content", "text", "name", "output", "summary", "refusal", "annotations"},
        tool_calls={"arguments", "input"},
        signatures={"encrypted_content"},
        attachment_types={"input_file": ""}
        | dict.fromkeys(("input_image", "computer_screenshot", "image_generation_call"), "image"),
        ids={
            "file_id": "file",
            "file_ids": "file",
            "vector_store_ids": "search_store",
            "container": "container",
            "container_id": "container",
            "skill_id": "skill",
            "tunnel_id": "tunnel",
            "approval_request_id": "whole_item",
        },
        key_order_ignored={"content", "tools", "tool_choice", "text", "format", "reasoning"},
    )
    keeps_conversations = True
    ties_signatures_to_account = True
    parameter_paths: ClassVar[Mapping[str, str]] = {
        "temperature": "temperature",
        "top_p": "top_p",
        "max_tokens": "max_output_tokens",
        "reasoning_effort": "reasoning.effort",
        "stop": "stop",
    }

    def insert_prompt(self, body: Body, text: PromptText) -> Document:
        changes: Document = {}
        if text.system:  # As an input item it would be stored, and so repeated on every turn.
            own = body.fields.get("instructions")
            if own is not None and type(own) is not str:
                raise invalid("`instructions` must be text.", "instructions")
            changes["instructions"] = f"{text.system}\n\n{own}" if own else text.system
        if text.messages and not body.fields.get("previous_response_id"):  # The stored response has these turns.
            if type(given := body.fields.get("input")) is list:
                changes["input"] = text.inserted_into(given, [])
            else:
                changes["input"] = text.turns() + ([] if given is None else [{"role": "user", "content": given}])
        return changes

    def filter_answer(self, reply: Document, new_filter: FilterFactory, reply_info: ReplyInfo) -> bool:
        filter_response(reply, text_filter := new_filter())
        if text_filter.matched is not None:
            reply_info.finish_reason, reply_info.cut = "completed", True
        return text_filter.has_edited
