import re
from collections.abc import Iterator

from gateway.model.prompt import Media, Signed, Text, ToolCall, ToolResult, Turn
from gateway.wire.documents import Document
from gateway.wire.openai.write_settings import CANNOT_CONTINUE, function, json_schema, result_text, system_text
from gateway.wire.request import Outgoing
from gateway.wire.translate import families, media
from gateway.wire.translate.fit import has_cache_marks
from gateway.wire.translate.sides import PromptWriter

_SAMPLING = {name: name for name in ("temperature", "top_p")}


class ResponsesPrompt(PromptWriter):
    valid_id = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def body(self, outgoing: Outgoing, stream: bool) -> Document:
        body = {"model": outgoing.model, **self.shared}
        if outgoing.output_cap is not None:
            body["max_output_tokens"] = outgoing.output_cap
        return body | {"stream": True} if stream else body

    def _write(self) -> Document:
        prompt, crossing = self.prompt, self.crossing
        if prompt.continues_last_turn:
            raise crossing.unsupported("messages", CANNOT_CONTINUE)
        if has_cache_marks(prompt):
            crossing.drop("cache_control")
        # Not `instructions`: JSON mode looks for the word "JSON" in the input alone.
        items = [{"role": "system", "content": part.text} for part in system_text(prompt)]
        items += [item for turn in prompt.turns for item in self._items(turn)]
        # A caller in another format could neither use nor delete a stored response.
        body: Document = {"input": items, "store": False, **families.sampling_for(prompt.sampling, _SAMPLING, crossing)}
        if prompt.tools:
            body["tools"] = [{"type": "function", "strict": False, **function(tool, crossing)} for tool in prompt.tools]
            named = {"type": "function", "name": prompt.required_tool}
            body["tool_choice"] = named if prompt.required_tool else prompt.tool_choice
            body["parallel_tool_calls"] = prompt.parallel_calls
        if output := prompt.json_output:
            with_schema = {"type": "json_schema", **json_schema(output, crossing)}
            body["text"] = {"format": with_schema if output.schema else {"type": "json_object"}}
        effort = families.openai_effort(prompt.reasoning, crossing)
        if not families.is_gpt_without_reasoning(crossing.model):
            body["include"] = ["reasoning.encrypted_content"]
            reasoning: Document = {"effort": effort} if effort else {}
            if prompt.reasoning and prompt.reasoning.shown and prompt.reasoning.effort != "none":
                reasoning["summary"] = "auto"
            if reasoning:
                body["reasoning"] = reasoning
        return body

    def _items(self, turn: Turn) -> Iterator[Document]:
        content: list[Document] = []
        for part in turn.parts:
            if isinstance(part, Signed):
                # Anyone can write a seal, and by an id alone the provider would read another tenant's reasoning.
                if not part.block.get("encrypted_content"):
                    raise self.crossing.unsupported("messages", "holds a damaged signature. Send it back as it came.")
                yield {**part.block, "type": "reasoning"}
            elif isinstance(part, ToolCall):
                yield {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": part.arguments}
            elif isinstance(part, ToolResult):
                files = [self._part(inner) for inner in part.content if isinstance(inner, Media)]
                output = [self._part(Text(result_text(part))), *files] if files else result_text(part)
                yield {"type": "function_call_output", "call_id": part.call_id, "output": output}
            elif turn.role == "user":
                content.append(self._part(part))
            elif isinstance(part, Text):
                yield {"role": "assistant", "content": part.text}
            else:
                raise media.refusal(part, self.crossing)
        if content:
            yield {"role": "user", "content": content}

    def _part(self, part: Text | Media) -> Document:
        if isinstance(part, Text):
            return {"type": "input_text", "text": part.text}
        if part.media_type.startswith("image/"):
            return {"type": "input_image", "image_url": media.as_url(part), "detail": part.detail or "auto"}
        if part.media_type.startswith(("audio/", "video/")):
            raise media.refusal(part, self.crossing)
        if part.url:
            return {"type": "input_file", "file_url": part.url}
        return {"type": "input_file", "filename": part.name or "document.pdf", "file_data": media.as_url(part)}
