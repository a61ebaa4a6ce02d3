import msgspec

from gateway.model.money import Money
from gateway.pipeline.call import Route
from gateway.state.asks import Grant
from gateway.upstream.network import Exchange
from gateway.wire.reading import Reading


class Attempt(msgspec.Struct, gc=False):
    """One request to one provider, or those that a batch of embeddings is split into."""

    route: Route
    grant: Grant
    started: float
    exchange: Exchange
    stops: tuple[str, ...]  # those that the provider is told about
    worst_case: Money
    reading: Reading = msgspec.field(default_factory=Reading)
    status: int | None = None
    provider_request_id: str | None = None
    response_id: str | None = None
    settled_tokens: int = 0  # under the grants of a split batch's earlier requests
    settled_cost: Money = 0
