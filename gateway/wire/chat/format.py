"""Where things are in a chat completion's request and answer."""

from gateway.wire.body import Body
from gateway.wire.format import Format, PromptText
from gateway.wire.json import Document, Fields

_SAME_NAME = (
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "reasoning_effort",
    "stop",
)


class ChatFormat(Format):
    name = "chat"
    turns_field = "messages"
    parameter_paths = {name: name for name in _SAME_NAME} | {"max_tokens": "max_completion_tokens"}

    def insert_prompt(self, body: Body, text: PromptText) -> Document:
        system = [{"role": "system", "content": text.system}] if text.system else []
        return {"messages": text.inserted_into(body.fields["messages"] if text.messages else [], system)}

    def _paths_of(self, parameter: str, fields: Fields) -> list[str]:
        if parameter == "max_tokens" and fields.get("max_tokens") is not None:
            # The caller's spelling of the cap is the one that its provider knows.
            return [name for name in ("max_tokens", "max_completion_tokens") if fields.get(name) is not None]
        return super()._paths_of(parameter, fields)
