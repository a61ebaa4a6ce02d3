from msgspec.structs import replace

from gateway.rules.stops import Stops
from gateway.wire.api import Api
from gateway.wire.documents import dump
from gateway.wire.reading import Reading
from gateway.wire.request import Outgoing, Request
from gateway.wire.translate.base import Bridge, ChargedUsage
from gateway.wire.translate.composer import Composer
from gateway.wire.translate.crossing import Crossing, Unsupported
from gateway.wire.translate.families import is_claude
from gateway.wire.translate.fit import fit
from gateway.wire.translate.formats import CallerSide, ProviderSide
from gateway.wire.translate.sides import AnswerWriter
from gateway.wire.translate.stream import TranslatedStream


class Translated(Bridge):
    def __init__(self, api: Api, request: Request, caller: CallerSide, provider: ProviderSide, crossing: Crossing):
        if request.choices > 1:
            raise crossing.unsupported("n", "can only be 1 on a target with another API. Make several calls.")
        if request.output_cap == 0:
            raise Unsupported("max_tokens", "can be 0 only on a target with Anthropic's API.")
        try:
            prompt = caller.read_prompt(request.body.fields, crossing)
            fit(prompt, crossing, provider.prompt_writer.valid_id)
            self._prompt_writer = provider.prompt_writer(prompt, crossing)
        except RecursionError:
            raise Unsupported("tools", "or another field is nested too deeply to translate. Flatten it.") from None
        self._api, self._request, self._crossing = api, request, crossing
        self._caller, self._provider = caller, provider
        self._wants_thoughts = bool(prompt.reasoning and prompt.reasoning.shown)
        self.path = provider.path(request.stream)
        self.binary_stream = provider.binary_stream
        self.takes_stops = provider.api.takes_stops
        # Claude's thinking budget is set against the cap, through Converse too.
        self.needs_output_cap = provider.api.needs_output_cap or bool(prompt.reasoning and is_claude(crossing.model))

    @property
    def dropped(self) -> tuple[str, ...]:
        return tuple(self._crossing.dropped)

    def body(self, outgoing: Outgoing) -> bytes:
        if outgoing.output_cap is None:
            outgoing = replace(outgoing, output_cap=self._request.output_cap)
        return dump(self._prompt_writer.body(outgoing, self._request.stream))

    def read_reply(self, raw: bytes, reading: Reading, stops: Stops | None, charged: ChargedUsage) -> bytes:
        reply = self._provider.api.metered(raw, reading)
        writer = self._answer_writer(reading)
        composer = Composer(writer, stops, stream=False)
        composer.add(self._provider.answer_reader().whole(reply))
        composer.finish()
        return dump(writer.whole(composer.answer, charged(reading).with_side_calls_added()))

    def relay(self, reading: Reading, stops: Stops | None) -> TranslatedStream:
        native = self._provider.api.relay(self._request, reading, None)
        return TranslatedStream(native, self._provider.answer_reader(), self._answer_writer(reading), stops)

    def _answer_writer(self, reading: Reading) -> AnswerWriter:
        return self._caller.answer_writer(self._api, self._request, self._crossing, reading, self._wants_thoughts)
