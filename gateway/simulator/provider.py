"""The simulated provider: takes a request's path and body, and decides its reply."""

import random
from collections.abc import Iterator

import orjson

from gateway.model.clock import Clock
from gateway.model.simulation import Simulation
from gateway.simulator.answer import SimulatedAnswer, compose
from gateway.simulator.apis import api_for, vendor_for
from gateway.simulator.apis.base import ApiHandler, StreamingHandler
from gateway.simulator.errors import SimulatedError
from gateway.simulator.frames import ReplyFrame
from gateway.simulator.quota import SimulatedQuota, SimulatorStats, TokenMeter
from gateway.simulator.reply import AT_ONCE, ReplyPace, SimulatedReply
from gateway.simulator.request import (
    MAX_OUTPUT_TOKENS,
    MAX_SECONDS,
    NO_OPTIONS,
    RequestFields,
    SimulatedRequest,
    SimulateOptions,
    read_simulate_options,
)
from gateway.simulator.vendors import Headers, Vendor

# Log-normal, like real latency: nine calls in ten fall between 0.6 and 1.6 times the median.
_LATENCY_SIGMA = 0.3
_LENGTH_SPREAD = 0.25


class SimulatedProvider:
    def __init__(self, simulation: Simulation, clock: Clock | None = None) -> None:
        self.stats = SimulatorStats()
        self._simulation = simulation
        self._clock = clock or Clock()
        self._quota = SimulatedQuota(simulation.rpm, simulation.tpm, self._clock)
        self._random = random.Random(simulation.seed)

    def handle(self, method: str, path: str, body: bytes) -> SimulatedReply:
        """Never waits, so every random draw is made in order of arrival and a seed repeats a run."""
        try:
            api = api_for(method, path)
            fields = RequestFields.parse(body)
            return self._serve(api(fields), read_simulate_options(fields))
        except SimulatedError as refusal:
            return self.refuse(vendor_for(path), refusal)

    def refuse(self, vendor: Vendor, refusal: SimulatedError, pace: ReplyPace = AT_ONCE) -> SimulatedReply:
        request_id = f"req_{self._new_id()}"
        headers = self._headers(vendor, request_id, "application/json")
        if refusal.retry_after is not None:
            headers += vendor.retry_headers(refusal.retry_after)
        body = orjson.dumps(vendor.error_body(refusal, request_id))
        return SimulatedReply(refusal.status, headers, [ReplyFrame(body)], self.stats, pace=pace)

    def _serve(self, call: ApiHandler, overrides: SimulateOptions) -> SimulatedReply:
        ask = call.ask
        if overrides.only_model not in (None, ask.model):
            overrides = NO_OPTIONS
        answer = self._answer(ask, overrides)
        meter = self._admit(call)
        failure = self._failure(overrides)
        if failure and not (ask.stream and overrides.error_after is not None):
            return self.refuse(call.vendor, failure, ReplyPace(overrides.first_token or 0))
        if meter:
            self.stats.input_tokens += ask.input_tokens

        frames: Iterator[ReplyFrame]
        if ask.stream and isinstance(call, StreamingHandler):
            content_type = "text/event-stream; charset=utf-8"
            frames = call.events(answer)
            if failure:
                frames = _failing(call, answer, failure, overrides.error_after or 0)
        else:
            content_type = "application/json"
            frames = iter([ReplyFrame(orjson.dumps(call.whole(answer)), answer.output_tokens)])
        headers = self._headers(call.vendor, f"req_{answer.id}", content_type)
        pace = self._pace(ask, overrides)
        return SimulatedReply(200, headers, frames, self.stats, streamed=ask.stream, pace=pace, meter=meter)

    def _answer(self, ask: SimulatedRequest, overrides: SimulateOptions) -> SimulatedAnswer:
        choices = []
        for _ in range(ask.choices):
            spread = self._random.uniform(1 - _LENGTH_SPREAD, 1 + _LENGTH_SPREAD)
            length = overrides.output_tokens or round(self._simulation.output_tokens * spread)
            choices.append(compose(ask, min(length, MAX_OUTPUT_TOKENS // ask.choices)))
        return SimulatedAnswer(self._new_id(), int(self._clock.wall()), choices)

    def _admit(self, call: ApiHandler) -> TokenMeter | None:
        if call.free:
            return None
        reserved = (call.ask.output_cap or 0) * call.ask.choices if call.vendor.reserves_output_cap else 0
        return TokenMeter(self._quota, self.stats, call.ask.input_tokens, reserved)

    def _failure(self, overrides: SimulateOptions) -> SimulatedError | None:
        asked = overrides.error_status is not None or overrides.error_after is not None
        if not asked and self._random.random() >= self._simulation.error_rate:
            return None
        status = overrides.error_status or self._simulation.error_status
        retry_after = overrides.retry_after
        if retry_after is None and status == 429:
            retry_after = 1  # a 429 without the header would read as an exhausted account
        return SimulatedError(status, "This call failed on purpose.", retry_after=retry_after)

    def _pace(self, ask: SimulatedRequest, overrides: SimulateOptions) -> ReplyPace:
        first_token = overrides.first_token
        if first_token is None:
            first_token = self._simulation.first_token * self._random.lognormvariate(0, _LATENCY_SIGMA)
        speed = overrides.tokens_per_second
        if speed is None:
            speed = self._simulation.tokens_per_second
        speed *= ask.choices  # choices are generated side by side
        return ReplyPace(first_token, min(1 / speed, MAX_SECONDS) if speed else 0)

    def _headers(self, vendor: Vendor, request_id: str, content_type: str) -> Headers:
        headers = [("content-type", content_type), (vendor.request_id_header, request_id), ("x-simulated", "true")]
        for reading in self._quota.readings():
            headers += vendor.limit_headers(reading, self._clock.wall())
        return headers

    def _new_id(self) -> str:
        return f"simulated{self._random.getrandbits(64):016x}"


def _failing(
    call: StreamingHandler, answer: SimulatedAnswer, failure: SimulatedError, after_tokens: int
) -> Iterator[ReplyFrame]:
    """The stream up to that many tokens, or up to its last token, and then an error event."""
    total = answer.output_tokens
    events_sent = tokens_sent = 0
    for frame in call.events(answer):
        if tokens_sent + frame.tokens > after_tokens:
            break
        yield frame
        events_sent += 1
        tokens_sent += frame.tokens
        if tokens_sent == total:
            break
    yield call.error_event(answer, failure, events_sent)
