"""The formats that take part in translation. A new one is a line in either table, or in both."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from gateway.model.prompt import Prompt
from gateway.wire.api import Api
from gateway.wire.apis import APIS
from gateway.wire.chat import read_prompt as chat
from gateway.wire.chat.read_answer import ChatAnswerReader
from gateway.wire.chat.write_answer import ChatAnswerWriter
from gateway.wire.chat.write_prompt import ChatPrompt
from gateway.wire.converse.api import Converse
from gateway.wire.converse.read_answer import ConverseAnswerReader
from gateway.wire.converse.write_prompt import ConversePrompt
from gateway.wire.documents import Document
from gateway.wire.gemini import read_prompt as gemini
from gateway.wire.gemini.api import Gemini
from gateway.wire.gemini.read_answer import GeminiAnswerReader
from gateway.wire.gemini.write_answer import GeminiAnswerWriter
from gateway.wire.gemini.write_prompt import GeminiPrompt
from gateway.wire.messages import read_prompt as messages
from gateway.wire.messages.read_answer import MessagesAnswerReader
from gateway.wire.messages.write_answer import MessagesAnswerWriter
from gateway.wire.messages.write_prompt import MessagesPrompt
from gateway.wire.responses import read_prompt as responses
from gateway.wire.responses.read_answer import ResponsesAnswerReader
from gateway.wire.responses.write_answer import ResponsesAnswerWriter
from gateway.wire.responses.write_prompt import ResponsesPrompt
from gateway.wire.translate.crossing import Crossing
from gateway.wire.translate.sides import AnswerReader, AnswerWriter, PromptWriter

ProviderFormat: TypeAlias = Literal[
    "chat", "responses", "embeddings", "messages", "vertex_messages", "gemini", "vertex_gemini", "converse"
]


@dataclass(frozen=True, slots=True)
class CallerSide:
    read_prompt: Callable[[Document, Crossing], Prompt]
    answer_writer: type[AnswerWriter]
    field_names: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class ProviderSide:
    api: Api  # which meters its replies
    prompt_writer: type[PromptWriter]
    answer_reader: Callable[[], AnswerReader]
    paths: tuple[str, str] | None = None  # unstreamed and streamed, where they follow the model's own address
    on_vertex: bool = False
    binary_stream: bool = False

    def path(self, stream: bool) -> str:
        return self.paths[stream] if self.paths else self.api.path


CALLERS = {
    "chat": CallerSide(chat.read_prompt, ChatAnswerWriter, {}),
    "responses": CallerSide(responses.read_prompt, ResponsesAnswerWriter, responses.FIELD_NAMES),
    "messages": CallerSide(messages.read_prompt, MessagesAnswerWriter, messages.FIELD_NAMES),
    "gemini": CallerSide(gemini.read_prompt, GeminiAnswerWriter, gemini.FIELD_NAMES),
}

_MESSAGES = APIS["messages"], MessagesPrompt, MessagesAnswerReader
_GEMINI = Gemini(""), GeminiPrompt, GeminiAnswerReader, (":generateContent", ":streamGenerateContent?alt=sse")
PROVIDERS: dict[ProviderFormat, ProviderSide] = {
    "chat": ProviderSide(APIS["chat"], ChatPrompt, ChatAnswerReader),
    "responses": ProviderSide(APIS["responses"], ResponsesPrompt, ResponsesAnswerReader),
    "messages": ProviderSide(*_MESSAGES),
    "vertex_messages": ProviderSide(*_MESSAGES, (":rawPredict", ":streamRawPredict"), on_vertex=True),
    "gemini": ProviderSide(*_GEMINI),
    "vertex_gemini": ProviderSide(*_GEMINI, on_vertex=True),
    "converse": ProviderSide(
        Converse(), ConversePrompt, ConverseAnswerReader, ("/converse", "/converse-stream"), binary_stream=True
    ),
}
