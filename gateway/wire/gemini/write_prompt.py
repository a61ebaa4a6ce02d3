from gateway.model.prompt import Media, Reasoning, Signed, Text, ToolCall, ToolResult, Turn
from gateway.wire.documents import Document, as_count, as_object
from gateway.wire.gemini.read_prompt import SAMPLING
from gateway.wire.gemini.spelling import pick, spelled
from gateway.wire.messages.thinking import LEAST_BUDGET, budget_below
from gateway.wire.request import Outgoing
from gateway.wire.translate import arguments, families, media, schemas
from gateway.wire.translate.crossing import Crossing
from gateway.wire.translate.fit import has_cache_marks, text_of
from gateway.wire.translate.sides import PromptWriter

# Gemini 3 refuses a call without a signature, and takes this one for a call that it did not make.
PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"

_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_SEEDS = 2**31  # on either side of 0


def set_output_cap(config: Document, cap: int) -> None:
    """Put a cap in a `generationConfig`. Thinking counts towards it, so its budget must leave room for an answer."""
    config[spelled(config, "maxOutputTokens")] = cap
    thinking = as_object(pick(config, "thinkingConfig"))
    if (budget := as_count(pick(thinking, "thinkingBudget"))) >= cap > LEAST_BUDGET:
        lowered = {spelled(thinking, "thinkingBudget"): budget_below(cap, budget)}
        config[spelled(config, "thinkingConfig")] = thinking | lowered


class GeminiPrompt(PromptWriter):
    def body(self, outgoing: Outgoing, stream: bool) -> Document:
        config = dict(self.shared["generationConfig"])
        if outgoing.output_cap is not None:
            set_output_cap(config, outgoing.output_cap)
        if outgoing.stops:
            config["stopSequences"] = outgoing.stops
        return self.shared | {"generationConfig": config}

    def _write(self) -> Document:
        prompt, crossing = self.prompt, self.crossing
        if has_cache_marks(prompt):
            crossing.drop("cache_control")
        body: Document = {"contents": [self._content(turn) for turn in prompt.turns]}
        if prompt.system:
            body["systemInstruction"] = {"parts": [{"text": part.text} for part in prompt.system]}
        if prompt.tools:
            body |= self._tools()
        config: Document = families.sampling_for(prompt.sampling, SAMPLING, crossing)
        if not -_SEEDS <= config.get("seed", 0) < _SEEDS:
            del config["seed"]
            crossing.drop("seed")
        if output := prompt.json_output:
            if prompt.tools and families.gemini_version(crossing.model) < (3, 0):
                raise crossing.unsupported("response_format", "cannot go with tools before Gemini 3. Leave out one.")
            config["responseMimeType"] = "application/json"
            if output.schema:
                config["responseJsonSchema"] = _schema(schemas.described(output))
        if prompt.reasoning and (thinking := self._thinking(prompt.reasoning)):
            config["thinkingConfig"] = thinking
        return body | {"generationConfig": config}

    def _tools(self) -> Document:
        prompt = self.prompt
        functions = [
            {"name": tool.name, "description": tool.description, "parametersJsonSchema": _schema(tool.schema)}
            for tool in prompt.tools
        ]
        calling: Document = {"mode": _MODES[prompt.tool_choice]}
        if prompt.required_tool:
            calling["allowedFunctionNames"] = [prompt.required_tool]
        if any(tool.strict for tool in prompt.tools):
            self.crossing.drop("tools.strict")
        self.crossing.first_call_only = not prompt.parallel_calls
        return {"tools": [{"functionDeclarations": functions}], "toolConfig": {"functionCallingConfig": calling}}

    def _thinking(self, reasoning: Reasoning) -> Document:
        model, effort = self.crossing.model, families.effort_of(reasoning)
        version, is_pro = families.gemini_version(model), "-pro" in model
        if version < (2, 5):
            self.crossing.drop("reasoning_effort")
            return {}
        config: Document = {"includeThoughts": True} if reasoning.shown and effort != "none" else {}
        # The Pro models cannot stop thinking, so they get their least.
        if effort and version < (3, 0):
            config["thinkingBudget"] = max(128 * is_pro, min(families.LARGEST_BUDGET, families.budget_of(reasoning)))
        elif effort in ("none", "minimal"):
            config["thinkingLevel"] = "LOW" if is_pro else "MINIMAL"
        elif effort:
            config["thinkingLevel"] = "HIGH" if effort in ("xhigh", "max") else effort.upper()
        return config

    def _content(self, turn: Turn) -> Document:
        parts: list[Document] = []
        attached: list[Document] = []
        signatures: Document = {}
        owes_signature = families.gemini_version(self.crossing.model) >= (3, 0)
        for part in turn.parts:
            if isinstance(part, Signed):
                signatures |= part.block
            elif isinstance(part, ToolCall):
                call = {**self._id(part.id), "name": part.name, "args": arguments.for_provider(part)}
                parts.append({"functionCall": call})
                if signature := signatures.pop("call", PLACEHOLDER_SIGNATURE if owes_signature else None):
                    parts[-1]["thoughtSignature"] = signature
                owes_signature = False
            elif isinstance(part, ToolResult):
                response = {"error" if part.is_error else "output": text_of(part)}
                parts.append({"functionResponse": {**self._id(part.call_id), "name": part.name, "response": response}})
                attached += [_part(inner, self.crossing) for inner in part.content if isinstance(inner, Media)]
            else:
                parts.append(_part(part, self.crossing))
        if "text" in signatures and (texts := [part for part in parts if "text" in part]):
            texts[-1]["thoughtSignature"] = signatures["text"]
        return {"role": "user" if turn.role == "user" else "model", "parts": parts + attached or [{"text": " "}]}

    def _id(self, call_id: str) -> Document:
        return {} if self.crossing.on_vertex else {"id": call_id}


def _schema(schema: Document) -> Document:
    return {name: value for name, value in schema.items() if name != "$schema"}


def _part(part: Text | Media, crossing: Crossing) -> Document:
    if isinstance(part, Text):
        return {"text": part.text}
    media.drop_detail(part, crossing)
    if part.url:
        return {"fileData": {"mimeType": part.media_type, "fileUri": part.url}}
    return {"inlineData": {"mimeType": part.media_type, "data": part.data}}
