from typing import Any

import msgspec

from gateway.model.usage import Usage


class Reading(msgspec.Struct, gc=False):
    """What is known about a provider's reply so far."""

    id: str | None = None
    made_ids: list[str] = []  # of what else the provider keeps for later calls, such as items and containers
    model: str | None = None
    finish_reason: str | None = None
    cut: bool = False  # the gateway ended the answer at a stop sequence
    service_tier: str | None = None  # as soon as the reply names it, so that an estimate is priced on it too
    usage: Usage | None = None  # until it is final, a count of 0 may only mean that none has come yet
    usage_is_final: bool = False
    generated_tokens: float = 0  # estimated from all that the model wrote, for when no final usage comes


class ReportedError(Exception):
    """The provider said 200, and then reported a failure in the body."""

    def __init__(self, body: Any) -> None:
        self.body = body


class UnusableReply(Exception):
    """The provider's reply is neither an answer nor an error. The text completes "The provider …"."""


class TruncatedReply(UnusableReply):
    pass
