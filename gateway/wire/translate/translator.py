"""Joins a caller's format to a provider's, whether or not they are the same."""

from msgspec.structs import replace

from gateway.model.errors import without_frames
from gateway.model.usage import Usage
from gateway.wire.endpoint import Endpoint, ProviderFormat
from gateway.wire.filters.base import FilterFactory
from gateway.wire.json import Document, dump
from gateway.wire.reply import ReplyInfo, UnusableReply
from gateway.wire.request import AttemptSettings, ParsedRequest
from gateway.wire.sse import MAX_EVENT_BYTES, StreamEvent
from gateway.wire.stream import StreamRelay
from gateway.wire.translate.answer_builder import AnswerBuilder
from gateway.wire.translate.base import AnswerReader, AnswerWriter, ChargedUsage, Translator
from gateway.wire.translate.embeddings import EmbeddingsTranslator, embedding_codec
from gateway.wire.translate.families import is_claude
from gateway.wire.translate.formats import CALLERS, PROVIDERS, CallerCodec, ProviderCodec
from gateway.wire.translate.normalize import normalize
from gateway.wire.translate.passthrough import Passthrough, VertexClaudePassthrough
from gateway.wire.translate.signatures import SignatureCodec
from gateway.wire.translate.translation import Translation, UntranslatableRequest

# The answer is kept until it ends, since some formats repeat it. This counts the provider's framing too.
_MAX_STREAM_BYTES = 8 * MAX_EVENT_BYTES


class TranslatedStream(StreamRelay):
    """The provider's own relay frames, meters and judges the stream. Only what is passed on differs."""

    def __init__(
        self, native: StreamRelay, reader: AnswerReader, writer: AnswerWriter, new_filter: FilterFactory | None
    ) -> None:
        super().__init__(native.reply_info)
        self._native, self._parser = native, native._parser
        self._reader, self._writer = reader, writer
        self._composer = AnswerBuilder(writer, new_filter, stream=True)
        self._opened = False
        self._size = 0
        writer.send = self._out.append

    @property
    def answer_finished(self) -> bool:
        return self._native.answer_finished

    def _meter(self, event: StreamEvent, document: Document) -> None:
        self._native._meter(event, document)
        self.has_content, self.ended = self._native.has_content, self._native.ended

    def _pass_on(self, event: StreamEvent, document: Document) -> None:
        self._size += len(event.data)
        if self._size > _MAX_STREAM_BYTES:
            raise UnusableReply(f"sent a stream of more than {_MAX_STREAM_BYTES >> 20} MiB")
        composer = self._composer
        if events := list(self._reader.event(event.name, document)):
            self._open()
            composer.add(events)
        # Where the provider has finished by itself, its usage is a moment away and worth waiting for.
        if self.ended or (composer.cut and not composer.provider_finished):
            self._finish()
            self.stopped = not self.ended

    def _done(self, *, marked: bool) -> None:
        if self.over:
            return
        try:
            self._native._done(marked=marked)
            if self._native.ended:
                self._finish()
                self.has_content = self.ended = True
        except UnusableReply as failure:
            self.failure = without_frames(failure)

    def _open(self) -> None:
        if not self._opened:
            self._opened = True
            self._writer.opening()

    def _finish(self) -> None:
        self._open()
        self._composer.add(self._reader.rest())
        self._composer.finish()

    def _write_ending(self, usage: Usage) -> None:
        self._writer.ending(self._composer.answer, usage.with_side_calls_added())


class ChatTranslator(Translator):
    def __init__(
        self,
        api: Endpoint,
        request: ParsedRequest,
        caller: CallerCodec,
        provider: ProviderCodec,
        translation: Translation,
    ):
        if request.choices > 1:
            raise translation.unsupported("n", "can only be 1 on a target with another API. Make several calls.")
        if request.output_cap == 0:
            raise UntranslatableRequest("max_tokens", "can be 0 only on a target with Anthropic's API.")
        try:
            prompt = caller.read_prompt(request.body.fields, translation)
            normalize(prompt, translation, provider.prompt_writer.valid_id)
            self._prompt_writer = provider.prompt_writer(prompt, translation)
        except RecursionError:
            raise UntranslatableRequest(
                "tools", "or another field is nested too deeply to translate. Flatten it."
            ) from None
        self._api, self._request, self._translation = api, request, translation
        self._caller, self._provider = caller, provider
        self._wants_thoughts = bool(prompt.reasoning and prompt.reasoning.shown)
        self.path = provider.path(request.stream)
        self.binary_stream = provider.binary_stream
        self.takes_stops = provider.api.takes_stops
        # Claude's thinking budget is set against the cap, through Converse too.
        self.needs_output_cap = provider.api.needs_output_cap or bool(prompt.reasoning and is_claude(translation.model))

    @property
    def dropped(self) -> tuple[str, ...]:
        return tuple(self._translation.dropped)

    def body(self, outgoing: AttemptSettings) -> bytes:
        if outgoing.output_cap is None:
            outgoing = replace(outgoing, output_cap=self._request.output_cap)
        return dump(self._prompt_writer.body(outgoing, self._request.stream))

    def read_reply(
        self, raw: bytes, reply_info: ReplyInfo, new_filter: FilterFactory | None, charged: ChargedUsage
    ) -> bytes:
        reply = self._provider.api.metered(raw, reply_info)
        writer = self._answer_writer(reply_info)
        composer = AnswerBuilder(writer, new_filter, stream=False)
        composer.add(self._provider.answer_reader().whole(reply))
        composer.finish()
        return dump(writer.whole(composer.answer, charged(reply_info).with_side_calls_added()))

    def relay(self, reply_info: ReplyInfo, new_filter: FilterFactory | None) -> TranslatedStream:
        native = self._provider.api.relay(self._request, reply_info, None)
        return TranslatedStream(native, self._provider.answer_reader(), self._answer_writer(reply_info), new_filter)

    def _answer_writer(self, reply_info: ReplyInfo) -> AnswerWriter:
        return self._caller.answer_writer(self._api, self._request, self._translation, reply_info, self._wants_thoughts)


def make_translator(
    api: Endpoint,
    request: ParsedRequest,
    provider_format: ProviderFormat,
    issuer: str,
    *,
    model: str,
    request_id: str,
    created: float,
    owns_bare_signatures: bool = True,
    max_requests: int = 1,
) -> Translator:
    """Raises Unsupported.

    `issuer` is the provider's name, and `model` the name that it is sent. Ids that a reply lacks are derived from
    `request_id`. `owns_unmarked` says that signatures which the gateway has not sealed are this provider's; otherwise
    they are kept from it, and its own are sealed. `most_requests` is how many `bodies` the pipeline is ready to send.
    """
    provider = PROVIDERS.get(provider_format)
    if provider_format in api.native_formats:
        path = provider.path(request.stream) if provider and api.generates else api.path
        direct = VertexClaudePassthrough if provider_format == "vertex_messages" else Passthrough
        return direct(api, request, path, issuer, owns_bare_signatures or not api.generates)
    translation = Translation(SignatureCodec(issuer, provider_format), model, request_id, int(created))
    if api.embeds:
        return EmbeddingsTranslator(request, embedding_codec(provider_format, model), translation, max_requests)
    if provider is None or not api.generates:
        raise UntranslatableRequest("model", "has a target that does not serve this route. Use another model.")
    caller = CALLERS[api.format.name]
    translation.on_vertex, translation.field_names = provider.on_vertex, caller.field_names
    return ChatTranslator(api, request, caller, provider, translation)
