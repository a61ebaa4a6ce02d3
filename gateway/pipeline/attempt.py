from dataclasses import dataclass, field

from gateway.pipeline.call import Route
from gateway.state.asks import Grant
from gateway.upstream.pool import Exchange
from gateway.wire.reading import Reading


@dataclass(slots=True)
class Attempt:
    """One request to one provider."""

    route: Route
    grant: Grant
    started: float
    exchange: Exchange
    stops: tuple[str, ...]  # those that the provider is told about
    reading: Reading = field(default_factory=Reading)
    status: int | None = None
    provider_request_id: str | None = None
    response_id: str | None = None
