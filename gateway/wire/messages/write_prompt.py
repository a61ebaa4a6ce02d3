from gateway.model.prompt import CacheMark, Media, Part, Signed, Text, Tool, ToolCall
from gateway.wire.documents import Document
from gateway.wire.messages import demands
from gateway.wire.messages.thinking import thinking_fields
from gateway.wire.request import Outgoing
from gateway.wire.translate import arguments, families, media
from gateway.wire.translate.crossing import Crossing
from gateway.wire.translate.sides import PromptWriter

VERTEX_VERSION = "vertex-2023-10-16"
IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


class MessagesPrompt(PromptWriter):
    def body(self, outgoing: Outgoing, stream: bool) -> Document:
        if outgoing.output_cap is None:
            raise ValueError("Anthropic's API needs an output cap")
        head = {"anthropic_version": VERTEX_VERSION} if self.crossing.on_vertex else {"model": outgoing.model}
        thinking = thinking_fields(self.prompt, self.crossing, outgoing.output_cap)
        body = {**head, "max_tokens": outgoing.output_cap, **self.shared, **thinking}
        if "output_config" in thinking:
            body["output_config"] = self.shared.get("output_config", {}) | thinking["output_config"]
        if outgoing.stops:
            body["stop_sequences"] = outgoing.stops
        return body | {"stream": True} if stream else body

    def _write(self) -> Document:
        prompt = self.prompt
        demands.check_last_turn(prompt, self.crossing)
        families.sampling_for(prompt.sampling, {}, self.crossing)  # the current API version refuses them all
        body: Document = {"system": [self._block(part) for part in prompt.system]} if prompt.system else {}
        body["messages"] = [
            {"role": it.role, "content": [self._block(part) for part in it.parts]} for it in prompt.turns
        ]
        if prompt.tools:
            body["tools"] = [_tool(tool, self.crossing) for tool in prompt.tools]
            choice: Document = {"type": "any" if prompt.tool_choice == "required" else prompt.tool_choice}
            if prompt.required_tool:
                choice = {"type": "tool", "name": prompt.required_tool}
            if not prompt.parallel_calls and prompt.tool_choice != "none":
                choice["disable_parallel_tool_use"] = True
            if choice != {"type": "auto"}:
                body["tool_choice"] = choice
        if output := prompt.json_output:
            schema = demands.output_schema(output, self.crossing)
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        return marked(body, prompt.cache)

    def _block(self, part: Part) -> Document:
        block: Document
        if isinstance(part, Signed):
            if part.block.get("type") not in ("thinking", "redacted_thinking"):
                raise self.crossing.unsupported("messages", "holds a damaged signature. Send it back as it came.")
            return part.block
        if isinstance(part, Text):
            block = {"type": "text", "text": part.text}
        elif isinstance(part, Media):
            block = self._attachment(part)
        elif isinstance(part, ToolCall):
            block = {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments.for_provider(part)}
        else:
            block = {"type": "tool_result", "tool_use_id": part.call_id}
            if part.content:
                block["content"] = [self._block(inner) for inner in part.content]
            if part.is_error:
                block["is_error"] = True
        return marked(block, part.cache)

    def _attachment(self, part: Media) -> Document:
        if part.media_type not in (*IMAGE_TYPES, media.PDF) or (part.url and self.crossing.on_vertex):
            raise media.refusal(part, self.crossing)
        media.drop_detail(part, self.crossing)
        inline = {"type": "base64", "media_type": part.media_type, "data": part.data}
        source = {"type": "url", "url": part.url} if part.url else inline
        if part.media_type != media.PDF:
            return {"type": "image", "source": source}
        return {"type": "document", "source": source, **({"title": part.name} if part.name else {})}


def marked(written: Document, mark: CacheMark | None) -> Document:
    if mark:
        written["cache_control"] = {"type": "ephemeral", "ttl": mark.ttl} if mark.ttl else {"type": "ephemeral"}
    return written


def _tool(tool: Tool, crossing: Crossing) -> Document:
    written: Document = {"name": tool.name, "input_schema": tool.schema}
    if tool.description:
        written["description"] = tool.description
    if schema := demands.strict_schema(tool, crossing):
        written |= {"input_schema": schema, "strict": True}
    return marked(written, tool.cache)
