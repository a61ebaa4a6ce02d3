import re
from collections.abc import Iterator, Sequence

from gateway.model.prompt import Media, Part, Signed, Text, Tool, ToolCall, ToolResult
from gateway.wire.documents import Document
from gateway.wire.messages.write_prompt import marked
from gateway.wire.openai.write_settings import CANNOT_CONTINUE, function, json_schema, result_text, system_text
from gateway.wire.request import Outgoing
from gateway.wire.translate import families, media
from gateway.wire.translate.fit import has_cache_marks
from gateway.wire.translate.sides import PromptWriter

_SAMPLING = {name: name for name in ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")}
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mp3": "mp3", "audio/mpeg": "mp3"}


class ChatPrompt(PromptWriter):
    valid_id = re.compile(r".{1,40}")

    def body(self, outgoing: Outgoing, stream: bool) -> Document:
        body = {"model": outgoing.model, **self.shared}
        if outgoing.output_cap is not None:
            name = "max_completion_tokens" if outgoing.knows_max_completion_tokens else "max_tokens"
            body[name] = outgoing.output_cap
        if outgoing.stops:
            body["stop"] = outgoing.stops
        if stream:
            body["stream"] = True
            if outgoing.ask_for_usage:
                body["stream_options"] = {"include_usage": True}
        return body

    def _write(self) -> Document:
        prompt, crossing = self.prompt, self.crossing
        if prompt.continues_last_turn:
            raise crossing.unsupported("messages", CANNOT_CONTINUE)
        # Routers pass these marks on to Claude. Other models cache unasked, and their servers may reject the field.
        self._takes_marks = families.is_claude(crossing.model)
        if not self._takes_marks and has_cache_marks(prompt):
            crossing.drop("cache_control")
        system = system_text(prompt)
        messages = [{"role": "system", "content": self._content(system)}] if system else []
        for turn in prompt.turns:
            messages += self._from_user(turn.parts) if turn.role == "user" else [self._from_assistant(turn.parts)]
        body: Document = {"messages": messages, **families.sampling_for(prompt.sampling, _SAMPLING, crossing)}
        if prompt.tools:
            body["tools"] = [
                self._marked({"type": "function", "function": function(tool, crossing)}, tool) for tool in prompt.tools
            ]
            if prompt.required_tool:
                body["tool_choice"] = {"type": "function", "function": {"name": prompt.required_tool}}
            elif prompt.tool_choice != "auto":
                body["tool_choice"] = prompt.tool_choice
            if not prompt.parallel_calls:
                body["parallel_tool_calls"] = False
        if output := prompt.json_output:
            with_schema = {"type": "json_schema", "json_schema": json_schema(output, crossing)}
            body["response_format"] = with_schema if output.schema else {"type": "json_object"}
        if effort := families.openai_effort(prompt.reasoning, crossing):
            body["reasoning_effort"] = effort
        return marked(body, prompt.cache) if self._takes_marks else body

    def _from_user(self, parts: list[Part]) -> Iterator[Document]:
        content: list[Text | Media] = []
        for part in parts:
            if isinstance(part, ToolResult):
                text = self._content([Text(result_text(part), part.cache)])
                yield {"role": "tool", "tool_call_id": part.call_id, "content": text}
                content += [inner for inner in part.content if isinstance(inner, Media)]  # a tool's message is all text
            elif isinstance(part, Text | Media):
                content.append(part)
        if content:
            yield {"role": "user", "content": self._content(content)}

    def _from_assistant(self, parts: list[Part]) -> Document:
        message: Document = {"role": "assistant"}
        texts: list[Text] = []
        calls: list[Document] = []
        for_next_call: Document = {}
        for part in parts:
            if isinstance(part, Text):
                texts.append(part)
            elif isinstance(part, Signed):
                message |= {
                    key: part.block[key] for key in ("reasoning_content", "reasoning_details") if key in part.block
                }
                for_next_call |= {key: part.block[key] for key in ("extra_content",) if key in part.block}
            elif isinstance(part, ToolCall):
                call = {"name": part.name, "arguments": part.arguments}
                calls.append({"id": part.id, "type": "function", "function": call, **for_next_call})
                for_next_call = {}
            elif isinstance(part, Media):
                raise media.refusal(part, self.crossing)
        message["content"] = self._content(texts) if texts or not calls else None
        return message | {"tool_calls": calls} if calls else message

    def _content(self, parts: Sequence[Text | Media]) -> str | list[Document]:
        """A string where that loses nothing, since some servers take nothing else."""
        texts = [part.text for part in parts if isinstance(part, Text) and not (part.cache and self._takes_marks)]
        if len(texts) == len(parts):
            return "\n\n".join(texts)
        return [self._marked(self._part(part), part) for part in parts]

    def _part(self, part: Text | Media) -> Document:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if part.media_type.startswith("image/"):
            detail = {"detail": part.detail} if part.detail in ("low", "high") else {}
            return {"type": "image_url", "image_url": {"url": media.as_url(part), **detail}}
        if part.data and part.media_type in _AUDIO_FORMATS:
            return {
                "type": "input_audio",
                "input_audio": {"data": part.data, "format": _AUDIO_FORMATS[part.media_type]},
            }
        if part.data and part.media_type == media.PDF:
            return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": media.as_url(part)}}
        raise media.refusal(part, self.crossing)

    def _marked(self, written: Document, source: Text | Media | Tool) -> Document:
        return marked(written, source.cache) if self._takes_marks else written
